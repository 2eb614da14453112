#include "input/batch.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/units.h"
#include "input/bytes/stream.h"

enum {
    EXPOSED_LINES = 2048, /* the most that are recorded ahead of delivery */
    ARRAY_BYTES = sizeof(row) + sizeof(seen_item) + sizeof(seen_answer), /* for each line */
    LIBRARY_BYTES = 48,                                                  /* for each line */
    RESERVED_BYTES = (48 + 24) << 20, /* the library's buffers; code, huge pages and a last read */
    HUGE_PAGE = 2 << 20,
    PLENTIFUL_US_PER_LINE = 5, /* input that comes faster outruns Redis in small batches */
    LONGEST_LULL_US = 50000
};

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* A ulimit counts what is only reserved, too: room for the longest line and key, threads' stacks,
 * and three times the budget, since lines may be long or short. */
static uint64_t memory_allowed(void) {
    uint64_t spare = seen_spare_memory();
    if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) {
        return spare / 4 * 3;
    }
    uint64_t fixed = RESERVED_BYTES + (uint64_t)3 * MAX_LINE_SIZE;
    return spare > fixed ? RESERVED_BYTES + (spare - fixed) / 3 : 0;
}

batch_policy batch_policy_for(bool remote, bool exposed, uint64_t memory) {
    if (exposed) {
        return (batch_policy){.max_lines = EXPOSED_LINES};
    }
    memory = remote ? MIN(memory, memory_allowed()) : 0;
    if (memory < RESERVED_BYTES + MIB) {
        return (batch_policy){.max_lines = SMALL_BATCH_LINES};
    }
    /* Redis can take millions of items at the cost of moving its shards. Offsets have 32 bits. */
    uint64_t budget = MIN(memory - RESERVED_BYTES, 3 * GIB);
    return (batch_policy){.max_lines = budget / (ARRAY_BYTES + LIBRARY_BYTES), .budget = budget};
}

static size_t text_capacity(const batch *self) {
    return self->policy.budget + MAX_LINE_SIZE + (size_t)2 * MAX_TEXT_SIZE;
}

/* Address space, which becomes memory only where it is used. */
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
    self->stretches = reserve(MAX_STRETCHES * sizeof(stretch), false);
    if (self->text == NULL || self->rows == NULL || self->keys == NULL || self->answers == NULL ||
        self->stretches == NULL) {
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
    release(self->stretches, MAX_STRETCHES * sizeof(stretch));
}

static void forget_tail(void *start, size_t used, size_t touched) {
    size_t kept = roundup(used, HUGE_PAGE);
    if (touched > kept) {
        madvise((char *)start + kept, touched - kept, MADV_DONTNEED);
    }
}

/* When the length of lines changes, pages that an earlier batch used would add to this one's. */
static void keep_within_budget(batch *self, size_t text_size) {
    self->most_text = MAX(self->most_text, text_size);
    self->most_lines = MAX(self->most_lines, self->count);
    if (self->most_text + self->most_lines * ARRAY_BYTES + self->count * LIBRARY_BYTES >
        self->policy.budget) {
        forget_tail(self->text, text_size, self->most_text);
        forget_tail(self->rows, self->count * sizeof(row), self->most_lines * sizeof(row));
        forget_tail(self->keys, self->count * sizeof(seen_item),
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
        self->stretch_count == MAX_STRETCHES) {
        return false;
    }
    /* A small last batch would miss the bulk path, so share the input out evenly. */
    uint64_t most = text_size * self->policy.budget / cost;
    uint64_t total = text_size + unread;
    return unread == 0 || text_size < total / howmany(total, most);
}

/* A busy pipe runs dry for moments. Waiting is earned by the lines that came, so one line never
 * waits, and a trickle never gathers. */
uint64_t batch_patience_us(const batch *self, uint64_t age_us) {
    uint64_t earned = (uint64_t)self->count * PLENTIFUL_US_PER_LINE;
    return earned > age_us ? MIN(earned - age_us, LONGEST_LULL_US) : 0;
}

batch batch_part(const batch *self, size_t first, size_t most) {
    batch part = *self;
    part.rows += first;
    part.keys += first;
    part.answers += first;
    part.count = MIN(self->count - first, most);
    return part;
}

position batch_position(const batch *self, size_t index) {
    const stretch *within = &self->stretches[self->stretch_count - 1];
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
