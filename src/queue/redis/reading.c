/* Runs count.lua and list.lua, and has rebuild.lua read a partition page by page. */
#include "queue/redis/reading.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

/* ---- Counting ---- */

/* The results of count.lua, in their order. */
enum {
    WAITING,
    DELAYED,
    RUNNING,
    SUSPECTS, /* the part of the waiting that can only be taken alone */
    UNRECORDED,
    OLDEST_MS,
    IDLE_MS,
    OFFERED,
    REFUSED,
    DROPPED,
    DONE,
    FAILED,
    GIVEN_UP,
    BYTES
};

static uint64_t result_of(const sn_script_call *call, size_t index) {
    return (uint64_t)call->results[index].integer;
}

static bool accept_counts(sn_script_call *call) {
    if (!sn_results_are(call, "iiiiiiiiiiiiii")) {
        return false;
    }
    call->backend->partitions[call->partition].size =
        result_of(call, WAITING) + result_of(call, DELAYED) + result_of(call, RUNNING);
    call->backend->partitions[call->partition].has_suspects = result_of(call, SUSPECTS) > 0;
    return true;
}

/* Makes a call like `model` on each partition. The caller frees `batches`. */
static seen_status count_partitions(sn_script_call model, sn_script_batches *batches) {
    uint32_t count = model.backend->partition_count;
    *batches = (sn_script_batches){.calls = calloc(count, sizeof *batches->calls)};
    if (batches->calls == NULL) {
        return sn_out_of_memory();
    }
    model.script = SN_SCRIPT_COUNT;
    model.accept = accept_counts;
    for (; batches->count < count; model.partition++) {
        batches->calls[batches->count++] = model;
    }
    seen_status status = sn_run_scripts(batches->calls, count);
    model.backend->sizes_read_at = sn_steady_ms();
    return status;
}

seen_status sn_survey_partitions(sn_redis_backend *backend, sn_partition_work *work) {
    sn_script_batches all;
    seen_status status =
        count_partitions((sn_script_call){.backend = backend, .skips_migrating = true}, &all);
    for (size_t i = 0; i < all.count && work != NULL; i++) {
        const sn_script_call *call = &all.calls[i];
        if (call->exchange.done) {
            work[i] =
                (sn_partition_work){result_of(call, WAITING) > 0, result_of(call, SUSPECTS) > 0,
                                    result_of(call, UNRECORDED) > 0};
        }
    }
    return sn_free_batches(&all, status);
}

static void add_counts(seen_queue_info *info, const sn_script_call *call) {
    info->waiting += result_of(call, WAITING);
    info->delayed += result_of(call, DELAYED);
    info->running += result_of(call, RUNNING);
    info->unrecorded += result_of(call, UNRECORDED);
    info->offered += result_of(call, OFFERED);
    info->refused += result_of(call, REFUSED);
    info->dropped += result_of(call, DROPPED);
    info->done += result_of(call, DONE);
    info->failed += result_of(call, FAILED);
    info->given_up += result_of(call, GIVEN_UP);
    info->bytes += result_of(call, BYTES);
    info->oldest_ms = sn_max(info->oldest_ms, result_of(call, OLDEST_MS));
    uint64_t idle_ms = result_of(call, IDLE_MS);
    info->idle_ms = call->partition == 0 ? idle_ms : sn_min(info->idle_ms, idle_ms);
}

seen_status sn_redis_count_entries(sn_backend *backend, seen_queue_info *info) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), false, &partitions));
    if (partitions == 0) {
        return SEEN_OK;
    }
    sn_script_batches all;
    sn_script_call model = {.backend = sn_redis_backend_of(backend),
                            .action = "memory",
                            .skips_migrating = backend->location->place->fail_fast};
    seen_status status = count_partitions(model, &all);
    for (size_t i = 0; i < all.count; i++) {
        if (all.calls[i].exchange.done) {
            add_counts(info, &all.calls[i]);
        }
    }
    return sn_free_batches(&all,
                           status == SEEN_OK ? sn_expect_no_skips(all.calls, all.count) : status);
}

/* ---- Listing ---- */

bool sn_accept_rows(sn_script_call *call) {
    bool is_sound =
        sn_results_are(call, "s") && call->results[0].size <= sizeof((sn_cursor){0}).bytes;
    for (size_t i = 1; i < call->result_count && is_sound; i++) {
        is_sound = call->results[i].type == SN_STRING;
    }
    return is_sound;
}

