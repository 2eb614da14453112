#include "input/records/layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "input/keys/hashes.h"
#include "input/lines.h"
#include "input/records/delimiter.h"
#include "input/records/json.h"
#include "input/records/rule.h"

enum {
    QUOTED_IN_FAULT = 200
};

layout layout_start(const settings *given) {
    return (layout){.key = columns_of(&given->fields),
                    .form = {given->delimiter, given->line_end, given->quote},
                    .given_delimiter = given->delimiter};
}

void layout_free(layout *self) {
    free(self->header.text);
    self->header = (kept_row){0};
}

static record_kind fail_for_no_column(const layout *self, record *line) {
    seen_item widest = without_line_end(self->header.text, self->header.size);
    message what = self->missing != NULL
                       ? message_of("no column is named '%s'", self->missing)
                       : message_of("column %zu holds no infohash", self->key.at[0] + 1);
    bool lists = self->missing != NULL && strchr(self->missing, ',') != NULL;
    return record_fault(line, RECORD_FATAL,
                        message_of("%s in '%.*s'; %s", what.text,
                                   (int)MIN(widest.size, QUOTED_IN_FAULT),
                                   (const char *)widest.data,
                                   lists ? "for several columns, repeat --field"
                                         : "check --field and --delimiter"));
}

static bool keep_as_header(layout *self, seen_item lines, const reading *way, record *line) {
    char *text = realloc(self->header.text, way->survey.size);
    if (text == NULL) {
        line->fault = message_of("out of memory");
        return false;
    }
    self->header = (kept_row){memcpy(text, lines.data, way->survey.size), way->survey.size};
    self->width = way->survey.filled;
    self->missing = way->missing;
    self->passed_count = 0;
    return true;
}

static record_kind pass_over(layout *self, const table_query *query, const reading *way,
                             record *line) {
    const row_survey *survey = &way->survey;
    bool names_key = survey->wanted.text.size > 0 && names_hashes(survey->wanted.text);
    if (survey->filled > self->width && (names_key || !self->header_names_key)) {
        self->header_names_key = names_key && !self->key.any_named && survey->filled > 1;
        if (!keep_as_header(self, query->lines, way, line)) {
            return RECORD_FATAL;
        }
    } else if (!self->key.any_named && !names_key && *(const char *)query->lines.data != '#') {
        self->passed[self->passed_count++] = (passed_line){query->line, survey->cells};
    }
    return ++self->lines_above > MOST_LINES_ABOVE ? fail_for_no_column(self, line) : RECORD_IGNORED;
}

static record_kind study_by_name(layout *self, const table_query *query, const reading *way,
                                 record *line) {
    if (self->tentative && (!way->fits || way->survey.filled == 1)) {
        self->settled = true;
        return RECORD_FOUND;
    }
    if (!way->fits) {
        return pass_over(self, query, way, line);
    }
    if (way->twice != NULL) {
        return record_fault(
            line, RECORD_FATAL,
            message_of("several columns are named '%s'; give --field a number", way->twice));
    }
    if (!keep_as_header(self, query->lines, way, line)) {
        return RECORD_FATAL;
    }
    self->tentative = way->survey.filled == 1;
    self->settled = !self->tentative;
    self->key = way->found;
    self->width = way->survey.cells;
    self->form = way->form;
    if (way->survey.cells == 1 && self->given_delimiter == 0) {
        self->form.delimiter = self->form.line_end;
    }
    return RECORD_IGNORED;
}

