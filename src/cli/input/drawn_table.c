/* Reads a table that a database's shell, or Markdown, has drawn.
 *
 * A table starts at a frame, or at a header with a border below it. A file may hold several tables.
 * A row takes one line, except where a cell has a line end or is too long. Each shell shows that in
 * its own way:
 *
 *   psql     puts a "mark", such as '+', after a cell that goes on in the next line.
 *   mysql    prints the line end as it is, so the rest of the row has no bar at its start.
 *   sqlite3  wraps the cell, and then puts a "separator" between all rows: a border or empty line.
 *
 * A key that psql or sqlite3 has spread over several lines cannot be restored, so its row is bad.
 *
 * To tell these cases apart, the code looks at the lines below. If it has looked past the last line
 * that was read, and more may come, it answers RECORD_INCOMPLETE and is asked again later. */
#include "input/drawn_table.h"

#include "input/hashes.h"

enum {
    SQLITE_WRAP = 60 /* By default, sqlite3 wraps a cell at this length. */
};

/* ---- Looking ahead ---- */

typedef struct line_cursor {
    seen_item line; /* The current line, without its line end. It is empty past the last line. */
    seen_item rest; /* The lines below the current line. */
    bool is_past_end;
    bool *saw_end; /* All copies of a cursor share this, and set it if they pass the last line. */
} line_cursor;

/* Returns a cursor at the next line. */
static line_cursor below(line_cursor self) {
    self.is_past_end = self.rest.size == 0;
    *self.saw_end |= self.is_past_end;
    size_t size = self.is_past_end ? 0 : first_line_size(self.rest, '\n');
    self.line = self.is_past_end ? self.rest : without_line_end(self.rest.data, size);
    self.rest = text_after(self.rest, size);
    return self;
}

static line_cursor first_line(const row_input *input, bool *saw_end) {
    return below((line_cursor){.rest = input->lines, .saw_end = saw_end});
}

/* Returns the size of the input up to and including the line at `last`. */
static size_t size_through(const row_input *input, line_cursor last) {
    return input->lines.size - last.rest.size;
}

/* Returns the number of the line that starts `size` bytes into the input. */
static uint64_t line_after(const row_input *input, size_t size) {
    return input->line_number + count_bytes(input->lines.data, size, '\n');
}

/* Whether the line is a border with corners, such as "+---+". */
static bool is_frame_border(seen_item line) {
    border found;
    return border_parse(line, &found) && found.has_corners;
}

/* ---- The start of a table ---- */

typedef struct table_start {
    seen_item header;        /* Its data is NULL if the table has no header. */
    line_cursor border_line; /* The last line above the rows. */
    border border;
} table_start;

/* Whether to look for a border below this line. Looking makes a live pipe wait for the next line,
 * so a line that could be a row of text counts only if it is spaced like a drawn header. */
static bool may_be_header(const layout *shape, const row_input *input, seen_item line) {
    if (line.size == 0) {
        return false;
    }
    if (shape->key.has_names) {
        return true;
    }
    if (input->wants_hashes) {
        return !holds_hash(line);
    }
    /* With a space as the delimiter, ordinary rows are spaced like this too. */
    return shape->given_delimiter != ' ' &&
           (text_starts_with(line, " ") || starts_with_bar(line) || text_contains(line, "  ") ||
            text_contains(line, " | "));
}

/* Whether what looks like the header of a single column is an underlined title above CSV. It is if
 * an empty line, or a line with a delimiter, comes next. */
static bool is_underlined_title(const table_start *start) {
    if (start->border.edge_count > 0 || text_starts_with(start->header, " ")) {
        return false;
    }
    line_cursor next = below(start->border_line);
    bool has_delimiter = text_contains(next.line, ",") || text_contains(next.line, ";") ||
                         text_contains(next.line, "\t") || text_contains(next.line, "|");
    return (next.line.size == 0 && !next.is_past_end) ||
           (has_delimiter && !has_length(next.line, start->border.length));
}

