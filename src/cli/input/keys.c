/* Makes the key that the filter is asked about, from a line or from the values of a record. A key
 * points into the batch's text wherever it can. Only a key that is not there as it stands, because
 * it had escapes or joins several fields, is copied into the batch's spare room. */
#include "input/keys.h"

#include <ctype.h>

#include "input/border.h"
#include "input/hashes.h"

enum {
    HEX_DIGITS = 40
};

/* ---- Keys from whole lines ---- */

/* Rejects the row at `index` if `key` has a hidden_fault, and returns whether it did. */
static bool reject_if_faulty(const batch *lines, size_t index, seen_item key, rejects *bad_lines) {
    const char *fault = hidden_fault(key);
    if (fault != NULL) {
        reject_row(bad_lines, lines, index, fault);
    }
    return fault != NULL;
}

void keys_from_items(batch *lines, size_t first, bool trim, bool hashes, rejects *bad_lines) {
    size_t kept = first;
    for (size_t i = first; i < lines->count; i++) {
        seen_item key = trim ? without_blanks(lines->keys[i]) : lines->keys[i];
        if (!hashes || !reject_if_faulty(lines, i, key, bad_lines)) {
            lines->rows[kept] = lines->rows[i];
            lines->keys[kept++] = key;
        }
    }
    lines->count = kept;
}

/* A quick test for a key that needs no trimming. As signed bytes, blanks, quotes and all that is
 * not ASCII sort below the digits. A hash in base64 or base32 with a comment may be 40 bytes long
 * too, so this also looks at bytes 28 and 32, where such hashes end. */
static inline bool looks_like_hex(seen_item key) {
    const signed char *text = key.data;
    return key.size == HEX_DIGITS && text[0] >= '0' && text[28] >= '0' && text[32] >= '0' &&
           text[HEX_DIGITS - 1] >= '0';
}

/* Returns the index of the first key from `index` on that fails looks_like_hex. This is the hot
 * loop for a clean list. */
static size_t skip_hex_keys(const batch *lines, size_t index) {
    const seen_item *key = lines->keys + index;
    const seen_item *const end = lines->keys + lines->count;
    while (key < end && looks_like_hex(*key)) {
        key++;
    }
    return (size_t)(key - lines->keys);
}

/* Cuts a row down to `item`, which is a part of its line, by moving the item up against the line
 * end. The row is then printed as a clean list would have it. */
static void narrow_row(batch *lines, size_t index, seen_item item) {
    row *line = &lines->rows[index];
    uint32_t cut = (uint32_t)(lines->keys[index].size - item.size);
    if (cut > 0) {
        *line = (row){line->offset + cut, line->size - cut};
        lines->keys[index] =
            (seen_item){memmove(lines->text + line->offset, item.data, item.size), item.size};
    }
}

/* A list may be a drawn table with one column. After a border or a footer, the next table's header
 * may follow. */
static bool is_border_or_footer(seen_item line) {
    if (line.size == 0 || islower(*(const unsigned char *)line.data)) {
        return false; /* Links get a quick answer. */
    }
    border unused;
    return border_parse(line, &unused) || (is_footer(line) && !holds_hash(line));
}

void keys_from_hash_list(batch *lines, size_t first, bool *is_past_header, rejects *bad_lines) {
    size_t kept = *is_past_header ? skip_hex_keys(lines, first) : first;
    for (size_t i = kept; i < lines->count; i++) {
        seen_item line = lines->keys[i];
        if (!looks_like_hex(line) && is_border_or_footer(line)) {
            *is_past_header = false;
            continue;
        }
        seen_item item = looks_like_hex(line) ? line : hash_trimmed(without_frame(line));
        if (item.size == 0 || (!*is_past_header && names_hashes(item))) {
            continue;
        }
        *is_past_header = true;
        if (reject_if_faulty(lines, i, item, bad_lines)) {
            continue;
        }
        narrow_row(lines, i, item);
        lines->rows[kept] = lines->rows[i];
        lines->keys[kept++] = lines->keys[i];
        if (kept == i + 1) { /* No row has been removed, so clean rows can stay where they are. */
            kept = skip_hex_keys(lines, kept);
            i = kept - 1;
        }
    }
    lines->count = kept;
}

/* ---- Keys from records ---- */

static bool needs_escape(char c) {
    return c == '\t' || c == '\\';
}

/* Returns the size of the key that write_key makes of the values. */
static size_t key_size(const seen_item *values, size_t count) {
    size_t size = count - 1;
    for (size_t i = 0; i < count; i++) {
        size += values[i].size;
        for (size_t at = 0; count > 1 && at < values[i].size; at++) {
            size += needs_escape(((const char *)values[i].data)[at]) ? 1 : 0;
        }
    }
    return size;
}

/* Writes the key. Several values are joined with tabs, so a tab or a backslash within a value is
 * then escaped with a backslash. A single value is copied as it is. */
static void write_key(const seen_item *values, size_t count, char *out) {
    for (size_t i = 0; i < count; i++) {
        if (i > 0) {
            *out++ = '\t';
        }
        for (size_t at = 0; at < values[i].size; at++) {
            char byte = ((const char *)values[i].data)[at];
            if (count > 1 && needs_escape(byte)) {
                *out++ = '\\';
                byte = (char)(byte == '\t' ? 't' : byte);
            }
            *out++ = byte;
        }
    }
}

record_kind keys_add_record(batch *lines, size_t offset, record *parsed, const settings *given,
                            bool hashes) {
    size_t count = given->fields.count;
    if (hashes && count > 1) {
        return FATAL_RECORD(parsed, "the filter holds infohashes, so give one --field");
    }
    for (size_t i = 0; i < count && (given->trim || hashes); i++) {
        seen_item value = parsed->values[i];
        parsed->values[i] = hashes ? hash_trimmed(value) : without_blanks(value);
    }
    seen_item key = parsed->values[0];
    const char *fault = hashes ? hidden_fault(key) : NULL;
    if (fault != NULL) {
        return BAD_RECORD(parsed, "%s", fault);
    }
    bool is_in_text = (uintptr_t)key.data - (uintptr_t)(lines->text + offset) < parsed->size;
    if (count > 1 || !is_in_text) {
        size_t size = key_size(parsed->values, count);
        if (size > MAX_LINE_SIZE) {
            return BAD_RECORD(parsed, "the key is longer than 16 MiB");
        }
        if (!batch_can_spare(lines, size)) {
            return RECORD_NEXT_BATCH;
        }
        char *room = batch_take_spare(lines, size);
        if (room == NULL) {
            return FATAL_RECORD(parsed, "out of memory");
        }
        write_key(parsed->values, count, room);
        key = (seen_item){room, size};
    }
    lines->rows[lines->count] = (row){(uint32_t)offset, (uint32_t)parsed->size};
    lines->keys[lines->count++] = key;
    return RECORD_DATA;
}
