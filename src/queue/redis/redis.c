/* The backend for a queue in Redis. Each operation runs Lua scripts on the partitions that it
 * concerns, and reads their replies. scripts.c says what each script takes and answers. */
#include "queue/redis/redis.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/redis/arguments.h"
#include "util/error.h"
#include "util/system.h"

enum {
    SIZES_LAST_MS = 100 /* how long an offer trusts the sizes of the other partitions */
};

/* ---- Counting ---- */

/* Writes the argument that makes SN_SCRIPT_COUNT measure the keys' memory too. */
static void write_memory_flag(const sn_script_call *call, sn_writer *writer) {
    (void)call;
    sn_write_number(writer, 1);
}

/* Counts every partition in one round trip, adds the counts to `info`, and refreshes
 * `backend->sizes`. `bytes` gets the memory, and `waiting` a flag for each partition that has
 * something to take; either may be NULL. If some partitions fail, the others are still counted. */
static seen_status count_partitions(sn_redis_backend *backend, seen_queue_info *info,
                                    uint64_t *bytes, bool *waiting) {
    uint32_t partitions = backend->partitions;
    sn_script_call calls[SN_MAX_PARTITIONS];
    for (uint32_t i = 0; i < partitions; i++) {
        calls[i] = (sn_script_call){.backend = backend,
                                    .script = SN_SCRIPT_COUNT,
                                    .partition = i,
                                    .argument_count = bytes != NULL,
                                    .write_arguments = bytes != NULL ? write_memory_flag : NULL};
    }
    seen_status status = sn_run_scripts(calls, partitions);
    for (uint32_t i = 0; i < partitions; i++) {
        const sn_reply *reply = calls[i].reply;
        if (!calls[i].exchange.done || sn_reply_expect_integers(reply, 7) != SEEN_OK) {
            status = status == SEEN_OK ? sn_reply_malformed() : status;
            continue;
        }
        info->waiting += (uint64_t)reply[1].integer;
        info->delayed += (uint64_t)reply[2].integer;
        info->running += (uint64_t)reply[3].integer;
        info->given_up += (uint64_t)reply[4].integer;
        info->unrecorded += (uint64_t)reply[5].integer;
        info->oldest_ms = sn_max(info->oldest_ms, (uint64_t)reply[6].integer / 1000);
        backend->sizes[i] = (uint64_t)(reply[1].integer + reply[2].integer + reply[3].integer);
        if (bytes != NULL) {
            *bytes += (uint64_t)reply[7].integer;
        }
        if (waiting != NULL) {
            waiting[i] = reply[1].integer > 0;
        }
    }
    sn_free_replies(calls, partitions);
    backend->sizes_read_at = sn_steady_ms();
    return status;
}

/* The backend's `count`. A queue that does not exist has no partitions, and so counts as empty. */
static seen_status count_entries(sn_backend *backend, seen_queue_info *info, uint64_t *bytes) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), false, &partitions));
    return count_partitions(sn_redis_backend_of(backend), info, bytes, NULL);
}

/* ---- Offering items, and extending or ending tasks ---- */

/* Sets the answer of each change in the call's batch, from the letters of the reply. With no reply,
 * the answers are SEEN_UNKNOWN if the script may have run, and otherwise stay SEEN_SKIPPED. An
 * offer's reply also has the size of the partition, which this remembers. */
static seen_status read_answers(const sn_script_call *call) {
    static const char letters[] = {[SEEN_SKIPPED] = 'S',
                                   [SEEN_NEW] = 'N',
                                   [SEEN_OLD] = 'O',
                                   [SEEN_BUSY] = 'B',
                                   [SEEN_YOURS] = 'Y'};
    const sn_script_batch *batch = call->context;
    size_t count = call->argument_count - SN_POLICY_ARGUMENTS;
    const sn_reply *reply = call->exchange.done ? call->reply : NULL;
    if (reply != NULL && reply->type == SN_ARRAY && reply->size == 2 &&
        reply[1].type == SN_STRING) {
        call->backend->sizes[call->partition] = (uint64_t)reply[2].integer;
        reply++;
    }
    if (reply != NULL && (reply->type != SN_STRING || reply->size != count)) {
        return sn_reply_malformed();
    }
    /* If the call was sent twice, its first try may have ended the task, so that the second found
     * the token gone. SEEN_BUSY then means SEEN_YOURS. */
    bool ends_task = call->script == SN_SCRIPT_FAIL || call->script == SN_SCRIPT_PUT_BACK;
    for (size_t i = 0; i < count && (reply != NULL || call->exchange.in_doubt); i++) {
        const char *letter = reply != NULL ? memchr(letters, reply->text[i], sizeof letters) : NULL;
        seen_answer answer = letter != NULL ? (seen_answer)(letter - letters) : SEEN_UNKNOWN;
        *((const sn_entry_change *)batch->elements[i])->answer =
            answer == SEEN_BUSY && ends_task && call->exchange.in_doubt ? SEEN_YOURS : answer;
    }
    return SEEN_OK;
}

