/* The lines that go to the filter in one call, and the policy on how many those are. */
#ifndef SEEN_CLI_INPUT_BATCH_H
#define SEEN_CLI_INPUT_BATCH_H

#include <stdbool.h>

#include "input/lines.h"

enum {
    MAX_STRETCHES = 4096,
    SMALL_BATCH_LINES = 8192
};

typedef unsigned answer_set;
#define ANSWER_BIT(answer) (1U << (answer))
#define ANY_ANSWER (~0U)
#define UNANSWERED (ANSWER_BIT(SEEN_SKIPPED) | ANSWER_BIT(SEEN_UNKNOWN))

static inline bool is_unanswered(seen_answer answer) {
    return (ANSWER_BIT(answer) & UNANSWERED) != 0;
}

typedef struct batch_policy {
    size_t max_lines;
    uint64_t budget; /* bytes for a large batch, which spans many reads; 0 for small batches */
} batch_policy;

/* `exposed`: lines will be recorded and then written to a reader that may go away. */
batch_policy batch_policy_for(bool remote, bool exposed, uint64_t memory);

/* A line as it came, with its line end. */
typedef struct row {
    uint32_t offset;
    uint32_t size;
} row;

typedef struct position {
    const char *file;
    uint64_t line;
} position;

/* From `offset` on, the text is consecutive lines of one file. */
typedef struct stretch {
    size_t offset;
    position start;
} stretch;

typedef struct batch {
    batch_policy policy;
    char *text; /* the reader's buffer: rows and keys point into it */
    char line_end;
    char *spare; /* for the keys that differ from their text; NULL until one does */
    size_t spare_size;
    row *rows;
    seen_item *keys;
    seen_answer *answers;
    size_t count;
    stretch *stretches;
    size_t stretch_count;
    size_t most_text; /* high-water marks, which say how much of the arrays is in memory */
    size_t most_lines;
} batch;

/* A row's text, without its line end. */
static inline seen_item batch_line(const batch *self, size_t index) {
    return without_line_end(self->text + self->rows[index].offset, self->rows[index].size);
}

bool batch_init(batch *self, batch_policy policy);
void batch_free(batch *self);

/* Whether to read more into a batch that has lines. `unread` is 0 if that is not known. */
bool batch_has_room(batch *self, size_t text_size, uint64_t unread);

/* How long a batch that began `age_us` ago may wait for more input. */
uint64_t batch_patience_us(const batch *self, uint64_t age_us);

/* Whether keys that differ from their text may take `size` more bytes. An empty batch has room for
 * MAX_LINE_SIZE. */
bool batch_can_spare(const batch *self, size_t size);

/* Takes that room. NULL when out of memory. */
char *batch_take_spare(batch *self, size_t size);

/* A view of at most `most` rows from `first` on, which is not to be freed. */
batch batch_part(const batch *self, size_t first, size_t most);

/* It counts lines, so it is only for messages. */
position batch_position(const batch *self, size_t index);

/* Passes on the rows whose answer is in `wanted`, in order, neighbours joined. */
typedef void (*text_fn)(void *context, const char *text, size_t size);
void batch_each_run(const batch *self, answer_set wanted, text_fn take, void *context);

#endif
