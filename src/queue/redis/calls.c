/* Writes a script's request, and reads the header of its reply.
 *
 * A request that changes a partition must be safe to send twice, since a reply can be lost. So it
 * has a serial number and a *channel*, which no other request that is under way shares. The
 * partition keeps the outcome of each channel's last request, and gives that again for the same
 * number. */
#include "queue/redis/calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    REQUEST_NUMBERS = 16,
    /* A request starts with the names of two fields of the state: its handle's and its channel's.
     */
    HANDLE_FIELD = 1 + 8,
    CHANNEL_FIELD = HANDLE_FIELD + 4,
    MAX_REQUEST_SIZE =
        HANDLE_FIELD + CHANNEL_FIELD + 8 * REQUEST_NUMBERS + 8 + SN_POLICY_SIZE + 2 * 256,
    /* A request is sent again only within a few time-outs. Its outcome is kept this much longer. */
    OUTCOME_MARGIN_MS = 60000,
    /* A server may be set to take no more than 1 MiB in one request. */
    BATCH_BYTES = 256 << 10
};

#define LARGEST_EXACT (UINT64_C(1) << 53) /* a double cannot count beyond this */

static bool is_counted_write(sn_script script) {
    return script <= SN_SCRIPT_CONFIRM;
}

/* ---- Numbers and keys ---- */

uint8_t *sn_put_number(uint8_t *at, uint64_t number) {
    sn_put(at, 8, sn_bits_of_double((double)sn_min(number, LARGEST_EXACT)));
    return at + 8;
}

/* Gives 0 for anything that is not a count. */
static uint64_t number_at(const uint8_t *bytes, size_t index) {
    double number = sn_double_of_bits(sn_get(bytes + 8 * index, 8));
    return number >= 0 && number <= (double)LARGEST_EXACT ? (uint64_t)number : 0;
}

void sn_policy_encode(const seen_terms *policy, uint8_t bytes[SN_POLICY_SIZE]) {
    const uint64_t fields[] = {policy->order, policy->attempts, policy->backoff_ms,
                               policy->lease_ms, policy->max_waiting};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        sn_put_number(bytes + 8 * i, fields[i]);
    }
}

static seen_terms decode_policy(const uint8_t *bytes) {
    uint64_t bound = number_at(bytes, 4);
    return (seen_terms){.order = (uint32_t)number_at(bytes, 0),
                        .attempts = (uint32_t)number_at(bytes, 1),
                        .backoff_ms = number_at(bytes, 2),
                        .lease_ms = number_at(bytes, 3),
                        .max_waiting = bound == LARGEST_EXACT ? SEEN_NO_BOUND : bound};
}

/* The partitions are spaced evenly over the slots, from a slot that the filter's id chooses. */
uint16_t sn_partition_slot(const sn_redis_backend *backend, uint32_t partition, uint32_t count) {
    return (uint16_t)((backend->base.id + (uint64_t)partition * SN_SLOTS / count) % SN_SLOTS);
}

static const char *const key_names[SN_PARTITION_KEYS] = {"state", "entries", "waiting", "timed",
                                                         "unrecorded"};

size_t sn_partition_key(const sn_redis_backend *backend, uint32_t partition, uint32_t count,
                        size_t position, char *key) {
    return (size_t)snprintf(
        key, SN_QUEUE_KEY_SIZE, "seen:%s:%016" PRIx64 ":queue3:%" PRIu32 "{%" PRIu32 "}:%s",
        backend->name, backend->base.id, partition,
        sn_slot_tag(sn_partition_slot(backend, partition, count)), key_names[position]);
}

static uint32_t partition_count_of(const sn_script_call *call) {
    return call->partition_count != 0 ? call->partition_count : call->backend->partition_count;
}

/* ---- Requests ---- */

static uint8_t *put_text(uint8_t *at, seen_item text) {
    *at = (uint8_t)text.size;
    return mempcpy(at + 1, text.data, text.size);
}