/* Runs the calls in one round trip, and sets the answers of their changes, even if some calls
 * fail. */
static seen_status run_changes(sn_script_call *calls, size_t count) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_run_scripts(calls, count));
    for (size_t i = 0; i < count; i++) {
        sn_failure_keep(&failure, read_answers(&calls[i]));
    }
    return sn_failure_restore(&failure);
}

/* The number of entries in the whole queue, as the partitions last reported it. */
static uint64_t total_size(const sn_redis_backend *backend) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < backend->partitions; i++) {
        total += backend->sizes[i];
    }
    return total;
}

/* Runs the calls of an offer of `count` items, so that the whole queue stays within `bound`
 * entries. A script sees only its own partition, so each call is told how much room the other
 * partitions leave. Far from the bound, all calls share a round trip. Near it, they run one by one,
 * so that they do not all take the same room. */
static seen_status offer(sn_redis_backend *backend, sn_batched_calls *all, uint64_t bound,
                         size_t count) {
    bool several = backend->partitions > 1;
    if (several && (sn_steady_ms() >= backend->sizes_read_at + SIZES_LAST_MS ||
                    total_size(backend) + count > bound)) {
        seen_status status = count_partitions(backend, &(seen_queue_info){0}, NULL, NULL);
        SN_TRY(status == SEEN_ERR_UNAVAILABLE && backend->base.location->place->fail_fast ? SEEN_OK
                                                                                          : status);
    }
    size_t step = several && total_size(backend) + count > bound ? 1 : all->count;
    for (size_t first = 0; first < all->count; first += step) {
        uint64_t others = several ? total_size(backend) : 0;
        for (size_t i = first; i < first + step; i++) {
            uint64_t own = backend->sizes[all->calls[i].partition];
            all->batches[i].policy[0] = bound - sn_min(bound, others - sn_min(others, own));
        }
        SN_TRY(run_changes(all->calls + first, step));
    }
    return SEEN_OK;
}

/* The backend's `apply`. It sorts the changes into batches by partition, and runs the verb's script
 * on each batch. If there is no queue, no task can be held, and there is nothing to remove. */
static seen_status apply_changes(sn_backend *backend, seen_verb verb, const seen_terms *policy,
                                 const sn_entry_change *changes, size_t count) {
    static const sn_script script_for[] = {
        [SEEN_VERB_OFFER] = SN_SCRIPT_OFFER, [SEEN_VERB_EXTEND] = SN_SCRIPT_EXTEND,
        [SEEN_VERB_FAIL] = SN_SCRIPT_FAIL,   [SEEN_VERB_PUT_BACK] = SN_SCRIPT_PUT_BACK,
        [SEEN_VERB_DONE] = SN_SCRIPT_REMOVE, [SEEN_VERB_ADD] = SN_SCRIPT_PARK};
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend),
                              verb == SEEN_VERB_OFFER || verb == SEEN_VERB_ADD, &partitions));
    for (size_t i = 0; i < count && partitions == 0; i++) {
        *changes[i].answer = verb == SEEN_VERB_DONE ? SEEN_YOURS : SEEN_BUSY;
    }
    if (partitions == 0) {
        return SEEN_OK;
    }
    sn_batched_calls all;
    sn_script_call model = {.backend = sn_redis_backend_of(backend),
                            .script = script_for[verb],
                            .write_arguments = sn_write_changes};
    seen_status status = sn_batch_by_partition(&all, model, changes, sizeof *changes,
                                               offsetof(sn_entry_change, hash), count);
    for (size_t i = 0; i < all.count; i++) {
        sn_policy_arguments(all.batches[i].policy, policy, partitions);
    }
    if (status == SEEN_OK) {
        status = verb == SEEN_VERB_OFFER
                     ? offer(sn_redis_backend_of(backend), &all, policy->max_waiting, count)
                     : run_changes(all.calls, all.count);
    }
    return sn_free_batched_calls(&all, status);
}

