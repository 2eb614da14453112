/* This file is the journal of a living run. journal.h explains what is written when.
 *
 * The file must be valid at every instant, so a section's text is never changed in place. New text
 * is written where no section lies, and one atomic store then points the section at it. The start
 * of the file is mapped, so a small batch costs a memcpy and no system call. */
#include "journal/journal.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    WRITE_BUFFER_SIZE = 32 << 10 /* short pieces of text are gathered for one write() */
};

/* ---- Starting, spilling and ending ---- */

void journal_init(journal *self, const settings *given, const heading *input_heading,
                  const char *const descriptions[SPILL_KINDS]) {
    static const char *const names[SPILL_KINDS] = {[SPILL_UNDELIVERED] = "undelivered",
                                                   [SPILL_UNANSWERED] = "unanswered",
                                                   [SPILL_SKIPPED] = "skipped",
                                                   [SPILL_UNRECORDED] = "unrecorded",
                                                   [SPILL_UNFINISHED] = "unfinished"};
    *self = (journal){.heading = input_heading};
    for (spill_kind kind = 0; kind < SPILL_KINDS; kind++) {
        self->spills[kind] = spill_for(given, names[kind], descriptions[kind]);
        self->spills[kind].heading = input_heading;
    }
}

void journal_start(journal *self, const cli_filter *target, journal_mode mode) {
    self->target = target;
    self->mode = mode;
}

void journal_spill(journal *self, spill_kind kind, const char *text, size_t size) {
    spill_write(&self->spills[kind], text, size);
}

static void write_to_spill_file(void *file, const char *text, size_t size) {
    spill_write(file, text, size);
}

void journal_spill_rows(journal *self, spill_kind kind, const batch *lines, answer_set answers) {
    batch_each_run(lines, answers, write_to_spill_file, &self->spills[kind]);
}

bool journal_report_spill(journal *self, spill_kind kind) {
    return spill_report(&self->spills[kind]);
}

void journal_close(journal *self) {
    for (spill_kind kind = 0; kind < SPILL_KINDS; kind++) {
        spill_close(&self->spills[kind]);
    }
    journal_file_delete(&self->file);
    self->target = NULL;
}

/* ---- Copying text into the file ---- */

typedef struct file_writer {
    journal_file *file;
    uint64_t offset; /* where the next byte goes */
    bool failed;
    char *buffer; /* has WRITE_BUFFER_SIZE bytes, and is not used for the mapping */
    size_t buffered;
} file_writer;

static void copy_to_mapping(void *context, const char *text, size_t size) {
    file_writer *self = context;
    memcpy((char *)self->file->header + self->offset, text, size);
    self->offset += size;
}

static void write_unbuffered(file_writer *self, const char *text, size_t size) {
    for (size_t done = 0; done < size && !self->failed;) {
        ssize_t wrote = pwrite(self->file->fd, text + done, size - done, (off_t)self->offset);
        if (wrote >= 0) {
            done += (size_t)wrote;
            self->offset += (size_t)wrote;
        } else if (errno != EINTR) {
            self->failed = true;
        }
    }
}

static void write_buffered(void *context, const char *text, size_t size) {
    file_writer *self = context;
    if (self->buffered + size > WRITE_BUFFER_SIZE) {
        write_unbuffered(self, self->buffer, self->buffered);
        self->buffered = 0;
    }
    if (size > WRITE_BUFFER_SIZE) {
        write_unbuffered(self, text, size);
    } else {
        memcpy(self->buffer + self->buffered, text, size);
        self->buffered += size;
    }
}

/* Copies lines of `size` bytes in all to the offset `start`. The mapping is used only for bytes
 * that the file already has, because a mapping could report a full disk only by SIGBUS. */
static bool write_at(journal_file *file, uint64_t start, uint64_t size, lines_fn lines,
                     const void *origin) {
    file_writer writer = {.file = file, .offset = start};
    if (start + size <= MIN(file->size, JOURNAL_MAPPED_SIZE)) {
        lines(origin, copy_to_mapping, &writer);
        return true;
    }
    if (start + size > UINT32_MAX) {
        return false;
    }
    char buffer[WRITE_BUFFER_SIZE];
    writer.buffer = buffer;
    lines(origin, write_buffered, &writer);
    write_unbuffered(&writer, buffer, writer.buffered);
    file->size = MAX(file->size, writer.offset);
    return !writer.failed;
}

