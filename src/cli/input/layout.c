#include "input/layout.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "input/hashes.h"

enum {
    MOST_LINES_ABOVE = 50,
    QUOTED_IN_FAULT = 200
};

/* A line as one delimiter would cut it. */
typedef struct reading {
    dialect form;
    row_survey survey;
    size_t column;
    bool tears_quotes;
    size_t matches; /* the cells that are the wanted name, or a hash in the wanted place */
} reading;

layout layout_start(const settings *given) {
    bool numbered = given->field[strspn(given->field, "0123456789")] == '\0';
    return (layout){.name = numbered ? NULL : given->field,
                    .column = numbered ? strtoull(given->field, NULL, 10) - 1 : 0,
                    .form = {given->delimiter, given->line_end},
                    .has_delimiter = given->delimiter != 0};
}

void layout_free(layout *self) {
    free(self->header.text);
    self->header = (kept_row){0};
}

static bool is_word_break(char c) {
    return c == ' ' || c == '_' || c == '-' || c == '#'; /* a header may be written as a comment */
}

/* Loosely, "Info Hash" is info_hash. */
static bool is_named(seen_item text, const char *name, bool exactly) {
    const char *at = text.data;
    const char *end = at + text.size;
    if (exactly) {
        return text.size == strlen(name) && memcmp(at, name, text.size) == 0;
    }
    for (bool any = false;; any = true) {
        while (at < end && is_word_break(*at)) {
            at++;
        }
        while (is_word_break(*name)) {
            name++;
        }
        if (at == end || *name == '\0') {
            return any && at == end && *name == '\0';
        }
        if (strncasecmp(at++, name++, 1) != 0) {
            return false;
        }
    }
}

static void find_name(reading *way, seen_item lines, const char *name, bool exactly) {
    cell_cursor cursor = cells_of(lines, way->form);
    cell found;
    for (size_t column = 0; cells_next(&cursor, &found); column++) {
        if (is_named(found.text, name, exactly)) {
            way->column = column;
            way->matches++;
        }
    }
}

/* Whether some cell is left with half a pair of quotes. */
static bool tears_quotes(seen_item lines, dialect form) {
    cell_cursor cursor = cells_of(lines, form);
    size_t quotes = 0;
    for (cell found; quotes % 2 == 0 && cells_next(&cursor, &found);) {
        quotes = count_bytes(found.text.data, found.text.size, '"');
    }
    return quotes % 2 != 0;
}

static reading read_as(const layout *self, seen_item lines, char delimiter, bool hashes) {
    reading way = {.form = {delimiter, self->form.line_end}, .column = self->column};
    way.survey = survey_row(lines, way.form, self->column);
    way.tears_quotes = tears_quotes(lines, way.form);
    if (self->name != NULL) {
        find_name(&way, lines, self->name, true);
        if (way.matches == 0) {
            find_name(&way, lines, self->name, false);
        }
    } else if (hashes) {
        uint8_t infohash[RAW_INFOHASH_SIZE];
        seen_item key = hash_trimmed(way.survey.wanted.text);
        way.matches = seen_parse_infohash(key.data, key.size, infohash) == SEEN_OK;
    }
    return way;
}

static bool cuts_cleanly(const reading *way) {
    return way->survey.cells > 1 && !way->tears_quotes;
}

static bool is_likelier(const reading *way, const reading *other) {
    if ((way->matches > 0) != (other->matches > 0)) {
        return way->matches > 0;
    }
    if (cuts_cleanly(way) != cuts_cleanly(other)) {
        return cuts_cleanly(way);
    }
    return way->survey.cells > other->survey.cells;
}

/* `doubtful` is set if commas and semicolons would both do. */
static reading choose_reading(const layout *self, seen_item lines, bool hashes, bool *doubtful) {
    if (self->has_delimiter) {
        return read_as(self, lines, self->form.delimiter, hashes);
    }
    reading tabs = read_as(self, lines, '\t', hashes);
    reading commas = read_as(self, lines, ',', hashes);
    reading semicolons = read_as(self, lines, ';', hashes);
    reading best = is_likelier(&semicolons, &commas) ? semicolons : commas;
    /* A tab is seldom part of a cell's text, so one outweighs any number of the others. */
    bool tabbed = tabs.survey.cells > 1 && (cuts_cleanly(&tabs) || !cuts_cleanly(&best));
    if (tabbed && (tabs.matches > 0 || best.matches == 0)) {
        return tabs;
    }
    *doubtful = cuts_cleanly(&commas) && cuts_cleanly(&semicolons);
    return best;
}

static layout_verdict fail(layout *self, phrase fault) {
    self->fault = fault;
    return LAYOUT_FAILED;
}

