/* A mirrored filter's log and sectors in a file: damage, a full disk, and the space they take. */
#include <sys/resource.h>

#include "mirror/file_log.h"

/* ---- The stored bytes ---- */

/* This is the test vector of docs/format.md. */
static void the_stored_bytes_do_not_change(void **state) {
    (void)state;
    static image stored;
    (void)unlink(PATH);
    handle *file = new_handle(PATH, true);
    assert_ok(file->store->ops->create(file->store, &root, false));
    assert_ok(file->ops->begin(file->store, &(sn_log_start){5, {"abc", 3}, {"de", 2}}, false));
    uint8_t bytes[] = {'f', 'g'};
    assert_ok(
        file->ops->write_sectors(file->store, &(sn_sector){0, {1, 5}, 2, 7, bytes, false}, 1));
    close_file(file);
    load(PATH, &stored);
    /* The offset and the value of each word that is not 0. */
    static const uint64_t words[][2] = {
        {11784, 0x0000000003e7d774}, {11792, 0x00000000074e675f}, {12288, 0x0000000000000005},
        {12296, 0x0000000000000006}, {12304, 0x0000000000000006}, {12320, 0x0000000000000001},
        {12328, 0x0000000000000002}, {12336, 0x0000000000000002}, {12352, 0x0000000000005000},
        {12360, 0x0000000000001000}, {12368, 0x0000000000000005}, {12376, 0x4ba25e7056e60281},
        {16416, 0x0000000000006000}, {16424, 0x0000000000001000}, {16432, 0x0000000000000001},
        {16440, 0x0299f2ca3046eaaf}, {20480, 0x6162630000000000}, {24568, 0x000000034fba914c},
        {24576, 0x0000000000000005}, {24584, 0x6465000000000000}, {28664, 0x0000000a3ea2451a},
        {28672, 0x0000000000004300}, {28680, 0x000000000000f000}, {28688, 0x0000000000000002},
        {28696, 0x0000000000000001}, {28704, 0x0000000000000005}, {28712, 0x0000000000000007},
        {28720, 0x681e8320e12f8c8b}, {61440, 0x6667000000000000}};
    size_t count = 0;
    for (size_t at = SN_FILE_LOG_BEGUN_AT; at < stored.size; at += 8) {
        if (sn_get(stored.bytes + at, 8) != 0) {
            assert_true(count < COUNT_OF(words));
            assert_int_equal(at, words[count][0]);
            assert_int_equal(sn_get(stored.bytes + at, 8), words[count++][1]);
        }
    }
    assert_int_equal(count, COUNT_OF(words));
}

/* ---- Damage ---- */

static image sound;

/* Leaves a closed file with a checkpoint and later entries, and keeps its bytes in `sound`. */
static uint64_t make_sound_file(void) {
    uint64_t random = 3;
    uint64_t number;
    handle *file = create_file(false);
    uint64_t checkpoint = append_some(file, &random);
    write_checkpoint(file, checkpoint, &random);
    assert_ok(append(file, 7777, &number));
    assert_ok(append(file, 33, &number));
    close_file(file);
    load(PATH, &sound);
    return checkpoint;
}

static size_t table_at(size_t word_at) {
    return (sn_get(sound.bytes + word_at, 8) >> 24) * SN_FILE_ALIGNMENT;
}

static handle *open_with_damage(size_t offset) {
    sound.bytes[offset] ^= 0x40;
    save(PATH, &sound);
    sound.bytes[offset] ^= 0x40;
    return open_file(PATH, true);
}

static void assert_damaged(seen_status status) {
    assert_status(status, SEEN_ERR_FORMAT);
    assert_non_null(strstr(seen_last_error(), "filter.seen is damaged: "));
}

