/* Finds infohashes and magnet links in text as people write it. */
#include "input/hashes.h"

#include <ctype.h>
#include <strings.h>
#include <sys/param.h>

enum {
    HASH_LIKE_RUN = 16, /* So many letters and digits in a row may be a damaged hash. */
    SHORTEST_HASH = 32, /* A shorter word in a link's name does not count as a second torrent. */
    LONGEST_BARE_HASH = 70, /* with any prefix, such as "0x" */
    LONGEST_HEADER = 200
};

bool is_infohash(seen_item text) {
    uint8_t infohash[RAW_INFOHASH_SIZE];
    return seen_parse_infohash(text.data, text.size, infohash) == SEEN_OK;
}

bool holds_hash(seen_item text) {
    const unsigned char *bytes = text.data;
    size_t run = 0;
    for (size_t i = 0; i < text.size && run < HASH_LIKE_RUN; i++) {
        run = isalnum(bytes[i]) ? run + 1 : 0;
    }
    return run == HASH_LIKE_RUN || is_infohash(text);
}

/* ---- Trimming ---- */

/* Returns the size of the text before its comment. A comment starts with a '#' at the very start,
 * or with a blank and a '#' after a hash. Any other '#' may be part of a link. */
static size_t size_before_comment(const char *text, size_t size) {
    const char *unsearched = text;
    for (const char *mark = memchr(text, '#', size); mark != NULL;
         mark = memchr(mark + 1, '#', (size_t)(text + size - mark - 1))) {
        seen_item before = {unsearched, (size_t)(mark - unsearched)};
        if (mark > text && !isblank((unsigned char)mark[-1])) {
            continue;
        }
        if (mark == text || holds_hash(before)) {
            return (size_t)(mark - text);
        }
        unsearched = mark;
    }
    return size;
}

/* Trims all that may surround an item, even if it may also be the end of a link's name. */
static seen_item fully_trimmed(seen_item text) {
    text = without_blanks_and_quotes(text);
    text.size = size_before_comment(text.data, text.size);
    return without_blanks_and_quotes(text);
}

/* If the text is a pair of quotes, with at most a comma or a comment after it, returns what stands
 * between the quotes. Otherwise returns all of the text. */
static seen_item unquoted(seen_item text) {
    static const char *const pairs[][2] = {
        {"\"", "\""}, {"'", "'"}, {"`", "`"}, {"\u2018", "\u2019"}, {"\u201c", "\u201d"}};
    const char *start = text.data;
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        size_t quote = strlen(pairs[i][0]);
        if (text.size < 2 * quote || !text_starts_with(text, pairs[i][0])) {
            continue;
        }
        for (size_t at = text.size - quote; at >= quote; at--) {
            if (memcmp(start + at, pairs[i][1], quote) == 0) {
                bool alone = fully_trimmed(text_after(text, at)).size == 0;
                return alone ? without_blanks((seen_item){start + quote, at - quote}) : text;
            }
        }
    }
    return text;
}

seen_item hash_trimmed(seen_item text) {
    seen_item shortest = fully_trimmed(text);
    if (shortest.size == text.size || shortest.size == 0) {
        return shortest;
    }
    seen_item longest = unquoted(without_blanks(text));
    return longest.size > shortest.size && is_infohash(longest) ? longest : shortest;
}

/* ---- Headers ---- */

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
    /* PowerShell underlines its header with dashes. "id" and "key" count only as a whole line. */
    return strspn(line, "-= ") == text.size || strcasecmp(line, "id") == 0 ||
           strcasecmp(line, "key") == 0;
}

/* ---- Keys that the library would wrongly accept ---- */

static bool separates_words(char c) {
    return c == ' ' || c == '\t' || c == '\r' || c == '\n' || c == ',' || c == ';' || c == '|';
}

/* Whether "magnet:", or its percent-encoded form, starts at `at`, with room for a hash after it. */
static bool starts_link(const char *at, const char *end) {
    return (*at == 'm' || *at == 'M') && end - at > SHORTEST_HASH &&
           (at[6] == ':' || at[6] == '%') && strncasecmp(at, "magnet", 6) == 0;
}

static seen_item without_final_punctuation(const char *start, const char *end) {
    while (end > start && ispunct((unsigned char)end[-1])) {
        end--;
    }
    return (seen_item){start, (size_t)(end - start)};
}

/* Whether `text` is a hash or a link, and names another torrent than the raw hash `own`. */
static bool is_other_torrent(seen_item text, const uint8_t *own) {
    uint8_t other[RAW_INFOHASH_SIZE];
    text = without_blanks_and_quotes(text);
    return text.size >= SHORTEST_HASH &&
           seen_parse_infohash(text.data, text.size, other) == SEEN_OK &&
           memcmp(own, other, sizeof other) != 0;
}

/* Whether a second torrent follows a link on its line. The library would not notice, since it takes
 * all after the link's last '=' for a name or a tracker. This walks backwards, and tries each word
 * and each inner link; an inner link is also tried without closing brackets. */
static bool hides_another_torrent(seen_item link) {
    const char *const start = link.data;
    const char *word_end = start + link.size;
    const char *link_end = word_end;
    uint8_t own[RAW_INFOHASH_SIZE];
    bool parsed = false;
    for (const char *at = word_end - 1; at > start; at--) {
        seen_item other;
        seen_item bracketed = {at, 0};
        if (separates_words(*at)) {
            other = (seen_item){at + 1, (size_t)(word_end - at - 1)};
            word_end = at;
        } else if (starts_link(at, link_end)) {
            other = (seen_item){at, (size_t)(link_end - at)};
            bracketed = without_final_punctuation(at, MIN(word_end, link_end));
            link_end = at;
        } else {
            continue;
        }
        if (!parsed && seen_parse_infohash(link.data, link.size, own) != SEEN_OK) {
            return false; /* The library will reject the link, and say why. */
        }
        parsed = true;
        if (is_other_torrent(other, own) || is_other_torrent(bracketed, own)) {
            return true;
        }
    }
    return false;
}

const char *hidden_fault(seen_item key) {
    if (key.size == RAW_INFOHASH_SIZE) {
        return is_infohash(key) ? NULL : seen_last_error();
    }
    return key.size > LONGEST_BARE_HASH && hides_another_torrent(key) ? TWO_TORRENTS : NULL;
}
