/* Reads the rows of a table as records. The first lines of a file go to drawn_table.c, which takes
 * the whole file if it is a drawn table, and otherwise to layout.c, which finds the delimiter and
 * the header. The rows of CSV and TSV are then read here.
 *
 * Without --quote, quotes are read as in CSV. But many files use them as plain text, or escape them
 * with a backslash, so three rules catch the rows that may be meant in another way:
 *
 *   1. If a line is malformed as CSV, but well formed with --quote backslash or --quote none, it is
 *      bad when its key differs between the two readings, and gets a warning when it does not.
 *   2. If a quote takes in a line that is surely another row, the line with the quote is bad. That
 *      is a line with a hash for its key, or a whole row of TSV.
 *   3. If a quote takes in any other line with the table's number of cells, it gets a warning.
 *
 * Every message names the option that settles the matter. A file gets one warning at most. */
#include "input/table.h"

#include "input/hashes.h"

void table_start_file(table *self, const settings *given, const char *file, rejects *bad_lines) {
    layout_drop_header(&self->layout);
    drawn_table_free(&self->drawn);
    self->layout = layout_start(given);
    self->file = file;
    self->has_warned = false;
    self->rejects = bad_lines;
}

void table_free(table *self) {
    layout_drop_header(&self->layout);
    drawn_table_free(&self->drawn);
    free(self->heading.row.text);
}

/* ---- The header ---- */

/* Whether a line repeats the current header, as it does in files that were joined with cat. */
static bool repeats_header(const table *self, const char *line, size_t size) {
    if (self->heading.version == 0) {
        return false;
    }
    seen_item text = without_bom(without_line_end(line, size));
    seen_item header = without_line_end(self->heading.row.text, self->heading.row.size);
    return text.size == header.size && memcmp(text.data, header.data, text.size) == 0;
}

/* Makes the header that the layout has found the one to print. A batch has only one header, so this
 * returns false, and does nothing, if the header is new and `keep_current` is set, as it is while
 * the batch has rows. */
static bool adopt_header(table *self, bool keep_current) {
    text_copy *header = &self->layout.header;
    if (header->text != NULL && !repeats_header(self, header->text, header->size)) {
        if (keep_current) {
            return false;
        }
        free(self->heading.row.text);
        self->heading = (heading){*header, self->heading.version + 1};
        *header = (text_copy){0};
    }
    layout_drop_header(&self->layout);
    return true;
}

/* ---- Ambiguous quotes ---- */

#define NONE_OR_DOUBLE "give --quote none if quotes are plain text, or --quote double"

static void warn_once(table *self, const row_input *input, const char *warning) {
    if (!self->has_warned) {
        say_at(self->file, input->line_number, message_of("warning: %s", warning).text);
        self->has_warned = true;
    }
}

/* Surveys the row that `lines` starts with as it would be read under another --quote. */
static row_survey survey_as(const table *self, seen_item lines, quote_style quote) {
    dialect form = {self->layout.form.delimiter, self->layout.form.line_end, quote};
    return survey_row(lines, form, self->layout.key.index[0]);
}

static bool is_well_quoted(const row_survey *survey) {
    return survey->quotes == QUOTES_CLOSED && !survey->has_text_after_quote;
}

/* Applies rule 1 to a single line. Returns why the line is bad, or NULL. */
static const char *check_other_quoting(table *self, const row_input *input, seen_item line) {
    size_t width = self->layout.width;
    row_survey as_csv = survey_as(self, line, QUOTE_DOUBLE);
    row_survey other;
    const char *problem = NULL;
    if (text_contains(line, "\\\"")) {
        other = survey_as(self, line, QUOTE_BACKSLASH);
        bool has_wrong_width = as_csv.cells != width && as_csv.cells != other.cells;
        if (is_well_quoted(&other) && (!is_well_quoted(&as_csv) || has_wrong_width)) {
            problem = "a quote has a backslash before it; give --quote backslash if that escapes "
                      "it, or --quote double";
        }
    }
    if (problem == NULL && as_csv.quotes == QUOTES_CLOSED && as_csv.cells < width) {
        other = survey_as(self, line, QUOTE_NONE);
        if (other.cells == width) {
            problem = "quotes leave the row short of columns; " NONE_OR_DOUBLE;
        }
    }
    if (problem == NULL) {
        return NULL;
    }
    seen_item key = as_csv.wanted.text;
    if (as_csv.quotes != QUOTES_CLOSED || key.data != other.wanted.text.data ||
        key.size != other.wanted.text.size) {
        return problem;
    }
    warn_once(self, input, problem);
    return NULL;
}

