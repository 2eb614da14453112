/* The file store's table of operations, and the short ones. */
#include "store/file/file.h"

#include <stdlib.h>

#include "store/file/directory.h"
#include "store/file/leases.h"
#include "store/file/lifecycle.h"
#include "store/file/pass.h"
#include "store/file/peek.h"
#include "store/file/shards.h"
#include "util/error.h"
#include "util/system.h"

static void close_store(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    sn_file_detach(file);
    free(file->tallies);
    free(file);
}

static seen_status upgrade(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, true));
    file->mapping.bytes[SN_VERSION_AT] = SN_FORMAT_VERSION;
    return sn_file_leave(file, SEEN_OK);
}

static seen_status read_marks(sn_store *store, sn_marks *marks) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, false));
    store->lease_bytes = sn_file_lease_extent(file).size;
    return sn_file_leave(file, sn_file_marks(file, marks));
}

static seen_status raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, true));
    uint8_t *word =
        file->mapping.bytes + (mark == SN_CLEARED    ? SN_FILE_CLEARED_AT
                               : mark == SN_FALLBACK ? SN_FILE_FALLBACK_MARK_AT
                                                     : SN_FILE_MARKS_AT + sn_mark_offset(mark));
    sn_file_commit(word, sn_max(sn_get(word, 8), value));
    return sn_file_leave(file, SEEN_OK);
}

static seen_status read_fallback(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, false));
    memcpy(record, file->mapping.bytes + SN_FILE_FALLBACK_AT, SN_FALLBACK_RECORD_SIZE);
    return sn_file_leave(file, SEEN_OK);
}

static seen_status write_fallback(sn_store *store, const uint8_t *record, size_t size) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, true));
    uint8_t *stored = memcpy(file->mapping.bytes + SN_FILE_FALLBACK_AT, record, size);
    memset(stored + size, 0, SN_FALLBACK_RECORD_SIZE - size);
    return sn_file_leave(file, SEEN_OK);
}

static seen_status read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, false));
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < count && status == SEEN_OK; i++) {
        sn_bitmap bitmap;
        status = sn_file_find_layer(file, first + i, &layers[i], &bitmap);
    }
    return sn_file_leave(file, status);
}

/* A pass reads the marks under the lock, so no stale writer can reach an old layer. */
static seen_status seal_layer(sn_store *store, const sn_layer *layer) {
    (void)store;
    (void)layer;
    return SEEN_OK;
}

static seen_status now(sn_store *store, uint64_t *time) {
    (void)store;
    *time = sn_unix_ms();
    return SEEN_OK;
}

static const sn_store_ops operations = {.close = close_store,
                                        .open = sn_file_open,
                                        .create = sn_file_create,
                                        .publish = sn_file_publish,
                                        .destroy = sn_file_destroy,
                                        .upgrade = upgrade,
                                        .read_marks = read_marks,
                                        .raise_mark = raise_mark,
                                        .read_fallback = read_fallback,
                                        .write_fallback = write_fallback,
                                        .read_layers = read_layers,
                                        .check_room = sn_file_check_room,
                                        .make_layer = sn_file_make_layer,
                                        .seal_layer = seal_layer,
                                        .remove_layer = sn_file_remove_layer,
                                        .pass = sn_file_pass,
                                        .lease = sn_file_lease,
                                        .survey = sn_file_survey,
                                        .read_shard = sn_file_read_shard,
                                        .write_shard = sn_file_write_shard,
                                        .merge_shard = sn_file_merge_shard,
                                        .repair_shard = sn_file_repair_shard,
                                        .now = now,
                                        .peek = sn_file_peek,
                                        .examine = sn_file_examine};

seen_status sn_file_store_new(const sn_location *location, bool writable, sn_store **store) {
    sn_file_store *file = calloc(1, sizeof *file);
    if (file == NULL) {
        return sn_out_of_memory();
    }
    file->store =
        (sn_store){.ops = &operations, .location = location, .batch_limit = SN_FILE_BATCH};
    file->mapping = (sn_mapping){.name = location->display,
                                 .fd = -1,
                                 .writable = writable,
                                 .lock = {.name = location->display,
                                          .timeout_ms = location->place->timeout_ms,
                                          .threads = SN_LATCH(false)}};
    *store = &file->store;
    return SEEN_OK;
}
