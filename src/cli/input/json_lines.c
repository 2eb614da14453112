/* Scans a line of JSON in one pass, and keeps only the members that --field names.
 *
 * A line must have JSON's syntax, but only its key must be valid text or a finite number. Python
 * writes NaN, Infinity, half a surrogate pair and other encodings into members that are never used.
 * The scanner is our own, because no library in Debian 12 accepts such lines and keeps the key as
 * it was written:
 *
 *   json-c     turns all integers past 64 bits into one value, and every half pair into U+FFFD. It
 *              also hides a member that is there twice.
 *   simdjson   refuses a line that is not UTF-8 throughout, and has no static library there.
 *   RapidJSON  refuses half a pair in any member, and was last released in 2016.
 *   Jansson, cJSON and YAJL refuse NaN. jsmn checks little syntax, and decodes no escapes.
 *
 * A take_ function steps past what it names, if that comes next, and returns whether it did. A
 * scan_ or keep_ function returns false after it has set the record's error. */
#include "input/json_lines.h"

#include <ctype.h>

#include "input/text.h"

enum {
    MAX_JSON_DEPTH = 256
};

static const char escape_letters[] = "\"\\/bfnrt";
static const unsigned char escaped_bytes[] = "\"\\/\b\f\n\r\t";

/* For each field, the part of its path, such as "a.b", that is still to be matched. The part is
 * empty at the member that the path names, and NULL within a member that does not lead there. */
typedef struct paths {
    const char *rest[MAX_FIELDS];
} paths;

typedef struct scanner {
    const char *start;
    const char *at;
    const char *end;
    bool double_byte; /* In strings, a byte above 127 and the byte after it are one character. */

    size_t count; /* of fields */
    paths whole;
    bool is_found[MAX_FIELDS];
    record *result;
    record_kind kind; /* of the error that stopped the scan */
} scanner;

/* The text of a string between its quotes, or the whole text of any other value. */
typedef struct token {
    seen_item text;
    bool has_escapes;
    bool is_ascii;
    const char *why_no_key; /* Says what the value is, if it cannot be a key. */
} token;

/* Makes the line a bad record. It always returns false, so that a caller can return its result. */
static bool refuse(scanner *self, message error) {
    self->kind = record_error(self->result, RECORD_BAD, error);
    return false;
}

static bool refuse_syntax(scanner *self, const char *expected) {
    if (self->at >= self->end) {
        return refuse(self, message_of("bad JSON: the object does not end on its line"));
    }
    return refuse(self, message_of("bad JSON: expected %s at byte %zu", expected,
                                   (size_t)(self->at - self->start) + 1));
}

/* ---- Tokens ---- */

/* Returns the next byte, or NUL at the end of the line. */
static char peek(const scanner *self) {
    return (char)(self->at < self->end ? *self->at : '\0');
}

static bool take(scanner *self, char wanted) {
    bool is_there = peek(self) == wanted;
    self->at += is_there ? 1 : 0;
    return is_there;
}

static char peek_past_spaces(scanner *self) {
    char next;
    while ((next = peek(self)) == ' ' || (next >= '\t' && next <= '\r')) {
        self->at++;
    }
    return next;
}

static bool take_past_spaces(scanner *self, char wanted) {
    peek_past_spaces(self);
    return take(self, wanted);
}

static bool take_word(scanner *self, const char *word) {
    size_t size = strlen(word);
    bool is_there = (size_t)(self->end - self->at) >= size && memcmp(self->at, word, size) == 0;
    self->at += is_there ? size : 0;
    return is_there;
}

static bool take_digits(scanner *self) {
    const char *first = self->at;
    while (peek(self) >= '0' && peek(self) <= '9') {
        self->at++;
    }
    return self->at > first;
}

static bool take_number(scanner *self) {
    take(self, '-');
    if (!(take(self, '0') || take_digits(self)) || (take(self, '.') && !take_digits(self))) {
        return false;
    }
    if (take(self, 'e') || take(self, 'E')) {
        if (!take(self, '+')) {
            take(self, '-');
        }
        return take_digits(self);
    }
    return true;
}

/* Returns the byte or UTF-16 code unit of the escape at `*at`, and steps past it. Where there is no
 * valid escape, it returns NOT_A_CHARACTER and does not move. */
static int32_t take_escape(const char **at, const char *end) {
    const char *text = *at;
    if (end - text < 2 || text[0] != '\\') {
        return NOT_A_CHARACTER;
    }
    const char *letter = strchr(escape_letters, text[1]);
    if (letter != NULL && *letter != '\0') {
        *at += 2;
        return escaped_bytes[letter - escape_letters];
    }
    if (text[1] != 'u' || end - text < 6) {
        return NOT_A_CHARACTER;
    }
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        unsigned char digit = (unsigned char)text[i];
        if (!isxdigit(digit)) {
            return NOT_A_CHARACTER;
        }
        unit = unit << 4 | (digit <= '9' ? digit - '0' : tolower(digit) - 'a' + 10);
    }
    *at += 6;
    return unit;
}