/* Whether any of the lines, with quotes as plain text, has several cells and a hash for its key. */
static bool has_row_with_hash(const table *self, seen_item lines) {
    while (lines.size > 0) {
        row_survey line = survey_as(self, lines, QUOTE_NONE);
        if (line.cells > 1 && is_infohash(line.wanted.text)) {
            return true;
        }
        lines = text_after(lines, line.size);
    }
    return false;
}

/* Applies rules 2 and 3 to a row whose first line ends inside a quote. Returns whether the row is
 * bad. The first line that looks like a row decides, so later input cannot change the answer. */
static bool quote_takes_in_row(table *self, const row_input *input, const row_survey *survey) {
    row_survey first = survey_as(self, input->lines, QUOTE_NONE);
    seen_item below = text_after(input->lines, first.size);
    if (first.cells > 1 && is_infohash(first.wanted.text)) {
        below.size = survey->quotes == QUOTES_CLOSED ? survey->size - first.size : below.size;
        return has_row_with_hash(self, below);
    }
    size_t width = self->layout.width > 0 ? self->layout.width : first.cells;
    if (first.cells < 2 || first.cells < width) {
        return false; /* The first line is no whole row, so the quote is surely meant. */
    }
    for (bool has_quote = false; below.size > 0 && !has_quote;) {
        row_survey line = survey_as(self, below, QUOTE_NONE);
        has_quote = memchr(below.data, '"', line.size) != NULL;
        below = text_after(below, line.size);
        if (line.cells != width || line.wanted.text.size == 0) {
            continue;
        }
        /* Prose in a cell may have commas by chance, but seldom has tabs or a hash. */
        if (!has_quote && (self->layout.form.delimiter == '\t' || is_infohash(line.wanted.text))) {
            return true;
        }
        if (!has_quote || survey->quotes == QUOTES_CLOSED) {
            warn_once(self, input,
                      "a quoted cell takes in a line that could be a row; " NONE_OR_DOUBLE);
        }
        break;
    }
    return false;
}

/* Returns RECORD_DATA if the row's quotes let it be read. If they do not, only the row's first line
 * is bad, and the lines below it are read as rows. */
static record_kind check_quotes(table *self, const row_input *input, const row_survey *survey,
                                record *result) {
    dialect form = self->layout.form;
    bool is_unclosed =
        survey->quotes == QUOTE_STRAY || (survey->quotes == QUOTE_OPEN && !input->may_wait);
    if (form.quote == QUOTE_UNSTATED && memchr(input->lines.data, '"', survey->size) != NULL) {
        seen_item line = {input->lines.data, first_line_size(input->lines, form.line_end)};
        const char *problem = NULL;
        if (survey->cells < self->layout.width || memchr(line.data, '\\', line.size) != NULL) {
            problem = check_other_quoting(self, input, line);
        }
        bool spans_lines = survey->size > line.size || survey->quotes != QUOTES_CLOSED;
        if (problem == NULL &&
            ((spans_lines && quote_takes_in_row(self, input, survey)) || is_unclosed)) {
            problem = "a quote is opened and never closed in its row; " NONE_OR_DOUBLE;
        }
        if (problem != NULL) {
            result->size = line.size;
            return BAD_RECORD(result, "%s", problem);
        }
    }
    if (is_unclosed) {
        return BAD_RECORD(result, "a quote is opened and never closed; give --quote none if "
                                  "quotes are plain text");
    }
    return survey->quotes == QUOTE_OPEN ? RECORD_INCOMPLETE : RECORD_DATA;
}

/* ---- Rows ---- */

/* Puts the cells of the key's columns into `result`, without their escapes. */
static record_kind take_key_cells(const layout *shape, seen_item lines, const row_survey *survey,
                                  record *result) {
    for (size_t field = 0; field < shape->key.count; field++) {
        size_t column = shape->key.index[field];
        if (survey->cells <= column) {
            return BAD_RECORD(result, "the row has no column %zu%s", column + 1,
                              shape->stage == LAYOUT_KNOWN ? "" : "; check --delimiter");
        }
        cell taken = field == 0 ? survey->wanted : survey_row(lines, shape->form, column).wanted;
        result->values[field] = taken.text;
        if (taken.escaped) {
            char *room = record_allocate(result, field, taken.text.size);
            if (room == NULL) {
                return RECORD_FATAL;
            }
            result->values[field] = cell_unescaped(taken, shape->form, room);
        }
    }
    return RECORD_DATA;
}

