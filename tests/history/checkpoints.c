/* Makes a worker's checkpoints frequent, and lets the test strike the worker in the middle of one.
 * The linker puts these functions around the library's. */
#include "core/bytes.h"
#include "set/mirror/log.h"
#include "set/mirror/upkeep.h"
#include "worker.h"

enum {
    SHORTEST_LOG = 8 << 10,
    RECENT_MS = 100,
    TURN_MS = 200
};

__typeof__(sn_log_policy_for) short_log_policy __asm__("__wrap_sn_log_policy_for");
__typeof__(sn_log_announce) announce __asm__("__wrap_sn_log_announce");
__typeof__(sn_log_announce) real_announce __asm__("__real_sn_log_announce");
__typeof__(sn_upkeep_start) start_upkeep __asm__("__wrap_sn_upkeep_start");
__typeof__(sn_upkeep_start) real_start_upkeep __asm__("__real_sn_upkeep_start");

sn_log_policy short_log_policy(uint64_t bytes) {
    uint64_t length = sn_max(bytes / 16, SHORTEST_LOG);
    return (sn_log_policy){.length = length, .recent_length = 8 * length, .recent_ms = RECENT_MS};
}

/* The others would otherwise wait for seconds before they took a trapped worker's turn. */
seen_status announce(sn_mirror *mirror, sn_log_record record) {
    record.wait_ms = sn_min(record.wait_ms, TURN_MS);
    return real_announce(mirror, record);
}

/* ---- The log's operations, with their traps ---- */

static const sn_log_ops *real_log;

static seen_status write_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    size_t half = count / 2;
    spring_trap(BEFORE_WRITING);
    if (!is_trap_at(HALF_WRITTEN)) {
        half = 0;
    } else {
        SN_TRY(real_log->write_sectors(store, sectors, half));
        spring_trap(HALF_WRITTEN);
    }
    SN_TRY(real_log->write_sectors(store, sectors + half, count - half));
    spring_trap(ALL_WRITTEN);
    return SEEN_OK;
}

static seen_status delete_older(sn_store *store, const sn_sector *sectors, size_t count) {
    spring_trap(BEFORE_DELETING);
    return real_log->delete_older(store, sectors, count);
}

static seen_status add_state(sn_store *store, sn_log_server server, uint64_t number,
                             seen_item state) {
    spring_trap(BEFORE_MANIFEST);
    return real_log->add_state(store, server, number, state);
}

static seen_status trim(sn_store *store, sn_log_server server, uint64_t number) {
    spring_trap(BEFORE_TRIMMING);
    return real_log->trim(store, server, number);
}

static seen_status round_trip(sn_store *store, sn_log_round_trip *trip) {
    if (trip->record != NULL && trip->record[0] == SN_RECORD_FORGET) {
        spring_trap(BEFORE_FORGETTING);
    }
    return real_log->round_trip(store, trip);
}

/* The worker has only one thread until this returns. */
seen_status start_upkeep(sn_mirror *mirror) {
    static sn_log_ops trapped_log;
    real_log = mirror->store->ops->log;
    trapped_log = *real_log;
    trapped_log.write_sectors = write_sectors;
    trapped_log.delete_older = delete_older;
    trapped_log.add_state = add_state;
    trapped_log.trim = trim;
    trapped_log.round_trip = round_trip;
    mirror->log = &trapped_log;
    return real_start_upkeep(mirror);
}
