#include "input/records/columns.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "input/keys/hashes.h"
#include "input/lines.h"

columns columns_of(const field_list *fields) {
    columns self = {.count = fields->count};
    for (size_t i = 0; i < self.count; i++) {
        const char *name = fields->names[i];
        if (name[strspn(name, "0123456789")] == '\0') {
            self.at[i] = strtoull(name, NULL, 10) - 1;
        } else {
            self.names[i] = name;
            self.any_named = true;
        }
    }
    return self;
}

static bool is_word_break(char c) {
    return c == ' ' || c == '_' || c == '-' || c == '#'; /* a header may be written as a comment */
}

bool is_named(seen_item text, const char *name, bool exactly) {
    const char *at = text.data;
    const char *end = at + text.size;
    if (exactly) {
        return text.size == strlen(name) && memcmp(at, name, text.size) == 0;
    }
    for (bool any = false;; any = true) {
        while (at < end && is_word_break(*at)) {
            at++;
        }
        while (is_word_break(*name)) {
            name++;
        }
        if (at == end || *name == '\0') {
            return any && at == end && *name == '\0';
        }
        if (strncasecmp(at++, name++, 1) != 0) {
            return false;
        }
    }
}

/* Returns how many cells have the field's name. */
static size_t find_name(reading *way, seen_item lines, size_t field, bool exactly) {
    cell_cursor cursor = cells_of(lines, way->form);
    size_t matches = 0;
    cell found;
    for (size_t column = 0; cells_next(&cursor, &found); column++) {
        if (is_named(found.text, way->found.names[field], exactly)) {
            way->found.at[field] = column;
            matches++;
        }
    }
    return matches;
}

/* Whether some cell is left with half a pair of quotes. */
static bool tears_quotes(seen_item lines, dialect form) {
    if (form.quote == QUOTE_NONE) {
        return false;
    }
    cell_cursor cursor = cells_of(lines, form);
    size_t quotes = 0;
    for (cell found; quotes % 2 == 0 && cells_next(&cursor, &found);) {
        quotes = found.escaped ? 0 : count_bytes(found.text.data, found.text.size, '"');
    }
    return quotes % 2 != 0;
}

reading read_as(seen_item lines, dialect form, const columns *wanted, bool hashes) {
    reading way = {.form = form,
                   .survey = survey_row(lines, form, wanted->at[0]),
                   .found = *wanted,
                   .tears_quotes = tears_quotes(lines, form)};
    for (size_t i = wanted->count; i-- > 0;) {
        if (wanted->names[i] != NULL) {
            size_t matches = find_name(&way, lines, i, true);
            matches = matches > 0 ? matches : find_name(&way, lines, i, false);
            way.missing = matches == 0 ? wanted->names[i] : way.missing;
            way.twice = matches > 1 ? wanted->names[i] : way.twice;
        }
    }
    way.fits = wanted->any_named ? way.missing == NULL
                                 : hashes && is_infohash(hash_trimmed(way.survey.wanted.text));
    return way;
}
