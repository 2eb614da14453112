#include "run/split.h"

#include <stdlib.h>
#include <string.h>

#include "input/keys/hashes.h"
#include "input/records/cells.h"

/* The NUL ends the row, so that a cell may hold a newline. */
static cell_cursor cells_by(seen_item line, dialect form) {
    return cells_of((seen_item){line.data, line.size + 1}, form);
}

/* A key of several fields has a tab after the first. */
static bool starts_key(seen_item text, seen_item key) {
    return text.size <= key.size && memcmp(text.data, key.data, text.size) == 0 &&
           (text.size == key.size || ((const char *)key.data)[text.size] == '\t');
}

static bool sets_key_apart(seen_item line, seen_item key, dialect form, char *room) {
    cell_cursor cursor = cells_by(line, form);
    bool has_key = false;
    size_t count = 0;
    for (cell found; cells_next(&cursor, &found); count++) {
        seen_item text = found.escaped ? cell_unescaped(found, form, room) : found.text;
        has_key = has_key || starts_key(text, key) || starts_key(hash_trimmed(text), key);
    }
    return has_key && count > 1;
}

/* The queue keeps no delimiter, but a key that --field chose is one of the cells. */
static char find_delimiter(seen_item line, seen_item key, quote_style quote, char *room) {
    for (const char *each = "\t,; |:=/\\!#$%&()*+-.<>?@[]^_`{}~"; *each != '\0'; each++) {
        if (sets_key_apart(line, key, (dialect){*each, '\0', quote}, room)) {
            return *each;
        }
    }
    return memchr(line.data, '\t', line.size) != NULL ? '\t' : ' ';
}

char **split_row(seen_item line, seen_item key, char delimiter, quote_style quote) {
    size_t most = line.size + 2;
    char **cells = calloc(most, sizeof *cells + 1);
    if (cells == NULL) {
        return NULL;
    }
    char *room = (char *)(cells + most);
    if (delimiter == 0) {
        delimiter = find_delimiter(line, key, quote, room);
    }
    dialect form = {delimiter, '\0', quote};
    cell_cursor cursor = cells_by(line, form);
    size_t count = 0;
    for (cell found; cells_next(&cursor, &found);) {
        seen_item text = found.escaped ? cell_unescaped(found, form, room) : found.text;
        if (delimiter == ' ' && count > 0 && text.data == cursor.end - 1) {
            break; /* spaces at the end start no cell */
        }
        cells[count++] = memmove(room, text.data, text.size);
        room[text.size] = '\0';
        room += text.size + 1;
    }
    return cells;
}
