/* Holds the lines of one call to the filter, and decides how many lines that is.
 *
 * A small batch is what one read has brought, up to a few thousand lines. A large batch gathers
 * many reads, up to a budget of memory: with millions of items in one call, the library can move
 * whole shards to and from Redis, which is much faster than a command for each item. */
#include "input/batch.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/message.h"
#include "input/stream.h"

enum {
    EXPOSED_LINES = 2048, /* The most lines that are recorded before they are delivered. */
    ARRAY_BYTES = sizeof(row) + sizeof(seen_item) + sizeof(seen_answer), /* for each line */
    LIBRARY_BYTES = 48, /* What the library needs for each line of a call. */
    /* 48 MiB for the library's buffers, and 24 MiB for code, huge pages and one last read. */
    RESERVED_BYTES = (48 + 24) << 20,
    HUGE_PAGE = 2 << 20,
    /* Lines that come faster than this would outrun Redis in small batches. */
    WAIT_US_PER_LINE = 5,
    MAX_WAIT_US = 50000
};

/* ---- The size of a batch ---- */

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* Returns how much memory batches may use. A ulimit also counts address space that is only
 * reserved. That is room for the longest line, the longest key and the threads' stacks, and three
 * times the budget, because the text and the arrays are each sized for the worst case. */
static uint64_t memory_allowed(void) {
    uint64_t spare = seen_spare_memory();
    if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) {
        return spare / 4 * 3;
    }
    uint64_t fixed = RESERVED_BYTES + (uint64_t)3 * MAX_LINE_SIZE;
    return spare > fixed ? RESERVED_BYTES + (spare - fixed) / 3 : 0;
}

batch_policy batch_policy_for(bool large_pays, bool exposed, uint64_t memory) {
    if (exposed) {
        return (batch_policy){.max_lines = EXPOSED_LINES};
    }
    memory = large_pays ? MIN(memory, memory_allowed()) : 0;
    if (memory < RESERVED_BYTES + MIB) {
        return (batch_policy){.max_lines = SMALL_BATCH_LINES};
    }
    /* The offsets in a row have 32 bits, which limits the budget. */
    uint64_t budget = MIN(memory - RESERVED_BYTES, 3 * GIB);
    return (batch_policy){.max_lines = budget / (ARRAY_BYTES + LIBRARY_BYTES), .budget = budget};
}

/* ---- Memory ---- */

/* The text has room for the budget, for an unfinished line of the greatest size, and for two more
 * reads. */
static size_t text_capacity(const batch *self) {
    return self->policy.budget + MAX_LINE_SIZE + (size_t)2 * MAX_TEXT_SIZE;
}

/* Reserves address space, which takes memory only where it is used. Returns NULL on failure. */
static void *reserve(size_t size, bool huge) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        return NULL;
    }
    madvise(start, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return start;
}

static void release(void *start, size_t size) {
    if (start != NULL) {
        munmap(start, size);
    }
}

bool batch_init(batch *self, batch_policy policy) {
    bool huge = policy.budget > 0;
    *self = (batch){.policy = policy};
    self->text = reserve(text_capacity(self), huge);
    self->rows = reserve(policy.max_lines * sizeof(row), huge);
    self->keys = reserve(policy.max_lines * sizeof(seen_item), huge);
    self->answers = reserve(policy.max_lines, false);
    self->ranges = reserve(MAX_LINE_RANGES * sizeof(line_range), false);
    if (self->text == NULL || self->rows == NULL || self->keys == NULL || self->answers == NULL ||
        self->ranges == NULL) {
        say("cannot reserve memory for a batch: %s%s", strerror(errno),
            huge ? "; lower --memory" : "");
        return false;
    }
    return true;
}

bool batch_can_spare(const batch *self, size_t size) {
    return self->spare_size + size <= text_capacity(self);
}

char *batch_take_spare(batch *self, size_t size) {
    if (self->spare == NULL) {
        self->spare = reserve(text_capacity(self), false);
    }
    if (self->spare == NULL) {
        return NULL;
    }
    self->spare_size += size;
    return self->spare + self->spare_size - size;
}