/* Whether a table starts at `top`. If so, `found` gets its header and its border. */
static bool find_start(const layout *shape, const row_input *input, line_cursor top,
                       table_start *found) {
    if (is_frame_border(top.line)) {
        line_cursor header = below(top);
        if (!starts_with_bar(header.line)) {
            return false;
        }
        /* mysql -N prints no header, so one line in a frame is a row unless --field names it. */
        line_cursor under = below(header);
        bool has_header = is_frame_border(under.line) &&
                          (shape->key.has_names || starts_with_bar(below(under).line));
        *found = has_header ? (table_start){.header = header.line, .border_line = under}
                            : (table_start){.border_line = top};
        return border_parse(found->border_line.line, &found->border);
    }
    if (!may_be_header(shape, input, top.line)) {
        return false;
    }
    *found = (table_start){.header = top.line, .border_line = below(top)};
    return border_parse(found->border_line.line, &found->border) && !found->border.has_corners &&
           border_underlines(&found->border, top.line) && !is_underlined_title(found);
}

/* Returns how many cells of the line that was last cut have the field's name, and records the
 * column of the last. */
static size_t find_named_cells(const border *cutter, key_columns *key, size_t field, bool exactly) {
    size_t matches = 0;
    for (size_t column = 0; column < cutter->columns; column++) {
        if (cell_has_name(without_spaces(border_cell(cutter, column)), key->names[field],
                          exactly)) {
            key->index[field] = column;
            matches++;
        }
    }
    return matches;
}

/* Fills in the columns of the names in `key`. Returns false, with an error, unless the table has
 * every column of the key. */
static bool find_key_columns(table_start *start, key_columns *key, record *result) {
    bool has_header = start->header.data != NULL;
    if (has_header && !border_cut(&start->border, start->header)) {
        result->error = message_of("the header does not have the columns of the border below it");
        return false;
    }
    for (size_t i = 0; i < key->count; i++) {
        if (key->names[i] == NULL) {
            if (key->index[i] >= start->border.columns) {
                result->error = message_of("the table has no column %zu", key->index[i] + 1);
                return false;
            }
            continue;
        }
        size_t matches = has_header ? find_named_cells(&start->border, key, i, true) : 0;
        if (has_header && matches == 0) {
            matches = find_named_cells(&start->border, key, i, false);
        }
        if (matches != 1) {
            result->error = message_of("%s column of the table is named '%s'",
                                       matches == 0 ? "no" : "more than one", key->names[i]);
            return false;
        }
    }
    return true;
}

/* Whether each cell has a space on both sides, as psql prints it. Spark draws the same frame
 * without the spaces. The header, if there is one, must be the line that was last cut. */
static bool is_padded(const border *cutter, seen_item header) {
    if (cutter->bar == NULL) {
        return cutter->columns == 1 && text_starts_with(header, " ");
    }
    return !cutter->is_markdown &&
           (header.data == NULL || (text_starts_with(border_cell(cutter, 0), " ") &&
                                    text_ends_with(border_cell(cutter, 0), " ")));
}

/* Makes `start` the current table, and takes over its border. The first `size` bytes of the input,
 * which are the header with its borders, are kept for printing, so that the output can be read as a
 * table again. Returns false when memory runs out. */
static bool begin_table(drawn_table *self, layout *shape, const row_input *input,
                        table_start *start, size_t size) {
    border_free(&self->border);
    self->border = start->border;
    start->border = (border){0};
    self->is_padded = is_padded(&self->border, start->header);
    self->has_separators = false;
    self->first_row_line = line_after(input, size);
    shape->stage = LAYOUT_KNOWN;
    shape->form = (dialect){'|', '\n', QUOTE_NONE};
    return text_copy_set(&self->header, start->header) &&
           text_copy_set(&shape->header, (seen_item){input->lines.data, size});
}

/* Whether the options allow a drawn table. With -0, or a delimiter other than a bar or a space,
 * they do not. */
static bool may_be_drawn(const layout *shape) {
    char delimiter = shape->given_delimiter;
    return shape->form.line_end == '\n' && (delimiter == 0 || delimiter == '|' || delimiter == ' ');
}

