#include "input/keys/keys.h"

#include <ctype.h>
#include <string.h>

#include "input/keys/hashes.h"
#include "input/keys/trim.h"
#include "input/records/rule.h"

enum {
    HEX_DIGITS = 40
};

void trim_keys(batch *lines, size_t first) {
    for (size_t i = first; i < lines->count; i++) {
        lines->keys[i] = without_blanks(lines->keys[i]);
    }
}

/* Blanks, quotes and all that is not ASCII sort below the digits. Base64 or base32 with a comment
 * may have 40 characters too, so it looks where those end. */
static inline bool looks_like_hex(seen_item key) {
    const signed char *text = key.data;
    return key.size == HEX_DIGITS && text[0] >= '0' && text[28] >= '0' && text[32] >= '0' &&
           text[HEX_DIGITS - 1] >= '0';
}

/* The index of the first key from `index` on that is not plainly 40 digits: the hot loop. */
static size_t skip_plain_hashes(const batch *lines, size_t index) {
    const seen_item *key = lines->keys + index;
    const seen_item *const end = lines->keys + lines->count;
    while (key < end && looks_like_hex(*key)) {
        key++;
    }
    return (size_t)(key - lines->keys);
}

/* The item moves up to its line end, so that the row is printed as a clean list would have it. */
static void narrow_row(batch *lines, size_t index, seen_item item) {
    row *line = &lines->rows[index];
    uint32_t cut = (uint32_t)(lines->keys[index].size - item.size);
    if (cut > 0) {
        *line = (row){line->offset + cut, line->size - cut};
        lines->keys[index] =
            (seen_item){memmove(lines->text + line->offset, item.data, item.size), item.size};
    }
}

static bool is_rejected(const batch *lines, size_t index, seen_item key, rejects *bad_lines) {
    const char *fault = hidden_fault(key);
    if (fault != NULL) {
        reject_row(bad_lines, lines, index, fault);
    }
    return fault != NULL;
}

/* A list may be a table of one column, as a database's shell prints it. A header may follow its
 * frame or its footer, where the next table starts. */
static bool ends_table(seen_item line) {
    if (line.size == 0 || islower(*(const unsigned char *)line.data)) {
        return false; /* a quick answer for links */
    }
    rule found;
    return rule_parse(line, &found) || (is_footer(line) && !holds_hash(line));
}

void tidy_hash_list(batch *lines, size_t first, bool *in_body, rejects *bad_lines) {
    size_t kept = *in_body ? skip_plain_hashes(lines, first) : first;
    for (size_t i = kept; i < lines->count; i++) {
        seen_item line = lines->keys[i];
        if (!looks_like_hex(line) && ends_table(line)) {
            *in_body = false;
            continue;
        }
        seen_item item = looks_like_hex(line) ? line : hash_trimmed(without_frame(line));
        if (item.size == 0 || (!*in_body && names_hashes(item))) {
            continue;
        }
        *in_body = true;
        if (is_rejected(lines, i, item, bad_lines)) {
            continue;
        }
        narrow_row(lines, i, item);
        lines->rows[kept] = lines->rows[i];
        lines->keys[kept++] = lines->keys[i];
        if (kept == i + 1) {
            kept = skip_plain_hashes(lines, kept);
            i = kept - 1;
        }
    }
    lines->count = kept;
}

void reject_hidden_faults(batch *lines, size_t first, rejects *bad_lines) {
    size_t kept = first;
    for (size_t i = first; i < lines->count; i++) {
        if (!is_rejected(lines, i, lines->keys[i], bad_lines)) {
            lines->rows[kept] = lines->rows[i];
            lines->keys[kept++] = lines->keys[i];
        }
    }
    lines->count = kept;
}

/* Several values are parted by tabs, and so their own tabs and backslashes are escaped. Writes to
 * `room` unless it is NULL, and returns the size. */
static size_t join(const seen_item *values, size_t count, char *room) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        const char *text = values[i].data;
        for (size_t at = 0; at < values[i].size; at++) {
            bool escaped = count > 1 && (text[at] == '\t' || text[at] == '\\');
            if (room != NULL) {
                room[size] = '\\';
                room[size + escaped] = (char)(escaped && text[at] == '\t' ? 't' : text[at]);
            }
            size += 1 + escaped;
        }
        if (room != NULL && i + 1 < count) {
            room[size] = '\t';
        }
        size += i + 1 < count;
    }
    return size;
}

record_kind add_record(batch *lines, size_t offset, record *found, const settings *given,
                       bool hashes) {
    size_t count = given->fields.count;
    if (hashes && count > 1) {
        return record_fault(found, RECORD_FATAL,
                            message_of("the filter holds infohashes, so give one --field"));
    }
    for (size_t i = 0; i < count && (given->trim || hashes); i++) {
        found->values[i] = (hashes ? hash_trimmed : without_blanks)(found->values[i]);
    }
    seen_item key = found->values[0];
    const char *fault = hashes ? hidden_fault(key) : NULL;
    if (fault != NULL) {
        return record_fault(found, RECORD_BAD, message_of("%s", fault));
    }
    if (count > 1 || (uintptr_t)key.data - (uintptr_t)(lines->text + offset) >= found->size) {
        size_t size = join(found->values, count, NULL);
        if (size > MAX_LINE_SIZE) {
            return record_fault(found, RECORD_BAD, message_of("the key is longer than 16 MiB"));
        }
        if (!batch_can_spare(lines, size)) {
            return RECORD_DEFERRED;
        }
        char *room = batch_take_spare(lines, size);
        if (room == NULL) {
            return record_fault(found, RECORD_FATAL, message_of("out of memory"));
        }
        key = (seen_item){room, join(found->values, count, room)};
    }
    lines->rows[lines->count] = (row){(uint32_t)offset, (uint32_t)found->size};
    lines->keys[lines->count++] = key;
    return RECORD_FOUND;
}