/* The time that the partition should have now, or 0 if this handle cannot tell. The lead was
 * measured from the sending of a request, so this errs on the late side. */
static uint64_t expected_time(const sn_script_call *call) {
    int64_t lead = call->script != SN_SCRIPT_CREATE
                       ? call->backend->partitions[call->partition].clock_lead
                       : 0;
    return lead != 0 ? (uint64_t)((int64_t)(1000 * call->sent_at) + lead) : 0;
}

/* lua/partition.lua unpacks this. */
static void write_request(const sn_script_call *call, sn_writer *writer) {
    static const seen_terms no_terms;
    const seen_terms *terms = call->terms != NULL ? call->terms : &no_terms;
    uint64_t timeout_ms = call->backend->base.location->place->timeout_ms;
    const uint64_t numbers[REQUEST_NUMBERS] = {call->serial,
                                               call->expected.tally.expiry,
                                               call->expected.tally.requests,
                                               call->expected.tally.offers,
                                               expected_time(call),
                                               1000 * (4 * timeout_ms + OUTCOME_MARGIN_MS),
                                               terms->attempts,
                                               terms->backoff_ms,
                                               terms->lease_ms,
                                               terms->max_waiting,
                                               terms->delay_ms,
                                               (terms->flags & SEEN_GIVE_UP) != 0,
                                               call->partition,
                                               partition_count_of(call),
                                               call->amount,
                                               call->backend->base.serves_migration};
    uint8_t bytes[MAX_REQUEST_SIZE];
    bytes[0] = 'h';
    sn_put(bytes + 1, 8, call->backend->handle);
    memcpy(bytes + HANDLE_FIELD, bytes, HANDLE_FIELD);
    sn_put(bytes + HANDLE_FIELD + HANDLE_FIELD, 4, call->channel);
    uint8_t *at = bytes + HANDLE_FIELD + CHANNEL_FIELD;
    for (size_t i = 0; i < REQUEST_NUMBERS; i++) {
        at = sn_put_number(at, numbers[i]);
    }
    pthread_mutex_lock(&call->backend->mutex);
    at = sn_put_number(at, call->backend->policy_set_at);
    sn_policy_encode(&call->backend->newest_policy, at);
    pthread_mutex_unlock(&call->backend->mutex);
    at += SN_POLICY_SIZE;
    const char *action = call->action != NULL ? call->action : "";
    at = put_text(put_text(at, (seen_item){action, strlen(action)}), sn_reason_of(terms));
    sn_write_bytes(writer, bytes, (size_t)(at - bytes));
}

/* SN_SCRIPT_CREATE gets only the key that its amount names. */
static void encode(sn_exchange *exchange, sn_writer *writer) {
    sn_script_call *call = (sn_script_call *)exchange;
    call->sent_at = sn_steady_ms();
    call->was_in_doubt = exchange->in_doubt;
    if (is_counted_write(call->script)) {
        call->expected = sn_recent_expect(call->backend, call->partition);
    }
    bool has_request = call->script != SN_SCRIPT_FINISH;
    size_t first_key = call->script == SN_SCRIPT_CREATE ? call->amount : 0;
    size_t keys = call->script == SN_SCRIPT_CREATE ? 1 : SN_PARTITION_KEYS;
    sn_write_start(writer,
                   keys + call->more_key_count + has_request + sn_max(call->element_count, 1),
                   call->sends_text ? "EVAL %s %u" : "EVALSHA %s %u",
                   (call->sends_text ? sn_script_text : sn_script_digest)(call->script),
                   (uint64_t)(keys + call->more_key_count));
    char key[SN_QUEUE_KEY_SIZE];
    char *name =
        key + sn_partition_key(call->backend, call->partition, partition_count_of(call), 0, key) -
        strlen(key_names[0]);
    for (size_t i = first_key; i < first_key + keys; i++) {
        sn_write_bytes(writer, key, (size_t)(stpcpy(name, key_names[i]) - key));
    }
    for (size_t i = 0; i < call->more_key_count; i++) {
        sn_write_bytes(writer, call->more_keys[i], strlen(call->more_keys[i]));
    }
    if (has_request) {
        write_request(call, writer);
    }
    if (call->element_count == 0) {
        sn_write_bytes(writer, call->argument.size > 0 ? call->argument.data : "",
                       call->argument.size);
    }
    for (size_t i = 0; i < call->element_count; i++) {
        call->write_element(call->elements[i], writer);
    }
}

