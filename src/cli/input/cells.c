#include "input/cells.h"

#include <string.h>

#include "input/batch.h"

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

/* False for a cell that only starts with a quote, as a title in a TSV file may. */
static bool take_quoted(cell_cursor *self, const char *inside, cell *found) {
    bool escaped = false;
    const char *quote = memchr(inside, '"', (size_t)(self->end - inside));
    while (quote != NULL && quote[1] == '"') {
        escaped = true;
        quote = memchr(quote + 2, '"', (size_t)(self->end - quote - 2));
    }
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
        self->quotes =
            memchr(inside, self->form.line_end, text.size) != NULL ? QUOTE_STRAY : self->quotes;
        return false;
    }
    *found = (cell){text, escaped};
    step_past(self, after);
    return true;
}

bool cells_next(cell_cursor *self, cell *found) {
    if (self->done) {
        return false;
    }
    const char *start = self->at;
    while (*start == ' ' || is_padding(self, *start)) { /* so a run of spaces is one delimiter */
        start++;
    }
    if (*start == '"' && self->quotes == QUOTES_SOUND && take_quoted(self, start + 1, found)) {
        return true;
    }
    const char *end = start;
    while (!ends_cell(self, *end)) {
        end++;
    }
    step_past(self, end);
    while (end > start && is_padding(self, end[-1])) {
        end--;
    }
    *found = (cell){.text = {start, (size_t)(end - start)}};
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
    return survey;
}

seen_item cell_unescaped(cell escaped, char *room) {
    const char *text = escaped.text.data;
    size_t size = 0;
    for (size_t i = 0; i < escaped.text.size; i += text[i] == '"' ? 2 : 1) {
        room[size++] = text[i];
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
