/* Places the blocks of an arena, and keeps its mapping a little larger than they need. */
#include "set/mirror/table/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include "set/mirror/table/bits.h"
#include "util/error.h"

enum {
    HUGE_PAGE = 2 << 20
};

void sn_arena_free(sn_arena *arena) {
    if (arena->memory != NULL) {
        (void)munmap(arena->memory, arena->mapped);
    }
}

/* Maps `size` bytes at a multiple of `alignment`. The result is NULL if memory runs out. */
static uint8_t *map_aligned(size_t size, size_t alignment) {
    uint8_t *memory =
        mmap(NULL, size + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return NULL;
    }
    size_t skip = -(uintptr_t)memory % alignment;
    if (skip > 0) {
        (void)munmap(memory, skip);
    }
    (void)munmap(memory + skip + size, alignment - skip);
    return memory + skip;
}

/* Makes the mapping hold `needed` bytes. Pages that were never touched cost nothing. */
static seen_status fit_mapping(sn_arena *arena, size_t needed) {
    size_t size = needed + needed / 16;
    size_t page = size > HUGE_PAGE ? HUGE_PAGE : (size_t)sysconf(_SC_PAGESIZE);
    size = sn_divide_up(size, page) * page;
    if (needed <= arena->mapped) {
        size_t spare = arena->mapped - sn_min(size, arena->mapped);
        if (spare > HUGE_PAGE + size / 32 && munmap(arena->memory + size, spare) == 0) {
            arena->mapped = size;
        }
        return SEEN_OK;
    }
    uint8_t *memory = map_aligned(size, page);
    if (memory == NULL) {
        return sn_out_of_memory();
    }
    if (arena->mapped > HUGE_PAGE) {
        /* This moves the pages and copies nothing. Huge pages stay whole, as both are aligned.
         * A failure may have unmapped `memory`, so that another thread could own it by now. */
        if (mremap(arena->memory, arena->mapped, size, MREMAP_MAYMOVE | MREMAP_FIXED, memory) ==
            MAP_FAILED) {
            return sn_out_of_memory();
        }
    } else {
        if (page == HUGE_PAGE) {
            (void)madvise(memory, size, MADV_HUGEPAGE);
        }
        if (arena->memory != NULL) {
            memcpy(memory, arena->memory, arena->mapped);
        }
        sn_arena_free(arena);
    }
    arena->memory = memory;
    arena->mapped = size;
    return SEEN_OK;
}

/* Returns where the blocks before a position in `order` end. */
static size_t end_before(const sn_arena *arena, unsigned position) {
    if (position == 0) {
        return 0;
    }
    unsigned block = arena->order[position - 1];
    return arena->starts[block] + arena->sizes[block];
}

seen_status sn_arena_resize(sn_arena *arena, unsigned block, size_t size) {
    if (arena->sizes[block] == 0) {
        arena->order[arena->count++] = (uint8_t)block;
    }
    unsigned last = arena->count - 1;
    uint8_t *entry = memchr(arena->order, (int)block, arena->count);
    unsigned position = (unsigned)(entry - arena->order);
    if (position < last && end_before(arena, position) + size > arena->starts[entry[1]]) {
        memmove(entry, entry + 1, last - position);
        arena->order[last] = (uint8_t)block;
        arena->turn -= position < arena->turn;
        position = last;
    } else if (position == arena->turn) {
        arena->turn = (position + 1) % arena->count;
    }
    arena->starts[block] = end_before(arena, position);
    arena->sizes[block] = size;
    return fit_mapping(arena, end_before(arena, arena->count) + SN_BITS_PADDING);
}
