/* Parses the borders and footers of drawn tables, and cuts rows into cells. border.h has the forms
 * and the words. A row is cut at its bars if it has as many bars as the border has edges. Otherwise
 * a cell holds a bar, or the table has none, and the row is cut at the positions of the edges. */
#include "input/border.h"

#include <fnmatch.h>
#include <locale.h>
#include <stdlib.h>
#include <wchar.h>

#define BOX_BAR "\u2502"

enum {
    BOX_DASH = 0x2500,
    BOX_VERTICAL = 0x2502, /* This is BOX_BAR. Rows have it, and borders do not. */
    LAST_BOX_CHARACTER = 0x257f,
    LONGEST_FOOTER = 80
};

static bool is_dash(int32_t code) {
    return code == '-' || code == BOX_DASH;
}

/* Whether the character marks an edge in a border. Box-drawing corners and junctions all do. */
static bool is_cross(int32_t code) {
    return code == '+' || code == '|' ||
           (code > BOX_DASH && code <= LAST_BOX_CHARACTER && code != BOX_VERTICAL);
}

/* ---- Bars and footers ---- */

/* Returns the size in bytes of the bar that `text` starts with, or 0. */
static size_t size_of_bar(seen_item text) {
    if (text_starts_with(text, BOX_BAR)) {
        return strlen(BOX_BAR);
    }
    return text_starts_with(text, "|") ? 1 : 0;
}

bool starts_with_bar(seen_item line) {
    return size_of_bar(without_spaces(line)) > 0;
}

seen_item without_frame(seen_item line) {
    seen_item framed = without_spaces(line);
    size_t bar = size_of_bar(framed);
    if (bar == 0 || framed.size < 2 * bar) {
        return line;
    }
    const char *cell = (const char *)framed.data + bar;
    size_t size = framed.size - 2 * bar;
    return memmem(cell, size + bar, framed.data, bar) == cell + size ? (seen_item){cell, size}
                                                                     : line;
}

/* Whether the line matches one of the shell patterns in a list that ends with NULL. */
static bool matches_footer_pattern(seen_item line, const char *const *patterns) {
    char text[LONGEST_FOOTER + 1];
    /* Most lines are rows, and fnmatch is slow. So this first tests for the first characters of the
     * callers' patterns, which must be kept in step, and for a space, which every real footer but
     * "Bye" has. Some patterns rely on that test, to leave out a key such as "(3rd)". */
    if (line.size == 0 || line.size > LONGEST_FOOTER ||
        strchr("(0123456789TEBR", *(const char *)line.data) == NULL ||
        (line.size > strlen("Bye") && memchr(line.data, ' ', line.size) == NULL)) {
        return false;
    }
    line = without_spaces(line);
    *(char *)mempcpy(text, line.data, line.size) = '\0';
    for (; *patterns != NULL; patterns++) {
        if (fnmatch(*patterns, text, 0) == 0) {
            return true;
        }
    }
    return false;
}

bool is_unframed_footer(seen_item line) {
    /* The first two footers are from psql, which translates the word "rows". The last is from
     * sqlite3. A line such as "(500) Days of Summer (film)" is a title. */
    static const char *const footers[] = {"([0-9]*[!0-9])", "Time: [0-9]* ms*", "Run Time: real *",
                                          NULL};
    static const char *const titles[] = {"(*)*)", NULL};
    return matches_footer_pattern(line, footers) && !matches_footer_pattern(line, titles);
}

bool is_footer(seen_item line) {
    static const char *const of_mysql[] = {"[0-9]* row* in set*", "Empty set*", "Bye", NULL};
    return is_unframed_footer(line) || matches_footer_pattern(line, of_mysql);
}

/* ---- Reading a border ---- */

bool border_parse(seen_item line, border *found) {
    *found = (border){0};
    size_t runs = 0; /* of dashes */
    size_t crosses = 0;
    size_t dashes = 0; /* since the last cross */
    int32_t last = ' ';
    const char *end = (const char *)line.data + line.size;
    for (const char *at = line.data; at < end; found->length++) {
        int32_t code = utf8_next(&at, end);
        if (is_dash(code)) {
            runs += is_dash(last) ? 0 : 1;
            dashes++;
        } else if (is_cross(code) && (dashes > 0 || crosses == 0)) {
            found->has_left_side |= runs == 0;
            found->has_corners |= runs == 0 && code != '|';
            found->is_markdown |= code == '|';
            found->bar = code < BOX_DASH ? "|" : BOX_BAR;
            crosses++;
            dashes = 0;
        } else if (code != ' ' && code != ':') { /* Markdown aligns a column with colons. */
            return false;
        }
        last = code;
    }
    if (runs == 0) {
        return false;
    }
    found->has_right_side = dashes == 0;
    found->edge_count = crosses > 0 ? crosses : runs - 1;
    size_t sides = (found->has_left_side ? 1 : 0) + (found->has_right_side ? 1 : 0);
    found->columns = found->edge_count + 1 - sides;
    return true;
}

