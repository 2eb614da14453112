/* Works out the layout of a CSV or TSV file from its first lines. Each line is judged as it comes,
 * so on a live pipe a row never waits for the next row.
 *
 * A line "has the key" if it has every name that --field gives or, for a column number and an
 * infohash filter, if it has a hash in that column.
 *
 * The delimiter:
 *   1. --delimiter, or else a "sep=" line, names it.
 *   2. Otherwise it is the first candidate under which the line has the key. The order is tab, the
 *      commoner of comma and semicolon, the other of the two, and bar; but a candidate that cuts a
 *      pair of quotes in two comes last.
 *   3. Text in a numbered column cannot be recognised, so a line with no tab must have only one
 *      candidate, or the command stops and asks for --delimiter.
 *
 * The header:
 *   4. With a name, it is the first line that has the key. A line with nothing but the name is a
 *      title if the next line has the name among other cells.
 *   5. With a number and hashes, it is the widest line above the first hash, except that a line
 *      whose key cell names hashes does not give way to a line whose key cell does not, and wins
 *      a tie against it. Any other tie goes to the earlier line.
 *   6. With a number and text, there is no header. */
#include "input/layout.h"

#include <strings.h>
#include <sys/param.h>

#include "input/border.h"
#include "input/hashes.h"
#include "input/json_lines.h"

enum {
    DELIMITER_CANDIDATES = 4,
    MAX_QUOTED_HEADER = 200 /* bytes of a header that a message repeats */
};

layout layout_start(const settings *given) {
    layout self = {.key.count = given->fields.count,
                   .form = {given->delimiter, given->line_end, given->quote},
                   .given_delimiter = given->delimiter};
    for (size_t i = 0; i < self.key.count; i++) {
        const char *name = given->fields.names[i];
        if (name[strspn(name, "0123456789")] == '\0') {
            self.key.index[i] = strtoull(name, NULL, 10) - 1;
        } else {
            self.key.names[i] = name;
            self.key.has_names = true;
        }
    }
    return self;
}

void layout_drop_header(layout *self) {
    free(self->header.text);
    self->header = (text_copy){0};
}

bool text_copy_set(text_copy *self, seen_item text) {
    free(self->text);
    *self = (text_copy){malloc(text.size + 1), text.size};
    if (self->text != NULL && text.size > 0) {
        memcpy(self->text, text.data, text.size);
    }
    return self->text != NULL;
}

/* ---- Trying a delimiter on a line ---- */

/* What a line looks like under one delimiter. */
typedef struct trial {
    dialect form;
    row_survey row;  /* Its `wanted` cell is that of the first field, if given as a number. */
    key_columns key; /* with the columns at which the names were found */
    const char *missing_name;
    const char *repeated_name;
    bool has_key;
    bool cuts_quotes;
} trial;

/* '#' is among these because a header may be written as a comment. */
static bool is_ignored_in_names(char c) {
    return c == ' ' || c == '_' || c == '-' || c == '#';
}

bool cell_has_name(seen_item text, const char *name, bool exactly) {
    if (exactly) {
        return text.size == strlen(name) && text_starts_with(text, name);
    }
    const char *at = text.data;
    const char *end = at + text.size;
    for (size_t matched = 0;; matched++) {
        while (at < end && is_ignored_in_names(*at)) {
            at++;
        }
        while (is_ignored_in_names(*name)) {
            name++;
        }
        if (at == end || *name == '\0') {
            return matched > 0 && at == end && *name == '\0';
        }
        if (strncasecmp(at++, name++, 1) != 0) {
            return false;
        }
    }
}

/* Returns how many cells of the line have the field's name, and records the column of the last. */
static size_t find_named_cells(trial *self, seen_item lines, size_t field, bool exactly) {
    cell_cursor cursor = cells_of(lines, self->form);
    size_t matches = 0;
    cell each;
    for (size_t column = 0; cells_next(&cursor, &each); column++) {
        if (cell_has_name(each.text, self->key.names[field], exactly)) {
            self->key.index[field] = column;
            matches++;
        }
    }
    return matches;
}