record_kind drawn_table_try_start(drawn_table *self, layout *shape, const row_input *input,
                                  record *result) {
    if (!may_be_drawn(shape)) {
        return RECORD_DATA;
    }
    bool saw_end = false;
    line_cursor top = first_line(input, &saw_end);
    if (text_starts_with(top.line, "-[ RECORD ") ||
        text_ends_with(top.line, "* 1. row ***************************")) {
        return FATAL_RECORD(result, "each column has a line of its own; print the table "
                                    "without \\x or \\G");
    }
    table_start start;
    bool is_table = find_start(shape, input, top, &start);
    if (saw_end && input->may_wait) {
        return RECORD_INCOMPLETE;
    }
    if (!is_table) {
        return RECORD_DATA;
    }
    result->size = size_through(input, start.border_line);
    key_columns key = shape->key;
    record_kind kind = RECORD_SKIPPED;
    bool has_memory = border_measure(&start.border, start.border_line.line);
    if (has_memory && find_key_columns(&start, &key, result)) {
        shape->key = key;
        has_memory = begin_table(self, shape, input, &start, result->size);
    } else {
        /* A single column without the key may be a title that is underlined, or in a box. */
        bool may_be_title = start.border.columns == 1 && !drawn_table_has_started(self);
        may_be_title = may_be_title && (key.has_names || start.border.bar == NULL);
        kind = may_be_title ? RECORD_DATA : RECORD_FATAL;
    }
    border_free(&start.border);
    return has_memory ? kind : FATAL_RECORD(result, "out of memory");
}

void drawn_table_free(drawn_table *self) {
    border_free(&self->border);
    free(self->header.text);
    *self = (drawn_table){0};
}

/* ---- Another table in the same file ---- */

