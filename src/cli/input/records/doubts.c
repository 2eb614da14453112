#include "input/records/doubts.h"

#include <string.h>

#include "input/keys/hashes.h"
#include "input/lines.h"

enum {
    LINES_LOOKED_AT = 4
};

#define SETTLED_BY_NONE "; give --quote none if quotes are plain text, or --quote double"

static const doubt swallows_rows = {
    "a quote is opened, and would take in the rows below" SETTLED_BY_NONE, true};
static const doubt takes_in_row = {
    "a quoted cell takes in a line that could be a row of its own" SETTLED_BY_NONE, false};

/* Looks for a line that the quote runs over, and that would be a row of its own. Prose in a cell
 * may look so by chance. It does not have a hash for its key, and seldom has tabs. */
static doubt doubt_lines_below(seen_item below, dialect plain, size_t column, size_t width) {
    doubt found = {0};
    for (size_t i = 0; i < LINES_LOOKED_AT && below.size > 0; i++) {
        const char *text = below.data;
        row_survey line = survey_row(below, plain, column);
        const char *quote = memchr(text, '"', line.size);
        seen_item key = line.wanted.text;
        if (line.cells == width && key.size > 0) {
            bool key_is_inside = quote == NULL || (const char *)key.data + key.size <= quote;
            if ((key_is_inside && is_infohash(key)) || (quote == NULL && plain.delimiter == '\t')) {
                return swallows_rows;
            }
            found = takes_in_row;
        }
        below = (seen_item){text + line.size, quote == NULL ? below.size - line.size : 0};
    }
    return found;
}

static doubt doubt_tall_row(seen_item lines, dialect plain, size_t column, size_t width) {
    const char *text = lines.data;
    row_survey first = survey_row(lines, plain, column);
    if (first.cells < 2 || first.cells < width) {
        return (doubt){0};
    }
    seen_item key = first.wanted.text;
    if (is_infohash(key) && count_bytes(text, (size_t)((const char *)key.data - text), '"') % 2) {
        return swallows_rows;
    }
    return doubt_lines_below((seen_item){text + first.size, lines.size - first.size}, plain, column,
                             width > 0 ? width : first.cells);
}

/* Rows may be ragged, so this asks only that a line has several cells, and a hash for its key. */
static bool has_several_hashes(seen_item lines, dialect plain, size_t column) {
    size_t hashes = 0;
    while (lines.size > 0 && hashes < 2) {
        row_survey line = survey_row(lines, plain, column);
        hashes += line.cells > 1 && is_infohash(line.wanted.text);
        lines = (seen_item){(const char *)lines.data + line.size, lines.size - line.size};
    }
    return hashes > 1;
}

static bool reads_better_with_backslashes(seen_item line, const row_survey *row, dialect form) {
    if (memchr(line.data, '\\', line.size) == NULL ||
        memmem(line.data, line.size, "\\\"", 2) == NULL) {
        return false;
    }
    form.quote = QUOTE_BACKSLASH;
    row_survey other = survey_row(line, form, 0);
    return other.quotes == QUOTES_SOUND && !other.torn &&
           (row->quotes != QUOTES_SOUND || row->torn || row->cells != other.cells);
}

static bool has_other_key(seen_item line, const row_survey *row, dialect other, size_t column) {
    seen_item key = row->wanted.text;
    seen_item other_key = survey_row(line, other, column).wanted.text;
    return key.data != other_key.data || key.size != other_key.size;
}

doubt doubt_about(seen_item lines, const row_survey *row, dialect form, size_t column,
                  size_t width) {
    dialect plain = {form.delimiter, form.line_end, QUOTE_NONE};
    lines.size = row->quotes == QUOTE_OPEN ? lines.size : row->size;
    seen_item first = {lines.data, first_line_size(lines, form.line_end)};
    doubt found = {0};
    if (first.size < lines.size || row->quotes == QUOTE_OPEN) {
        found = doubt_tall_row(lines, plain, column, width);
        if (found.reason == NULL && row->quotes == QUOTES_SOUND &&
            has_several_hashes(lines, plain, column)) {
            found = swallows_rows;
        }
    } else if (row->cells < width && survey_row(first, plain, column).cells == width) {
        found.reason = "quotes leave the row short of columns" SETTLED_BY_NONE;
        found.is_grave = has_other_key(first, row, plain, column);
    }
    if (reads_better_with_backslashes(first, row, form)) {
        found.reason = "a quote has a backslash before it; give --quote backslash if that escapes "
                       "it, or --quote double";
        bool is_malformed = row->torn || (width > 0 && row->cells != width);
        form.quote = QUOTE_BACKSLASH;
        found.is_grave |= is_malformed && has_other_key(first, row, form, column);
    }
    return found;
}