void batch_free(batch *self) {
    release(self->spare, text_capacity(self));
    release(self->text, text_capacity(self));
    release(self->rows, self->policy.max_lines * sizeof(row));
    release(self->keys, self->policy.max_lines * sizeof(seen_item));
    release(self->answers, self->policy.max_lines);
    release(self->ranges, MAX_LINE_RANGES * sizeof(line_range));
}

/* ---- Gathering a large batch ---- */

/* Gives back to the system the pages of an array that lie between `used` and `touched` bytes. */
static void release_tail(void *start, size_t used, size_t touched) {
    size_t kept = roundup(used, HUGE_PAGE);
    if (touched > kept) {
        madvise((char *)start + kept, touched - kept, MADV_DONTNEED);
    }
}

/* Gives back pages that an earlier batch has touched, if they would take this batch over its
 * budget. That happens when long lines, which fill the text, follow short lines, which fill the
 * arrays, or the other way round. */
static void keep_within_budget(batch *self, size_t text_size) {
    self->most_text = MAX(self->most_text, text_size);
    self->most_lines = MAX(self->most_lines, self->count);
    if (self->most_text + self->most_lines * ARRAY_BYTES + self->count * LIBRARY_BYTES >
        self->policy.budget) {
        release_tail(self->text, text_size, self->most_text);
        release_tail(self->rows, self->count * sizeof(row), self->most_lines * sizeof(row));
        release_tail(self->keys, self->count * sizeof(seen_item),
                     self->most_lines * sizeof(seen_item));
        self->most_text = text_size;
        self->most_lines = self->count;
    }
}

bool batch_has_room(batch *self, size_t text_size, uint64_t unread) {
    if (self->policy.budget == 0) {
        return false;
    }
    keep_within_budget(self, text_size);
    uint64_t cost = text_size + (uint64_t)self->count * (ARRAY_BYTES + LIBRARY_BYTES);
    if (cost >= self->policy.budget || self->count == self->policy.max_lines ||
        self->range_count == MAX_LINE_RANGES) {
        return false;
    }
    /* A small last batch would be sent item by item, so share the input out evenly. */
    uint64_t most = text_size * self->policy.budget / cost;
    uint64_t total = text_size + unread;
    return unread == 0 || text_size < total / howmany(total, most);
}

/* A busy pipe runs dry for moments, which should not end a large batch. Each line in the batch
 * allows a little more waiting, so a single line is answered at once, and so is a trickle. */
uint64_t batch_max_wait_us(const batch *self, uint64_t age_us) {
    uint64_t allowed = (uint64_t)self->count * WAIT_US_PER_LINE;
    return allowed > age_us ? MIN(allowed - age_us, MAX_WAIT_US) : 0;
}

/* ---- Reading a batch ---- */

batch batch_part(const batch *self, size_t first, size_t most) {
    batch part = *self;
    part.rows += first;
    part.keys += first;
    part.answers += first;
    part.count = MIN(self->count - first, most);
    return part;
}

position batch_position(const batch *self, size_t index) {
    const line_range *within = &self->ranges[self->range_count - 1];
    size_t offset = self->rows[index].offset;
    while (within->offset > offset) {
        within--;
    }
    size_t above =
        count_bytes(self->text + within->offset, offset - within->offset, self->line_end);
    return (position){within->start.file, within->start.line + above};
}

void batch_each_run(const batch *self, answer_set wanted, text_fn take, void *context) {
    uint32_t start = 0;
    uint32_t end = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (wanted != ANY_ANSWER && (ANSWER_BIT(self->answers[i]) & wanted) == 0) {
            continue;
        }
        row line = self->rows[i];
        if (line.offset != end) {
            if (end > start) {
                take(context, self->text + start, end - start);
            }
            start = line.offset;
        }
        end = line.offset + line.size;
    }
    if (end > start) {
        take(context, self->text + start, end - start);
    }
}