static void a_damaged_log_or_manifest_is_reported_and_can_be_replaced(void **state) {
    (void)state;
    uint64_t checkpoint = make_sound_file();
    size_t table = table_at(SN_FILE_CHUNKS_AT);
    uint8_t *record = sn_chunk_record(sound.bytes + table, SN_MANIFEST, 0);
    size_t record_at = (size_t)(record - sound.bytes);
    size_t tags_end = sn_get(record, 8) + sn_get(record + 8, 8);
    const struct {
        size_t offset;
        sn_file_list_kind list;
    } damages[] = {
        {SN_FILE_CHUNKS_AT + 4, SN_LOG},
        {SN_FILE_CHUNKS_AT + 7, SN_MANIFEST},
        {table, SN_LOG},     /* the start */
        {table + 8, SN_LOG}, /* how far it is synced */
        {(size_t)(find_bytes(&sound, 7777) - sound.bytes) + 5000, SN_LOG},
        {(size_t)(find_bytes(&sound, 33) - sound.bytes), SN_LOG}, /* the last entry */
        {record_at + 6, SN_MANIFEST},
        {record_at + 14, SN_MANIFEST},
        {record_at + SN_CHUNK_FIRST_AT, SN_MANIFEST},
        {tags_end - 16, SN_MANIFEST}, /* where the state ends */
        {tags_end - 8, SN_MANIFEST},  /* where it starts */
        {tags_end - 9, SN_MANIFEST},  /* its checksum */
    };
    for (size_t i = 0; i < COUNT_OF(damages); i++) {
        handle *file = open_with_damage(damages[i].offset);
        assert_damaged(damages[i].list == SN_LOG
                           ? read_log(file)
                           : file->ops->read_states(file->store, true, 1, &file->page));
        begin(file, true);
        uint64_t number;
        assert_ok(append(file, 50000, &number));
        assert_ok(read_log(file));
        check_page(&file->page);
        assert_int_equal(file->page.count, 2);
        for (uint32_t sector = 0; sector < SECTORS; sector++) {
            assert_int_equal(check_sector(file, sector), checkpoint);
        }
        close_file(file);
    }
}

static void a_damaged_sector_is_missing_and_can_be_written_again(void **state) {
    (void)state;
    uint64_t checkpoint = make_sound_file();
    size_t slot = table_at(SN_FILE_SECTORS_AT) + SN_SECTOR_SLOT_SIZE;
    const size_t offsets[] = {SN_FILE_SECTORS_AT + 4,
                              slot + 6,
                              slot + 7,
                              slot + 15,
                              slot + 23,
                              slot + 31,
                              slot + 39,
                              slot + 47,
                              slot + 55};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        handle *file = open_with_damage(offsets[i]);
        sn_sector sector;
        assert_ok(find_sector(file, 1, &sector));
        assert_false(sector.done);
        sector = sector_of(1, checkpoint, 500);
        assert_ok(file->ops->write_sectors(file->store, &sector, 1));
        assert_int_equal(check_sector(file, 1), checkpoint);
        assert_ok(read_log(file));
        close_file(file);
    }
}

static void a_file_that_is_cut_short_has_a_damaged_log_or_lacks_a_sector(void **state) {
    (void)state;
    uint64_t checkpoint = make_sound_file();
    for (sound.size -= SN_FILE_ALIGNMENT; sound.size >= SN_FILE_DIRECTORY_SIZE;
         sound.size -= SN_FILE_ALIGNMENT) {
        save(PATH, &sound);
        handle *file = open_file(PATH, true);
        seen_status status = read_log(file);
        bool lacks_sector = false;
        for (uint32_t i = 0; i < SECTORS; i++) {
            lacks_sector |= check_sector(file, i) != checkpoint;
        }
        if (status != SEEN_OK || !lacks_sector) {
            assert_damaged(read_log(file));
        }
        close_file(file);
    }
}

/* ---- Other files, and a full disk ---- */

static void a_deleted_file_is_noticed(void **state) {
    (void)state;
    handle *file = create_file(false);
    assert_int_equal(unlink(PATH), 0);
    assert_status(append(file, 20, &(uint64_t){0}), SEEN_ERR_LOST);
    assert_status(read_log(file), SEEN_ERR_LOST);
    assert_status(find_sector(file, 0, &(sn_sector){0}), SEEN_ERR_LOST);
    close_file(file);
}

static void forbid_syncs(void) {
    fail_msg("the file was synced");
}