/* ---- Taking ---- */

/* Writes the retry policy, the token, the most tasks to take, and whether an earlier try of this
 * call may have run. */
static void write_take_arguments(const sn_script_call *call, sn_writer *writer) {
    const sn_take *take = call->context;
    uint64_t policy[SN_POLICY_ARGUMENTS];
    sn_policy_arguments(policy, take->policy, call->backend->partitions);
    sn_write_policy(policy, writer);
    uint8_t token[8];
    sn_put(token, 8, take->token);
    sn_write_bytes(writer, token, sizeof token);
    sn_write_number(writer, sn_min(take->most, SN_SCRIPT_BATCH));
    sn_write_number(writer, call->exchange.in_doubt);
}

/* Passes each task in a reply of SN_SCRIPT_TAKE to `take->each_task`. A task is its attempt (2
 * bytes), its sightings (4 bytes) and its body. */
static seen_status read_tasks(sn_take *take, const sn_reply *reply) {
    if (reply->type != SN_ARRAY || reply->size == 0 || reply->size > take->most + 1 ||
        reply[1].type != SN_INTEGER) {
        return sn_reply_malformed();
    }
    take->has_parked |= reply[1].integer != 0;
    for (const sn_reply *task = reply + 2; task <= reply + reply->size; task++, take->most--) {
        const uint8_t *bytes = (uint8_t *)task->text;
        SN_TRY(task->type == SN_STRING && task->size >= 6
                   ? take->each_task(take->context, (seen_item){bytes + 6, task->size - 6},
                                     (uint32_t)sn_get(bytes, 2), (uint32_t)sn_get(bytes + 2, 4))
                   : sn_reply_malformed());
    }
    return SEEN_OK;
}

/* Runs SN_SCRIPT_TAKE until there are enough tasks, or the partition gives fewer than it was asked
 * for. Each run has a token of its own, so that a run which is sent again finds only the tasks that
 * it took itself. */
static seen_status take_from_partition(sn_redis_backend *backend, uint32_t partition,
                                       sn_take *take) {
    for (size_t shortfall = 0; take->most > 0 && shortfall == 0;) {
        sn_script_call call = {.backend = backend,
                               .script = SN_SCRIPT_TAKE,
                               .partition = partition,
                               .argument_count = SN_POLICY_ARGUMENTS + 3,
                               .write_arguments = write_take_arguments,
                               .context = take};
        size_t before = take->most;
        take->token += 2;
        seen_status status = sn_run_scripts(&call, 1);
        status = status == SEEN_OK ? read_tasks(take, call.reply) : status;
        free(call.reply);
        SN_TRY(status);
        shortfall = sn_min(before, SN_SCRIPT_BATCH) - (before - take->most);
    }
    return SEEN_OK;
}

/* The backend's `take`. Each call starts at the next partition. If that has too few tasks, one
 * round trip counts all partitions, and only those with waiting entries are asked. */
static seen_status take_due(sn_backend *base, sn_take *take) {
    sn_redis_backend *backend = sn_redis_backend_of(base);
    uint32_t partitions;
    SN_TRY(sn_find_partitions(backend, false, &partitions));
    if (partitions == 0) {
        return SEEN_OK;
    }
    uint32_t first = backend->turn++ % partitions;
    sn_failure outage = {0}; /* a master that is down holds back only the entries that it has */
    sn_failure_keep(&outage, take_from_partition(backend, first, take));
    if (take->most == 0 || partitions == 1 ||
        (outage.status != SEEN_OK && outage.status != SEEN_ERR_UNAVAILABLE)) {
        return sn_failure_restore(&outage);
    }
    bool waiting[SN_MAX_PARTITIONS] = {0};
    seen_queue_info info = {0};
    sn_failure_keep(&outage, count_partitions(backend, &info, NULL, waiting));
    take->has_parked |= info.unrecorded > 0;
    for (uint32_t i = 1; i < partitions && take->most > 0; i++) {
        SN_TRY(waiting[(first + i) % partitions]
                   ? take_from_partition(backend, (first + i) % partitions, take)
                   : SEEN_OK);
    }
    return sn_failure_restore(&outage);
}

/* ---- Reading and writing rows ---- */

/* Which page of rows SN_SCRIPT_LIST is to give. */
typedef struct page_request {
    sn_row_kind kind;
    char cursor[24];
} page_request;

