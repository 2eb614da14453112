/* A batch holds the lines that go to the filter in one call, with their keys and their answers. */
#ifndef SEEN_CLI_INPUT_BATCH_H
#define SEEN_CLI_INPUT_BATCH_H

#include "input/text.h"

enum {
    MAX_LINE_RANGES = 4096,
    SMALL_BATCH_LINES = 8192
};

/* A set of seen_answer values, with a bit for each. */
typedef unsigned answer_set;
#define ANSWER_BIT(answer) (1U << (answer))
#define ANY_ANSWER (~0U)
#define UNANSWERED (ANSWER_BIT(SEEN_SKIPPED) | ANSWER_BIT(SEEN_UNKNOWN))

static inline bool is_unanswered(seen_answer answer) {
    return (ANSWER_BIT(answer) & UNANSWERED) != 0;
}

/* How large a batch may grow. */
typedef struct batch_policy {
    size_t max_lines;
    uint64_t budget; /* The bytes for a large batch, which spans many reads. 0 for small batches. */
} batch_policy;

/* Batches are large, within `memory` bytes, only if `large_pays`. `exposed` means that lines are
 * recorded and then written to a process that may go away, so few may be at stake. */
batch_policy batch_policy_for(bool large_pays, bool exposed, uint64_t memory);

/* Where a line, or a record of several lines, is in the batch's text. It includes the line end. */
typedef struct row {
    uint32_t offset;
    uint32_t size;
} row;

typedef struct position {
    const char *file;
    uint64_t line;
} position;

/* From `offset` up to the next range, the batch's text is consecutive lines of one file. */
typedef struct line_range {
    size_t offset;
    position start;
} line_range;

typedef struct batch {
    batch_policy policy;
    char *text; /* The reader reads into this buffer, and rows and keys point into it. */
    char line_end;
    char *spare; /* Room for keys that are not in the text as they stand. NULL until needed. */
    size_t spare_size;
    row *rows; /* This array and the next two have `count` members. */
    seen_item *keys;
    seen_answer *answers;
    size_t count;
    line_range *ranges;
    size_t range_count;
    size_t most_text; /* These two high-water marks say how much of the arrays is in memory. */
    size_t most_lines;
} batch;

/* Returns a row's text, without its line end. */
static inline seen_item batch_line(const batch *self, size_t index) {
    return without_line_end(self->text + self->rows[index].offset, self->rows[index].size);
}

/* Reserves the memory, or says why it cannot. Either way, call batch_free later. */
bool batch_init(batch *self, batch_policy policy);
void batch_free(batch *self);

/* Whether to read more into a batch that has lines, and `text_size` bytes of text and keys.
 * `unread` is the size of the rest of the input, or 0 if that is not known. */
bool batch_has_room(batch *self, size_t text_size, uint64_t unread);

/* Returns how long a batch that began `age_us` ago may wait for more input. */
uint64_t batch_max_wait_us(const batch *self, uint64_t age_us);

/* Whether the spare room has `size` more bytes. An empty batch has at least MAX_LINE_SIZE. */
bool batch_can_spare(const batch *self, size_t size);

/* Takes `size` bytes of the spare room. Returns NULL when memory runs out. */
char *batch_take_spare(batch *self, size_t size);

/* Returns a view of at most `most` rows from `first` on. Do not free the view. */
batch batch_part(const batch *self, size_t first, size_t most);

/* Returns the file and the line number of a row. It is slow, so use it only for messages. */
position batch_position(const batch *self, size_t index);

/* Calls `take` with the text of the rows whose answer is in `wanted`, in order. Rows that are next
 * to each other in the text are passed in one call. */
typedef void (*text_fn)(void *context, const char *text, size_t size);
void batch_each_run(const batch *self, answer_set wanted, text_fn take, void *context);

#endif
