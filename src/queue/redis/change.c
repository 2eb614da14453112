#include "queue/redis/change.h"

#include "core/bytes.h"
#include "queue/redis/count.h"
#include "queue/redis/parcels.h"
#include "util/error.h"
#include "util/system.h"

enum {
    SIZES_LAST_MS = 100
};

static seen_status take_answers(const sn_script_call *call) {
    static const char letters[] = {[SEEN_SKIPPED] = 'S',
                                   [SEEN_NEW] = 'N',
                                   [SEEN_OLD] = 'O',
                                   [SEEN_BUSY] = 'B',
                                   [SEEN_YOURS] = 'Y'};
    const sn_parcel *slips = call->context;
    size_t count = call->argument_count - SN_TERMS;
    const sn_reply *reply = call->exchange.done ? call->reply : NULL;
    if (reply != NULL && reply->type == SN_ARRAY && reply->size == 2 &&
        reply[1].type == SN_STRING) {
        call->shelf->sizes[call->partition] = (uint64_t)reply[2].integer;
        reply++;
    }
    if (reply != NULL && (reply->type != SN_STRING || reply->size != count)) {
        return sn_reply_malformed();
    }
    /* Its own first try may be what has taken the token away. */
    bool ends_task = call->script == SN_SCRIPT_FAIL || call->script == SN_SCRIPT_PUT_BACK;
    for (size_t i = 0; i < count && (reply != NULL || call->exchange.doubt); i++) {
        const char *letter = reply != NULL ? memchr(letters, reply->text[i], sizeof letters) : NULL;
        seen_answer answer = letter != NULL ? (seen_answer)(letter - letters) : SEEN_UNKNOWN;
        *((const sn_slip *)slips->elements[i])->answer =
            answer == SEEN_BUSY && ends_task && call->exchange.doubt ? SEEN_YOURS : answer;
    }
    return SEEN_OK;
}

static seen_status deliver(sn_script_call *calls, size_t count) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_run_scripts(calls, count));
    for (size_t i = 0; i < count; i++) {
        sn_failure_keep(&failure, take_answers(&calls[i]));
    }
    return sn_failure_restore(&failure);
}

static uint64_t total_size(const sn_redis_shelf *shelf) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < shelf->partitions; i++) {
        total += shelf->sizes[i];
    }
    return total;
}

/* Near the bound, each partition in turn gets the room that the others leave. */
static seen_status offer(sn_redis_shelf *shelf, sn_delivery *all, uint64_t bound, size_t count) {
    bool several = shelf->partitions > 1;
    if (several &&
        (sn_steady_ms() >= shelf->sized_at + SIZES_LAST_MS || total_size(shelf) + count > bound)) {
        seen_status status = sn_count_partitions(shelf, &(seen_queue_info){0}, NULL, NULL);
        SN_TRY(status == SEEN_ERR_UNAVAILABLE && shelf->shelf.location->place->fail_fast ? SEEN_OK
                                                                                         : status);
    }
    size_t step = several && total_size(shelf) + count > bound ? 1 : all->count;
    for (size_t first = 0; first < all->count; first += step) {
        uint64_t others = several ? total_size(shelf) : 0;
        for (size_t i = first; i < first + step; i++) {
            uint64_t own = shelf->sizes[all->calls[i].partition];
            all->parcels[i].terms[0] = bound - sn_min(bound, others - sn_min(others, own));
        }
        SN_TRY(deliver(all->calls + first, step));
    }
    return SEEN_OK;
}

seen_status sn_apply_slips(sn_shelf *shelf, seen_verb verb, const seen_terms *terms,
                           const sn_slip *slips, size_t count) {
    static const sn_script script_for[] = {
        [SEEN_VERB_OFFER] = SN_SCRIPT_OFFER, [SEEN_VERB_EXTEND] = SN_SCRIPT_EXTEND,
        [SEEN_VERB_FAIL] = SN_SCRIPT_FAIL,   [SEEN_VERB_PUT_BACK] = SN_SCRIPT_PUT_BACK,
        [SEEN_VERB_DONE] = SN_SCRIPT_REMOVE, [SEEN_VERB_ADD] = SN_SCRIPT_PARK};
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_of(shelf), verb == SEEN_VERB_OFFER || verb == SEEN_VERB_ADD,
                              &partitions));
    for (size_t i = 0; i < count && partitions == 0; i++) {
        *slips[i].answer = verb == SEEN_VERB_DONE ? SEEN_YOURS : SEEN_BUSY;
    }
    if (partitions == 0) {
        return SEEN_OK;
    }
    sn_delivery all;
    sn_script_call model = {
        .shelf = sn_redis_of(shelf), .script = script_for[verb], .write_arguments = sn_write_slips};
    seen_status status = sn_pack(&all, model, slips, sizeof *slips, offsetof(sn_slip, hash), count);
    for (size_t i = 0; i < all.count; i++) {
        sn_set_terms(all.parcels[i].terms, terms, partitions);
    }
    if (status == SEEN_OK) {
        status = verb == SEEN_VERB_OFFER
                     ? offer(sn_redis_of(shelf), &all, terms->max_waiting, count)
                     : deliver(all.calls, all.count);
    }
    return sn_finish_delivery(&all, status);
}
