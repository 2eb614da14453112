#include "queue/redis/count.h"

#include "core/bytes.h"
#include "queue/redis/parcels.h"
#include "util/error.h"
#include "util/system.h"

static void write_flag(const sn_script_call *call, sn_writer *writer) {
    (void)call;
    sn_write_number(writer, 1);
}

seen_status sn_count_partitions(sn_redis_shelf *shelf, seen_queue_info *info, uint64_t *bytes,
                                bool *waiting) {
    uint32_t partitions = shelf->partitions;
    sn_script_call calls[SN_MAX_PARTITIONS];
    for (uint32_t i = 0; i < partitions; i++) {
        calls[i] = (sn_script_call){.shelf = shelf,
                                    .script = SN_SCRIPT_COUNT,
                                    .partition = i,
                                    .argument_count = bytes != NULL,
                                    .write_arguments = bytes != NULL ? write_flag : NULL};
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
        shelf->sizes[i] = (uint64_t)(reply[1].integer + reply[2].integer + reply[3].integer);
        if (bytes != NULL) {
            *bytes += (uint64_t)reply[7].integer;
        }
        if (waiting != NULL) {
            waiting[i] = reply[1].integer > 0;
        }
    }
    sn_free_replies(calls, partitions);
    shelf->sized_at = sn_steady_ms();
    return status;
}

seen_status sn_count_entries(sn_shelf *shelf, seen_queue_info *info, uint64_t *bytes) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_of(shelf), false, &partitions));
    return sn_count_partitions(sn_redis_of(shelf), info, bytes, NULL);
}
