/* Stored headers. A record that decodes encodes to the same bytes, and a damaged file either works
 * or is refused with a reason. Random bytes would never pass a checksum, so the input is a list of
 * edits to a sound file, whose checksums may then be mended. */
#include "fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "store/file/state.h"

enum {
    MAX_FILE = 256 << 10,
    ITEMS = 1500, /* enough for a second layer */
    BATCH = 24,
    KINDS = 3,
    EDITED_SLOTS = 4
};

/* The input's first byte. */
enum {
    KIND_MASK = 3,
    MEND = 4,
    CUT = 8,
    REPAIR = 16
};

typedef struct image {
    uint8_t bytes[MAX_FILE];
    size_t size;
} image;

static image sound[KINDS];
static char path[] = P_tmpdir "/seen-fuzz-XXXXXX";
static uint64_t keys[ITEMS + BATCH];
static seen_item items[ITEMS + BATCH];

static void remove_file(void) {
    (void)unlink(path);
}

static void make_sound(seen_options options, image *file) {
    seen_answer answers[ITEMS];
    seen_filter *filter;
    remove_file();
    options.size = sizeof options;
    options.flags |= SEEN_CREATE;
    assert(seen_open(path, &options, &filter) == SEEN_OK);
    assert(seen_claim(filter, items + ITEMS, BATCH / 2, "a", 3600000, answers) == SEEN_OK);
    assert(seen_add(filter, items, ITEMS, answers) == SEEN_OK);
    seen_close(filter);
    FILE *stream = fopen(path, "rb");
    assert(stream != NULL);
    file->size = fread(file->bytes, 1, MAX_FILE, stream);
    assert(fclose(stream) == 0 && file->size > SN_FILE_DIRECTORY_SIZE);
}