/* Skips printable ASCII other than quotes and backslashes. This is the hot loop. */
static const char *skip_plain_text(const char *at, const char *end) {
    while (at < end && (signed char)*at >= ' ' && *at != '"' && *at != '\\') {
        at++;
    }
    return at;
}

/* Scans a string whose opening quote has been taken. */
static bool scan_string(scanner *self, bool double_byte, token *found) {
    *found = (token){.text.data = self->at, .is_ascii = true};
    for (;;) {
        self->at = skip_plain_text(self->at, self->end);
        char next = peek(self);
        if (next == '"') {
            found->text.size = (size_t)(self->at++ - (const char *)found->text.data);
            return true;
        }
        if (next == '\\') {
            found->has_escapes = true;
            if (take_escape(&self->at, self->end) == NOT_A_CHARACTER) {
                return refuse_syntax(self, "a valid escape");
            }
        } else if ((unsigned char)next >= 0x80) {
            found->is_ascii = false;
            self->at++;
            if (double_byte && (unsigned char)peek(self) >= '@') {
                self->at++;
            }
        } else {
            return refuse_syntax(self, "an escape in place of the control character");
        }
    }
}

/* Scans any value but an object or an array. */
static bool scan_scalar(scanner *self, bool double_byte, token *found) {
    if (take(self, '"')) {
        return scan_string(self, double_byte, found);
    }
    const char *first = self->at;
    *found = (token){.is_ascii = true};
    if (!take_number(self)) {
        self->at = first;
        if (take_word(self, "null")) {
            found->why_no_key = "null";
        } else if (take_word(self, "NaN") || take_word(self, "Infinity") ||
                   take_word(self, "-Infinity")) {
            found->why_no_key = "not a finite number";
        } else if (!take_word(self, "true") && !take_word(self, "false")) {
            return refuse_syntax(self, "a value");
        }
    }
    found->text = (seen_item){first, (size_t)(self->at - first)};
    return true;
}

/* Writes up to four bytes for the byte or escaped character at `*at`, and steps past it. Returns
 * the address after those bytes, or NULL for half of a surrogate pair. */
