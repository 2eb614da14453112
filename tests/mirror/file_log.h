/* For the programs that test a mirrored filter's log and sectors in a file, which they make in the
 * working folder. It stores what a mirror might, and checks what a file holds. */
#ifndef SEEN_TESTS_FILE_LOG_H
#define SEEN_TESTS_FILE_LOG_H

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "place/place.h"
#include "store/file/file.h"
#include "store/file/tables.h"
#include "support/filters.h"

#define PATH "./filter.seen"

enum {
    MAX_IMAGE = 4 << 20,
    MAX_BYTES = 100000, /* of an entry or a sector */
    SECTORS = 3         /* that a checkpoint writes */
};

/* ---- Stores ---- */

typedef struct handle {
    sn_place place;
    sn_location location;
    sn_store *store;
    const sn_log_ops *ops;
    sn_log_page page;
} handle;

static const sn_root root = {
    .id = 24, .capacity = 1000, .error_rate = 1e-4, .type = SEEN_TYPE_TEXT, .mirrored = true};
static const sn_log_server server = {.opened_in = 1, .used_in = 1};

static inline handle *new_handle(const char *path, bool writable) {
    handle *file = calloc(1, sizeof *file);
    seen_options options = {.size = sizeof options, .timeout_ms = 60000};
    assert_ok(sn_place_init(&file->place, path, &options));
    assert_ok(sn_locate(&file->place, NULL, 0, &file->location));
    assert_ok(sn_file_store_new(&file->location, writable, &file->store));
    file->ops = file->store->ops->log;
    return file;
}

static inline handle *open_file(const char *path, bool writable) {
    handle *file = new_handle(path, writable);
    assert_ok(file->store->ops->open(file->store, &(sn_root){0}));
    return file;
}

static inline void close_file(handle *file) {
    file->store->ops->close(file->store);
    sn_log_page_free(&file->page);
    sn_location_free(&file->location);
    sn_place_free(&file->place);
    free(file);
}

/* ---- What the tests store ---- */

/* Bytes that follow from their first eight, so that any reader can check them. They last until the
 * next call. */
static inline uint8_t *bytes_from(uint64_t seed, size_t size) {
    static uint8_t bytes[MAX_BYTES + 8];
    sn_put(bytes, 8, seed);
    for (size_t at = 8; at < size; at += 8) {
        sn_put(bytes + at, 8, next_random(&seed));
    }
    return bytes;
}

static inline void assert_sound(const uint8_t *bytes, size_t size) {
    assert_in_range(size, 8, MAX_BYTES);
    assert_int_equal(memcmp(bytes, bytes_from(sn_get(bytes, 8), size), size), 0);
}

static inline void begin(handle *file, bool replace) {
    seen_item bytes = {bytes_from(1, 100), 100};
    assert_ok(file->ops->begin(file->store, &(sn_log_start){1, bytes, bytes}, replace));
}

static inline handle *create_file(bool staged) {
    (void)unlink(PATH);
    handle *file = new_handle(PATH, true);
    assert_ok(file->store->ops->create(file->store, &root, staged));
    begin(file, false);
    return file;
}

static inline seen_status append(handle *file, size_t size, uint64_t *number) {
    sn_log_round_trip trip = {
        .record = bytes_from(size, size), .record_size = size, .server = server};
    seen_status status = file->ops->round_trip(file->store, &trip);
    assert_int_equal(trip.outcome, status == SEEN_OK ? SN_APPENDED : SN_NOT_APPENDED);
    *number = trip.number;
    return status;
}

static inline seen_status read_log(handle *file) {
    return file->ops->round_trip(file->store,
                                 &(sn_log_round_trip){.most = UINT32_MAX, .page = &file->page});
}

static inline sn_sector sector_of(uint32_t index, uint64_t entry, size_t size) {
    uint8_t *bytes = bytes_from(entry, size);
    return (sn_sector){index, {1, entry}, size, sn_checksum(bytes, size), bytes, false};
}

static inline seen_status find_sector(handle *file, uint32_t index, sn_sector *sector) {
    *sector = (sn_sector){.index = index, .version = SN_NEWEST_VERSION};
    return file->ops->find_sectors(file->store, sector, 1, false);
}