/* ---- Replies ---- */

/* Turns a script's error reply into a status and a message that says what to do. Each version of
 * Redis has other words for a command that a script may not run. */
static seen_status explain_error(const sn_backend *backend, const sn_reply *error) {
    if (sn_reply_is_error(error, "LOST")) {
        return sn_queue_lost(backend, error->text + strlen("LOST") + (error->size > 4));
    }
    if (sn_reply_is_error(error, "DAMAGED") || sn_reply_is_error(error, "WRONGTYPE")) {
        return sn_queue_damaged(backend, "a key or an entry does not decode");
    }
    if (sn_reply_is_error(error, "NOPERM") || sn_reply_is_error(error, "ERR unknown command")) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "the queue of %s needs Lua scripts (EVAL and EVALSHA), which the server "
                       "refuses; the filter itself needs none: %.120s",
                       backend->location->display, error->text);
    }
    if (strstr(error->text, "user executing the script") != NULL ||
        strstr(error->text, "ACL failure") != NULL) {
        return sn_fail(SEEN_ERR_DENIED,
                       "the queue of %s needs this user to have +exists, +@hash and +@sortedset: "
                       "%.120s",
                       backend->location->display, error->text);
    }
    return sn_reply_expect(error, SN_ARRAY);
}

/* The numbers in a reply's header that follow the policy. */
enum {
    NOW = SN_POLICY_SIZE / 8,
    OFFSET,
    LOST_AT,
    EXPIRY,
    REQUESTS,
    OFFERS,
    HAS_FORCED,
    POLICY_SET_AT,
    HAS_NEW_ORDER,
    HEADER_NUMBERS
};

static void note_newest_policy(sn_redis_backend *backend, const seen_terms *policy,
                               uint64_t set_at) {
    if (set_at <= backend->policy_set_at) {
        return;
    }
    pthread_mutex_lock(&backend->mutex);
    if (set_at > backend->policy_set_at) {
        backend->policy_set_at = set_at;
        backend->newest_policy = *policy;
    }
    pthread_mutex_unlock(&backend->mutex);
}

static seen_status read_header(sn_script_call *call, const sn_reply *reply) {
    if (reply->size == 0 || sn_reply_next(reply) != reply + 1 + reply->size ||
        reply[1].type != SN_STRING || reply[1].size != 8 * HEADER_NUMBERS) {
        return sn_reply_malformed();
    }
    const uint8_t *header = (uint8_t *)reply[1].text;
    seen_terms policy = decode_policy(header);
    double offset = sn_double_of_bits(sn_get(header + (size_t)8 * OFFSET, 8));
    call->now = number_at(header, NOW);
    call->offset = offset > -0x1p53 && offset < 0x1p53 ? (int64_t)offset : 0;
    call->lost_at = number_at(header, LOST_AT);
    call->backend->has_met_forced = number_at(header, HAS_FORCED) != 0;
    call->tally = (sn_tally){number_at(header, EXPIRY), number_at(header, REQUESTS),
                             number_at(header, OFFERS)};
    call->results = reply + 2;
    call->result_count = reply->size - 1;
    SN_TRY(sn_backend_note_policy(&call->backend->base, &policy));
    note_newest_policy(call->backend, &policy, number_at(header, POLICY_SET_AT));
    if (number_at(header, HAS_NEW_ORDER) != 0) {
        call->backend->partitions[call->partition].must_rank = true;
        call->backend->must_rank_any = true;
    }
    return SEEN_OK;
}