/* Whether the delimiter leaves some cell with half a pair of quotes. */
static bool cuts_quotes(seen_item lines, dialect form) {
    cell_cursor cursor = cells_of(lines, form);
    for (cell each; form.quote != QUOTE_NONE && cells_next(&cursor, &each);) {
        if (!each.escaped && count_bytes(each.text.data, each.text.size, '"') % 2 != 0) {
            return true;
        }
    }
    return false;
}

static trial try_delimiter(const layout *self, const row_input *input, char delimiter) {
    dialect form = {delimiter, self->form.line_end, self->form.quote};
    trial tried = {.form = form,
                   .row = survey_row(input->lines, form, self->key.index[0]),
                   .key = self->key,
                   .cuts_quotes = cuts_quotes(input->lines, form)};
    for (size_t field = self->key.count; field-- > 0;) {
        const char *name = self->key.names[field];
        if (name == NULL) {
            continue;
        }
        size_t matches = find_named_cells(&tried, input->lines, field, true);
        if (matches == 0) {
            matches = find_named_cells(&tried, input->lines, field, false);
        }
        if (matches == 0) {
            tried.missing_name = name;
        } else if (matches > 1) {
            tried.repeated_name = name;
        }
    }
    tried.has_key = self->key.has_names
                        ? tried.missing_name == NULL
                        : input->wants_hashes && is_infohash(hash_trimmed(tried.row.wanted.text));
    return tried;
}

/* ---- Choosing the delimiter ---- */

/* The delimiters that split a line into several cells, in the order of rule 2. */
typedef struct candidates {
    trial list[DELIMITER_CANDIDATES];
    size_t count;
    bool has_open_quote; /* Under some delimiter, the row goes on past the lines that were read. */
} candidates;

static void find_candidates(const layout *self, const row_input *input, candidates *found) {
    const char *line = input->lines.data;
    size_t size = first_line_size(input->lines, self->form.line_end);
    const char *order =
        count_bytes(line, size, ';') > count_bytes(line, size, ',') ? "\t;,|" : "\t,;|";
    char given[] = {self->given_delimiter, '\0'};
    found->count = 0;
    found->has_open_quote = false;
    for (const char *each = *given != '\0' ? given : order; *each != '\0'; each++) {
        trial tried = try_delimiter(self, input, *each);
        found->has_open_quote |= tried.row.quotes == QUOTE_OPEN;
        if (tried.row.cells == 1) {
            continue;
        }
        size_t place = found->count++;
        for (; place > 0 && found->list[place - 1].cuts_quotes && !tried.cuts_quotes; place--) {
            found->list[place] = found->list[place - 1];
        }
        found->list[place] = tried;
        if (tried.has_key && !tried.cuts_quotes) {
            break; /* No later candidate can come before this one. */
        }
    }
}

/* Applies rule 2. If no candidate gives the line the key, the line may be a single column whose
 * name holds a delimiter; failing that, the first candidate serves to measure the line. */
static trial choose_delimiter(const layout *self, const row_input *input, const candidates *found) {
    for (size_t i = 0; i < found->count; i++) {
        if (found->list[i].has_key) {
            return found->list[i];
        }
    }
    if (self->given_delimiter != 0) {
        return try_delimiter(self, input, self->given_delimiter);
    }
    if (found->count == 0) {
        return try_delimiter(self, input, ',');
    }
    trial unsplit = try_delimiter(self, input, self->form.line_end);
    return self->key.has_names && unsplit.has_key ? unsplit : found->list[0];
}

static const char *plural_name(char delimiter) {
    if (delimiter == '|') {
        return "bars";
    }
    return delimiter == ',' ? "commas" : "semicolons";
}

/* ---- Finding the header ---- */

static record_kind fail_for_missing_column(const layout *self, record *result) {
    seen_item header = without_line_end(self->header.text, self->header.size);
    const char *name = self->missing_name;
    message problem = name != NULL
                          ? message_of("no column is named '%s'", name)
                          : message_of("column %zu holds no infohash", self->key.index[0] + 1);
    const char *advice = name != NULL && strchr(name, ',') != NULL
                             ? "for several columns, repeat --field"
                             : "check --field and --delimiter";
    return FATAL_RECORD(result, "%s in '%.*s'; %s", problem.text,
                        (int)MIN(header.size, MAX_QUOTED_HEADER), (const char *)header.data,
                        advice);
}

