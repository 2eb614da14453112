#include "input/table.h"

#include <stdlib.h>
#include <string.h>

#include "input/hashes.h"
#include "input/signature.h"

void table_start_file(table *self, const settings *given) {
    layout_free(&self->layout);
    self->layout = layout_start(given);
}

void table_free(table *self) {
    layout_free(&self->layout);
    free(self->heading.row.text);
}

/* Files that were joined with cat repeat their header, and their byte-order mark. */
static bool is_heading(const table *self, const char *line, size_t size) {
    if (self->heading.edition == 0) {
        return false;
    }
    size_t mark = size > strlen(UTF8_BOM) && memcmp(line, UTF8_BOM, strlen(UTF8_BOM)) == 0
                      ? strlen(UTF8_BOM)
                      : 0;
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

static row_kind refuse(layout *shape, phrase fault) {
    shape->fault = fault;
    return ROW_BAD;
}

static row_kind judge_row(layout *shape, const row_survey *survey, bool hashes) {
    if (survey->quotes != QUOTES_SOUND) {
        return refuse(shape, phrase_of("a quote is opened and never closed"));
    }
    if (survey->cells <= shape->column) {
        return refuse(shape, phrase_of("the row has no column %zu%s", shape->column + 1,
                                       shape->settled ? "" : "; check --delimiter"));
    }
    if (survey->wanted.text.size == 0) {
        return refuse(shape, phrase_of("column %zu is empty", shape->column + 1));
    }
    if (hashes && !holds_hash(survey->wanted.text)) {
        return refuse(shape, phrase_of("column %zu holds no infohash%s", shape->column + 1,
                                       shape->settled ? "" : "; check --field"));
    }
    /* Text may have slipped into the wrong column, where a hash would give itself away. */
    if (!hashes && shape->width > 0 && survey->filled > shape->width) {
        return refuse(
            shape,
            phrase_of(
                "the row has %zu columns and the header %zu; quote a cell that holds the delimiter",
                survey->filled, shape->width));
    }
    return ROW_KEYED;
}

/* A title may start with '#' too, so a row that has its hash is no comment. */
static bool is_comment(const char *line, cell key) {
    return line[strspn(line, " \t")] == '#' && (key.text.size == 0 || !holds_hash(key.text));
}

static table_row read_settled_row(table *self, const table_query *query) {
    layout *shape = &self->layout;
    const char *line = query->lines.data;
    row_survey survey = survey_row(query->lines, shape->form, shape->column);
    if (survey.quotes == QUOTE_OPEN && query->may_wait) {
        return (table_row){.kind = ROW_UNFINISHED};
    }
    if (query->hashes) {
        survey.wanted.text = hash_trimmed(survey.wanted.text);
        survey.wanted.escaped = false; /* no hash has a quote in it */
    }
    if (survey.filled == 0 || is_heading(self, line, survey.size) ||
        (query->hashes && is_comment(line, survey.wanted))) {
        return (table_row){.kind = ROW_IGNORED, .size = survey.size};
    }
    return (table_row){judge_row(shape, &survey, query->hashes), survey.size, survey.wanted};
}

table_row table_read_row(table *self, const table_query *query) {
    static const row_kind kinds[] = {[LAYOUT_ABOVE] = ROW_IGNORED,
                                     [LAYOUT_UNFINISHED] = ROW_UNFINISHED,
                                     [LAYOUT_FAILED] = ROW_FATAL};
    if (!self->layout.settled) {
        size_t size = 0;
        layout_verdict verdict =
            layout_study(&self->layout, query->lines, query->hashes, query->may_wait, &size);
        if (verdict != LAYOUT_ROW) {
            return (table_row){.kind = kinds[verdict], .size = size};
        }
    }
    if (self->layout.header.text != NULL && !adopt_header(self, query->batch_started)) {
        return (table_row){.kind = ROW_DEFERRED};
    }
    return read_settled_row(self, query);
}

bool table_finish_file(table *self) {
    if (!layout_finish(&self->layout)) {
        return false;
    }
    adopt_header(self, self->heading.edition > 0); /* of a file with no rows */
    self->layout.lines_above = 0;
    return true;
}
