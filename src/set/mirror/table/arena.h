/* An arena is one mapping of memory that holds a *block* for each sector of a table.
 *
 * malloc would serve badly. A sector is usually smaller than a huge page, and without huge pages
 * every search waits for page walks. Sectors also grow in step, so none fits in the hole that
 * another leaves.
 *
 * A block that is resized slides down to the block before it. If it does not fit there, it goes to
 * the end. The table resizes its blocks in the order in which they lie, so one gap travels through
 * the arena, takes in every hole, and pays for the growth of the blocks that it passes. */
#ifndef SEEN_SET_MIRROR_TABLE_ARENA_H
#define SEEN_SET_MIRROR_TABLE_ARENA_H

#include "seen.h"

enum {
    SN_ARENA_BLOCKS = 256
};

/* It starts zeroed. */
typedef struct sn_arena {
    uint8_t *memory;
    size_t mapped;
    size_t starts[SN_ARENA_BLOCKS];
    size_t sizes[SN_ARENA_BLOCKS];  /* 0 for a block that does not exist yet */
    uint8_t order[SN_ARENA_BLOCKS]; /* the blocks that exist, from the lowest to the highest */
    unsigned count;                 /* how many blocks exist */
    unsigned turn;                  /* the position in `order` of the next block to resize */
} sn_arena;

void sn_arena_free(sn_arena *arena);

/* Gives a block a new size, which is a multiple of 64 above 0, and discards its contents. The other
 * blocks keep their contents and their `starts`, but `memory` may change. At least SN_BITS_PADDING
 * bytes after each block can be read. */
seen_status sn_arena_resize(sn_arena *arena, unsigned block, size_t size);

/* Returns the block that should be resized next. Some block must exist. */
static inline unsigned sn_arena_next(const sn_arena *arena) {
    return arena->order[arena->turn];
}

static inline uint8_t *sn_arena_block(const sn_arena *arena, unsigned block) {
    return arena->memory + arena->starts[block];
}

#endif
