#include "input/records/cells.h"

#include <string.h>

#include "input/lines.h"

cell_cursor cells_of(seen_item lines, dialect form) {
    const char *start = lines.data;
    return (cell_cursor){.at = start, .end = start + lines.size, .form = form};
}

static bool is_padding(const cell_cursor *self, char c) {
    return (c == ' ' || c == '\t' || c == '\r') && c != self->form.delimiter;
}

static bool ends_cell(const cell_cursor *self, char c) {
    return c == self->form.delimiter || c == self->form.line_end;
}

static void step_past(cell_cursor *self, const char *cell_end) {
    self->done = *cell_end == self->form.line_end;
    self->at = cell_end + 1;
}

static bool is_escape(const char *at, const char *end, dialect form) {
    if (form.quote != QUOTE_BACKSLASH) {
        return at[0] == '"' && at + 1 < end && at[1] == '"';
    }
    return at[0] == '\\' && at + 1 < end &&
           (at[1] == '"' || at[1] == '\\' || at[1] == form.delimiter || at[1] == form.line_end);
}

/* NULL if there is none. */
static const char *find_closing_quote(const cell_cursor *self, const char *at, bool *escaped) {
    for (; at < self->end; at++) {
        if (self->form.quote != QUOTE_BACKSLASH &&
            (at = memchr(at, '"', (size_t)(self->end - at))) == NULL) {
            break;
        }
        if (is_escape(at, self->end, self->form)) {
            *escaped = true;
            at++;
        } else if (*at == '"') {
            return at;
        }
    }
    return NULL;
}

/* False for a cell that only starts with a quote, as a title in a TSV file may. */
static bool take_quoted(cell_cursor *self, const char *inside, cell *found) {
    bool escaped = false;
    const char *quote = find_closing_quote(self, inside, &escaped);
    if (quote == NULL) {
        self->quotes = QUOTE_OPEN;
        return false;
    }
    seen_item text = {inside, (size_t)(quote - inside)};
    const char *after = quote + 1;
    while (is_padding(self, *after)) {
        after++;
    }
    if (!ends_cell(self, *after)) {
        self->torn = true;
        self->quotes =
            memchr(inside, self->form.line_end, text.size) != NULL ? QUOTE_STRAY : self->quotes;
        return false;
    }
    *found = (cell){text, escaped};
    step_past(self, after);
    return true;
}

static const char *find_plain_end(cell_cursor *self, const char *at, bool *escaped) {
    for (; !ends_cell(self, *at); at++) {
        if (*at != '\\' || self->form.quote != QUOTE_BACKSLASH) {
            continue;
        }
        if (at + 2 == self->end) {
            self->quotes = QUOTE_OPEN; /* the line end is escaped, and no line follows yet */
        } else if (is_escape(at, self->end, self->form)) {
            *escaped = true;
            at++;
        }
    }
    return at;
}

bool cells_next(cell_cursor *self, cell *found) {
    if (self->done) {
        return false;
    }
    const char *start = self->at;
    while (*start == ' ' || is_padding(self, *start)) { /* so a run of spaces is one delimiter */
        start++;
    }
    if (*start == '"' && self->form.quote != QUOTE_NONE && self->quotes == QUOTES_SOUND &&
        take_quoted(self, start + 1, found)) {
        return true;
    }
    bool escaped = false;
    const char *end = find_plain_end(self, start, &escaped);
    step_past(self, end);
    while (end > start && is_padding(self, end[-1])) {
        end--;
    }
    *found = (cell){{start, (size_t)(end - start)}, escaped};
    return true;
}

row_survey survey_row(seen_item lines, dialect form, size_t column) {
    row_survey survey = {.wanted.text.data = lines.data};
    cell_cursor cursor = cells_of(lines, form);
    for (cell found; cells_next(&cursor, &found);) {
        if (survey.cells++ == column) {
            survey.wanted = found;
        }
        survey.filled = found.text.size > 0 ? survey.cells : survey.filled;
    }
    survey.size = (size_t)(cursor.at - (const char *)lines.data);
    survey.quotes = cursor.quotes;
    survey.torn = cursor.torn;
    return survey;
}

seen_item cell_unescaped(cell escaped, dialect form, char *room) {
    const char *at = escaped.text.data;
    const char *end = at + escaped.text.size;
    size_t size = 0;
    for (; at < end; at++) {
        at += is_escape(at, end, form);
        room[size++] = *at;
    }
    return (seen_item){room, size};
}

size_t whole_rows_size(const char *text, size_t size, dialect form) {
    size_t end = whole_lines_size(text, size, form.line_end);
    size_t whole = 0;
    while (whole < end) {
        row_survey survey = survey_row((seen_item){text + whole, end - whole}, form, 0);
        if (survey.quotes == QUOTE_OPEN) {
            break;
        }
        whole += survey.size;
    }
    return whole;
}
