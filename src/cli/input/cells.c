/* Finds the cells of one CSV or TSV row. A cell is quoted only if a quote is both its first and its
 * last character, apart from padding. Any other quote is plain text. */
#include "input/cells.h"

cell_cursor cells_of(seen_item lines, dialect form) {
    const char *start = lines.data;
    return (cell_cursor){.at = start, .end = start + lines.size, .form = form};
}

/* Whether `c` is a blank that may stand around a cell without being part of it. */
static bool is_padding(const cell_cursor *self, char c) {
    return (c == ' ' || c == '\t' || c == '\r') && c != self->form.delimiter;
}

static bool ends_cell(const cell_cursor *self, char c) {
    return c == self->form.delimiter || c == self->form.line_end;
}

/* Moves the cursor past the delimiter or the line end at `cell_end`. */
static void step_past(cell_cursor *self, const char *cell_end) {
    self->done = *cell_end == self->form.line_end;
    self->at = cell_end + 1;
}

/* Whether the byte at `at` only serves to make the next byte plain text. */
static bool is_escape(const char *at, const char *end, dialect form) {
    if (form.quote != QUOTE_BACKSLASH) {
        return at[0] == '"' && at + 1 < end && at[1] == '"';
    }
    return at[0] == '\\' && at + 1 < end &&
           (at[1] == '"' || at[1] == '\\' || at[1] == form.delimiter || at[1] == form.line_end);
}

/* Returns the first quote from `at` on that is not escaped, or NULL. Sets `*escaped` if it passes
 * an escape. */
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

/* Takes the quoted cell whose text starts at `inside`. Returns false, and notes why, if the cell
 * only starts with a quote, as a title in a TSV file may. */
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
        self->has_text_after_quote = true;
        if (memchr(inside, self->form.line_end, text.size) != NULL) {
            self->quotes = QUOTE_STRAY;
        }
        return false;
    }
    *found = (cell){text, escaped};
    step_past(self, after);
    return true;
}

/* Returns the delimiter or line end that ends an unquoted cell. Sets `*escaped` if it passes an
 * escape. */
static const char *find_plain_end(cell_cursor *self, const char *at, bool *escaped) {
    for (; !ends_cell(self, *at); at++) {
        if (*at != '\\' || self->form.quote != QUOTE_BACKSLASH) {
            continue;
        }
        if (at + 2 == self->end) {
            self->quotes = QUOTE_OPEN; /* The line end is escaped, and no line follows yet. */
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
    /* Spaces are skipped even if they are the delimiter, so that a run of them counts as one. */
    while (*start == ' ' || is_padding(self, *start)) {
        start++;
    }
    if (*start == '"' && self->form.quote != QUOTE_NONE && self->quotes == QUOTES_CLOSED &&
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
    survey.has_text_after_quote = cursor.has_text_after_quote;
    return survey;
}

seen_item cell_unescaped(cell escaped, dialect form, char *room) {
    const char *at = escaped.text.data;
    const char *end = at + escaped.text.size;
    size_t size = 0;
    for (; at < end; at++) {
        if (is_escape(at, end, form)) {
            at++;
        }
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