/* Whether the line is the current table's header again, apart from its spacing. */
static bool repeats_header(const drawn_table *self, seen_item line) {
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

/* Whether another table may start here, with no footer before it: the line repeats the header, or
 * is a frame of another size, or a frame above the header. This command's own output has such
 * tables. */
static bool may_start_again(const drawn_table *self, line_cursor at) {
    border top;
    if (!border_parse(at.line, &top) || !top.has_corners) {
        return repeats_header(self, at.line);
    }
    return top.length != self->border.length || top.columns != self->border.columns ||
           repeats_header(self, below(at).line);
}

/* ---- Rows that take several lines ---- */

static bool is_blank(const border *cutter, size_t column) {
    return without_spaces(border_cell(cutter, column)).size == 0;
}

static size_t count_blank_cells(const border *cutter) {
    size_t count = 0;
    for (size_t column = 0; column < cutter->columns; column++) {
        count += is_blank(cutter, column) ? 1 : 0;
    }
    return count;
}

/* Whether psql has marked a cell as going on in the next line. The mark takes the place of the
 * space after the cell. `line` must be the line that was last cut. */
static bool is_marked(const drawn_table *self, seen_item line, size_t column) {
    seen_item text = border_cell(&self->border, column);
    /* psql does not pad the last cell of an open-sided table, unless that cell has a mark. */
    bool is_open_ended = column + 1 == self->border.columns && !self->border.has_right_side;
    /* The marks are '+' for a line end and '.' for wrapping, or their forms in Unicode. */
    return self->is_padded &&
           (text_ends_with(text, "+") || text_ends_with(text, ".") ||
            text_ends_with(text, "\u21b5") || text_ends_with(text, "\u2026")) &&
           (!is_open_ended || has_length(line, self->border.length));
}

static bool has_marked_cell(drawn_table *self, seen_item line) {
    if (!self->is_padded || !border_cut(&self->border, line)) {
        return false;
    }
    for (size_t column = 0; column < self->border.columns; column++) {
        if (is_marked(self, line, column)) {
            return true;
        }
    }
    return false;
}

/* Whether a cell of the line that was last cut is exactly as long as sqlite3 allows. */
static bool may_be_wrapped(const border *cutter, size_t column) {
    size_t margins = 2;
    if (cutter->bar == NULL) {
        margins = column + 1 < cutter->columns ? 1 : 0;
    }
    seen_item text = border_cell(cutter, column);
    return text.size >= SQLITE_WRAP && has_length(text, SQLITE_WRAP + margins) &&
           has_length(without_spaces(text), SQLITE_WRAP);
}

/* Whether sqlite3 has wrapped this line: the next line has text only below cells that are as long
 * as it allows. */
static bool wraps_into_next(border *cutter, line_cursor at) {
    bool is_cut = border_cut(cutter, at.line);
    bool has_long_cell = false;
    for (size_t column = 0; is_cut && column < cutter->columns; column++) {
        has_long_cell = has_long_cell || may_be_wrapped(cutter, column);
    }
    if (!has_long_cell) {
        return false;
    }
    seen_item next = below(at).line;
    for (size_t column = 0; column < cutter->columns; column++) {
        bool may_have_text = border_cut(cutter, at.line) && may_be_wrapped(cutter, column);
        if (!border_cut(cutter, next) || (!may_have_text && !is_blank(cutter, column))) {
            return false;
        }
    }
    return has_length(next, cutter->length);
}

static bool is_separator(const drawn_table *self, line_cursor at) {
    return self->border.has_corners ? is_frame_border(at.line) : at.line.size == 0;
}

/* Whether the line has the outline of a row: a bar at its start in a framed table, or else the
 * border's length. */
static bool may_be_row(const drawn_table *self, seen_item line) {
    return self->border.has_corners ? starts_with_bar(line) : has_length(line, self->border.length);
}

/* Whether sqlite3 has put separators between the rows of this table. It looks for the first
 * separator, but only as far as the lines could belong to the row at `first`. */
static bool find_separators(drawn_table *self, line_cursor first) {
    border *cutter = &self->border;
    if (!cutter->has_corners && (cutter->bar != NULL || self->is_padded)) {
        return false; /* The table is from psql, or is Markdown. */
    }
    for (line_cursor at = first; may_be_row(self, at.line);) {
        line_cursor next = below(at);
        if (is_separator(self, next)) { /* It counts only if a row of this table follows it. */
            line_cursor row = below(next);
            border unused;
            return may_be_row(self, row.line) &&
                   (cutter->has_corners ? !may_start_again(self, next)
                                        : !border_parse(below(row).line, &unused));
        }
        if (cutter->columns > 1 && border_cut(cutter, next.line) &&
            count_blank_cells(cutter) == 0 && !wraps_into_next(cutter, at)) {
            return false; /* The next line is a second row, with no separator above it. */
        }
        at = next;
    }
    return false;
}

/* Whether the line below `at` belongs to the same row. */
static bool row_goes_on(drawn_table *self, line_cursor at, bool is_first_row) {
    if (self->has_separators) {
        return may_be_row(self, below(at).line);
    }
    if (has_marked_cell(self, at.line)) {
        return !below(at).is_past_end;
    }
    /* A table with one row has no separators to show that a cell was wrapped, nor has Markdown. */
    return (is_first_row || self->border.is_markdown) && wraps_into_next(&self->border, at);
}

/* If mysql has broken the row at a line end within a cell, returns a cursor whose line is the whole
 * row. Otherwise returns `at`. */
static line_cursor join_broken_line(drawn_table *self, line_cursor at) {
    if (!self->border.has_corners || !text_starts_with(at.line, "|")) {
        return at;
    }
    while (!text_ends_with(without_spaces(at.line), "|") || !border_cut(&self->border, at.line)) {
        line_cursor next = below(at);
        if (next.is_past_end || text_starts_with(next.line, "|") || is_frame_border(next.line)) {
            break;
        }
        size_t offset = (size_t)((const char *)next.line.data - (const char *)at.line.data);
        next.line = (seen_item){at.line.data, offset + next.line.size};
        at = next;
    }
    return at;
}

/* ---- Rows ---- */

/* Makes a cell the value of `field`, without its padding and Markdown's escapes. Returns false when
 * memory runs out. */
static bool take_value(const drawn_table *self, seen_item padded, size_t field, record *result) {
    seen_item value = result->values[field] = without_spaces(padded);
    if (!self->border.is_markdown || !text_contains(value, "\\|")) {
        return true;
    }
    char *room = record_allocate(result, field, value.size);
    const char *text = value.data;
    size_t size = 0;
    for (size_t i = 0; room != NULL && i < value.size; i++) {
        if (!text_starts_with(text_after(value, i), "\\|")) {
            room[size++] = text[i];
        }
    }
    result->values[field].size = size;
    return room != NULL;
}

/* Takes the key's values from the row whose lines go from `first` to `last`. A row with only blank
 * cells is skipped. */
static record_kind take_key(drawn_table *self, const key_columns *key, line_cursor first,
                            line_cursor last, record *result) {
    border *cutter = &self->border;
    bool is_empty = true;
    for (line_cursor at = first;; at = below(at)) {
        bool is_first = at.rest.data == first.rest.data;
        if (!border_cut(cutter, at.line) ||
            (self->is_padded && cutter->bar == NULL && !text_starts_with(at.line, " "))) {
            return BAD_RECORD(result, "the line does not have the columns of the table");
        }
        is_empty = is_empty && count_blank_cells(cutter) == cutter->columns;
        for (size_t i = 0; i < key->count; i++) {
            if (is_marked(self, at.line, key->index[i]) ||
                (!is_first && !is_blank(cutter, key->index[i]))) {
                return BAD_RECORD(result, "the key takes several lines of the table; export "
                                          "the rows as CSV");
            }
            if (is_first && !take_value(self, border_cell(cutter, key->index[i]), i, result)) {
                return RECORD_FATAL;
            }
        }
        if (at.rest.data == last.rest.data) {
            return is_empty ? RECORD_SKIPPED : RECORD_DATA;
        }
    }
}

/* Whether the line is empty, a border or a footer. A cell may hold only dashes, or the words of a
 * footer, so those count only where no row could look the same. */
static bool is_gap(drawn_table *self, seen_item line) {
    border *cutter = &self->border;
    if (cutter->bar == NULL && !self->is_padded) {
        return line.size == 0 || (!has_length(line, cutter->length) && is_unframed_footer(line));
    }
    return without_spaces(line).size == 0 || (cutter->has_corners && is_frame_border(line)) ||
           (is_footer(line) && (cutter->bar == NULL || !border_cut(cutter, line)));
}

record_kind drawn_table_read_row(drawn_table *self, layout *shape, const row_input *input,
                                 record *result) {
    bool saw_end = false;
    line_cursor first = first_line(input, &saw_end);
    bool is_framed_row = self->border.has_corners && starts_with_bar(first.line);
    if (!is_framed_row &&
        (input->line_number == self->line_after_gap || may_start_again(self, first))) {
        record_kind kind = drawn_table_try_start(self, shape, input, result);
        if (kind != RECORD_DATA) {
            return kind;
        }
    }
    if (is_gap(self, first.line)) {
        if (saw_end && input->may_wait) {
            return RECORD_INCOMPLETE;
        }
        result->size = size_through(input, first);
        self->line_after_gap = input->line_number + 1;
        return RECORD_SKIPPED;
    }
    bool is_first_row = input->line_number == self->first_row_line;
    if (is_first_row) {
        self->has_separators = find_separators(self, first);
    }
    first = join_broken_line(self, first);
    line_cursor last = first;
    while (row_goes_on(self, last, is_first_row)) {
        last = below(last);
    }
    if (saw_end && input->may_wait) {
        return RECORD_INCOMPLETE;
    }
    result->size = size_through(input, last);
    record_kind kind = take_key(self, &shape->key, first, last, result);
    if (kind == RECORD_BAD && !is_framed_row) {
        self->line_after_gap = line_after(input, result->size);
    }
    return kind;
}
