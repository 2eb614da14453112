/* Runs put.lua and rebuild.lua. */
#include "queue/redis/rebuild.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "queue/redis/changes.h"
#include "queue/redis/reading.h"
#include "util/error.h"

/* Runs one call whose results are not needed. */
static seen_status run_one(sn_script_call call, seen_status (*run)(sn_script_call *, size_t)) {
    seen_status status = run(&call, 1);
    sn_free_replies(&call, 1);
    return status;
}

/* ---- Filling a copy ---- */

static size_t weigh_row(const void *row) {
    return SN_NAME_SIZE + sn_entry_size(&((const sn_row *)row)->entry);
}

static void write_row(const void *element, sn_writer *writer) {
    const sn_row *row = element;
    uint8_t *bytes = sn_write_space(writer, weigh_row(row));
    if (bytes != NULL) {
        sn_name_encode(row->hash, bytes);
        sn_entry_encode(&row->entry, bytes + SN_NAME_SIZE);
    }
}

seen_status sn_redis_put_entries(sn_backend *backend, const sn_row *rows, size_t count) {
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), true, &(uint32_t){0}));
    sn_script_call model = {.backend = sn_redis_backend_of(backend),
                            .script = SN_SCRIPT_PUT,
                            .action = "entries",
                            .write_element = write_row};
    sn_script_batches all;
    seen_status status = sn_make_batches(&all, &model, rows, sizeof *rows, count, weigh_row);
    SN_TRY(
        sn_free_batches(&all, status == SEEN_OK ? sn_run_scripts(all.calls, all.count) : status));
    return backend->rollbacks == 0
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNAVAILABLE, "%s was rolled back while its queue was written",
                         backend->location->display);
}

/* The first partition gets them all. */
seen_status sn_redis_put_totals(sn_backend *backend, const seen_queue_info *totals) {
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), true, &(uint32_t){0}));
    const uint64_t numbers[] = {totals->offered, totals->refused, totals->dropped,
                                totals->done,    totals->failed,  totals->given_up};
    uint8_t bytes[sizeof numbers];
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        sn_put_number(bytes + 8 * i, numbers[i]);
    }
    return run_one((sn_script_call){.backend = sn_redis_backend_of(backend),
                                    .script = SN_SCRIPT_PUT,
                                    .action = "totals",
                                    .argument = {bytes, sizeof bytes}},
                   sn_run_scripts);
}

/* ---- The policy ---- */

/* Every partition has the policy, so that a script needs no other slot. */
seen_status sn_redis_set_policy(sn_backend *base, const seen_terms *policy) {
    sn_redis_backend *backend = sn_redis_backend_of(base);
    uint32_t partitions;
    SN_TRY(sn_find_partitions(backend, true, &partitions));
    uint8_t bytes[SN_POLICY_SIZE];
    sn_policy_encode(policy, bytes);
    for (uint32_t i = 0; i < partitions; i++) {
        sn_script_call call = {.backend = backend,
                               .script = SN_SCRIPT_PUT,
                               .partition = i,
                               .action = "policy",
                               .argument = {bytes, sizeof bytes},
                               .accept = sn_accept_number};
        seen_status status = sn_run_scripts(&call, 1);
        if (status == SEEN_OK && call.results[0].integer != 0) {
            backend->partitions[i].must_rank = true; /* also after a change that was cut short */
        }
        sn_free_replies(&call, 1);
        SN_TRY(status);
    }
    return sn_finish_writing(backend, sn_rank_anew(backend));
}

/* ---- Emptying and repairing ---- */

/* What a repair could not save. */
typedef struct losses {
    uint32_t partitions; /* that had to be rebuilt */
    uint64_t entries;
    bool has_uncounted;  /* more entries may be lost */
    uint32_t states;     /* the partitions that lost their policy and their totals */
    uint32_t unrecorded; /* those that lost their unrecorded items */
} losses;

static bool accept_losses(sn_script_call *call) {
    return sn_results_are(call, "iiii");
}

