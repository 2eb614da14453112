/* The log, the manifest and the sectors in a file. Each operation on a damaged file either works or
 * is refused with a reason. The input is a list of edits to a sound file. The checksums of its
 * records may then be mended, so that they name extents which overlap or lie outside the file. */
#include "fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "place/place.h"
#include "store/file/file.h"
#include "store/file/tables.h"

enum {
    MAX_FILE = 128 << 10,
    BLOCK_SIZE = 512,
    SECTORS = 2
};

/* The input's first byte. */
enum {
    MEND = 1,
    CUT = 2,
    READ_ONLY = 4,
    REPLACE = 8
};

static char path[] = P_tmpdir "/seen-fuzz-XXXXXX";
static sn_place place;
static sn_location location;
static uint8_t sound[MAX_FILE];
static size_t sound_size;
static uint8_t filling[1500];

/* This takes the place of the system's call, so that no run waits for the disk. */
int fdatasync(int fd) { /* NOLINT(readability-inconsistent-declaration-parameter-name) */
    (void)fd;
    return 0;
}

static bool succeeded(seen_status status) {
    assert(status == SEEN_OK || seen_last_error()[0] != '\0');
    return status == SEEN_OK;
}

static void read_all(sn_store *store) {
    const sn_log_ops *ops = store->ops->log;
    sn_log_page page = {0};
    (void)succeeded(ops->round_trip(store, &(sn_log_round_trip){.most = 100, .page = &page}));
    (void)succeeded(ops->read_states(store, false, 100, &page));
    (void)succeeded(ops->read_states(store, true, 1, &page));
    sn_log_page_free(&page);
    for (uint32_t i = 0; i < SECTORS; i++) {
        sn_sector sector = {.index = i, .version = SN_NEWEST_VERSION};
        if (succeeded(ops->find_sectors(store, &sector, 1, false)) && sector.done) {
            sector.bytes = malloc(sector.size);
            assert(succeeded(ops->read_sectors(store, &sector, 1)) && sector.done);
            free(sector.bytes);
        }
    }
}

/* Appends some entries, and writes a checkpoint as of entry `number`. */
static void write_all(sn_store *store, uint64_t number, bool replace) {
    const sn_log_ops *ops = store->ops->log;
    seen_item bytes = {filling, 100};
    (void)succeeded(ops->begin(store, &(sn_log_start){1, bytes, bytes}, replace));
    sn_log_round_trip trip = {.record = filling, .record_size = sizeof filling};
    for (int i = 0; i < 6; i++) {
        (void)succeeded(ops->round_trip(store, &trip));
    }
    sn_sector sectors[SECTORS];
    for (uint32_t i = 0; i < SECTORS; i++) {
        sectors[i] = (sn_sector){i, {1, number}, sizeof filling, 0, filling, false};
    }
    (void)succeeded(ops->write_sectors(store, sectors, SECTORS));
    (void)succeeded(ops->delete_older(store, sectors, SECTORS));
    (void)succeeded(ops->add_state(store, trip.answered_by, number, bytes));
    (void)succeeded(ops->trim(store, trip.answered_by, number));
}

static void remove_file(void) {
    (void)unlink(path);
}

static void set_up(void) {
    /* An edited record may put the next extent terabytes away. */
    struct rlimit limit = {8 << 20, 8 << 20};
    assert(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    assert(close(mkstemp(path)) == 0 && atexit(remove_file) == 0);
    remove_file();
    sn_store *store;
    sn_root root = {
        .id = 1, .capacity = 1, .error_rate = 1e-4, .type = SEEN_TYPE_TEXT, .mirrored = true};
    assert(sn_place_init(&place, path, &(seen_options){.size = sizeof(seen_options)}) == SEEN_OK);
    assert(sn_locate(&place, NULL, 0, &location) == SEEN_OK);
    assert(sn_file_store_new(&location, true, &store) == SEEN_OK);
    assert(store->ops->create(store, &root, false) == SEEN_OK);
    write_all(store, 2, false);
    const sn_mapping *mapping = &sn_file_of(store)->mapping;
    assert(mapping->size <= MAX_FILE);
    sound_size = mapping->size;
    memcpy(sound, mapping->bytes, sound_size);
    store->ops->close(store);
}

/* An edit is a block, an offset in it, and a byte. Records lie at a block's start, and tags at its
 * end, so the offset is signed. */
static void apply_edits(uint8_t *file, const uint8_t *data, size_t size) {
    for (; size >= 3; data += 3, size -= 3) {
        size_t at = sound_size + (size_t)(data[0] * BLOCK_SIZE + (int8_t)data[1]);
        file[at % sound_size] = data[2];
    }
}

static void mend_record(const sn_file_store *edited, uint8_t *record, size_t size) {
    sn_file_commit_record(edited, record, size,
                          (sn_extent){sn_get(record, 8), sn_get(record + 8, 8)});
}

static void mend_records(uint8_t *file) {
    static sn_file_store edited = {.id = 1, .store.location = &location};
    edited.mapping.bytes = file;
    edited.mapping.size = sound_size;
    uint8_t *table;
    (void)sn_file_table(&edited, SN_FILE_CHUNKS_AT, &table);
    if (table != NULL) {
        mend_record(&edited, sn_chunk_record(table, SN_LOG, 0), SN_CHUNK_RECORD_SIZE);
        mend_record(&edited, sn_chunk_record(table, SN_LOG, 1), SN_CHUNK_RECORD_SIZE);
        mend_record(&edited, sn_chunk_record(table, SN_MANIFEST, 0), SN_CHUNK_RECORD_SIZE);
    }
    (void)sn_file_table(&edited, SN_FILE_SECTORS_AT, &table);
    for (size_t which = 0; table != NULL && which < 2; which++) {
        mend_record(&edited, sn_sector_record(table, which), SN_SECTOR_RECORD_SIZE);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static _Alignas(8) uint8_t file[MAX_FILE];
    if (sound_size == 0) {
        set_up();
    }
    if (size < 2) {
        return 0;
    }
    memcpy(file, sound, sound_size);
    apply_edits(file, data + 2, size - 2);
    if (data[0] & MEND) {
        mend_records(file);
    }
    size_t length = data[0] & CUT ? sound_size * data[1] / 256 : sound_size;
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert(fd >= 0 && write(fd, file, length) == (ssize_t)length);
    assert(ftruncate(fd, (off_t)length) == 0 && close(fd) == 0);
    sn_store *store;
    assert(sn_file_store_new(&location, !(data[0] & READ_ONLY), &store) == SEEN_OK);
    if (succeeded(store->ops->open(store, &(sn_root){0}))) {
        read_all(store);
        if (!(data[0] & READ_ONLY)) {
            write_all(store, 9, data[0] & REPLACE);
            read_all(store);
        }
    }
    store->ops->close(store);
    return 0;
}