/* Makes the line the candidate for the header. Returns false when memory runs out. */
static bool keep_as_header(layout *self, const row_input *input, const trial *line) {
    self->width = line->row.filled;
    self->missing_name = line->missing_name;
    self->hashless_count = 0;
    return text_copy_set(&self->header, (seen_item){input->lines.data, line->row.size});
}

/* Skips a line that stands above the rows, and keeps it if rule 5 would make it the header. With a
 * name in --field, the line that is kept serves only to be quoted if no header comes. */
static record_kind skip_line_above_rows(layout *self, const row_input *input, const trial *line,
                                        record *result) {
    seen_item key_cell = line->row.wanted.text;
    bool says_hash = key_cell.size > 0 && names_hashes(key_cell);
    /* A line with a single cell, such as "List of hashes", is more likely a title than a header. */
    bool labels_column = says_hash && !self->key.has_names && line->row.filled > 1;
    bool is_wider = line->row.filled > self->width && (says_hash || !self->header_names_hashes);
    bool wins_tie = line->row.filled == self->width && labels_column && !self->header_names_hashes;
    if (is_wider || wins_tie) {
        self->header_names_hashes = labels_column;
        if (!keep_as_header(self, input, line)) {
            return FATAL_RECORD(result, "out of memory");
        }
    } else if (!self->key.has_names && !says_hash && !text_starts_with(input->lines, "#")) {
        /* This may be a row with a bad hash, which is decided once a row with a hash has come. */
        self->hashless[self->hashless_count++] =
            (hashless_line){input->line_number, line->row.cells};
    }
    self->lines_above++;
    return self->lines_above > MAX_TITLE_LINES ? fail_for_missing_column(self, result)
                                               : RECORD_SKIPPED;
}

/* Applies rule 4. */
static record_kind read_line_by_name(layout *self, const row_input *input, const trial *line,
                                     record *result) {
    bool is_lone_cell = line->row.filled == 1;
    if (self->stage == LAYOUT_LONE_NAME && (!line->has_key || is_lone_cell)) {
        self->stage = LAYOUT_KNOWN;
        return RECORD_DATA;
    }
    if (!line->has_key) {
        return skip_line_above_rows(self, input, line, result);
    }
    if (line->repeated_name != NULL) {
        return FATAL_RECORD(result, "several columns are named '%s'; give --field a number",
                            line->repeated_name);
    }
    if (!keep_as_header(self, input, line)) {
        return FATAL_RECORD(result, "out of memory");
    }
    self->stage = is_lone_cell ? LAYOUT_LONE_NAME : LAYOUT_KNOWN;
    self->key = line->key;
    self->width = line->row.cells;
    self->form = line->form;
    if (line->row.cells == 1 && self->given_delimiter == 0) {
        self->form.delimiter = self->form.line_end;
    }
    return RECORD_SKIPPED;
}

/* Ends the search of rule 5 at a row. The candidate for the header was only a title if it is
 * narrower than the row. The lines below it were bad rows if they are as wide as the row, or if the
 * header names hashes; otherwise they were more titles. */
static void end_search_at_row(layout *self, const row_survey *row) {
    if (self->width > 0 && (self->width <= self->key.index[0] || self->width < row->filled)) {
        layout_drop_header(self);
        self->header_names_hashes = false;
    }
    size_t bad_rows = 0;
    for (size_t i = 0; i < self->hashless_count; i++) {
        hashless_line line = self->hashless[i];
        if (self->header_names_hashes || (row->cells > 1 && line.cells >= row->cells)) {
            self->hashless[bad_rows++] = line;
        }
    }
    self->hashless_count = bad_rows;
    self->header_names_hashes = false;
    self->width = 0;
    self->lines_above = 0;
}

/* Applies rule 5. A line with something like a hash, though damaged or in another column, is a row.
 * Below such a row, only a comment or a line that names hashes is not a row. */