static layout_verdict fail_for_no_column(layout *self) {
    seen_item widest = without_line_end(self->header.text, self->header.size);
    phrase what = self->name != NULL ? phrase_of("no column is named '%s'", self->name)
                                     : phrase_of("column %zu holds no infohash", self->column + 1);
    return fail(self, phrase_of("%s in '%.*s'; check --field and --delimiter", what.text,
                                (int)MIN(widest.size, QUOTED_IN_FAULT), (const char *)widest.data));
}

static bool keep_as_header(layout *self, seen_item lines, const row_survey *survey) {
    char *text = realloc(self->header.text, survey->size);
    if (text == NULL) {
        return false;
    }
    self->header = (kept_row){memcpy(text, lines.data, survey->size), survey->size};
    self->width = survey->filled;
    return true;
}

static layout_verdict pass_over(layout *self, seen_item lines, const reading *way) {
    if (way->survey.filled > self->width && !keep_as_header(self, lines, &way->survey)) {
        return fail(self, phrase_of("out of memory"));
    }
    return ++self->lines_above > MOST_LINES_ABOVE ? fail_for_no_column(self) : LAYOUT_ABOVE;
}

static layout_verdict study_by_name(layout *self, seen_item lines, const reading *way) {
    if (self->tentative && (way->matches == 0 || way->survey.filled == 1)) {
        self->settled = true;
        return LAYOUT_ROW;
    }
    if (way->matches == 0) {
        return pass_over(self, lines, way);
    }
    if (way->matches > 1) {
        return fail(self,
                    phrase_of("several columns are named '%s'; give --field a number", self->name));
    }
    if (!keep_as_header(self, lines, &way->survey)) {
        return fail(self, phrase_of("out of memory"));
    }
    self->tentative = way->survey.filled == 1;
    self->settled = !self->tentative;
    self->column = way->column;
    self->width = way->survey.cells;
    self->form.delimiter = way->form.delimiter;
    if (way->survey.cells == 1 && !self->has_delimiter) {
        self->form.delimiter = self->form.line_end;
    }
    return LAYOUT_ABOVE;
}

/* Only a hash can be told from its header. The first line that shows a delimiter settles it. */
static layout_verdict study_by_number(layout *self, seen_item lines, const reading *way,
                                      bool hashes) {
    seen_item line = {lines.data, way->survey.size};
    if (hashes && way->matches == 0 && (!holds_hash(line) || *(const char *)line.data == '#')) {
        return pass_over(self, lines, way);
    }
    self->form = way->form;
    self->settled = hashes ? way->matches > 0 : self->has_delimiter || way->survey.cells > 1;
    if (self->width <= self->column || self->width < way->survey.filled) {
        layout_free(self); /* that was a title */
    }
    self->width = 0;
    self->lines_above = 0;
    return LAYOUT_ROW;
}

/* Excel's way to name the delimiter, as in "sep=;". */
static bool take_sep_line(layout *self, seen_item lines, size_t *size) {
    const char *text = lines.data;
    *size = (size_t)((const char *)memchr(text, self->form.line_end, lines.size) + 1 - text);
    if (without_line_end(text, *size).size != sizeof "sep=" || memcmp(text, "sep=", 4) != 0) {
        return false;
    }
    if (!self->has_delimiter) {
        self->form.delimiter = text[4];
        self->has_delimiter = true;
    }
    return true;
}

layout_verdict layout_study(layout *self, seen_item lines, bool hashes, bool may_wait,
                            size_t *size) {
    if (take_sep_line(self, lines, size)) {
        return LAYOUT_ABOVE;
    }
    bool doubtful = false;
    reading way = choose_reading(self, lines, hashes, &doubtful);
    *size = way.survey.size;
    if (way.survey.quotes == QUOTE_OPEN && may_wait) {
        return LAYOUT_UNFINISHED;
    }
    if (way.survey.filled == 0) {
        return LAYOUT_ABOVE;
    }
    if (self->name != NULL) {
        return study_by_name(self, lines, &way);
    }
    if (!hashes && doubtful) {
        return fail(self, phrase_of("the line has both commas and semicolons; say which parts the "
                                    "columns with --delimiter"));
    }
    return study_by_number(self, lines, &way, hashes);
}

bool layout_finish(layout *self) {
    if (self->settled || self->tentative || self->lines_above == 0) {
        return true;
    }
    seen_item widest = {self->header.text, self->header.size};
    bool only_a_header = self->name == NULL && self->width > self->column &&
                         self->lines_above == 1 && names_hashes(widest);
    if (!only_a_header) {
        fail_for_no_column(self);
    }
    return only_a_header;
}
