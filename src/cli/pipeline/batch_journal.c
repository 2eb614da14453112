#include "pipeline/batch_journal.h"

/* The rows of a batch that have one of these answers. */
typedef struct selection {
    const batch *lines;
    answer_set answers;
} selection;

static void pass_selection(const void *origin, text_fn take, void *context) {
    const selection *chosen = origin;
    batch_each_run(chosen->lines, chosen->answers, take, context);
}

bool batch_journal_keep(batch_journal *self, const batch *part, answer_set answers) {
    return journal_write(self->journal, JOURNAL_SENT, pass_selection, &(selection){part, answers});
}

/* The text from the first row to the last, with any rejected lines between them. */
static seen_item span_of(const batch *lines) {
    row last = lines->rows[lines->count - 1];
    return (seen_item){lines->text + lines->rows[0].offset,
                       last.offset + last.size - lines->rows[0].offset};
}

static size_t size_of_rows(const batch *lines) {
    uint32_t size = 0;
    for (size_t i = 0; i < lines->count; i++) {
        size += lines->rows[i].size;
    }
    return size;
}

/* Returns whether the journal only counts this batch. A batch is large only when a list is replayed
 * at full speed. Copying it would slow `add` by a fifth, and adding the list again loses nothing.
 */
static bool count_if_large(batch_journal *self) {
    if (self->lines->count <= SMALL_BATCH_LINES || self->copies_large) {
        return false;
    }
    journal_set_omitted(self->journal, self->lines->count);
    journal_clear(self->journal, JOURNAL_UNSENT);
    self->has_start = false;
    return true;
}

/* Copies the batch so far, and the lines that were read after it, since a pipe keeps neither. */
static bool copy_unsent(batch_journal *self) {
    const char *start = span_of(self->lines).data;
    seen_item rest = reader_leftover(self->reader, self->lines);
    size_t size = (size_t)((const char *)rest.data + rest.size - start);
    bool written = (self->has_start ? journal_extend : journal_write_text)(
        self->journal, JOURNAL_UNSENT, start, size);
    self->has_start = self->has_start || written;
    return written;
}

void batch_journal_gather(batch_journal *self) {
    if (!count_if_large(self)) {
        copy_unsent(self);
    }
}

bool batch_journal_send(batch_journal *self) {
    if (self->journal->target == NULL || count_if_large(self)) {
        return true;
    }
    seen_item span = span_of(self->lines);
    bool has_gaps = size_of_rows(self->lines) != span.size;
    if (self->reader->input.files.regular) {
        return has_gaps ? batch_journal_keep(self, self->lines, ANY_ANSWER)
                        : journal_write_text(self->journal, JOURNAL_SENT, span.data, span.size);
    }
    bool written = copy_unsent(self);
    self->has_start = false;
    if (written && !has_gaps) {
        journal_move(self->journal, JOURNAL_UNSENT, JOURNAL_SENT, span.size);
    } else if (written && batch_journal_keep(self, self->lines, ANY_ANSWER)) {
        journal_drop(self->journal, JOURNAL_UNSENT, span.size);
    } else {
        journal_clear(self->journal, JOURNAL_UNSENT);
        return false;
    }
    return true;
}

void batch_journal_advance(batch_journal *self, const batch *part) {
    journal_drop(self->journal, JOURNAL_SENT, size_of_rows(part));
}

void batch_journal_finish(batch_journal *self) {
    journal_clear(self->journal, JOURNAL_SENT);
    journal_set_omitted(self->journal, 0);
}
