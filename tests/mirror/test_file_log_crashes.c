/* A mirrored filter's log and sectors in a file, after workers are killed or the power is cut. */
#include <sys/mman.h>

#include "mirror/file_log.h"
#include "support/children.h"

#define CUT_PATH "./after-the-cut.seen"

/* ---- Kills ---- */

enum {
    WORKERS = 3
};

typedef struct worker {
    uint64_t random;
    _Atomic uint64_t appended; /* the number of the last entry that it was told of */
} worker;

static int work_for_ever(void *context) {
    worker *self = context;
    handle *file = open_file(PATH, true);
    for (;;) {
        self->appended = append_some(file, &self->random);
        write_checkpoint(file, self->appended, &self->random);
    }
    return 1;
}

static void workers_may_be_killed_at_any_moment(void **state) {
    (void)state;
    close_file(create_file(false));
    worker *workers = shared_memory(WORKERS * sizeof *workers);
    uint64_t random = 1;
    for (int round = 0; round < 60; round++) {
        pid_t children[WORKERS];
        for (size_t i = 0; i < WORKERS; i++) {
            workers[i] = (worker){.random = next_random(&random)};
            children[i] = spawn(work_for_ever, &workers[i]);
        }
        for (int waited = 0; workers[0].appended == 0; waited++) {
            assert_true(waited < 100000);
            usleep(500);
        }
        for (size_t i = 0; i < WORKERS; i++) {
            usleep(next_random(&random) % 4000);
            kill_and_reap(children[i]);
        }
        handle *file = open_file(PATH, round % 2 == 0);
        uint64_t last = check_file(file);
        for (size_t i = 0; i < WORKERS; i++) {
            assert_true(workers[i].appended <= last);
        }
        close_file(file);
    }
    /* Nothing that the killed workers left stays allocated, or blocks a checkpoint. */
    handle *file = open_file(PATH, true);
    uint64_t last = append_some(file, &random);
    write_checkpoint(file, last, &random);
    assert_int_equal(check_sector(file, 0), last);
    assert_in_range(status_of(PATH).st_blocks * 512, 1, 1 << 20);
    close_file(file);
    munmap(workers, WORKERS * sizeof *workers);
}

/* It uses another handle, which would time out if the lock were held during the sync. */
static void overtake_sector_0(void) {
    handle *other = open_file(PATH, true);
    sn_sector sector = sector_of(0, 9, 3000);
    assert_ok(other->ops->write_sectors(other->store, &sector, 1));
    close_file(other);
}

static void a_writer_that_stalls_does_not_replace_a_newer_sector(void **state) {
    (void)state;
    handle *file = create_file(false);
    sn_sector sectors[] = {sector_of(0, 5, 3000), sector_of(1, 5, 3000)};
    assert_ok(file->ops->write_sectors(file->store, sectors, 2));
    sectors[0].version.entry = sectors[1].version.entry = 7;
    at_sync = overtake_sector_0;
    assert_ok(file->ops->write_sectors(file->store, sectors, 2));
    assert_true(!sectors[0].done && sectors[1].done);
    assert_int_equal(check_sector(file, 0), 9);
    assert_int_equal(check_sector(file, 1), 7);
    close_file(file);
}

/* ---- Power cuts ---- */

static image on_disk; /* as of the last sync */
static uint64_t last_on_disk;

/* Since the last sync, the disk may have got each block of 512 bytes or not, and the file's new
 * size or not. Each outcome must be a whole filter, for a reader and for a writer. */
static void cut_the_power(void) {
    static image present;
    static image outcome;
    static uint64_t random = 1;
    load(PATH, &present);
    for (uint64_t quarters = 1; quarters <= 3; quarters++) {
        outcome.size = next_random(&random) % 2 ? present.size : on_disk.size;
        for (size_t at = 0; at < outcome.size; at += 512) {
            const image *source = next_random(&random) % 4 < quarters ? &present : &on_disk;
            memset(outcome.bytes + at, 0, 512);
            memcpy(outcome.bytes + at, source->bytes + at, at < source->size ? 512 : 0);
        }
        save(CUT_PATH, &outcome);
        handle *reader = open_file(CUT_PATH, false);
        uint64_t last = check_file(reader);
        assert_true(last >= last_on_disk);
        handle *writer = open_file(CUT_PATH, true);
        assert_false(sn_file_leases_are_stale(sn_file_of(writer->store)));
        assert_int_equal(check_file(writer), last);
        uint64_t number;
        assert_ok(append(writer, 5000, &number));
        assert_int_equal(number, last + 1);
        assert_int_equal(check_file(reader), number);
        close_file(reader);
        close_file(writer);
    }
    save(CUT_PATH, &present);
    handle *synced = open_file(CUT_PATH, false);
    last_on_disk = check_file(synced);
    close_file(synced);
    load(PATH, &on_disk);
}

/* Takes leases and ends them, which makes the lease table move, or go. */
static void move_lease_table(handle *file, uint64_t *random) {
    sn_hash hashes[300];
    seen_answer answers[300];
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        hashes[i] = (sn_hash){next_random(random), next_random(random)};
    }
    sn_lease_request request = {
        SEEN_VERB_CLAIM, 1, 1, 1000000, hashes, 1 + next_random(random) % 300, answers};
    assert_ok(file->store->ops->lease(file->store, &request));
    request.verb = SEEN_VERB_RELEASE;
    request.duration_ms = 0;
    assert_ok(file->store->ops->lease(file->store, &request));
}

static void a_power_cut_loses_only_the_latest_entries(void **state) {
    (void)state;
    handle *file = create_file(false);
    uint64_t random = 2;
    load(PATH, &on_disk);
    at_sync = cut_the_power;
    for (int round = 0; round < 40; round++) {
        move_lease_table(file, &random);
        (void)append_some(file, &random);
        write_checkpoint(file, append_some(file, &random), &random);
    }
    uint64_t last = append_some(file, &random);
    close_file(file);
    at_sync = NULL;
    assert_int_equal(last_on_disk, last); /* closing has synced the file */
}

static void what_follows_a_torn_entry_never_comes_back(void **state) {
    (void)state;
    static image torn;
    handle *file = create_file(false);
    uint64_t number;
    for (size_t size = 21; size <= 23; size++) {
        assert_ok(append(file, size, &number));
    }
    load(PATH, &torn);
    close_file(file);
    find_bytes(&torn, 22)[20] ^= 1;
    save(PATH, &torn);
    file = open_file(PATH, true);
    assert_int_equal(check_file(file), 2);
    sn_log_round_trip trip = {.record = bytes_from(99, 22), .record_size = 22, .server = server};
    assert_ok(file->ops->round_trip(file->store, &trip));
    assert_ok(append(file, 24, &number));
    /* In a second power cut, the disk gets the log's new end, but keeps the old entry 4. */
    static image again;
    load(PATH, &again);
    close_file(file);
    size_t chunk_end = SN_FILE_DIRECTORY_SIZE + SN_CHUNK_TABLE_SIZE + SN_FILE_ALIGNMENT;
    uint8_t *fourth = find_bytes(&again, 24);
    memcpy(fourth, bytes_from(23, 23), 23);
    memcpy(again.bytes + chunk_end - 32, torn.bytes + chunk_end - 32, 8);
    save(PATH, &again);
    file = open_file(PATH, true);
    assert_int_equal(check_file(file), 3);
    close_file(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        file_test(workers_may_be_killed_at_any_moment),
        file_test(a_writer_that_stalls_does_not_replace_a_newer_sector),
        file_test(a_power_cut_loses_only_the_latest_entries),
        file_test(what_follows_a_torn_entry_never_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
