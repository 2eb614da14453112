/* Parses the single lines of a table that a database's shell, or Markdown, has drawn:
 *
 *    psql        mysql        Markdown     sqlite3
 *
 *    a | b      +---+---+    | a | b |     a  b
 *   ---+---     | a | b |    |---|---|     -  -
 *    1 | 2      +---+---+    | 1 | 2 |     1  2
 *   (1 row)     | 1 | 2 |
 *               +---+---+
 *
 * A "border" is a line of dashes. An "edge" is a position at which two columns meet, or a side of
 * the table. A border has a cross (or a bar, or a gap) at each edge, and so shows where to cut the
 * rows into cells. A table with corners, like mysql's, is "framed". A "footer" is a line such as
 * "(1 row)". Box-drawing characters may stand for the dashes, bars and crosses.
 *
 * Lines are passed here without their line ends. */
#ifndef SEEN_CLI_INPUT_BORDER_H
#define SEEN_CLI_INPUT_BORDER_H

#include "input/text.h"

typedef struct border {
    const char *bar; /* What a row has at each edge, or NULL if that is a space. */
    bool has_left_side;
    bool has_right_side;
    bool has_corners; /* The left side is a cross or a corner, so no row can look like a border. */
    bool is_markdown;
    size_t length; /* in characters */
    size_t columns;
    size_t edge_count;
    size_t *edges;    /* Their positions, in characters. NULL until border_measure. */
    seen_item *parts; /* The text between the edges, in the line that border_cut last cut. */
} border;

/* Returns false if the line is not a border. It allocates nothing. */
bool border_parse(seen_item line, border *found);

/* Whether the border is long enough to underline `header`. If it is not, the line is really a row
 * that has dashes for missing values, such as "-" or "-|-". */
bool border_underlines(const border *self, seen_item header);

/* Prepares the border that was parsed from `line` for cutting rows. Returns false when memory runs
 * out. Either way, call border_free later. */
bool border_measure(border *self, seen_item line);
void border_free(border *self);

/* Cuts a line into cells, which border_cell gives until the next cut. Returns false if the line
 * does not have the border's columns. */
bool border_cut(border *self, seen_item line);

/* Returns a cell, with its padding, of the line that was last cut. */
static inline seen_item border_cell(const border *self, size_t column) {
    return self->parts[self->has_left_side ? column + 1 : column];
}

/* Whether `text` is `length` long in characters, or else in terminal columns. Some shells pad by
 * the one measure and some by the other. */
bool has_length(seen_item text, size_t length);

/* Whether the first character after any spaces is a bar. */
bool starts_with_bar(seen_item line);

/* If the line is a single cell between two bars, returns that cell. Otherwise returns the line. */
seen_item without_frame(seen_item line);

/* Whether the line is a footer of psql or sqlite3, which may draw a table without a frame. */
bool is_unframed_footer(seen_item line);

/* Whether the line is any shell's footer. This includes mysql's "3 rows in set" and "Bye". */
bool is_footer(seen_item line);

#endif
