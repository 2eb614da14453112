#include "input/records/grid.h"

#include <stdlib.h>
#include <string.h>

#include "input/keys/hashes.h"
#include "input/lines.h"

enum {
    SQLITE_WRAP = 60 /* the length at which sqlite3 wraps a cell, unless it is told otherwise */
};

/* ---- Looking ahead ---- */

typedef struct cursor {
    seen_item line; /* the present one, without its line end; empty past the last */
    seen_item rest; /* the lines below it */
    bool is_past_end;
    bool *ran_out; /* set by any copy of the cursor that goes past the last line */
} cursor;

static cursor below(cursor self) {
    self.is_past_end = self.rest.size == 0;
    *self.ran_out |= self.is_past_end;
    size_t size = self.is_past_end ? 0 : first_line_size(self.rest, '\n');
    self.line = self.is_past_end ? self.rest : without_line_end(self.rest.data, size);
    self.rest = (seen_item){(const char *)self.rest.data + size, self.rest.size - size};
    return self;
}

static cursor first_line(const table_query *query, bool *ran_out) {
    return below((cursor){.rest = query->lines, .ran_out = ran_out});
}

static size_t size_through(const table_query *query, cursor last) {
    return query->lines.size - last.rest.size;
}

static uint64_t line_after(const table_query *query, size_t size) {
    return query->line + count_bytes(query->lines.data, size, '\n');
}