/* Only a hash can be told from its header. The first line that shows a delimiter settles it. */
static record_kind study_by_number(layout *self, const table_query *query, const reading *way,
                                   record *line) {
    const char *text = query->lines.data;
    seen_item whole = {text, line->size};
    bool may_be_title = self->has_rows ? names_hashes(whole) : !holds_hash(whole);
    if (query->hashes && !way->fits && (may_be_title || *text == '#')) {
        return pass_over(self, query, way, line);
    }
    self->form = way->form;
    self->has_rows = true;
    self->settled = query->hashes ? way->fits : self->given_delimiter != 0 || way->survey.cells > 1;
    if (self->width <= self->key.at[0] || self->width < way->survey.filled) {
        /* That was a title. With no width, the header was accepted and waits for a batch. */
        if (self->width > 0) {
            layout_free(self);
        }
        self->header_names_key = false;
    }
    size_t rows = 0;
    for (size_t i = 0; i < self->passed_count; i++) {
        if (self->header_names_key ||
            (way->survey.cells > 1 && self->passed[i].cells >= way->survey.cells)) {
            self->passed[rows++] = self->passed[i];
        }
    }
    self->passed_count = rows;
    self->width = 0;
    self->lines_above = 0;
    return RECORD_FOUND;
}

/* URLs and titles often hold a bar, and column 1 is there either way. */
static bool may_be_one_column(const layout *self, const reading *way) {
    return self->given_delimiter == 0 && way->form.delimiter == '|' && self->key.count == 1 &&
           self->key.at[0] == 0 && !is_infohash(way->survey.wanted.text);
}

/* Excel's way to name the delimiter, as in "sep=;". */
static bool take_sep_line(layout *self, seen_item line) {
    const char *text = line.data;
    if (line.size != sizeof "sep=" || memcmp(text, "sep=", 4) != 0) {
        return false;
    }
    if (self->given_delimiter == 0) {
        self->form.delimiter = self->given_delimiter = text[4];
    }
    return true;
}

static bool underlines_header(const layout *self, seen_item line) {
    rule found;
    return rule_parse(line, &found) &&
           rule_underlines(&found, without_line_end(self->header.text, self->header.size));
}

record_kind layout_study(layout *self, const table_query *query, record *line) {
    line->size = first_line_size(query->lines, self->form.line_end);
    seen_item first = without_line_end(query->lines.data, line->size);
    if (take_sep_line(self, first) || (self->tentative && underlines_header(self, first))) {
        return RECORD_IGNORED;
    }
    if (self->given_delimiter == 0 && !self->tentative && is_json_object(first)) {
        return record_fault(line, RECORD_FATAL,
                            message_of("the line is JSON; give --json, and a member to --field"));
    }
    dialect form = {self->given_delimiter, self->form.line_end, self->form.quote};
    delimiter_choice choice = choose_delimiter(query->lines, form, &self->key, query->hashes);
    line->size = choice.best.survey.size;
    if (choice.unfinished && query->may_wait) {
        return RECORD_UNFINISHED;
    }
    if (choice.best.survey.filled == 0) {
        return RECORD_IGNORED;
    }
    if (self->key.any_named) {
        return study_by_name(self, query, &choice.best, line);
    }
    if (!query->hashes && choice.rivals != NULL) {
        return record_fault(line, RECORD_FATAL,
                            message_of("the line has both %s; say which parts the columns with "
                                       "--delimiter",
                                       choice.rivals));
    }
    if (!query->hashes && may_be_one_column(self, &choice.best)) {
        if (!self->has_rows) {
            return record_fault(line, RECORD_FATAL,
                                message_of("if bars part the columns, give --delimiter '|'; if "
                                           "there is only one, leave --field out"));
        }
        form.delimiter = ',';
        choice.best = read_as(query->lines, form, &self->key, false);
    }
    return study_by_number(self, query, &choice.best, line);
}

bool layout_finish(layout *self, record *line) {
    if (self->settled || self->tentative || self->lines_above == 0) {
        return true;
    }
    seen_item widest = {self->header.text, self->header.size};
    bool only_a_header = !self->key.any_named && self->width > self->key.at[0] &&
                         self->lines_above == 1 && names_hashes(widest);
    if (!only_a_header) {
        fail_for_no_column(self, line);
    }
    return only_a_header;
}