static record_kind read_hashes_by_number(layout *self, const row_input *input, const trial *line,
                                         record *result) {
    seen_item text = {input->lines.data, line->row.size};
    bool may_be_title = self->stage == LAYOUT_FIRST_ROWS ? names_hashes(text) : !holds_hash(text);
    if (!line->has_key && (may_be_title || text_starts_with(text, "#"))) {
        return skip_line_above_rows(self, input, line, result);
    }
    self->form = line->form;
    self->stage = line->has_key ? LAYOUT_KNOWN : LAYOUT_FIRST_ROWS;
    end_search_at_row(self, &line->row);
    return RECORD_DATA;
}

/* Applies rules 3 and 6. The first row with several cells fixes the delimiter. */
static record_kind read_text_by_number(layout *self, const candidates *found, const trial *line,
                                       record *result) {
    char delimiter = line->form.delimiter;
    const trial *rival = &found->list[1];
    if (found->count > 1 && delimiter != '\t' && rival->cuts_quotes == line->cuts_quotes) {
        return FATAL_RECORD(result,
                            "the line has both %s and %s; say which separates the columns with "
                            "--delimiter",
                            plural_name(delimiter), plural_name(rival->form.delimiter));
    }
    self->form = line->form;
    /* URLs and titles often hold a bar, so a line with bars may as well be a single column. It is
     * taken for one if rows without any delimiter came before it. */
    if (self->given_delimiter == 0 && delimiter == '|' && self->key.count == 1 &&
        self->key.index[0] == 0 && !is_infohash(line->row.wanted.text)) {
        if (self->stage == LAYOUT_ABOVE_ROWS) {
            return FATAL_RECORD(result, "if bars separate the columns, give --delimiter '|'; if "
                                        "there is only one, leave --field out");
        }
        self->form.delimiter = ',';
        return RECORD_DATA;
    }
    bool is_known = self->given_delimiter != 0 || line->row.cells > 1;
    self->stage = is_known ? LAYOUT_KNOWN : LAYOUT_FIRST_ROWS;
    return RECORD_DATA;
}

/* Whether the line is Excel's way to name the delimiter, such as "sep=;". If so, it is obeyed. */
static bool take_sep_line(layout *self, seen_item line) {
    if (line.size != strlen("sep=;") || !text_starts_with(line, "sep=")) {
        return false;
    }
    if (self->given_delimiter == 0) {
        self->form.delimiter = self->given_delimiter = ((const char *)line.data)[line.size - 1];
    }
    return true;
}

static bool underlines_lone_name(const layout *self, seen_item line) {
    border underline;
    return self->stage == LAYOUT_LONE_NAME && border_parse(line, &underline) &&
           border_underlines(&underline, without_line_end(self->header.text, self->header.size));
}

record_kind layout_read_line(layout *self, const row_input *input, record *result) {
    result->size = first_line_size(input->lines, self->form.line_end);
    seen_item first = without_line_end(input->lines.data, result->size);
    if (take_sep_line(self, first) || underlines_lone_name(self, first)) {
        return RECORD_SKIPPED;
    }
    if (self->given_delimiter == 0 && self->stage != LAYOUT_LONE_NAME && is_json_object(first)) {
        return FATAL_RECORD(result, "the line is JSON; give --json, and a member to --field");
    }
    candidates found;
    find_candidates(self, input, &found);
    if (found.has_open_quote && input->may_wait) {
        return RECORD_INCOMPLETE;
    }
    trial line = choose_delimiter(self, input, &found);
    result->size = line.row.size;
    if (line.row.filled == 0) {
        return RECORD_SKIPPED;
    }
    if (self->key.has_names) {
        return read_line_by_name(self, input, &line, result);
    }
    return input->wants_hashes ? read_hashes_by_number(self, input, &line, result)
                               : read_text_by_number(self, &found, &line, result);
}

bool layout_finish(layout *self, record *result) {
    if (self->stage == LAYOUT_KNOWN || self->stage == LAYOUT_LONE_NAME || self->lines_above == 0) {
        return true;
    }
    bool is_only_a_header = !self->key.has_names && self->width > self->key.index[0] &&
                            self->lines_above == 1 &&
                            names_hashes((seen_item){self->header.text, self->header.size});
    if (!is_only_a_header) {
        fail_for_missing_column(self, result);
    }
    return is_only_a_header;
}