static bool starts_with(seen_item text, const char *start) {
    return text.size >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static bool ends_with(seen_item text, const char *end) {
    size_t size = strlen(end);
    return text.size >= size && memcmp((const char *)text.data + text.size - size, end, size) == 0;
}

static bool contains(seen_item text, const char *part) {
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

static bool is_frame(seen_item line) {
    rule found;
    return rule_parse(line, &found) && found.has_corners;
}

/* ---- The start of a table ---- */

typedef struct table_start {
    seen_item header; /* NULL data if the table has none */
    cursor rule_line; /* the last line above the rows */
    rule rule;
} table_start;

/* A line that would be answered at once waits for a rule only if it is spaced like a header. */
static bool may_be_header(const layout *shape, const table_query *query, seen_item line) {
    if (line.size == 0 || shape->key.any_named) {
        return line.size > 0;
    }
    if (query->hashes) {
        return !holds_hash(line);
    }
    return shape->given_delimiter != ' ' && (starts_with(line, " ") || starts_with_bar(line) ||
                                             contains(line, "  ") || contains(line, " | "));
}

/* Above a file of CSV, an underlined title looks like the header of a single column. */
static bool is_underlined_title(const table_start *start) {
    if (start->rule.edge_count > 0 || starts_with(start->header, " ")) {
        return false;
    }
    cursor next = below(start->rule_line);
    bool has_delimiter = contains(next.line, ",") || contains(next.line, ";") ||
                         contains(next.line, "\t") || contains(next.line, "|");
    return (next.line.size == 0 && !next.is_past_end) ||
           (has_delimiter && !has_length(next.line, start->rule.length));
}

static bool find_start(const layout *shape, const table_query *query, cursor top,
                       table_start *found) {
    if (is_frame(top.line)) {
        cursor header = below(top);
        if (!starts_with_bar(header.line)) {
            return false;
        }
        /* mysql -N prints no header, so one line in a frame is a row unless --field names it. */
        cursor under = below(header);
        bool has_header =
            is_frame(under.line) && (shape->key.any_named || starts_with_bar(below(under).line));
        *found = has_header ? (table_start){.header = header.line, .rule_line = under}
                            : (table_start){.rule_line = top};
        return rule_parse(found->rule_line.line, &found->rule);
    }
    if (!may_be_header(shape, query, top.line)) {
        return false;
    }
    *found = (table_start){.header = top.line, .rule_line = below(top)};
    return rule_parse(found->rule_line.line, &found->rule) && !found->rule.has_corners &&
           rule_underlines(&found->rule, top.line) && !is_underlined_title(found);
}

/* Returns how many cells of the line that was last cut have the field's name. */
static size_t find_name(const rule *cut, columns *key, size_t field, bool exactly) {
    size_t matches = 0;
    for (size_t column = 0; column < cut->columns; column++) {
        if (is_named(without_spaces(rule_cell(cut, column)), key->names[field], exactly)) {
            key->at[field] = column;
            matches++;
        }
    }
    return matches;
}

/* Fills in the columns of the names in `key`. False, with a fault, unless the table has them. */
static bool find_key(const table_start *start, columns *key, record *found) {
    bool has_header = start->header.data != NULL;
    if (has_header && !rule_cut(&start->rule, start->header)) {
        found->fault = message_of("the header does not have the columns of the rule below it");
        return false;
    }
    for (size_t i = 0; i < key->count; i++) {
        if (key->names[i] == NULL) {
            found->fault = message_of("the table has no column %zu", key->at[i] + 1);
            if (key->at[i] >= start->rule.columns) {
                return false;
            }
            continue;
        }
        size_t matches = has_header ? find_name(&start->rule, key, i, true) : 0;
        matches = has_header && matches == 0 ? find_name(&start->rule, key, i, false) : matches;
        if (matches != 1) {
            found->fault = message_of("%s column of the table is named '%s'",
                                      matches == 0 ? "no" : "more than one", key->names[i]);
            return false;
        }
    }
    return true;
}

static bool keep(kept_row *kept, seen_item text) {
    free(kept->text);
    *kept = (kept_row){malloc(text.size + 1), text.size};
    if (kept->text != NULL && text.size > 0) {
        memcpy(kept->text, text.data, text.size);
    }
    return kept->text != NULL;
}

/* Whether each cell has a space on both sides, as from psql. Spark draws the same frame without
 * them. The header, if there is one, is the line that was last cut. */
static bool is_padded(const rule *cut, seen_item header) {
    if (cut->bar == NULL) {
        return cut->columns == 1 && starts_with(header, " ");
    }
    return !cut->is_markdown && (header.data == NULL || (starts_with(rule_cell(cut, 0), " ") &&
                                                         ends_with(rule_cell(cut, 0), " ")));
}

/* Takes over the start's rule. The rules are printed with the header, so that the output and any
 * saved lines can be read as the same table. */
static bool begin_table(grid *self, layout *shape, const table_query *query, table_start *start,
                        size_t size) {
    rule_free(&self->rule);
    self->rule = start->rule;
    start->rule = (rule){0};
    self->is_padded = is_padded(&self->rule, start->header);
    self->has_separators = false;
    self->first_row_line = line_after(query, size);
    shape->settled = true;
    shape->form = (dialect){'|', '\n', QUOTE_NONE};
    return keep(&self->header, start->header) &&
           keep(&shape->header, (seen_item){query->lines.data, size});
}

static bool may_be_drawn(const layout *shape) {
    char delimiter = shape->given_delimiter;
    return shape->form.line_end == '\n' && (delimiter == 0 || delimiter == '|' || delimiter == ' ');
}

record_kind grid_open(grid *self, layout *shape, const table_query *query, record *found) {
    if (!may_be_drawn(shape)) {
        return RECORD_FOUND;
    }
    bool ran_out = false;
    cursor top = first_line(query, &ran_out);
    if (starts_with(top.line, "-[ RECORD ") ||
        ends_with(top.line, "* 1. row ***************************")) {
        return record_fault(found, RECORD_FATAL,
                            message_of("each column has a line of its own; print the table "
                                       "without \\x or \\G"));
    }
    table_start start;
    bool is_table = find_start(shape, query, top, &start);
    if (ran_out && query->may_wait) {
        return RECORD_UNFINISHED;
    }
    if (!is_table) {
        return RECORD_FOUND;
    }
    found->size = size_through(query, start.rule_line);
    columns key = shape->key;
    record_kind kind = RECORD_IGNORED;
    bool has_memory = rule_measure(&start.rule, start.rule_line.line);
    if (has_memory && find_key(&start, &key, found)) {
        shape->key = key;
        has_memory = begin_table(self, shape, query, &start, found->size);
    } else {
        bool may_be_title = start.rule.columns == 1 && !grid_is_open(self);
        kind =
            may_be_title && (key.any_named || start.rule.bar == NULL) ? RECORD_FOUND : RECORD_FATAL;
    }
    rule_free(&start.rule);
    return has_memory ? kind : record_fault(found, RECORD_FATAL, message_of("out of memory"));
}

void grid_free(grid *self) {
    rule_free(&self->rule);
    free(self->header.text);
    *self = (grid){0};
}

static bool repeats_header(const grid *self, seen_item line) {
    const char *text = line.data;
    size_t matched = 0;
    for (size_t i = 0;; i++, matched++) {
        while (i < line.size && text[i] == ' ') {
            i++;
        }
        while (matched < self->header.size && self->header.text[matched] == ' ') {
            matched++;
        }
        if (i == line.size || matched == self->header.size) {
            return i == line.size && matched == self->header.size && matched > 0;
        }
        if (text[i] != self->header.text[matched]) {
            return false;
        }
    }
}

/* Whether a table may start at a line below the first table's header. Tables that this command
 * has printed follow each other with no footer and no frame at the bottom. */
static bool may_start_again(const grid *self, cursor at) {
    rule top;
    if (!rule_parse(at.line, &top) || !top.has_corners) {
        return repeats_header(self, at.line);
    }
    return top.length != self->rule.length || top.columns != self->rule.columns ||
           repeats_header(self, below(at).line);
}

/* ---- Rows that take several lines ---- */

static bool is_blank(const rule *cut, size_t column) {
    return without_spaces(rule_cell(cut, column)).size == 0;
}

static size_t count_blank_cells(const rule *cut) {
    size_t count = 0;
    for (size_t column = 0; column < cut->columns; column++) {
        count += is_blank(cut, column);
    }
    return count;
}

/* psql marks a cell that goes on in the next line, in the place of the space after it. `line` is
 * the one that was last cut. */
static bool is_marked(const grid *self, seen_item line, size_t column) {
    seen_item text = rule_cell(&self->rule, column);
    bool is_open_ended = column + 1 == self->rule.columns && !self->rule.has_right_side;
    return self->is_padded &&
           (ends_with(text, "+") || ends_with(text, ".") || ends_with(text, "\u21b5") ||
            ends_with(text, "\u2026")) &&
           (!is_open_ended || has_length(line, self->rule.length));
}

static bool has_marked_cell(const grid *self, seen_item line) {
    if (!self->is_padded || !rule_cut(&self->rule, line)) {
        return false;
    }
    for (size_t column = 0; column < self->rule.columns; column++) {
        if (is_marked(self, line, column)) {
            return true;
        }
    }
    return false;
}

/* Whether sqlite3 may have wrapped this cell of the line that was last cut. */
static bool is_full(const rule *cut, size_t column) {
    size_t margins = cut->bar != NULL ? 2 : column + 1 < cut->columns;
    seen_item text = rule_cell(cut, column);
    return text.size >= SQLITE_WRAP && has_length(text, SQLITE_WRAP + margins) &&
           has_length(without_spaces(text), SQLITE_WRAP);
}

/* Whether the next line has text only below cells that are full. */
static bool wraps_into_next(const rule *shape, cursor at) {
    bool is_cut = rule_cut(shape, at.line);
    bool has_full_cell = false;
    for (size_t column = 0; is_cut && column < shape->columns; column++) {
        has_full_cell = has_full_cell || is_full(shape, column);
    }
    if (!has_full_cell) {
        return false;
    }
    seen_item next = below(at).line;
    for (size_t column = 0; column < shape->columns; column++) {
        bool may_have_text = rule_cut(shape, at.line) && is_full(shape, column);
        if (!rule_cut(shape, next) || (!may_have_text && !is_blank(shape, column))) {
            return false;
        }
    }
    return has_length(next, shape->length);
}

static bool is_separator(const grid *self, cursor at) {
    return self->rule.has_corners ? is_frame(at.line) : at.line.size == 0;
}

static bool is_whole_row(const grid *self, seen_item line) {
    return self->rule.has_corners ? starts_with_bar(line) : has_length(line, self->rule.length);
}

/* If any row takes several lines, sqlite3 puts separators between all rows. This looks for the
 * first separator, but only as far as the lines could belong to the first row. */
static bool finds_separators(const grid *self, cursor first) {
    const rule *shape = &self->rule;
    if (!shape->has_corners && (shape->bar != NULL || self->is_padded)) {
        return false;
    }
    for (cursor at = first; is_whole_row(self, at.line);) {
        cursor next = below(at);
        if (is_separator(self, next)) {
            cursor row = below(next);
            rule unused;
            return is_whole_row(self, row.line) &&
                   (shape->has_corners ? !may_start_again(self, next)
                                       : !rule_parse(below(row).line, &unused));
        }
        if (shape->columns > 1 && rule_cut(shape, next.line) && count_blank_cells(shape) == 0 &&
            !wraps_into_next(shape, at)) {
            return false;
        }
        at = next;
    }
    return false;
}

/* A table with one row, and any in Markdown, has no separators to show that a cell was wrapped. */
static bool goes_on(const grid *self, cursor at, bool is_first_row) {
    if (self->has_separators) {
        return is_whole_row(self, below(at).line);
    }
    return has_marked_cell(self, at.line)
               ? !below(at).is_past_end
               : (is_first_row || self->rule.is_markdown) && wraps_into_next(&self->rule, at);
}

/* mysql prints a cell's line ends as they are, so the rest of the row has no bar at its start. */
static cursor join_broken_line(const grid *self, cursor at) {
    if (!self->rule.has_corners || !starts_with(at.line, "|")) {
        return at;
    }
    while (!ends_with(without_spaces(at.line), "|") || !rule_cut(&self->rule, at.line)) {
        cursor next = below(at);
        if (next.is_past_end || starts_with(next.line, "|") || is_frame(next.line)) {
            break;
        }
        size_t offset = (size_t)((const char *)next.line.data - (const char *)at.line.data);
        next.line = (seen_item){at.line.data, offset + next.line.size};
        at = next;
    }
    return at;
}

/* ---- Rows ---- */

static bool take_value(const grid *self, seen_item padded, size_t field, record *found) {
    seen_item value = found->values[field] = without_spaces(padded);
    if (!self->rule.is_markdown || !contains(value, "\\|")) {
        return true;
    }
    char *room = record_room(found, field, value.size);
    const char *text = value.data;
    size_t size = 0;
    for (size_t i = 0; room != NULL && i < value.size; i++) {
        i += text[i] == '\\' && i + 1 < value.size && text[i + 1] == '|';
        room[size++] = text[i];
    }
    found->values[field].size = size;
    return room != NULL;
}

/* `first` and `last` are the row's lines. */
static record_kind take_key(const grid *self, const columns *key, cursor first, cursor last,
                            record *found) {
    const rule *shape = &self->rule;
    bool is_empty = true;
    for (cursor at = first;; at = below(at)) {
        bool is_first = at.rest.data == first.rest.data;
        if (!rule_cut(shape, at.line) ||
            (self->is_padded && shape->bar == NULL && !starts_with(at.line, " "))) {
            return record_fault(found, RECORD_BAD,
                                message_of("the line does not have the columns of the table"));
        }
        is_empty = is_empty && count_blank_cells(shape) == shape->columns;
        for (size_t i = 0; i < key->count; i++) {
            if (is_marked(self, at.line, key->at[i]) ||
                (!is_first && !is_blank(shape, key->at[i]))) {
                return record_fault(found, RECORD_BAD,
                                    message_of("the key takes several lines of the table; export "
                                               "the rows as CSV"));
            }
            if (is_first && !take_value(self, rule_cell(shape, key->at[i]), i, found)) {
                return RECORD_FATAL;
            }
        }
        if (at.rest.data == last.rest.data) {
            return is_empty ? RECORD_IGNORED : RECORD_FOUND;
        }
    }
}

/* A cell may hold only dashes, or the words of a footer. So these count only where no row could
 * look like them. */
static bool is_no_row(const grid *self, seen_item line) {
    const rule *shape = &self->rule;
    if (shape->bar == NULL && !self->is_padded) {
        return line.size == 0 || (!has_length(line, shape->length) && is_unframed_footer(line));
    }
    return without_spaces(line).size == 0 || (shape->has_corners && is_frame(line)) ||
           (is_footer(line) && (shape->bar == NULL || !rule_cut(shape, line)));
}

record_kind grid_read_row(grid *self, layout *shape, const table_query *query, record *found) {
    bool ran_out = false;
    cursor first = first_line(query, &ran_out);
    bool is_framed_row = self->rule.has_corners && starts_with_bar(first.line);
    if (!is_framed_row && (query->line == self->break_line || may_start_again(self, first))) {
        record_kind kind = grid_open(self, shape, query, found);
        if (kind != RECORD_FOUND) {
            return kind;
        }
    }
    if (is_no_row(self, first.line)) {
        if (ran_out && query->may_wait) {
            return RECORD_UNFINISHED;
        }
        found->size = size_through(query, first);
        self->break_line = query->line + 1;
        return RECORD_IGNORED;
    }
    bool is_first_row = query->line == self->first_row_line;
    if (is_first_row) {
        self->has_separators = finds_separators(self, first);
    }
    first = join_broken_line(self, first);
    cursor last = first;
    while (goes_on(self, last, is_first_row)) {
        last = below(last);
    }
    if (ran_out && query->may_wait) {
        return RECORD_UNFINISHED;
    }
    found->size = size_through(query, last);
    record_kind kind = take_key(self, &shape->key, first, last, found);
    if (kind == RECORD_BAD && !is_framed_row) {
        self->break_line = line_after(query, found->size);
    }
    return kind;
}
