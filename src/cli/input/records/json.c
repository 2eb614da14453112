#include "input/records/json.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yajl/yajl_parse.h>

#include "input/bytes/signature.h"

enum {
    OFF_PATH = -1
};

/* One field, as the parser goes through a line. */
typedef struct search {
    const char *path;
    int size;
    /* For the member in hand at each depth: how much of the path leads to it, with the dot after.
     */
    int matched[MAX_JSON_DEPTH + 1];
    bool found;
} search;

/* One parser takes line after line, since making one costs as much as parsing a line. */
struct json_lines {
    yajl_handle parser;
    size_t count;
    search searches[MAX_FIELDS];

    seen_item line;
    record *result;
    record_kind kind;
    size_t depth;
    size_t objects; /* begun at the top of the line */
};

static int refuse(json_lines *self, phrase fault) {
    self->kind = record_fault(self->result, RECORD_BAD, fault);
    return 0;
}

static bool is_wanted(const json_lines *self, const search *field) {
    return field->matched[self->depth] == field->size + 1;
}

static bool starts_surrogate(const char *at, const char *end, const char *second_digits) {
    return end - at >= 6 && strncasecmp(at, "\\ud", 3) == 0 && strchr(second_digits, at[3]) != NULL;
}

/* The parser makes '?' of half a pair, and drops what follows it, so distinct keys would be one. */
static bool has_half_a_pair(const json_lines *self) {
    const char *line = self->line.data;
    const char *end = line + yajl_get_bytes_consumed(self->parser) - 1;
    const char *at = end - 1;
    while (*at != '"' || at[-1] == '\\') {
        at--;
    }
    for (; at < end; at += *at == '\\' ? 2 : 1) {
        if (starts_surrogate(at, end, "89abAB") && !starts_surrogate(at + 6, end, "cdefCDEF")) {
            return true;
        }
    }
    return false;
}

/* The parser gives a string that had escapes from a buffer of its own. */
static bool is_in_line(const json_lines *self, const void *text) {
    return (uintptr_t)text - (uintptr_t)self->line.data < self->line.size;
}

static int keep(json_lines *self, size_t field, seen_item value, bool is_string) {
    search *wanted = &self->searches[field];
    if (wanted->found) {
        return refuse(self, phrase_of("the line has '%s' twice", wanted->path));
    }
    wanted->found = true;
    self->result->values[field] = value;
    if (!is_string || is_in_line(self, value.data)) {
        return 1;
    }
    if (has_half_a_pair(self)) {
        return refuse(self, phrase_of("'%s' has half of a surrogate pair", wanted->path));
    }
    char *room = record_room(self->result, field, value.size);
    if (room == NULL) {
        self->kind = RECORD_FATAL;
        return 0;
    }
    memcpy(room, value.data, value.size);
    return 1;
}

/* `unfit` says what the value is, if it can be no key. */
static int meet_value(json_lines *self, seen_item value, bool is_string, const char *unfit) {
    if (self->depth == 0) {
        return refuse(self, phrase_of("not JSON Lines: a line must be one object, as from jq -c"));
    }
    for (size_t i = 0; i < self->count; i++) {
        if (!is_wanted(self, &self->searches[i])) {
            continue;
        }
        if (unfit != NULL) {
            return refuse(self, phrase_of("'%s' is %s", self->searches[i].path, unfit));
        }
        if (!keep(self, i, value, is_string)) {
            return 0;
        }
    }
    return 1;
}

static int on_null(void *self) {
    return meet_value(self, (seen_item){0}, false, "null");
}

static int on_boolean(void *self, int value) {
    const char *text = value ? "true" : "false";
    return meet_value(self, (seen_item){text, strlen(text)}, false, NULL);
}

static int on_number(void *self, const char *text, size_t size) {
    return meet_value(self, (seen_item){text, size}, false, NULL);
}

static int on_string(void *self, const unsigned char *text, size_t size) {
    return meet_value(self, (seen_item){text, size}, true, NULL);
}

static int descend(json_lines *self) {
    if (self->depth == MAX_JSON_DEPTH) {
        return refuse(self, phrase_of("the JSON is nested more than %d deep", MAX_JSON_DEPTH));
    }
    self->depth++;
    for (size_t i = 0; i < self->count; i++) {
        self->searches[i].matched[self->depth] = OFF_PATH;
    }
    return 1;
}

static int on_object(void *context) {
    json_lines *self = context;
    bool is_first = self->depth == 0 && self->objects++ == 0;
    return (is_first ||
            meet_value(self, (seen_item){0}, false, "an object; name a member of it")) &&
           descend(self);
}

