/* A queue of release 1.1 in Redis. It keeps its number of partitions when it is migrated, so the
 * old and the current keys of a partition share a slot, and one script can move entries between
 * them. Each partition knows by itself whether that has ended, so masters may be rolled back
 * separately. lua/old.lua explains the fence. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/migration/old_queue.h"
#include "queue/migration/old_row.h"
#include "queue/redis/reading.h"
#include "queue/redis/redis.h"
#include "util/error.h"
#include "util/system.h"

/* The positions of a partition's old keys, as lua/old.lua has them. */
enum {
    ENTRIES,
    DUE,
    FENCE,
    PARKED,
    GIVEN_UP,
    LEASES,
    OLD_KEYS
};

enum {
    ROW_HEAD = 1 + 8 + SN_NAME_SIZE,
    BUSY_PAUSE_US = 20000
};

typedef struct old_keys {
    char texts[OLD_KEYS][SN_QUEUE_KEY_SIZE];
    const char *list[OLD_KEYS];
} old_keys;

/* What a partition's old keys show. */
typedef enum partition_stage {
    NO_KEYS,
    UNFENCED,
    FENCED,
    MOVING,
    MOVED,
    PARTITION_STAGES
} partition_stage;

typedef struct survey {
    uint8_t stages[SN_MAX_PARTITIONS];
    uint32_t counts[PARTITION_STAGES]; /* of the partitions at each stage */
} survey;

typedef struct old_redis {
    sn_old_queue base;
    sn_redis_backend *backend;
    bool is_announced; /* the key with the number of partitions has its current form */
    old_keys keys[];   /* of each partition */
} old_redis;

static old_redis *old_redis_of(sn_old_queue *old) {
    return (old_redis *)old;
}

static void name_keys(const sn_redis_backend *backend, uint32_t partition, uint32_t count,
                      old_keys *keys) {
    static const char *const names[OLD_KEYS] = {"entries", "due",      "running",
                                                "parked",  "given-up", "leases"};
    uint32_t tag = sn_slot_tag(sn_partition_slot(backend, partition, count));
    for (size_t i = 0; i < OLD_KEYS; i++) {
        (void)snprintf(keys->texts[i], SN_QUEUE_KEY_SIZE,
                       "seen:%s:%016" PRIx64 ":queue:%" PRIu32 "{%" PRIu32 "}:%s", backend->name,
                       backend->base.id, partition, tag, names[i]);
        keys->list[i] = keys->texts[i];
    }
}

static sn_script_call script_call(const old_redis *self, sn_script script, uint32_t partition,
                                  const char *action, uint64_t amount) {
    return (sn_script_call){.backend = self->backend,
                            .script = script,
                            .partition = partition,
                            .action = action,
                            .amount = amount,
                            .more_keys = self->keys[partition].list,
                            .more_key_count = OLD_KEYS};
}

/* ---- Surveying the partitions ---- */

/* `calls` has one for each key before LEASES. Only a fence gives a string. */
static partition_stage stage_of(const sn_call *calls) {
    const sn_reply *fence = calls[FENCE].reply;
    if (calls[FENCE].exchange.done && fence->type == SN_STRING) {
        return strcmp(fence->text, "moved") == 0    ? MOVED
               : strcmp(fence->text, "fenced") == 0 ? FENCED
                                                    : MOVING;
    }
    for (size_t key = 0; key < LEASES; key++) {
        if (calls[key].exchange.done && sn_reply_is_error(calls[key].reply, "WRONGTYPE")) {
            return UNFENCED;
        }
    }
    return NO_KEYS;
}

/* A key that is there fails STRLEN, which any user may send. A survey that `is_optional` needs no
 * other right, since it leaves out the fences, and it does not wait for a master that is away. */