/* Rejects a key that is empty, or that should be a hash and is nothing like one. */
static record_kind check_key(const layout *shape, const row_input *input, record *result) {
    size_t size = 0;
    for (size_t field = 0; field < shape->key.count; field++) {
        size += result->values[field].size;
    }
    if (size == 0 && shape->key.count > 1) {
        return BAD_RECORD(result, "every column of the key is empty");
    }
    if (size == 0) {
        return BAD_RECORD(result, "column %zu is empty", shape->key.index[0] + 1);
    }
    if (input->wants_hashes && !holds_hash(result->values[0])) {
        return BAD_RECORD(result, "column %zu holds no infohash%s", shape->key.index[0] + 1,
                          shape->stage == LAYOUT_KNOWN ? "" : "; check --field");
    }
    return RECORD_DATA;
}

/* Whether the row is empty, a repeat of the header, a comment among hashes, or the footer that
 * `psql -A` prints. A title may start with '#' or '(' too, so a row that has its hash is kept. */
static bool is_skipped(const table *self, const row_input *input, const row_survey *survey) {
    const char *line = input->lines.data;
    if (survey->filled == 0 || repeats_header(self, line, survey->size)) {
        return true;
    }
    bool is_comment = input->wants_hashes && line[strspn(line, " \t")] == '#';
    /* In a single column of text, a line such as "(2 rows)" may be a value. */
    bool may_be_footer =
        survey->cells == 1 && *line == '(' &&
        (input->wants_hashes || self->layout.form.delimiter == '|' || self->layout.width > 1);
    return (is_comment || (may_be_footer && is_footer(without_line_end(line, survey->size)))) &&
           !holds_hash(survey->wanted.text);
}

/* Reads a row of CSV or TSV. */
static record_kind read_delimited_row(table *self, const row_input *input, record *result) {
    const layout *shape = &self->layout;
    row_survey survey = survey_row(input->lines, shape->form, shape->key.index[0]);
    result->size = survey.size;
    if (input->wants_hashes) {
        survey.wanted.text = hash_trimmed(survey.wanted.text);
    }
    record_kind kind = check_quotes(self, input, &survey, result);
    if (kind != RECORD_INCOMPLETE && result->size == survey.size &&
        is_skipped(self, input, &survey)) {
        return RECORD_SKIPPED;
    }
    if (kind == RECORD_DATA) {
        kind = take_key_cells(shape, input->lines, &survey, result);
    }
    if (kind == RECORD_DATA) {
        kind = check_key(shape, input, result);
    }
    /* An unquoted delimiter moves the key to another column. Only with a hash would that show. */
    if (kind == RECORD_DATA && !input->wants_hashes && shape->width > 0 &&
        survey.filled > shape->width) {
        return BAD_RECORD(result,
                          "the row has %zu columns and the header %zu; quote a cell that holds the "
                          "delimiter",
                          survey.filled, shape->width);
    }
    return kind;
}

/* Reads a line while the layout is not known. RECORD_DATA means that the line is a row. */
static record_kind find_layout(table *self, const row_input *input, record *result) {
    layout *shape = &self->layout;
    record_kind kind = RECORD_DATA;
    if (shape->stage == LAYOUT_ABOVE_ROWS) {
        kind = drawn_table_try_start(&self->drawn, shape, input, result);
    }
    if (kind == RECORD_DATA) {
        kind = layout_read_line(shape, input, result);
    }
    if (kind == RECORD_DATA) {
        for (size_t i = 0; i < shape->hashless_count; i++) {
            reject_line(self->rejects, (position){self->file, shape->hashless[i].number},
                        message_of("column %zu holds no infohash", shape->key.index[0] + 1).text);
        }
        shape->hashless_count = 0;
    }
    return kind;
}

record_kind table_read_row(table *self, const row_input *input, record *result) {
    if (self->layout.stage != LAYOUT_KNOWN) {
        record_kind kind = find_layout(self, input, result);
        if (kind != RECORD_DATA) {
            return kind;
        }
    }
    if (self->layout.header.text != NULL && !adopt_header(self, input->batch_has_rows)) {
        return RECORD_NEXT_BATCH;
    }
    if (!drawn_table_has_started(&self->drawn)) {
        return read_delimited_row(self, input, result);
    }
    record_kind kind = drawn_table_read_row(&self->drawn, &self->layout, input, result);
    return kind == RECORD_DATA ? check_key(&self->layout, input, result) : kind;
}

bool table_finish_file(table *self, record *result) {
    if (!layout_finish(&self->layout, result)) {
        return false;
    }
    /* The header of a file with no rows is printed only if no other header has been. */
    adopt_header(self, self->heading.version > 0);
    self->layout.lines_above = 0;
    return true;
}