static void write_page_arguments(const sn_script_call *call, sn_writer *writer) {
    const page_request *next = call->context;
    sn_write_number(writer, next->kind);
    sn_write_bytes(writer, next->cursor, strlen(next->cursor));
}

/* Passes each row in a reply of SN_SCRIPT_LIST to `each_row`, and puts the next cursor in
 * `next`. */
static seen_status read_page(const sn_reply *reply, page_request *next, sn_row_fn each_row,
                             void *context) {
    if (reply->type != SN_ARRAY || reply->size == 0 || reply[1].type != SN_STRING) {
        return sn_reply_malformed();
    }
    (void)snprintf(next->cursor, sizeof next->cursor, "%s", reply[1].text);
    for (const sn_reply *each = reply + 2; each <= reply + reply->size; each++) {
        const uint8_t *bytes = (uint8_t *)each->text;
        double time = each->type == SN_STRING && each->size >= SN_ROW_HEAD
                          ? sn_double_of_bits(sn_get(bytes + 1, 8))
                          : -1;
        if (!(time >= 0 && time < 1e18) || bytes[0] > SN_ROW_TALLY) {
            return sn_reply_malformed();
        }
        SN_TRY(each_row(context, &(sn_row){(sn_row_kind)bytes[0],
                                           (uint64_t)time,
                                           {sn_get(bytes + 9, 8), sn_get(bytes + 17, 8)},
                                           {bytes + SN_ROW_HEAD, each->size - SN_ROW_HEAD}}));
    }
    return SEEN_OK;
}

/* The backend's `list`. It pages through each partition in turn. Without `all`, it leaves a
 * partition after the first page that has rows. */
static seen_status list_rows(sn_backend *backend, sn_row_kind kind, bool all, sn_row_fn each_row,
                             void *context) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), false, &partitions));
    for (uint32_t partition = 0; partition < partitions; partition++) {
        page_request next = {kind, "0"};
        bool enough;
        do {
            sn_script_call call = {.backend = sn_redis_backend_of(backend),
                                   .script = SN_SCRIPT_LIST,
                                   .partition = partition,
                                   .argument_count = 2,
                                   .write_arguments = write_page_arguments,
                                   .context = &next};
            seen_status status = sn_run_scripts(&call, 1);
            status = status == SEEN_OK ? read_page(call.reply, &next, each_row, context) : status;
            enough = status == SEEN_OK && !all && call.reply->size > 1;
            free(call.reply);
            SN_TRY(status);
        } while (strcmp(next.cursor, "0") != 0 && !enough);
    }
    return SEEN_OK;
}

/* The backend's `put`. It stores each row in the partition that the row's hash chooses. */
static seen_status put_rows(sn_backend *backend, const sn_row *rows, size_t count) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), true, &partitions));
    sn_batched_calls all;
    sn_script_call model = {.backend = sn_redis_backend_of(backend),
                            .script = SN_SCRIPT_PUT,
                            .write_arguments = sn_write_rows};
    seen_status status =
        sn_batch_by_partition(&all, model, rows, sizeof *rows, offsetof(sn_row, hash), count);
    return sn_free_batched_calls(&all,
                                 status == SEEN_OK ? sn_run_scripts(all.calls, all.count) : status);
}

/* ---- The table ---- */

/* Deletes the keys of every partition. The number of partitions stays stored. */
static seen_status empty_queue(sn_backend *backend) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), false, &partitions));
    sn_script_call calls[SN_MAX_PARTITIONS];
    for (uint32_t i = 0; i < partitions; i++) {
        calls[i] = (sn_script_call){
            .backend = sn_redis_backend_of(backend), .script = SN_SCRIPT_EMPTY, .partition = i};
    }
    seen_status status = sn_run_scripts(calls, partitions);
    sn_free_replies(calls, partitions);
    return status;
}

static void close_backend(sn_backend *backend) {
    free(backend);
}

seen_status sn_redis_backend_new(const sn_location *location, uint64_t id, sn_backend **backend) {
    static const sn_backend_ops operations = {
        close_backend, apply_changes, take_due, count_entries, list_rows, put_rows, empty_queue};
    sn_redis_backend *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->base = (sn_backend){&operations, location, id};
    /* Start at any partition, so that short-lived workers do not all favour the first. */
    fresh->turn = (uint32_t)sn_steady_ms();
    sn_escape_name(location->name, fresh->name);
    *backend = &fresh->base;
    return SEEN_OK;
}