/* A change of the stage has the call sent again: with the script's text if the server lacks it, and
 * with a lower expectation after a rollback. */
static seen_status decode(sn_exchange *exchange, const sn_reply *reply) {
    sn_script_call *call = (sn_script_call *)exchange;
    if (!call->sends_text && sn_reply_is_error(reply, "NOSCRIPT")) {
        call->sends_text = true;
        exchange->stage++;
        return SEEN_OK;
    }
    if (call->script == SN_SCRIPT_FINISH && reply->type == SN_INTEGER) {
        call->has_finished = reply->integer == 1;
        return SEEN_OK;
    }
    if (sn_reply_is_error(reply, "LOST")) { /* the client cannot know that nothing was done */
        exchange->in_doubt = call->was_in_doubt;
    }
    SN_TRY(reply->type == SN_ERROR ? explain_error(&call->backend->base, reply)
                                   : sn_reply_expect(reply, SN_ARRAY));
    if (call->script == SN_SCRIPT_CREATE) {
        return SEEN_OK;
    }
    free(call->reply);
    call->reply = sn_reply_copy(reply);
    SN_TRY(call->reply != NULL ? read_header(call, call->reply) : sn_out_of_memory());
    if (is_counted_write(call->script)) {
        call->backend->partitions[call->partition].clock_lead =
            (int64_t)call->now - (int64_t)(1000 * call->sent_at);
        sn_recent_note_loss(call->backend, call->partition, call->lost_at);
        if (!sn_recent_acknowledge(call->backend, call->partition, call->expected, call->tally)) {
            exchange->stage++;
            return SEEN_OK;
        }
    }
    return call->accept == NULL || call->accept(call) ? SEEN_OK : sn_reply_malformed();
}

bool sn_results_are(const sn_script_call *call, const char *types) {
    for (size_t i = 0; types[i] != '\0'; i++) {
        const sn_reply *result = &call->results[i];
        if (i >= call->result_count || result->type != (types[i] == 'i' ? SN_INTEGER : SN_STRING) ||
            (types[i] == 'i' && result->integer < 0)) {
            return false;
        }
    }
    return true;
}

bool sn_accept_number(sn_script_call *call) {
    return sn_results_are(call, "i");
}

/* ---- Running ---- */

/* The channels of one run of calls are numbered by this and by their order on each partition. */
struct sn_channel {
    struct sn_channel *next;
    uint32_t number;
};

/* Takes the lowest free number, so that a partition keeps few outcomes. */
static void enter_channel(sn_redis_backend *backend, struct sn_channel *channel) {
    pthread_mutex_lock(&backend->mutex);
    struct sn_channel **link = &backend->channels;
    for (channel->number = 0; *link != NULL && (*link)->number == channel->number;
         channel->number++) {
        link = &(*link)->next;
    }
    channel->next = *link;
    *link = channel;
    pthread_mutex_unlock(&backend->mutex);
}

static void leave_channel(sn_redis_backend *backend, const struct sn_channel *channel) {
    pthread_mutex_lock(&backend->mutex);
    struct sn_channel **link = &backend->channels;
    while (*link != channel) {
        link = &(*link)->next;
    }
    *link = channel->next;
    pthread_mutex_unlock(&backend->mutex);
}