static seen_status survey_partitions(sn_redis_backend *backend, uint32_t count, bool is_optional,
                                     survey *found) {
    *found = (survey){0};
    sn_call(*calls)[LEASES] = calloc(count, sizeof *calls);
    if (calls == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (uint32_t i = 0; i < count; i++) {
        old_keys keys;
        name_keys(backend, i, count, &keys);
        for (size_t key = 0; key < LEASES; key++) {
            sn_call *call = &calls[i][key];
            sn_call_init(call, sn_partition_slot(backend, i, count));
            if (key != FENCE || !is_optional) {
                sn_write(&call->request, key == FENCE ? "HGET %s stage" : "STRLEN %s",
                         keys.list[key]);
                sn_exchanges_push(&exchanges, &call->exchange);
            }
        }
    }
    seen_status status =
        (is_optional ? sn_client_try : sn_client_run)(sn_client_of(backend), exchanges);
    for (uint32_t i = 0; i < count; i++) {
        found->stages[i] = stage_of(calls[i]);
        found->counts[found->stages[i]]++;
        for (size_t key = 0; key < LEASES; key++) {
            sn_call_free(&calls[i][key]);
        }
    }
    free(calls);
    return is_optional ? SEEN_OK : status;
}

static uint32_t count_unmigrated(const survey *found) {
    return found->counts[UNFENCED] + found->counts[FENCED] + found->counts[MOVING];
}

/* Entries move only once every partition has its fence, and with that its current keys. */
static seen_status has_moved(sn_old_queue *old, bool *any) {
    sn_redis_backend *backend = old_redis_of(old)->backend;
    for (int tries = 0; tries < 2; tries++) { /* the fences may be going up during the first */
        survey found;
        SN_TRY(survey_partitions(backend, backend->partition_count, false, &found));
        *any = found.counts[MOVING] + found.counts[MOVED] > 0;
        if (!*any || found.counts[NO_KEYS] + found.counts[UNFENCED] == 0) {
            return SEEN_OK;
        }
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE,
                   "a failover has undone part of the migration of the queue of %s; the next "
                   "worker that writes to the queue carries it on, as does `seen doctor --repair`",
                   backend->base.location->display);
}

/* ---- Reading ---- */

/* Appends the call's results from `first` on. A row in the wrong partition counts as damaged. */
static seen_status append_rows(const sn_script_call *call, size_t first, sn_rows *rows) {
    for (const sn_reply *row = call->results + first; row < call->results + call->result_count;
         row++) {
        if (row->type != SN_STRING || row->size < ROW_HEAD) {
            return sn_reply_malformed();
        }
        const uint8_t *bytes = (uint8_t *)row->text;
        double time = sn_double_of_bits(sn_get(bytes + 1, 8));
        sn_old_row old = {bytes[0],
                          time >= 0 && time < 0x1p63 ? (uint64_t)time : UINT64_MAX,
                          sn_name_decode(bytes + 9),
                          {bytes + ROW_HEAD, row->size - ROW_HEAD}};
        SN_TRY(sn_append_old_row(rows, &old, call->now));
        rows->rows[rows->count - 1].is_damaged |=
            sn_scale(old.hash.place, call->backend->partition_count) != call->partition;
    }
    return SEEN_OK;
}

static seen_status append_sound_rows(const sn_script_call *call, sn_rows *rows) {
    size_t first = rows->count;
    SN_TRY(append_rows(call, 1, rows));
    return sn_expect_no_damage(&call->backend->base, rows, first);
}

static bool accept_counts(sn_script_call *call) {
    return sn_results_are(call, "iiiiiii");
}

static seen_status count_entries(sn_old_queue *old, seen_queue_info *info) {
    const old_redis *self = old_redis_of(old);
    uint32_t count = self->backend->partition_count;
    sn_script_batches all = {.calls = calloc(count, sizeof *all.calls)};
    if (all.calls == NULL) {
        return sn_out_of_memory();
    }
    for (uint32_t i = 0; i < count; i++, all.count++) {
        all.calls[i] = script_call(self, SN_SCRIPT_READ_OLD, i, "count", 0);
        all.calls[i].accept = accept_counts;
    }
    seen_status status = sn_send_scripts(all.calls, count);
    for (uint32_t i = 0; i < count && status == SEEN_OK; i++) {
        const sn_reply *numbers = all.calls[i].results;
        info->waiting += (uint64_t)numbers[0].integer;
        info->delayed += (uint64_t)numbers[1].integer;
        info->running += (uint64_t)numbers[2].integer;
        info->given_up += (uint64_t)numbers[3].integer;
        info->unrecorded += (uint64_t)numbers[4].integer;
        info->oldest_ms = sn_max(info->oldest_ms, (uint64_t)numbers[5].integer);
        info->bytes += (uint64_t)numbers[6].integer;
    }
    return sn_free_batches(&all, status);
}

static seen_status find_entries(sn_old_queue *old, const sn_change *changes, size_t count,
                                sn_rows *rows) {
    const old_redis *self = old_redis_of(old);
    sn_script_call model = script_call(self, SN_SCRIPT_READ_OLD, 0, "find", 0);
    sn_script_batches all;
    seen_status status = sn_batch_names(&all, model, changes, count);
    for (size_t i = 0; i < all.count; i++) {
        all.calls[i].more_keys = self->keys[all.calls[i].partition].list;
    }
    status = status == SEEN_OK ? sn_send_scripts(all.calls, all.count) : status;
    for (size_t i = 0; i < all.count && status == SEEN_OK; i++) {
        status = append_sound_rows(&all.calls[i], rows);
    }
    return sn_free_batches(&all, status);
}

static seen_status list_entries(sn_old_queue *old, sn_entry_state state, sn_cursor *cursor,
                                sn_rows *rows) {
    const old_redis *self = old_redis_of(old);
    sn_script_call call = script_call(self, SN_SCRIPT_READ_OLD, cursor->partition,
                                      state == SN_EVERY_STATE ? "scan" : "page", state);
    call.argument = (seen_item){cursor->bytes, cursor->size};
    call.accept = sn_accept_rows;
    seen_status status = sn_send_scripts(&call, 1);
    if (status == SEEN_OK) {
        sn_advance_cursor(cursor, &call);
        status = append_sound_rows(&call, rows);
    }
    sn_free_replies(&call, 1);
    return status;
}

/* ---- Migrating ---- */

/* Makes the partition's current keys, which say that it is not whole yet, and then its fence. */
static seen_status begin_partition(old_redis *self, uint32_t partition) {
    uint8_t bytes[SN_POLICY_SIZE];
    sn_policy_encode(&self->base.policy, bytes);
    sn_script_call calls[SN_PARTITION_KEYS];
    for (size_t i = 0; i < SN_PARTITION_KEYS; i++) {
        calls[i] = (sn_script_call){.backend = self->backend,
                                    .script = SN_SCRIPT_CREATE,
                                    .partition = partition,
                                    .amount = i,
                                    .argument = {bytes, sizeof bytes}};
    }
    SN_TRY(sn_send_scripts(calls, SN_PARTITION_KEYS));
    sn_script_call fence =
        script_call(self, SN_SCRIPT_MIGRATE, partition, "fence", self->base.mode);
    fence.accept = sn_accept_number;
    seen_status status = sn_send_scripts(&fence, 1);
    self->base.was_damaged |= status == SEEN_OK && fence.results[0].integer != 0;
    sn_free_replies(&fence, 1);
    return status;
}

/* The mark and the number are written before any entry moves, since a server that the entries have
 * filled would refuse them. The mark comes first, or the backend would take the filter to have no
 * queue.
 */
static seen_status begin(old_redis *self) {
    sn_backend *backend = &self->backend->base;
    uint32_t count = self->backend->partition_count;
    survey found;
    SN_TRY(survey_partitions(self->backend, count, false, &found));
    SN_TRY(self->is_announced ? SEEN_OK : backend->store->ops->upgrade(backend->store));
    for (uint32_t i = 0; i < count; i++) {
        bool needs_it =
            found.stages[i] < FENCED || (found.stages[i] < MOVED && self->base.mode != SN_KEEP_ALL);
        SN_TRY(needs_it ? begin_partition(self, i) : SEEN_OK);
    }
    if (self->is_announced) {
        return SEEN_OK;
    }
    SN_TRY(sn_queue_mark(backend));
    return sn_write_partition_count(self->backend, count, true);
}

static void write_row(const void *element, sn_writer *writer) {
    const sn_row *row = element;
    size_t size = row->is_damaged ? 0 : sn_entry_size(&row->entry);
    uint8_t *bytes = sn_write_space(writer, SN_NAME_SIZE + size);
    if (bytes != NULL) {
        sn_name_encode(row->hash, bytes);
        memcpy(bytes + SN_NAME_SIZE, row->bytes, size);
    }
}

/* Converts the rows that the action "next" has given, and sends them back. */
static seen_status move_rows(old_redis *self, const sn_script_call *next, sn_rows *rows) {
    SN_TRY(append_rows(next, 2, rows));
    SN_TRY(self->base.mode == SN_KEEP_ALL ? sn_expect_no_damage(self->base.backend, rows, 0)
                                          : SEEN_OK);
    sn_script_call move =
        script_call(self, SN_SCRIPT_MIGRATE, next->partition, next->results[0].text, 0);
    move.elements = calloc(rows->count + 1, sizeof *move.elements);
    if (move.elements == NULL) {
        return sn_out_of_memory();
    }
    move.write_element = write_row;
    for (; move.element_count < rows->count; move.element_count++) {
        move.elements[move.element_count] = &rows->rows[move.element_count];
        self->base.lost_entries += rows->rows[move.element_count].is_damaged;
    }
    seen_status status = sn_send_scripts(&move, 1);
    sn_free_replies(&move, 1);
    free((void *)move.elements);
    return status;
}

static bool accept_next(sn_script_call *call) {
    return sn_results_are(call, "si");
}

typedef enum outcome {
    GOES_ON,
    ENDED,
    BUSY,
    UNDONE
} outcome;

static seen_status move_page(old_redis *self, uint32_t partition, outcome *result) {
    sn_script_call next = script_call(self, SN_SCRIPT_MIGRATE, partition, "next", self->base.mode);
    next.accept = accept_next;
    sn_rows rows = {0};
    seen_status status = sn_send_scripts(&next, 1);
    if (status == SEEN_OK) {
        const char *word = next.results[0].text;
        *result = strcmp(word, "ended") == 0    ? ENDED
                  : strcmp(word, "busy") == 0   ? BUSY
                  : strcmp(word, "undone") == 0 ? UNDONE
                                                : GOES_ON;
        self->base.lost_entries += (uint64_t)next.results[1].integer;
        status = next.result_count > 2 ? move_rows(self, &next, &rows) : SEEN_OK;
    }
    sn_rows_free(&rows);
    sn_free_replies(&next, 1);
    return status;
}

/* A worker passes over the partitions that others are moving, so several share the work. */
static seen_status migrate(sn_old_queue *old) {
    old_redis *self = old_redis_of(old);
    seen_status status = begin(self);
    SN_TRY(status == SEEN_ERR_FULL ? sn_fail(status,
                                             "the queue of %s is of release 1.1, and its migration "
                                             "needs a little free memory to begin: %s",
                                             old->backend->location->display, seen_last_error())
                                   : status);
    bool has_ended[SN_MAX_PARTITIONS] = {false};
    for (uint32_t left = self->backend->partition_count; left > 0;) {
        for (uint32_t i = 0; i < self->backend->partition_count; i++) {
            outcome result = has_ended[i] ? BUSY : GOES_ON;
            while (result == GOES_ON) {
                SN_TRY(move_page(self, i, &result));
            }
            if (result == UNDONE) {
                self->is_announced = false;
                SN_TRY(begin(self));
            }
            has_ended[i] |= result == ENDED;
            left -= result == ENDED;
        }
        sn_sleep_us(left > 0 ? BUSY_PAUSE_US : 0);
    }
    return SEEN_OK;
}

/* ---- Opening ---- */

/* Without the key that has the number of partitions, this looks for old keys where a new queue
 * would have its partitions. If there are any, it tries every number, since the Cluster may have
 * changed. The right number finds the most. `*count` is 0 if there are none. */
static seen_status guess_count(sn_redis_backend *backend, bool tries_all, uint32_t *count) {
    uint32_t usual;
    survey found;
    *count = 0;
    if (backend->base.location->place->address.proxy) {
        return SEEN_OK;
    }
    SN_TRY(sn_choose_partition_count(backend, &usual));
    SN_TRY(survey_partitions(backend, usual, true, &found));
    *count = count_unmigrated(&found) > 0 ? sn_min(usual, SN_FEWEST_IN_A_CLUSTER) : 0;
    uint32_t most = 1; /* the first partition lies in the same slot for every number */
    for (uint32_t each = SN_FEWEST_IN_A_CLUSTER;
         *count > 0 && tries_all && each <= SN_MAX_PARTITIONS; each += SN_PARTITIONS_FOR_A_MASTER) {
        SN_TRY(survey_partitions(backend, each, false, &found));
        if (each - found.counts[NO_KEYS] > most) {
            most = each - found.counts[NO_KEYS];
            *count = each;
        }
    }
    return SEEN_OK;
}

/* Sets the stage, and gives the number of partitions. */
static seen_status find_queue(old_redis *self, uint32_t *count) {
    sn_old_queue *old = &self->base;
    seen_status status = sn_read_partition_count(self->backend, count);
    if (status == SEEN_ERR_MISMATCH) {
        old->stage = SN_UNMIGRATED;
        return SEEN_OK;
    }
    SN_TRY(status == SEEN_ERR_FORMAT ? SEEN_OK : status);
    if (*count > 0) {
        survey found;
        SN_TRY(survey_partitions(self->backend, *count, false, &found));
        self->is_announced = true;
        old->stage = count_unmigrated(&found) > 0 ? SN_UNMIGRATED
                     : found.counts[MOVED] > 0    ? SN_MIGRATED
                                                  : SN_NO_OLD_QUEUE;
        return SEEN_OK;
    }
    SN_TRY(guess_count(self->backend, old->mode != SN_KEEP_ALL, count));
    if (*count > 0 && old->mode == SN_KEEP_ALL) {
        /* A worker of release 1.1 may have made the queue just now. */
        if (sn_read_partition_count(self->backend, count) != SEEN_ERR_MISMATCH) {
            return sn_queue_lost(old->backend,
                                 "the key with its number of partitions is missing or damaged");
        }
    }
    old->was_damaged = *count > 0;
    old->stage = *count > 0 ? SN_UNMIGRATED : SN_NO_OLD_QUEUE;
    return SEEN_OK;
}

seen_status sn_old_redis_open(const sn_stored *stored, sn_migration_mode mode, sn_old_queue **old) {
    static const sn_old_queue_ops operations = {count_entries, find_entries, list_entries,
                                                has_moved, migrate};
    *old = NULL;
    old_redis found = {.base = {.ops = &operations, .mode = mode}};
    SN_TRY(sn_redis_backend_new(stored, &found.base.backend));
    found.base.backend->serves_migration = true;
    found.backend = sn_redis_backend_of(found.base.backend);
    uint32_t count = 0;
    seen_status status = find_queue(&found, &count);
    count = found.base.stage == SN_UNMIGRATED ? count : 0;
    old_redis *self = malloc(sizeof *self + count * sizeof *self->keys);
    if (self == NULL) {
        found.base.backend->ops->close(found.base.backend);
        return sn_out_of_memory();
    }
    *self = found;
    *old = &self->base;
    for (uint32_t i = 0; i < count; i++) {
        name_keys(self->backend, i, count, &self->keys[i]);
    }
    return status == SEEN_OK && count > 0 ? sn_adopt_partition_count(self->backend, count) : status;
}