static seen_status reset(sn_redis_backend *backend, uint32_t partition, const char *action,
                         losses *lost) {
    uint8_t bytes[SN_POLICY_SIZE];
    seen_terms policy = sn_backend_policy(&backend->base);
    sn_policy_encode(&policy, bytes);
    sn_script_call call = {.backend = backend,
                           .script = SN_SCRIPT_REBUILD,
                           .partition = partition,
                           .action = action,
                           .argument = {bytes, sizeof bytes},
                           .accept = accept_losses};
    seen_status status = sn_send_scripts(&call, 1);
    if (status == SEEN_OK) {
        lost->partitions++;
        lost->entries += (uint64_t)call.results[0].integer;
        lost->has_uncounted |= call.results[1].integer != 0;
        lost->states += call.results[2].integer != 0;
        lost->unrecorded += call.results[3].integer != 0;
    }
    sn_free_replies(&call, 1);
    return status;
}

/* Sets `*is_whole` unless a key is lost or damaged. The handle learns the policy from a partition
 * that is whole. */
static seen_status examine(sn_redis_backend *backend, uint32_t partition, bool *is_whole) {
    seen_status status = run_one(
        (sn_script_call){.backend = backend, .script = SN_SCRIPT_COUNT, .partition = partition},
        sn_send_scripts);
    *is_whole = status == SEEN_OK;
    return status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT ? SEEN_OK : status;
}

static seen_status examine_all(sn_redis_backend *backend, uint32_t *partitions,
                               bool *count_was_lost, bool is_whole[SN_MAX_PARTITIONS]) {
    SN_TRY(sn_recover_partitions(backend, partitions, count_was_lost));
    for (uint32_t i = 0; i < *partitions; i++) {
        SN_TRY(examine(backend, i, &is_whole[i]));
    }
    return SEEN_OK;
}

seen_status sn_redis_empty_queue(sn_backend *base) {
    sn_redis_backend *backend = sn_redis_backend_of(base);
    uint32_t partitions;
    SN_TRY(examine_all(backend, &partitions, &(bool){false}, (bool[SN_MAX_PARTITIONS]){false}));
    for (uint32_t i = 0; i < partitions; i++) {
        SN_TRY(reset(backend, i, "empty", &(losses){0}));
    }
    return SEEN_OK;
}

/* Only reading every entry shows one that is damaged. Deleting it leaves its name in a sorted set,
 * so such a partition is then rebuilt after all. */
static seen_status repair_partition(sn_redis_backend *backend, uint32_t partition, bool is_whole,
                                    losses *lost) {
    uint64_t damaged = 0;
    SN_TRY(is_whole ? sn_rebuild_pages(backend, partition, "page", &damaged) : SEEN_OK);
    SN_TRY(is_whole ? examine(backend, partition, &is_whole) : SEEN_OK);
    if (is_whole) {
        lost->entries += damaged;
    } else {
        SN_TRY(reset(backend, partition, "reset", lost));
        SN_TRY(sn_rebuild_pages(backend, partition, "page", &lost->entries));
    }
    return sn_rebuild_pages(backend, partition, "unrecorded", &lost->entries);
}

static void report_losses(const losses *lost, uint32_t partitions, const sn_reporter *reporter) {
    if (lost->has_uncounted) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its queue was repaired, but an unknown number of entries are lost: offer their "
                  "items again");
    } else if (lost->partitions > 0 || lost->entries > 0) {
        sn_report_repair(reporter, lost->entries);
    }
    if (lost->states > 0) {
        sn_report(reporter, SEEN_RISK, "queue", "%s",
                  lost->states == partitions
                      ? "its policy and its totals were lost: if it had a policy of its own, store "
                        "that again with `seen queue set`"
                      : "part of its totals was lost");
    }
    if (lost->unrecorded > 0) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its list of the items that were done while the filter was full was lost, so any "
                  "such items are new again");
    }
}

seen_status sn_redis_repair_queue(sn_backend *base, const sn_reporter *reporter) {
    sn_redis_backend *backend = sn_redis_backend_of(base);
    uint32_t partitions;
    bool count_was_lost;
    bool is_whole[SN_MAX_PARTITIONS];
    SN_TRY(examine_all(backend, &partitions, &count_was_lost, is_whole));
    losses lost = {.partitions = count_was_lost};
    seen_status status = SEEN_OK;
    for (uint32_t i = 0; i < partitions && status == SEEN_OK; i++) {
        status = repair_partition(backend, i, is_whole[i], &lost);
    }
    report_losses(&lost, partitions, reporter);
    return status;
}