static char *unescape_next(const char **at, const char *end, char *out) {
    int32_t code = take_escape(at, end);
    if (code == NOT_A_CHARACTER) {
        *out = *(*at)++;
        return out + 1;
    }
    if (is_surrogate(code)) {
        int32_t low = take_escape(at, end);
        if (code >= 0xdc00 || low < 0xdc00 || low > 0xdfff) {
            return NULL;
        }
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    return utf8_put(out, code);
}

/* ---- Members ---- */

/* If `path` starts with the member `name`, returns the rest of the path, and otherwise NULL. A name
 * may itself hold dots. */
static const char *path_below(const char *path, const token *name) {
    const char *at = name->text.data;
    const char *end = at + name->text.size;
    while (at < end) {
        char bytes[4];
        const char *bytes_end = unescape_next(&at, end, bytes);
        if (bytes_end == NULL) {
            return NULL;
        }
        for (const char *byte = bytes; byte < bytes_end; byte++) {
            if (*path == '\0' || *path++ != *byte) {
                return NULL;
            }
        }
    }
    return *path == '\0' || *path == '.' ? path : NULL;
}

/* Makes a copy of `text`, with its escapes decoded, the value of `field`. */
static bool keep_unescaped(scanner *self, size_t field, seen_item text) {
    char *const room = record_allocate(self->result, field, text.size);
    if (room == NULL) {
        self->kind = RECORD_FATAL;
        return false;
    }
    const char *at = text.data;
    const char *end = at + text.size;
    char *out = room;
    while (at < end) {
        if ((out = unescape_next(&at, end, out)) == NULL) {
            return refuse(self,
                          message_of("'%s' has half of a surrogate pair", self->whole.rest[field]));
        }
    }
    self->result->values[field].size = (size_t)(out - room);
    return true;
}

/* Makes `value` the value of `field`, if it can be a key and the field has no value yet. */
static bool keep_value(scanner *self, size_t field, const token *value) {
    const char *path = self->whole.rest[field];
    if (value->why_no_key != NULL) {
        return refuse(self, message_of("'%s' is %s", path, value->why_no_key));
    }
    if (self->is_found[field]) {
        return refuse(self, message_of("the line has '%s' twice", path));
    }
    if (!value->is_ascii && !is_utf8(value->text)) {
        return refuse(self, message_of("'%s' is not valid UTF-8", path));
    }
    self->is_found[field] = true;
    self->result->values[field] = value->text;
    return !value->has_escapes || keep_unescaped(self, field, value->text);
}

/* Keeps the value for each field whose path ends here. */
static bool keep_if_wanted(scanner *self, const paths *here, const token *value) {
    for (size_t i = 0; here != NULL && i < self->count; i++) {
        if (here->rest[i] != NULL && *here->rest[i] == '\0' && !keep_value(self, i, value)) {
            return false;
        }
    }
    return true;
}

static bool scan_value(scanner *self, const paths *here, size_t depth);

/* Scans an object whose opening brace has been taken. `here` is NULL if no field's path leads into
 * the object. */
static bool scan_object(scanner *self, const paths *here, size_t depth) {
    if (take_past_spaces(self, '}')) {
        return true;
    }
    do {
        token name;
        if (!take_past_spaces(self, '"')) {
            return refuse_syntax(self, "a name in double quotes");
        }
        if (!scan_string(self, self->double_byte, &name)) {
            return false;
        }
        if (!take_past_spaces(self, ':')) {
            return refuse_syntax(self, "a colon");
        }
        paths below;
        bool leads_on = false;
        for (size_t i = 0; here != NULL && i < self->count; i++) {
            size_t dot = depth > 1 ? 1 : 0; /* Below the top, the path starts with a dot. */
            below.rest[i] = here->rest[i] != NULL ? path_below(here->rest[i] + dot, &name) : NULL;
            leads_on = leads_on || below.rest[i] != NULL;
        }
        if (!scan_value(self, leads_on ? &below : NULL, depth)) {
            return false;
        }
    } while (take_past_spaces(self, ','));
    return take(self, '}') || refuse_syntax(self, "a comma or a closing brace");
}

/* Scans an array whose opening bracket has been taken. No path leads into an array. */
static bool scan_array(scanner *self, size_t depth) {
    if (take_past_spaces(self, ']')) {
        return true;
    }
    do {
        if (!scan_value(self, NULL, depth)) {
            return false;
        }
    } while (take_past_spaces(self, ','));
    return take(self, ']') || refuse_syntax(self, "a comma or a closing bracket");
}

/* Scans any value, and keeps it if a path ends here. `depth` counts the objects and arrays around
 * the value. */
static bool scan_value(scanner *self, const paths *here, size_t depth) {
    char first = peek_past_spaces(self);
    token value;
    if (first != '{' && first != '[') {
        bool double_byte = self->double_byte && here == NULL; /* A key is always UTF-8. */
        return scan_scalar(self, double_byte, &value) && keep_if_wanted(self, here, &value);
    }
    if (depth == MAX_JSON_DEPTH) {
        return refuse(self, message_of("the JSON is nested more than %d deep", MAX_JSON_DEPTH));
    }
    self->at++;
    value = (token){.why_no_key = first == '{' ? "an object; name a member of it" : "an array"};
    return keep_if_wanted(self, here, &value) &&
           (first == '{' ? scan_object(self, here, depth + 1) : scan_array(self, depth + 1));
}

/* ---- Lines ---- */

/* Scans a whole line, which must be blank or be one object with all the fields. */
static record_kind scan_line(const field_list *fields, seen_item line, bool double_byte,
                             record *result) {
    const char *text = line.data;
    scanner self = {.start = text,
                    .at = without_bom(line).data,
                    .end = text + line.size,
                    .double_byte = double_byte,
                    .count = fields->count,
                    .result = result};
    for (size_t i = 0; i < self.count; i++) {
        const char *path = fields->names[i];
        self.whole.rest[i] = *path == '.' ? path + 1 : path; /* Users of jq write ".a.b". */
    }
    bool is_object = take_past_spaces(&self, '{');
    if (is_object && !scan_object(&self, &self.whole, 1)) {
        return self.kind;
    }
    char next = peek_past_spaces(&self);
    if (self.at < self.end) {
        return is_object && next != '{'
                   ? BAD_RECORD(result, "bad JSON: there is more text after the object")
                   : BAD_RECORD(result, "not JSON Lines: a line must be one object, as from jq -c");
    }
    for (size_t i = 0; is_object && i < self.count; i++) {
        if (!self.is_found[i]) {
            return BAD_RECORD(result, "the line has no member '%s'", self.whole.rest[i]);
        }
    }
    return is_object ? RECORD_DATA : RECORD_SKIPPED;
}

record_kind json_read_line(const field_list *fields, seen_item line, record *result) {
    record_kind kind = scan_line(fields, line, false, result);
    if (kind != RECORD_BAD || is_utf8(line)) {
        return kind;
    }
    /* In GBK, Big5 and Shift JIS, the second byte of a character may look like a backslash. So scan
     * again as such text, and report the first error if that fails too. */
    message error = result->error;
    kind = scan_line(fields, line, true, result);
    return kind == RECORD_BAD ? record_error(result, kind, error) : kind;
}

bool is_json_object(seen_item line) {
    /* A damaged object counts too, unless it has a tab and so may be a row of TSV. */
    if (text_starts_with(line, "{\"") && text_ends_with(line, "}") && !text_contains(line, "\t")) {
        return true;
    }
    record unused = {0};
    return json_read_line(&(field_list){0}, line, &unused) == RECORD_DATA;
}
