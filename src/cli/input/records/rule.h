/* The lines of a table as a database's shell draws it. The rule under the header shows where the
 * columns are:
 *
 *    a | b      +---+---+    | a | b |    a  b
 *   ---+---     | a | b |    |---|---|    -  -
 *    1 | 2      +---+---+    | 1 | 2 |    1  2
 *   (1 row)     | 1 | 2 |
 *               +---+---+
 *
 * Box-drawing characters may stand for the dashes, bars and crosses. Lines here have no line end.
 */
#ifndef SEEN_CLI_INPUT_RECORDS_RULE_H
#define SEEN_CLI_INPUT_RECORDS_RULE_H

#include <stdbool.h>

#include "seen.h"

/* An edge is where two columns meet, or a side of the frame. Positions count characters. */
typedef struct rule {
    const char *bar; /* what a row has at each edge; NULL if that is a space */
    bool has_left_side;
    bool has_right_side;
    bool has_corners; /* the left side is a cross or a corner, so no row can look like the rule */
    bool is_markdown;
    size_t length;
    size_t columns;
    size_t edge_count;
    size_t *edges;    /* NULL until rule_measure */
    seen_item *parts; /* of the last line that was cut: the text around each edge */
} rule;

/* False if the line is no rule. */
bool rule_parse(seen_item line, rule *found);

/* Whether a parsed rule is long enough for the header above it. If not, the line is a row with
 * dashes for its missing values, such as "-" or "-|-". */
bool rule_underlines(const rule *self, seen_item header);

/* Prepares a parsed rule for cutting. False when out of memory. */
bool rule_measure(rule *self, seen_item line);
void rule_free(rule *self);

/* Cuts a line into its cells. False if it does not have the rule's columns. */
bool rule_cut(const rule *self, seen_item line);

/* A cell of the line that was last cut, with its padding. */
static inline seen_item rule_cell(const rule *self, size_t column) {
    return self->parts[column + self->has_left_side];
}

/* Whether the text takes `length` places. Shells count either characters or terminal columns. */
bool has_length(seen_item text, size_t length);

seen_item without_spaces(seen_item text);
bool starts_with_bar(seen_item line);

/* Whether this is what a shell prints below a table, such as "(3 rows)" or "3 rows in set". */
bool is_footer(seen_item line);

/* The same for the footers of shells that may draw no frame, which leaves out MySQL's "Bye". */
bool is_unframed_footer(seen_item line);

/* The cell of a line with one column between two bars; any other line as it is. */
seen_item without_frame(seen_item line);

#endif