bool border_measure(border *self, seen_item line) {
    self->edges = calloc(self->edge_count + 1, sizeof *self->edges);
    self->parts = calloc(self->edge_count + 1, sizeof *self->parts);
    if (self->edges == NULL || self->parts == NULL) {
        return false;
    }
    size_t count = 0;
    bool has_begun = false;
    int32_t last = ' ';
    const char *at = line.data;
    for (size_t position = 0; position < self->length; position++) {
        int32_t code = utf8_next(&at, (const char *)line.data + line.size);
        if (is_cross(code)) {
            self->edges[count++] = position;
        } else if (self->bar == NULL && has_begun && is_dash(code) && !is_dash(last)) {
            self->edges[count++] = position - 1; /* The edge is the last space of the gap. */
        }
        has_begun = has_begun || is_dash(code);
        last = code;
    }
    return true;
}

void border_free(border *self) {
    free(self->edges);
    free(self->parts);
    *self = (border){0};
}

/* ---- Cutting a line ---- */

typedef size_t (*measure_fn)(int32_t code);

static size_t one_per_character(int32_t code) {
    (void)code;
    return 1;
}

/* Returns how many columns of a terminal the character takes: two for most of Chinese, and none for
 * an accent. */
static size_t terminal_width(int32_t code) {
    static locale_t utf8;
    if (code < 0x80) {
        return 1;
    }
    if (utf8 == (locale_t)0) {
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    }
    locale_t before = uselocale(utf8);
    int width = wcwidth(code);
    uselocale(before);
    return width < 0 ? 1 : (size_t)width;
}

static size_t length_of(seen_item text, measure_fn measure) {
    const char *end = (const char *)text.data + text.size;
    size_t length = 0;
    for (const char *at = text.data; at < end;) {
        length += measure(utf8_next(&at, end));
    }
    return length;
}

bool has_length(seen_item text, size_t length) {
    return length_of(text, one_per_character) == length ||
           length_of(text, terminal_width) == length;
}

bool border_underlines(const border *self, seen_item header) {
    if (self->bar != NULL && self->length > 2 * self->columns) {
        return true; /* In Markdown, a border need not be as long as its header. */
    }
    while (text_ends_with(header, " ")) {
        header.size--;
    }
    return length_of(header, one_per_character) <= self->length ||
           length_of(header, terminal_width) <= self->length;
}

/* Whether the line that was just cut has nothing but spaces outside the sides of the table. */
static bool is_inside_frame(const border *self) {
    return (!self->has_left_side || without_spaces(self->parts[0]).size == 0) &&
           (!self->has_right_side || without_spaces(self->parts[self->edge_count]).size == 0);
}

/* Returns the next bar, or NULL. It passes over "\|", which is how Markdown writes a bar within a
 * cell. */
static const char *find_bar(const border *self, const char *start, const char *end) {
    const char *at = start;
    while ((at = memmem(at, (size_t)(end - at), self->bar, strlen(self->bar))) != NULL &&
           self->is_markdown && at > start && at[-1] == '\\') {
        at++;
    }
    return at;
}

/* Cuts a line at every bar. It fails if a cell holds a bar. */
static bool cut_at_bars(border *self, seen_item line) {
    const char *at = line.data;
    const char *end = at + line.size;
    size_t count = 0;
    for (const char *bar; (bar = find_bar(self, at, end)) != NULL; at = bar + strlen(self->bar)) {
        if (count == self->edge_count) {
            return false;
        }
        self->parts[count++] = (seen_item){at, (size_t)(bar - at)};
    }
    self->parts[count] = (seen_item){at, (size_t)(end - at)};
    if (self->is_markdown && self->has_right_side && count + 1 == self->edge_count) {
        self->parts[++count] = (seen_item){end, 0}; /* In Markdown, the last bar is optional. */
    }
    return count == self->edge_count && is_inside_frame(self);
}

/* Cuts a line at the positions of the border's edges. It fails unless, by this `measure`, the line
 * has a bar or a space at each edge. */
static bool cut_at_edges(border *self, seen_item line, measure_fn measure) {
    const char *separator = self->bar != NULL ? self->bar : " ";
    const char *at = line.data;
    const char *end = at + line.size;
    size_t position = 0;
    for (size_t i = 0; i < self->edge_count; i++) {
        const char *start = at;
        for (const char *next = at; at < end; at = next) {
            size_t width = measure(utf8_next(&next, end));
            if (position + width > self->edges[i]) {
                break;
            }
            position += width;
        }
        self->parts[i] = (seen_item){start, (size_t)(at - start)};
        if (at == end && self->bar == NULL) {
            continue; /* An editor has removed the trailing spaces. */
        }
        if ((size_t)(end - at) < strlen(separator) ||
            memcmp(at, separator, strlen(separator)) != 0) {
            return false;
        }
        at += strlen(separator);
        position++;
    }
    self->parts[self->edge_count] = (seen_item){at, (size_t)(end - at)};
    return is_inside_frame(self);
}

bool border_cut(border *self, seen_item line) {
    if (self->bar != NULL && cut_at_bars(self, line)) {
        return true;
    }
    /* A line with as many characters as the border was padded by counting characters. */
    bool counts_characters = length_of(line, one_per_character) == self->length;
    return (!counts_characters && cut_at_edges(self, line, terminal_width)) ||
           cut_at_edges(self, line, one_per_character);
}
