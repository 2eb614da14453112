/* No filter, but the least that one in a file could cost: a loop that only touches the two cache
 * lines of each item's block, in a mapped file of the same size. It calls every item new. */
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    BLOCK_WORDS = 16,
    AHEAD = 24
};

typedef struct memory {
    uint64_t *words;
    size_t size;
} memory;

static void *map_file(const char *address, const seen_options *options) {
    memory *self = allocate(1, sizeof *self);
    seen_info plan = {.size = sizeof plan};
    int fd = open(address, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (seen_plan(options, &plan) != SEEN_OK || fd < 0 ||
        posix_fallocate(fd, 0, (off_t)plan.bytes) != 0) {
        die(address, "cannot make the file");
    }
    *self = (memory){mmap(NULL, plan.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), plan.bytes};
    if (self->words == MAP_FAILED) {
        die(address, strerror(errno));
    }
    madvise(self->words, self->size, MADV_HUGEPAGE);
    close(fd);
    return self;
}

static void unmap_file(void *handle) {
    munmap(((memory *)handle)->words, ((memory *)handle)->size);
    free(handle);
}

static uint64_t *block_of(memory all, const seen_item *item) {
    uint64_t digits;
    memcpy(&digits, item->data, sizeof digits);
    uint64_t blocks = all.size / (BLOCK_WORDS * sizeof(uint64_t));
    return all.words + (digits * 0x9e3779b97f4a7c15 >> 32) * blocks / (1ULL << 32) * BLOCK_WORDS;
}

static size_t touch(void *handle, const seen_item *items, size_t count) {
    const memory all = *(memory *)handle;
    for (size_t i = 0, asked = 0; i < count; i++) {
        for (; asked < count && asked <= i + AHEAD; asked++) {
            __builtin_prefetch(block_of(all, &items[asked]));
            __builtin_prefetch(block_of(all, &items[asked]) + BLOCK_WORDS / 2);
        }
        uint64_t *block = block_of(all, &items[i]);
        block[0]++;
        block[BLOCK_WORDS / 2]++;
    }
    return count;
}

const subject touch_subject = {
    .name = "touch", .open = map_file, .close = unmap_file, .operations = {touch}};