static int on_array(void *self) {
    return meet_value(self, (seen_item){0}, false, "an array") && descend(self);
}

static int on_end(void *context) {
    json_lines *self = context;
    self->depth--;
    return 1;
}

/* A name may itself hold dots. */
static int on_name(void *context, const unsigned char *name, size_t size) {
    json_lines *self = context;
    for (size_t i = 0; i < self->count; i++) {
        search *field = &self->searches[i];
        int above = field->matched[self->depth - 1];
        bool leads_on = above != OFF_PATH && above + size <= (size_t)field->size &&
                        memcmp(field->path + above, name, size) == 0 &&
                        strchr(".", field->path[above + size]) != NULL;
        field->matched[self->depth] = leads_on ? above + (int)size + 1 : OFF_PATH;
    }
    return 1;
}

static bool prepare(json_lines **slot, const field_list *fields) {
    static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                             .yajl_boolean = on_boolean,
                                             .yajl_number = on_number,
                                             .yajl_string = on_string,
                                             .yajl_map_key = on_name,
                                             .yajl_start_map = on_object,
                                             .yajl_start_array = on_array,
                                             .yajl_end_map = on_end,
                                             .yajl_end_array = on_end};
    if (*slot == NULL && (*slot = calloc(1, sizeof **slot)) == NULL) {
        return false;
    }
    json_lines *self = *slot;
    self->count = fields->count;
    for (size_t i = 0; i < self->count; i++) {
        self->searches[i].path = fields->names[i] + (*fields->names[i] == '.'); /* as jq has it */
        self->searches[i].size = (int)strlen(self->searches[i].path);
    }
    self->parser = yajl_alloc(&callbacks, NULL, self);
    return self->parser != NULL && yajl_config(self->parser, yajl_allow_multiple_values, 1);
}

static void refuse_as_parser_does(json_lines *self) {
    unsigned char *error = yajl_get_error(self->parser, 0, NULL, 0);
    const char *text = error != NULL ? (const char *)error : "";
    refuse(self, phrase_of("bad JSON: %.*s", (int)strcspn(text, "\n"), text));
    yajl_free_error(self->parser, error);
}

/* A token that is still open would run on into the next line. An LF makes an error of it. */
static bool parse(json_lines *self) {
    bool parsed = yajl_parse(self->parser, self->line.data, self->line.size) == yajl_status_ok;
    if (parsed && self->depth > 0) {
        return refuse(self, phrase_of("bad JSON: the object does not end on its line"));
    }
    parsed = parsed && yajl_parse(self->parser, (const unsigned char *)"\n", 1) == yajl_status_ok;
    if (!parsed && self->kind == RECORD_FOUND) {
        refuse_as_parser_does(self);
    }
    return parsed;
}

record_kind json_read_line(json_lines **slot, const field_list *fields, seen_item line,
                           record *found) {
    if ((*slot == NULL || (*slot)->parser == NULL) && !prepare(slot, fields)) {
        return record_fault(found, RECORD_FATAL, phrase_of("out of memory"));
    }
    json_lines *self = *slot;
    size_t mark = size_of_mark(line.data, line.size);
    self->line = (seen_item){(const char *)line.data + mark, line.size - mark};
    self->result = found;
    self->kind = RECORD_FOUND;
    self->depth = self->objects = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->searches[i].found = false;
    }
    if (!parse(self)) {
        yajl_free(self->parser);
        self->parser = NULL;
        return self->kind;
    }
    for (size_t i = 0; i < self->count && self->objects > 0; i++) {
        if (!self->searches[i].found) {
            return record_fault(found, RECORD_BAD,
                                phrase_of("the line has no member '%s'", self->searches[i].path));
        }
    }
    return self->objects > 0 ? RECORD_FOUND : RECORD_IGNORED;
}

void json_lines_free(json_lines *self) {
    if (self != NULL && self->parser != NULL) {
        yajl_free(self->parser);
    }
    free(self);
}

bool is_json_object(seen_item line) {
    /* One with a NaN, or in Latin-1, is still no row of CSV. With a tab, it may be one of TSV. */
    const char *text = line.data;
    if (line.size > 2 && memcmp(text, "{\"", 2) == 0 && text[line.size - 1] == '}' &&
        memchr(text, '\t', line.size) == NULL) {
        return true;
    }
    json_lines *parser = NULL;
    record unused = {0};
    bool is_object = memchr(line.data, '{', line.size) != NULL &&
                     json_read_line(&parser, &(field_list){0}, line, &unused) == RECORD_FOUND;
    json_lines_free(parser);
    return is_object;
}