static void a_copy_is_tight_and_has_a_checksum(void **state) {
    (void)state;
    at_sync = forbid_syncs;
    handle *file = create_file(true);
    for (uint32_t i = 0; i < SN_SECTORS; i++) {
        sn_sector sector = sector_of(i, 1, 1000);
        assert_ok(file->ops->write_sectors(file->store, &sector, 1));
    }
    assert_ok(append(file, 20, &(uint64_t){0}));
    assert_ok(file->store->ops->publish(file->store, false));
    close_file(file);
    for (int writable = 0; writable < 2; writable++) {
        file = open_file(PATH, writable);
        assert_int_equal(check_file(file), 2);
        close_file(file);
    }
    at_sync = NULL;
    load(PATH, &sound);
    assert_in_range(sound.size, 1, SN_SECTORS * 1000 + (64 << 10));
    sound.bytes[sound.size - 5000] ^= 1;
    save(PATH, &sound);
    file = new_handle(PATH, false);
    assert_damaged(file->store->ops->open(file->store, &(sn_root){0}));
    close_file(file);
}

static void a_full_disk_damages_nothing(void **state) {
    (void)state;
    uint64_t checkpoint = make_sound_file();
    handle *file = open_file(PATH, true);
    uint64_t last = check_file(file);
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){sound.size + 10000, limit.rlim_max}),
                     0);
    seen_status appended = append(file, MAX_BYTES, &(uint64_t){0});
    sn_sector sectors[] = {sector_of(0, last, 100), sector_of(1, last, MAX_BYTES)};
    seen_status written = file->ops->write_sectors(file->store, sectors, 2);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_status(appended, SEEN_ERR_FULL);
    assert_status(written, SEEN_ERR_FULL);
    assert_true(sectors[0].done && !sectors[1].done);
    assert_int_equal(check_sector(file, 0), last);
    assert_int_equal(check_sector(file, 1), checkpoint);
    assert_int_equal(check_file(file), last);
    sectors[1] = sector_of(1, last, MAX_BYTES);
    assert_ok(file->ops->write_sectors(file->store, &sectors[1], 1));
    assert_int_equal(check_sector(file, 1), last);
    close_file(file);
}

/* ---- Space ---- */

/* Each round replaces all sectors by versions that are 6% larger, while a log of a sixteenth of
 * their size slides along. The bound is on the file's length, which is what scp copies. */
static void sectors_that_keep_growing_waste_little_space(void **state) {
    (void)state;
    handle *file = create_file(false);
    uint64_t random = 4;
    uint64_t number = 1;
    size_t size = 8000;
    for (int round = 0; round < 25; round++, size += size / 16) {
        for (uint32_t first = 0; first < SN_SECTORS; first += 8) {
            sn_sector sectors[8];
            for (uint32_t i = 0; i < 8; i++) {
                assert_ok(append(file, size / 16, &number));
            }
            for (uint32_t i = 0; i < 8; i++) {
                sectors[i] =
                    sector_of(first + i, number, size + next_random(&random) % (size / 50));
            }
            assert_ok(file->ops->write_sectors(file->store, sectors, 8));
            assert_ok(file->ops->trim(file->store, server, number - sn_min(number, SN_SECTORS)));
            assert_in_range(status_of(PATH).st_size, 1, (size + size / 16) * SN_SECTORS * 13 / 10);
        }
    }
    for (uint32_t i = 0; i < SN_SECTORS; i++) {
        assert_true(check_sector(file, i) > number - SN_SECTORS);
        sn_sector any = {.index = i, .version = SN_NEWEST_VERSION};
        assert_ok(file->ops->delete_older(file->store, &any, 1));
    }
    assert_ok(file->ops->trim(file->store, server, number));
    assert_in_range(status_of(PATH).st_blocks * 512, 1, 256 << 10);
    close_file(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        file_test(the_stored_bytes_do_not_change),
        file_test(a_damaged_log_or_manifest_is_reported_and_can_be_replaced),
        file_test(a_damaged_sector_is_missing_and_can_be_written_again),
        file_test(a_file_that_is_cut_short_has_a_damaged_log_or_lacks_a_sector),
        file_test(a_deleted_file_is_noticed),
        file_test(a_copy_is_tight_and_has_a_checksum),
        file_test(a_full_disk_damages_nothing),
        file_test(sectors_that_keep_growing_waste_little_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