static void set_up(void) {
    /* An edited root may ask for a layer of terabytes. */
    struct rlimit limit = {8 << 20, 8 << 20};
    assert(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    assert(close(mkstemp(path)) == 0 && atexit(remove_file) == 0);
    for (size_t i = 0; i < ITEMS + BATCH; i++) {
        keys[i] = i;
        items[i] = (seen_item){&keys[i], sizeof keys[i]};
    }
    make_sound((seen_options){.capacity = 2000}, &sound[0]);
    make_sound((seen_options){.capacity = 1000, .flags = SEEN_GROW}, &sound[1]);
    make_sound((seen_options){.capacity = 1000, .window_ms = SN_MAX_DURATION_MS / 10}, &sound[2]);
}

static uint8_t *slot_at(image *file, size_t slot) {
    return file->bytes + SN_FILE_SLOTS_AT + slot * SN_FILE_SLOT_SIZE;
}

/* An edit is a page, an offset in it, a length and that many bytes. Headers all start a page. */
static void apply_edits(image *file, const uint8_t *data, size_t size) {
    while (size > 3) {
        size_t page = data[0] >> 1;
        size_t at = page * SN_FILE_ALIGNMENT % file->size + (size_t)(data[0] & 1) * 256 + data[1];
        size_t length = sn_min(data[2] % 8 + 1, size - 3);
        memcpy(file->bytes + at, data + 3, length);
        data += 3 + length;
        size -= 3 + length;
    }
}

static void mend_checksum(uint8_t *record) {
    sn_put(record + 56, 8, sn_checksum(record, 56));
}

static void check_records(image *file) {
    uint8_t again[SN_ROOT_SIZE];
    sn_root root;
    if (sn_root_decode(file->bytes, SN_ROOT_SIZE, &root) == SN_DECODED) {
        sn_root_encode(&root, again);
        assert(sn_root_is_same(again, file->bytes));
    }
    sn_marks marks;
    if (sn_marks_decode(file->bytes + SN_FILE_MARKS_AT, SN_MARKS_SIZE, &marks)) {
        assert(marks.at[SN_MADE] - marks.at[SN_RETIRED] <= SN_MAX_LAYERS);
    }
    for (size_t slot = 0; slot < EDITED_SLOTS; slot++) {
        sn_layer layer;
        if (sn_layer_decode(slot_at(file, slot), SN_LAYER_RECORD_SIZE, &layer)) {
            sn_layer_encode(&layer, again);
            assert(memcmp(again, slot_at(file, slot), SN_LAYER_RECORD_SIZE) == 0);
        }
    }
}

/* The module trusts a shard's header to keep the kernel inside the string. */
static void check_shard(const uint8_t *data, size_t size) {
    enum {
        SHARD_SIZE = SN_HEADER_SIZE + 2 * SN_MAX_BLOCK
    };
    uint8_t *shard = calloc(1, SHARD_SIZE);
    assert(shard != NULL);
    sn_header_encode(1, &(sn_layer){.geometry = {1, 2, SN_MAX_BLOCK, 10}}, 0, shard);
    for (size_t i = 0; i < sn_min(size, SN_STAMP_AT); i++) {
        shard[SN_STAMP_AT - 1 - i] = data[i];
    }
    sn_bitmap bitmap = {.blocks = shard + SN_HEADER_SIZE};
    if (sn_header_decode(shard, SHARD_SIZE, &bitmap.geometry)) {
        sn_hash twice[2] = {{UINT64_MAX, sn_checksum(data, size)}};
        twice[1] = twice[0];
        uint8_t absent[2];
        assert(sn_kernel_run(&bitmap, twice, 2, true, absent) == 1 && absent[0]);
    }
    free(shard);
}

static bool succeeded(seen_status status) {
    assert(status == SEEN_OK || seen_last_error()[0] != '\0');
    return status == SEEN_OK;
}

static void use_filter(seen_filter *filter, bool repair) {
    const seen_item *batch = items + ITEMS - BATCH / 4;
    seen_answer answers[BATCH];
    seen_info info = {.size = sizeof info};
    (void)succeeded(seen_inspect(filter, SEEN_DETAIL_FILL, &info, NULL, NULL));
    (void)succeeded(seen_doctor(filter, repair, NULL, NULL));
    (void)succeeded(seen_claim(filter, batch, BATCH, "a", 1000, answers));
    (void)succeeded(seen_release(filter, batch, BATCH / 2, "a", 1000, answers));
    if (succeeded(seen_add(filter, batch, BATCH, answers))) {
        assert(memchr(answers, SEEN_SKIPPED, BATCH) == NULL);
        if (succeeded(seen_check(filter, batch, BATCH, answers))) {
            assert(memchr(answers, SEEN_NEW, BATCH) == NULL);
        }
    }
    (void)succeeded(seen_clear(filter));
}

static void check_file(const image *file, bool repair) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert(fd >= 0 && write(fd, file->bytes, file->size) == (ssize_t)file->size);
    assert(ftruncate(fd, (off_t)file->size) == 0 && close(fd) == 0);
    seen_filter *filter;
    if (succeeded(seen_open(path, NULL, &filter))) {
        use_filter(filter, repair);
        seen_close(filter);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static image file;
    if (sound[0].size == 0) {
        set_up();
    }
    if (size < 2) {
        return 0;
    }
    check_shard(data + 1, size - 1);
    const image *start = &sound[(data[0] & KIND_MASK) % KINDS];
    file.size = start->size;
    memcpy(file.bytes, start->bytes, start->size);
    apply_edits(&file, data + 2, size - 2);
    if (data[0] & MEND) {
        mend_checksum(file.bytes);
        for (size_t slot = 0; slot < EDITED_SLOTS; slot++) {
            mend_checksum(slot_at(&file, slot));
        }
    }
    check_records(&file);
    if (data[0] & CUT) {
        file.size = file.size * data[1] * data[1] / 65536;
    }
    check_file(&file, data[0] & REPAIR);
    return 0;
}
