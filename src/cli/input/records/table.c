#include "input/records/table.h"

#include <stdlib.h>
#include <string.h>

#include "input/bytes/signature.h"
#include "input/keys/hashes.h"
#include "input/records/doubts.h"

void table_start_file(table *self, const settings *given, const char *file, rejects *bad_lines) {
    layout_free(&self->layout);
    grid_free(&self->grid);
    self->layout = layout_start(given);
    self->file = file;
    self->doubt = NULL;
    self->warned = false;
    self->rejects = bad_lines;
}

void table_free(table *self) {
    layout_free(&self->layout);
    grid_free(&self->grid);
    free(self->heading.row.text);
}

/* Files that were joined with cat repeat their header. */
static bool is_heading(const table *self, const char *line, size_t size) {
    if (self->heading.edition == 0) {
        return false;
    }
    size_t mark = size_of_mark(line, size);
    seen_item text = without_line_end(line + mark, size - mark);
    seen_item known = without_line_end(self->heading.row.text, self->heading.row.size);
    return text.size == known.size && memcmp(text.data, known.data, text.size) == 0;
}

/* Puts this file's header over the rows to come. False if earlier rows must go first. */
static bool adopt_header(table *self, bool batch_started) {
    kept_row *header = &self->layout.header;
    if (header->text != NULL && !is_heading(self, header->text, header->size)) {
        if (batch_started) {
            return false;
        }
        free(self->heading.row.text);
        self->heading = (heading){*header, self->heading.edition + 1};
        *header = (kept_row){0};
    }
    layout_free(&self->layout);
    return true;
}

static record_kind take_cell(const layout *shape, cell taken, size_t field, record *found) {
    found->values[field] = taken.text;
    if (taken.escaped) {
        char *room = record_room(found, field, taken.text.size);
        if (room == NULL) {
            return RECORD_FATAL;
        }
        found->values[field] = cell_unescaped(taken, shape->form, room);
    }
    return RECORD_FOUND;
}

static record_kind take_key_cells(const layout *shape, seen_item line, const row_survey *survey,
                                  record *found) {
    for (size_t i = 0; i < shape->key.count; i++) {
        size_t column = shape->key.at[i];
        if (survey->cells <= column) {
            return record_fault(found, RECORD_BAD,
                                message_of("the row has no column %zu%s", column + 1,
                                           shape->settled ? "" : "; check --delimiter"));
        }
        cell taken = i == 0 ? survey->wanted : survey_row(line, shape->form, column).wanted;
        if (take_cell(shape, taken, i, found) != RECORD_FOUND) {
            return RECORD_FATAL;
        }
    }
    return RECORD_FOUND;
}

static record_kind judge_key(const layout *shape, const table_query *query, record *found) {
    size_t bytes = 0;
    for (size_t i = 0; i < shape->key.count; i++) {
        bytes += found->values[i].size;
    }
    if (bytes == 0) {
        return record_fault(found, RECORD_BAD,
                            shape->key.count > 1
                                ? message_of("every column of the key is empty")
                                : message_of("column %zu is empty", shape->key.at[0] + 1));
    }
    if (query->hashes && !holds_hash(found->values[0])) {
        return record_fault(found, RECORD_BAD,
                            message_of("column %zu holds no infohash%s", shape->key.at[0] + 1,
                                       shape->settled ? "" : "; check --field"));
    }
    return RECORD_FOUND;
}

static record_kind judge_row(const layout *shape, const table_query *query,
                             const row_survey *survey, record *found) {
    record_kind kind = take_key_cells(shape, query->lines, survey, found);
    kind = kind == RECORD_FOUND ? judge_key(shape, query, found) : kind;
    /* Text may have slipped into the wrong column, where a hash would give itself away. */
    if (kind == RECORD_FOUND && !query->hashes && shape->width > 0 &&
        survey->filled > shape->width) {
        return record_fault(found, RECORD_BAD,
                            message_of("the row has %zu columns and the header %zu; quote a cell "
                                       "that holds the delimiter",
                                       survey->filled, shape->width));
    }
    return kind;
}

/* A title may start with '#' too, so a row that has its hash is no comment. */
static bool is_comment(const char *line, cell key) {
    return line[strspn(line, " \t")] == '#' && !holds_hash(key.text);
}

