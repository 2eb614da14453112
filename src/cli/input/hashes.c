#include "input/hashes.h"

#include <ctype.h>
#include <string.h>

#include "input/signature.h"

enum {
    HEX_DIGITS = 40,
    HASH_LIKE_RUN = 16,
    LONGEST_HEADER = 200
};

/* The size of the space, quote or separator that `text` starts or ends with, or 0. */
static size_t wrapping_size(const char *text, size_t size, bool at_end) {
    static const char *const wrappings[] = {
        " ",      "\t",     "\r",     "\"",     "'",      "`",      ",",      ";",
        "\u00a0", "\u200b", "\u3000", "\u2018", "\u2019", "\u201c", "\u201d", UTF8_BOM};
    if (size == 0 || isalnum((unsigned char)text[at_end ? size - 1 : 0])) {
        return 0;
    }
    for (size_t i = 0; i < sizeof wrappings / sizeof *wrappings; i++) {
        size_t length = strlen(wrappings[i]);
        if (length <= size &&
            memcmp(at_end ? text + size - length : text, wrappings[i], length) == 0) {
            return length;
        }
    }
    return 0;
}

bool holds_hash(seen_item text) {
    const unsigned char *bytes = text.data;
    size_t run = 0;
    for (size_t i = 0; i < text.size && run < HASH_LIKE_RUN; i++) {
        run = isalnum(bytes[i]) ? run + 1 : 0;
    }
    return run == HASH_LIKE_RUN;
}

/* After an item, a comment needs a space before it: a link may have a fragment. */
static size_t size_before_comment(const char *text, size_t size) {
    for (const char *mark = memchr(text, '#', size); mark != NULL;
         mark = memchr(mark + 1, '#', (size_t)(text + size - mark - 1))) {
        seen_item before = {text, (size_t)(mark - text)};
        if (mark == text || (isblank((unsigned char)mark[-1]) && holds_hash(before))) {
            return before.size;
        }
    }
    return size;
}

seen_item hash_trimmed(seen_item text) {
    const char *start = text.data;
    size_t size = text.size;
    for (size_t step; (step = wrapping_size(start, size, false)) > 0; size -= step) {
        start += step;
    }
    size = size_before_comment(start, size);
    for (size_t step; (step = wrapping_size(start, size, true)) > 0;) {
        size -= step;
    }
    return (seen_item){start, size};
}

bool names_hashes(seen_item text) {
    static const char *const words[] = {"hash", "magnet", "torrent", "btih", "sha1",
                                        "link", "url",    "uri",     "哈希", "磁力"};
    if (text.size > LONGEST_HEADER || holds_hash(text)) {
        return false;
    }
    char line[LONGEST_HEADER + 1] = {0};
    memcpy(line, text.data, text.size);
    if (strcasestr(line, "magnet:?") != NULL || strcasestr(line, "urn:") != NULL ||
        strstr(line, "://") != NULL) {
        return false;
    }
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strcasestr(line, words[i]) != NULL) {
            return true;
        }
    }
    /* PowerShell underlines its header. The rest are the short names of a key. */
    return strspn(line, "-= ") == text.size || strcasecmp(line, "id") == 0 ||
           strcasecmp(line, "key") == 0;
}

static inline void spoil_if_raw(seen_item *key) {
    if (key->size == RAW_INFOHASH_SIZE) {
        key->size = 0;
    }
}

/* Spaces, quotes, '#' and all that is not ASCII sort below the digits. */
static inline bool has_bare_ends(const signed char *key) {
    return key[0] >= '0' && key[HEX_DIGITS - 1] >= '0';
}

/* The index of the first key from `index` on that is not plainly 40 digits: the hot loop. */
static size_t skip_plain_hashes(const batch *lines, size_t index) {
    const seen_item *key = lines->keys + index;
    const seen_item *const end = lines->keys + lines->count;
    while (key < end && key->size == HEX_DIGITS && has_bare_ends(key->data)) {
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

void tidy_hash_list(batch *lines, size_t first, bool *in_body) {
    size_t kept = *in_body ? skip_plain_hashes(lines, first) : first;
    for (size_t i = kept; i < lines->count; i++) {
        seen_item item = hash_trimmed(lines->keys[i]);
        if (item.size == 0 || (!*in_body && names_hashes(item))) {
            continue;
        }
        *in_body = true;
        narrow_row(lines, i, item);
        spoil_if_raw(&lines->keys[i]);
        lines->rows[kept] = lines->rows[i];
        lines->keys[kept++] = lines->keys[i];
        if (kept == i + 1) {
            kept = skip_plain_hashes(lines, kept);
            i = kept - 1;
        }
    }
    lines->count = kept;
}

void spoil_raw_infohashes(batch *lines, size_t first) {
    for (size_t i = first; i < lines->count; i++) {
        spoil_if_raw(&lines->keys[i]);
    }
}

void find_invalid_infohashes(batch *lines) {
    for (size_t i = 0; i < lines->count; i++) {
        uint8_t infohash[RAW_INFOHASH_SIZE];
        if (lines->answers[i] == SEEN_SKIPPED &&
            seen_parse_infohash(lines->keys[i].data, lines->keys[i].size, infohash) != SEEN_OK) {
            lines->answers[i] = SEEN_INVALID;
        }
    }
}