seen_status sn_send_scripts(sn_script_call *calls, size_t count) {
    static const sn_exchange_ops operations = {encode, decode};
    if (count == 0) {
        return SEEN_OK;
    }
    sn_redis_backend *backend = calls->backend;
    struct sn_channel channel;
    enter_channel(backend, &channel);
    uint16_t calls_on[SN_MAX_PARTITIONS] = {0};
    sn_exchanges exchanges = {0};
    for (sn_script_call *call = calls; call < calls + count; call++) {
        if (call->exchange.done) {
            continue;
        }
        call->channel = channel.number << 16 | calls_on[call->partition]++;
        call->serial = ++backend->serial;
        call->exchange = (sn_exchange){
            .ops = &operations,
            .slot = sn_partition_slot(backend, call->partition, partition_count_of(call)),
            .durable = call->script != SN_SCRIPT_COUNT && call->script != SN_SCRIPT_LIST &&
                       call->script != SN_SCRIPT_READ_OLD && call->script != SN_SCRIPT_CONFIRM,
            .skips_split_slot = call->skips_migrating,
            .is_frequent = true,
            .weight = call->weight,
            .in_doubt = call->exchange.in_doubt};
        sn_exchanges_push(&exchanges, &call->exchange);
    }
    seen_status status =
        (calls->is_optional ? sn_client_try : sn_client_run)(sn_client_of(backend), exchanges);
    leave_channel(backend, &channel);
    for (size_t i = 0; i < count && backend->base.location->place->wait_replicas > 0; i++) {
        if (calls[i].exchange.done && calls[i].exchange.durable &&
            is_counted_write(calls[i].script)) {
            sn_recent_confirm(backend, calls[i].partition, calls[i].expected, calls[i].tally);
        }
    }
    return status;
}

void sn_free_replies(sn_script_call *calls, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(calls[i].reply);
    }
}

seen_status sn_expect_no_skips(const sn_script_call *calls, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (calls[i].exchange.refused) {
            return sn_fail(SEEN_ERR_UNAVAILABLE,
                           "a part of the queue of %s is between two masters, until the migration "
                           "of slot %u ends",
                           calls[i].backend->base.location->display, calls[i].exchange.slot);
        }
    }
    return SEEN_OK;
}

/* ---- Batches ---- */

static uint32_t partition_of(const void *element, uint32_t partitions) {
    return sn_scale(((const sn_hash *)element)->place, partitions);
}

seen_status sn_make_batches(sn_script_batches *batches, const sn_script_call *model,
                            const void *elements, size_t size, size_t count,
                            size_t (*weigh)(const void *element)) {
    uint32_t partitions = model->backend->partition_count;
    size_t ends[SN_MAX_PARTITIONS + 1]; /* of each partition's elements, as they are sorted */
    memset(ends, 0, (partitions + 1) * sizeof *ends);
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const void *element = (const char *)elements + i * size;
        ends[partition_of(element, partitions) + 1]++;
        bytes += weigh(element);
    }
    size_t most = count / SN_SCRIPT_BATCH + bytes / BATCH_BYTES + sn_min(count, partitions);
    *batches = (sn_script_batches){malloc((most + 1) * sizeof *batches->calls),
                                   calloc(count + 1, sizeof *batches->elements), 0};
    if (batches->calls == NULL || batches->elements == NULL) {
        return sn_out_of_memory();
    }
    for (uint32_t i = 0; i < partitions; i++) {
        ends[i + 1] += ends[i];
    }
    for (size_t i = 0; i < count; i++) {
        const void *element = (const char *)elements + i * size;
        batches->elements[ends[partition_of(element, partitions)]++] = element;
    }
    sn_script_call *call = NULL;
    for (const void **next = batches->elements; *next != NULL; next++) {
        uint32_t partition = partition_of(*next, partitions);
        if (call == NULL || call->partition != partition ||
            call->element_count == SN_SCRIPT_BATCH || call->weight >= BATCH_BYTES) {
            call = &batches->calls[batches->count++];
            *call = *model;
            call->partition = partition;
            call->elements = next;
        }
        call->element_count++;
        call->weight += (uint32_t)weigh(*next);
    }
    return SEEN_OK;
}

seen_status sn_free_batches(sn_script_batches *batches, seen_status status) {
    sn_free_replies(batches->calls, batches->count);
    free(batches->calls);
    free((void *)batches->elements);
    return status;
}