/* This is the lines_fn for a seen_item of text. */
static void pass_text(const void *origin, text_fn take, void *context) {
    const seen_item *text = origin;
    if (text->size > 0) {
        take(context, text->data, text->size);
    }
}

/* This is the lines_fn for all the rows of a batch. */
static void pass_rows(const void *lines, text_fn take, void *context) {
    batch_each_run(lines, ANY_ANSWER, take, context);
}

/* ---- Placing sections in the file ---- */

static journal_range range_of(const journal_file *file, journal_section section) {
    return atomic_load_explicit(&file->header->sections[section], memory_order_relaxed);
}

/* Points a section at its new text. The fence keeps the compiler from overwriting the old text
 * before the section has left it. */
static void set_range(journal_file *file, journal_section section, uint64_t start, uint64_t end) {
    journal_range range = {(uint32_t)start, (uint32_t)end};
    atomic_store_explicit(&file->header->sections[section], range, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
}

/* Returns the lowest offset, from `start` on, at which `size` bytes overlap no section. */
static uint64_t find_room(const journal_file *file, uint64_t start, uint64_t size) {
    for (bool moved = true; moved;) {
        moved = false;
        for (journal_section section = 0; section < JOURNAL_SECTIONS; section++) {
            journal_range used = range_of(file, section);
            if (used.start < used.end && used.start < start + size && start < used.end) {
                start = used.end;
                moved = true;
            }
        }
    }
    return start;
}

static void add_to_total(void *total, const char *text, size_t size) {
    (void)text;
    *(uint64_t *)total += size;
}

static bool replace_section(journal_file *file, journal_section section, lines_fn lines,
                            const void *origin) {
    uint64_t size = 0;
    lines(origin, add_to_total, &size);
    uint64_t start = find_room(file, sizeof(journal_header), size);
    if (!write_at(file, start, size, lines, origin)) {
        return false;
    }
    set_range(file, section, start, start + size);
    return true;
}

/* Gives back the disk space of a large batch, if no section lies beyond the mapping any more. */
static void shrink(journal_file *file) {
    if (file->size > JOURNAL_MAPPED_SIZE &&
        find_room(file, JOURNAL_MAPPED_SIZE, UINT32_MAX) == JOURNAL_MAPPED_SIZE &&
        ftruncate(file->fd, JOURNAL_MAPPED_SIZE) == 0) {
        file->size = JOURNAL_MAPPED_SIZE;
    }
}

/* ---- Changing one section ---- */

static bool has_file(const journal *self) {
    return self->file.header != NULL;
}

static bool ensure_file(journal *self) {
    return has_file(self) || journal_file_create(&self->file, self->target);
}

/* Copies the table's header row into the file, if it has changed. */
static bool update_heading(journal *self) {
    seen_item header_row = {self->heading->row.text, self->heading->row.size};
    if (self->heading_version != self->heading->version &&
        !replace_section(&self->file, JOURNAL_HEADING, pass_text, &header_row)) {
        return false;
    }
    self->heading_version = self->heading->version;
    return true;
}

/* After a write has failed, moves the journal to a new file in the next folder. A file that has
 * grown to fill the mapping stays where it is, since it has room for small batches. */
static bool move_to_next_folder(journal *self) {
    journal_file next = {.next_folder = self->file.next_folder};
    if (self->file.size >= JOURNAL_MAPPED_SIZE || !journal_file_create(&next, self->target)) {
        return false;
    }
    for (journal_section section = 0; section < JOURNAL_SECTIONS; section++) {
        journal_range range = range_of(&self->file, section);
        seen_item text = {(const char *)self->file.header + range.start, range.end - range.start};
        if (!replace_section(&next, section, pass_text, &text)) {
            journal_file_delete(&next);
            return false;
        }
    }
    journal_file_delete(&self->file);
    self->file = next;
    return true;
}

static void warn_of_no_room(journal *self) {
    if (self->warned_of_no_room) {
        return;
    }
    if (self->file.size < JOURNAL_MAPPED_SIZE) {
        say("warning: no folder has room for the journal, so SIGKILL could lose a batch of lines "
            "without a report; give --save-dir");
    } else {
        say("warning: the journal %s has no room for a large batch, so batches are small and "
            "slower; give another --save-dir",
            self->file.path);
    }
    self->warned_of_no_room = true;
}

bool journal_write(journal *self, journal_section section, lines_fn lines, const void *origin) {
    if (self->target == NULL) {
        return true;
    }
    bool can_try = ensure_file(self);
    while (can_try) {
        if (update_heading(self) && replace_section(&self->file, section, lines, origin)) {
            return true;
        }
        can_try = !self->warned_of_no_room && move_to_next_folder(self);
    }
    warn_of_no_room(self);
    shrink(&self->file);
    return false;
}

bool journal_write_text(journal *self, journal_section section, const char *text, size_t size) {
    return journal_write(self, section, pass_text, &(seen_item){text, size});
}

bool journal_write_rows(journal *self, journal_section section, const batch *lines) {
    return journal_write(self, section, pass_rows, lines);
}

/* Returns whether the section at `old` can grow to `size` bytes where it lies. A section that is
 * dropped at its start and extended at its end would creep up the file for ever, so a section that
 * has crept out of the mapping must be written afresh. */
static bool can_extend_in_place(const journal_file *file, journal_range old, size_t size) {
    size_t old_size = old.end - old.start;
    bool has_crept =
        old.start > MAX(size, JOURNAL_MAPPED_SIZE / 2) && old.start + size > JOURNAL_MAPPED_SIZE;
    return old_size > 0 && old_size <= size && !has_crept &&
           find_room(file, old.end, size - old_size) == old.end;
}

bool journal_extend(journal *self, journal_section section, const char *text, size_t size) {
    journal_file *file = &self->file;
    if (!has_file(self) || !can_extend_in_place(file, range_of(file, section), size)) {
        return journal_write_text(self, section, text, size);
    }
    journal_range old = range_of(file, section);
    size_t old_size = old.end - old.start;
    seen_item added = {text + old_size, size - old_size};
    if (!write_at(file, old.end, added.size, pass_text, &added)) {
        /* Writing the whole section tries the other folders, which is worth doing only once. */
        return !self->warned_of_no_room && journal_write_text(self, section, text, size);
    }
    set_range(file, section, old.start, (uint64_t)old.start + size);
    return true;
}

void journal_drop(journal *self, journal_section section, size_t size) {
    if (has_file(self)) {
        journal_range range = range_of(&self->file, section);
        set_range(&self->file, section, range.start + MIN(size, range.end - range.start),
                  range.end);
    }
}

static size_t size_of_rows(const batch *lines) {
    uint32_t size = 0;
    for (size_t i = 0; i < lines->count; i++) {
        size += lines->rows[i].size;
    }
    return size;
}

void journal_drop_rows(journal *self, journal_section section, const batch *lines) {
    journal_drop(self, section, size_of_rows(lines));
}

void journal_clear(journal *self, journal_section section) {
    if (has_file(self)) {
        set_range(&self->file, section, 0, 0);
        shrink(&self->file);
    }
}

/* ---- Following a batch from the input to the store ---- */

/* Returns the text from a batch's first row to its last, with any rejected lines between them. */
static seen_item text_of_batch(const batch *lines) {
    row last = lines->rows[lines->count - 1];
    return (seen_item){lines->text + lines->rows[0].offset,
                       last.offset + last.size - lines->rows[0].offset};
}

/* Returns the text of a batch together with the whole lines that were read after it. */
static seen_item text_of_all_read(const reader *input, const batch *lines) {
    const char *start = lines->text + lines->rows[0].offset;
    seen_item leftover = reader_leftover(input, lines);
    return (seen_item){start, (size_t)((const char *)leftover.data + leftover.size - start)};
}

bool journal_write_unsent(journal *self, const reader *input, const batch *lines) {
    seen_item text = text_of_all_read(input, lines);
    return journal_write_text(self, JOURNAL_UNSENT, text.data, text.size);
}

/* Brings JOURNAL_UNSENT up to date with a batch that may be growing over many reads. */
static bool update_unsent(journal *self, const reader *input, const batch *lines) {
    if (!self->holds_batch_start) {
        self->holds_batch_start = journal_write_unsent(self, input, lines);
        return self->holds_batch_start;
    }
    seen_item text = text_of_all_read(input, lines);
    return journal_extend(self, JOURNAL_UNSENT, text.data, text.size);
}

static bool is_only_counted(const journal *self, const batch *lines) {
    return self->mode == JOURNAL_COUNTS_LARGE_BATCHES && lines->count > SMALL_BATCH_LINES;
}

/* Stores the number of a batch's lines in place of their text, so that their loss is reported. */
static void count_batch(journal *self, const batch *lines) {
    if (ensure_file(self)) {
        atomic_store_explicit(&self->file.header->omitted_lines, lines->count,
                              memory_order_relaxed);
    }
    journal_clear(self, JOURNAL_UNSENT);
    self->holds_batch_start = false;
}

typedef struct waiting_lines {
    const reader *input;
    const batch *lines;
} waiting_lines;

/* This is the lines_fn for waiting_lines. */
static void pass_waiting_lines(const void *origin, text_fn take, void *context) {
    const waiting_lines *waiting = origin;
    reader_each_waiting_line(waiting->input, waiting->lines, take, context);
}

/* Replaces JOURNAL_UNSENT with the lines that the reader cannot put in a batch yet. Usually there
 * are none, and then no file is created. */
static void write_waiting_lines(journal *self, const reader *input, const batch *lines) {
    uint64_t size = 0;
    reader_each_waiting_line(input, lines, add_to_total, &size);
    if (size > 0) {
        journal_write(self, JOURNAL_UNSENT, pass_waiting_lines, &(waiting_lines){input, lines});
    } else {
        journal_clear(self, JOURNAL_UNSENT);
    }
}

void journal_before_read(journal *self, const reader *input, const batch *lines) {
    if (self->target == NULL) {
        return;
    }
    if (lines->count == 0) {
        write_waiting_lines(self, input, lines);
    } else if (is_only_counted(self, lines)) {
        count_batch(self, lines);
    } else {
        update_unsent(self, input, lines);
    }
}

bool journal_send_batch(journal *self, const reader *input, const batch *lines) {
    if (self->target == NULL) {
        return true;
    }
    if (is_only_counted(self, lines)) {
        count_batch(self, lines);
        return true;
    }
    /* JOURNAL_SENT must hold exactly the rows, so that they can be dropped as they are printed. */
    seen_item text = text_of_batch(lines);
    bool has_gaps = size_of_rows(lines) != text.size;
    if (input->input.files.regular) {
        return has_gaps ? journal_write_rows(self, JOURNAL_SENT, lines)
                        : journal_write_text(self, JOURNAL_SENT, text.data, text.size);
    }
    bool written = update_unsent(self, input, lines);
    self->holds_batch_start = false;
    if (!written || (has_gaps && !journal_write_rows(self, JOURNAL_SENT, lines))) {
        journal_clear(self, JOURNAL_UNSENT); /* the lines are about to be sent all the same */
        return false;
    }
    if (!has_gaps) { /* the batch starts JOURNAL_UNSENT, so its text needs no second copy */
        journal_range unsent = range_of(&self->file, JOURNAL_UNSENT);
        set_range(&self->file, JOURNAL_SENT, unsent.start,
                  MIN(unsent.start + text.size, unsent.end));
    }
    journal_drop(self, JOURNAL_UNSENT, text.size);
    return true;
}

void journal_finish_batch(journal *self) {
    journal_clear(self, JOURNAL_SENT);
    if (has_file(self)) {
        atomic_store_explicit(&self->file.header->omitted_lines, 0, memory_order_relaxed);
    }
}
