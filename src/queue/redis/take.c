#include "queue/redis/take.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "queue/redis/count.h"
#include "queue/redis/parcels.h"
#include "util/error.h"

static void write_take(const sn_script_call *call, sn_writer *writer) {
    const sn_take *take = call->context;
    uint64_t terms[SN_TERMS];
    sn_set_terms(terms, take->terms, call->shelf->partitions);
    sn_write_terms(terms, writer);
    uint8_t token[8];
    sn_put(token, 8, take->token);
    sn_write_bytes(writer, token, sizeof token);
    sn_write_number(writer, sn_min(take->most, SN_SCRIPT_BATCH));
    sn_write_number(writer, call->exchange.doubt);
}

static seen_status hand_out(sn_take *take, const sn_reply *reply) {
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

/* Each script has a token of its own, so that a retry finds only what it took itself. */
static seen_status take_from(sn_redis_shelf *shelf, uint32_t partition, sn_take *take) {
    for (size_t asked = 0; take->most > 0 && asked == 0;) {
        sn_script_call call = {.shelf = shelf,
                               .script = SN_SCRIPT_TAKE,
                               .partition = partition,
                               .argument_count = SN_TERMS + 3,
                               .write_arguments = write_take,
                               .context = take};
        size_t before = take->most;
        take->token += 2;
        seen_status status = sn_run_scripts(&call, 1);
        status = status == SEEN_OK ? hand_out(take, call.reply) : status;
        free(call.reply);
        SN_TRY(status);
        asked = sn_min(before, SN_SCRIPT_BATCH) - (before - take->most); /* and did not get */
    }
    return SEEN_OK;
}

seen_status sn_take_due(sn_shelf *base, sn_take *take) {
    sn_redis_shelf *shelf = sn_redis_of(base);
    uint32_t partitions;
    SN_TRY(sn_find_partitions(shelf, false, &partitions));
    if (partitions == 0) {
        return SEEN_OK;
    }
    uint32_t first = shelf->turn++ % partitions;
    sn_failure outage = {0}; /* a master that is down keeps only its own entries back */
    sn_failure_keep(&outage, take_from(shelf, first, take));
    if (take->most == 0 || partitions == 1 ||
        (outage.status != SEEN_OK && outage.status != SEEN_ERR_UNAVAILABLE)) {
        return sn_failure_restore(&outage);
    }
    bool waiting[SN_MAX_PARTITIONS] = {0};
    seen_queue_info info = {0};
    sn_failure_keep(&outage, sn_count_partitions(shelf, &info, NULL, waiting));
    take->has_parked |= info.unrecorded > 0;
    for (uint32_t i = 1; i < partitions && take->most > 0; i++) {
        SN_TRY(waiting[(first + i) % partitions] ? take_from(shelf, (first + i) % partitions, take)
                                                 : SEEN_OK);
    }
    return sn_failure_restore(&outage);
}