/* psql -A parts its columns with bars, or as -F says, and has a footer but no rule. */
static bool is_unaligned_footer(const layout *shape, const table_query *query,
                                const row_survey *survey) {
    const char *line = query->lines.data;
    return survey->cells == 1 && *line == '(' &&
           (query->hashes || shape->form.delimiter == '|' || shape->width > 1) &&
           is_footer(without_line_end(line, survey->size)) && !holds_hash(survey->wanted.text);
}

void table_warn(table *self, uint64_t line) {
    if (table_has_doubt(self)) {
        say_at(self->file, line, message_of("warning: %s", self->doubt).text);
        self->warned = true;
    }
}

/* RECORD_FOUND if the row's quotes let it be read. */
static record_kind judge_quotes(table *self, const table_query *query, const row_survey *survey,
                                record *found) {
    const layout *shape = &self->layout;
    doubt unsure = {0};
    self->doubt = NULL;
    if (shape->form.quote == QUOTE_UNSTATED) {
        unsure = doubt_about(query->lines, survey, shape->form, shape->key.at[0], shape->width);
    }
    if (unsure.is_grave) {
        found->size = first_line_size(query->lines, shape->form.line_end);
        return record_fault(found, RECORD_BAD, message_of("%s", unsure.reason));
    }
    bool waits = survey->quotes == QUOTE_OPEN && query->may_wait;
    if (survey->quotes != QUOTES_SOUND && !waits) {
        return record_fault(found, RECORD_BAD,
                            message_of("a quote is opened and never closed; %s",
                                       unsure.reason != NULL
                                           ? unsure.reason
                                           : "give --quote none if quotes are plain text"));
    }
    self->doubt = unsure.reason;
    if (!waits) {
        table_warn(self, query->line);
    }
    return waits ? RECORD_UNFINISHED : RECORD_FOUND;
}

static record_kind read_settled_row(table *self, const table_query *query, record *found) {
    const layout *shape = &self->layout;
    const char *line = query->lines.data;
    row_survey survey = survey_row(query->lines, shape->form, shape->key.at[0]);
    found->size = survey.size;
    if (query->hashes) {
        survey.wanted.text = hash_trimmed(survey.wanted.text);
    }
    record_kind kind = judge_quotes(self, query, &survey, found);
    if (kind != RECORD_UNFINISHED && found->size == survey.size &&
        (survey.filled == 0 || is_heading(self, line, survey.size) ||
         is_unaligned_footer(shape, query, &survey) ||
         (query->hashes && is_comment(line, survey.wanted)))) {
        return RECORD_IGNORED;
    }
    return kind == RECORD_FOUND ? judge_row(shape, query, &survey, found) : kind;
}

static void reject_passed_rows(table *self) {
    layout *shape = &self->layout;
    for (size_t i = 0; i < shape->passed_count; i++) {
        reject_line(self->rejects, (position){self->file, shape->passed[i].line},
                    message_of("column %zu holds no infohash", shape->key.at[0] + 1).text);
    }
    shape->passed_count = 0;
}

record_kind table_read_row(table *self, const table_query *query, record *found) {
    if (!self->layout.settled && !self->layout.tentative && !self->layout.has_rows) {
        record_kind kind = grid_open(&self->grid, &self->layout, query, found);
        if (kind != RECORD_FOUND) {
            return kind;
        }
    }
    if (!self->layout.settled) {
        record_kind kind = layout_study(&self->layout, query, found);
        if (kind != RECORD_FOUND) {
            return kind;
        }
        reject_passed_rows(self);
    }
    if (self->layout.header.text != NULL && !adopt_header(self, query->batch_started)) {
        return RECORD_DEFERRED;
    }
    if (!grid_is_open(&self->grid)) {
        return read_settled_row(self, query, found);
    }
    record_kind kind = grid_read_row(&self->grid, &self->layout, query, found);
    return kind == RECORD_FOUND ? judge_key(&self->layout, query, found) : kind;
}

bool table_finish_file(table *self, record *found) {
    if (!layout_finish(&self->layout, found)) {
        return false;
    }
    adopt_header(self, self->heading.edition > 0); /* of a file with no rows */
    self->layout.lines_above = 0;
    return true;
}