static seen_status append_rows(const sn_script_call *call, sn_rows *rows) {
    size_t first = rows->count;
    for (size_t i = 1; i < call->result_count; i++) {
        const uint8_t *bytes = (uint8_t *)call->results[i].text;
        size_t size = call->results[i].size;
        SN_TRY(size < SN_NAME_SIZE
                   ? sn_rows_append(rows, (sn_hash){0}, (seen_item){0})
                   : sn_rows_append(rows, sn_name_decode(bytes),
                                    (seen_item){bytes + SN_NAME_SIZE, size - SN_NAME_SIZE}));
    }
    return sn_rows_publish(rows, first, call->now, call->offset)
               ? SEEN_OK
               : sn_queue_damaged(&call->backend->base, "an entry does not decode");
}

void sn_write_name(const void *change, sn_writer *writer) {
    uint8_t name[SN_NAME_SIZE];
    sn_name_encode(((const sn_change *)change)->hash, name);
    sn_write_bytes(writer, name, sizeof name);
}

static size_t weigh_name(const void *change) {
    (void)change;
    return SN_NAME_SIZE;
}

seen_status sn_batch_names(sn_script_batches *batches, sn_script_call model,
                           const sn_change *changes, size_t count) {
    model.write_element = sn_write_name;
    model.accept = sn_accept_rows;
    return sn_make_batches(batches, &model, changes, sizeof *changes, count, weigh_name);
}

void sn_advance_cursor(sn_cursor *cursor, const sn_script_call *call) {
    cursor->size = call->results[0].size;
    memcpy(cursor->bytes, call->results[0].text, cursor->size);
    cursor->partition += cursor->size == 0;
    cursor->is_at_end = cursor->partition == call->backend->partition_count;
}

seen_status sn_redis_find_entries(sn_backend *backend, const sn_change *changes, size_t count,
                                  sn_rows *rows) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), false, &partitions));
    if (partitions == 0) {
        sn_answer_changes(changes, count, SEEN_YOURS);
        return SEEN_OK;
    }
    sn_script_batches all;
    sn_script_call model = {.backend = sn_redis_backend_of(backend),
                            .script = SN_SCRIPT_LIST,
                            .action = "find",
                            .skips_migrating = backend->location->place->fail_fast};
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_batch_names(&all, model, changes, count));
    sn_failure_keep(&failure, sn_run_scripts(all.calls, all.count));
    sn_failure_keep(&failure, sn_expect_no_skips(all.calls, all.count));
    bool has_no_queue = failure.status == SEEN_OK; /* if a call is not done all the same */
    for (const sn_script_call *call = all.calls; call < all.calls + all.count; call++) {
        seen_status status = call->exchange.done ? append_rows(call, rows) : SEEN_OK;
        sn_failure_keep(&failure, status);
        for (size_t i = 0;
             i < call->element_count && status == SEEN_OK && (call->exchange.done || has_no_queue);
             i++) {
            sn_answer_changes(call->elements[i], 1, SEEN_YOURS);
        }
    }
    return sn_free_batches(&all, sn_failure_restore(&failure));
}

seen_status sn_redis_list_entries(sn_backend *backend, sn_entry_state state, sn_cursor *cursor,
                                  sn_rows *rows) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_backend_of(backend), false, &partitions));
    sn_script_call call = {.backend = sn_redis_backend_of(backend),
                           .script = SN_SCRIPT_LIST,
                           .partition = cursor->partition,
                           .action = state == SN_EVERY_STATE ? "scan" : "page",
                           .amount = state,
                           .argument = {cursor->bytes, cursor->size},
                           .accept = sn_accept_rows};
    seen_status status = partitions > 0 ? sn_run_scripts(&call, 1) : SEEN_OK;
    cursor->is_at_end = !call.exchange.done;
    if (status == SEEN_OK && call.exchange.done) {
        sn_advance_cursor(cursor, &call);
        status = append_rows(&call, rows);
    }
    sn_free_replies(&call, 1);
    return status;
}

/* ---- Reading every entry ---- */

static bool accept_page(sn_script_call *call) {
    return sn_results_are(call, "si") && call->results[0].size <= sizeof((sn_cursor){0}).bytes;
}

seen_status sn_rebuild_pages(sn_redis_backend *backend, uint32_t partition, const char *action,
                             uint64_t *damaged) {
    sn_cursor cursor = {0};
    do {
        sn_script_call call = {.backend = backend,
                               .script = SN_SCRIPT_REBUILD,
                               .partition = partition,
                               .action = action,
                               .argument = {cursor.bytes, cursor.size},
                               .accept = accept_page};
        seen_status status = sn_send_scripts(&call, 1);
        if (status == SEEN_OK) {
            cursor.size = call.results[0].size;
            memcpy(cursor.bytes, call.results[0].text, cursor.size);
            *damaged += (uint64_t)call.results[1].integer;
        }
        sn_free_replies(&call, 1);
        SN_TRY(status);
    } while (cursor.size > 0);
    return SEEN_OK;
}