/* Checks a sector's bytes, and returns the entry of its version, or 1 if it has no version. */
static inline uint64_t check_sector(handle *file, uint32_t index) {
    static uint8_t bytes[MAX_BYTES];
    sn_sector sector;
    assert_ok(find_sector(file, index, &sector));
    if (!sector.done) {
        return 1;
    }
    sector.bytes = bytes;
    assert_ok(file->ops->read_sectors(file->store, &sector, 1));
    assert_true(sector.done);
    assert_int_equal(sn_checksum(bytes, sector.size), sector.checksum);
    return sector.version.entry;
}

/* Appends some entries, and returns the number of the last. */
static inline uint64_t append_some(handle *file, uint64_t *random) {
    uint64_t number = 0;
    for (uint64_t left = 1 + next_random(random) % 20; left > 0; left--) {
        assert_ok(append(file, 13 + next_random(random) % (left % 8 == 0 ? 9000 : 400), &number));
    }
    return number;
}

/* Does as a mirror does: writes the sectors as of an entry, and then trims the log before it. */
static inline void write_checkpoint(handle *file, uint64_t number, uint64_t *random) {
    uint8_t bytes[20000]; /* a copy, since `at_sync` may call bytes_from */
    memcpy(bytes, bytes_from(number, sizeof bytes), sizeof bytes);
    sn_sector sectors[SECTORS];
    for (uint32_t i = 0; i < SECTORS; i++) {
        sectors[i] = sector_of(i, number, 20 + next_random(random) % (sizeof bytes - 20));
        sectors[i].bytes = bytes;
    }
    assert_ok(file->ops->write_sectors(file->store, sectors, SECTORS));
    for (uint32_t i = 0; i < SECTORS; i++) {
        if (!sectors[i].done) {
            return;
        }
    }
    assert_ok(file->ops->delete_older(file->store, sectors, SECTORS));
    assert_ok(file->ops->add_state(file->store, server, number, (seen_item){bytes, 1000}));
    assert_ok(file->ops->trim(file->store, server, number));
}

static inline void check_page(const sn_log_page *page) {
    assert_true(page->count > 0);
    for (size_t i = 0; i < page->count; i++) {
        assert_sound(page->bytes + page->entries[i].offset, page->entries[i].size);
    }
}

/* Checks that the manifest, the sectors and the log fit together, so that a mirror would lack no
 * entry. It returns the number of the log's last entry. */
static inline uint64_t check_file(handle *file) {
    const sn_log_page *page = &file->page;
    assert_ok(file->ops->read_states(file->store, false, UINT32_MAX, &file->page));
    check_page(page);
    uint64_t oldest = page->entries[0].number;
    uint64_t newest = page->entries[page->count - 1].number;
    assert_ok(file->ops->read_states(file->store, true, 1, &file->page));
    assert_true(page->count == 1 && page->entries[0].number == newest);
    assert_ok(read_log(file));
    check_page(page);
    uint64_t last = page->entries[page->count - 1].number;
    assert_true(page->entries[0].number <= oldest && newest <= last);
    for (uint32_t i = 0; i < SECTORS; i++) {
        assert_in_range(check_sector(file, i), newest, last);
    }
    return last;
}

/* ---- The bytes of a file ---- */

typedef struct image {
    uint8_t bytes[MAX_IMAGE];
    size_t size;
} image;

static inline void load(const char *path, image *file) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, file->bytes, MAX_IMAGE);
    assert_in_range(size, 1, MAX_IMAGE - 1);
    file->size = (size_t)size;
    assert_int_equal(close(fd), 0);
}

static inline void save(const char *path, const image *file) {
    (void)unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(write(fd, file->bytes, file->size), file->size);
    assert_int_equal(close(fd), 0);
}

static inline struct stat status_of(const char *path) {
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    return file;
}

/* Called at each sync, unless that comes from the function itself. */
static void (*at_sync)(void);

/* This takes the place of the system's call, so no test waits for the disk. */
int fdatasync(int fd) { /* NOLINT(readability-inconsistent-declaration-parameter-name) */
    (void)fd;
    void (*hook)(void) = at_sync;
    if (hook != NULL) {
        at_sync = NULL;
        hook();
        at_sync = hook;
    }
    return 0;
}

static inline uint8_t *find_bytes(image *file, uint64_t seed) {
    uint8_t *found = memmem(file->bytes, file->size, bytes_from(seed, 16), 16);
    assert_non_null(found);
    return found;
}

static inline int forget_hook(void **state) {
    (void)state;
    at_sync = NULL;
    return 0;
}

#define file_test(test) cmocka_unit_test_teardown(test, forget_hook)

#endif
