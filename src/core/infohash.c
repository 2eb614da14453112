#include "core/infohash.h"

#include <stdbool.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "core/percent.h"

enum {
    BASE32_DIGITS = 32,
    V1_DIGITS = 40,
    V2_DIGITS = 64,
    V1_BASE64_DIGITS = 27, /* each of these is then padded with one '=' */
    V2_BASE64_DIGITS = 43,
    NOT_A_DIGIT = 0x100,
    MAX_URN = 96 /* more than any that we take, so a longer one can be cut and still refused */
};

typedef struct cursor {
    const char *at;
    size_t left;
} cursor;

/* ---- Digits ---- */

static unsigned hex_digit(char c) {
    unsigned digit = (unsigned char)c - (unsigned)'0';
    unsigned letter = ((unsigned char)c | 0x20U) - (unsigned)'a';
    /* Masks, because a branch on digit or letter is a coin toss. */
    unsigned is_digit = 0U - (digit < 10);
    unsigned is_letter = 0U - (letter < 6);
    return (digit & is_digit) | ((letter + 10) & is_letter) |
           (NOT_A_DIGIT & ~(is_digit | is_letter));
}

static bool all_hex(const char *text, size_t size) {
    unsigned flags = 0;
    for (size_t i = 0; i < size; i++) {
        flags |= hex_digit(text[i]);
    }
    return flags < NOT_A_DIGIT;
}

static bool decode_hex_portable(const char *text, uint8_t *infohash) {
    unsigned flags = 0;
    for (size_t i = 0; i < SN_INFOHASH_SIZE; i++) {
        unsigned high = hex_digit(text[2 * i]);
        unsigned low = hex_digit(text[2 * i + 1]);
        flags |= high | low;
        infohash[i] = (uint8_t)(high << 4 | low);
    }
    return flags < NOT_A_DIGIT;
}

#ifdef __SSE2__
/* Decodes 16 digits to 8 bytes, and returns a vector that is zero if all were digits. */
static inline __m128i decode_16_digits(const char *text, uint8_t *bytes) {
    __m128i chars = _mm_loadu_si128((const __m128i *)text);
    __m128i digit = _mm_sub_epi8(chars, _mm_set1_epi8('0'));
    __m128i letter = _mm_sub_epi8(_mm_or_si128(chars, _mm_set1_epi8(0x20)), _mm_set1_epi8('a'));
    /* Of a valid character's two readings, the wrong one is always over 15. */
    __m128i nibbles = _mm_min_epu8(digit, _mm_add_epi8(letter, _mm_set1_epi8(10)));
    __m128i pairs = _mm_srli_epi16(_mm_or_si128(_mm_slli_epi16(nibbles, 12), nibbles), 8);
    _mm_storel_epi64((__m128i *)bytes, _mm_packus_epi16(pairs, pairs));
    return _mm_min_epu8(_mm_subs_epu8(digit, _mm_set1_epi8(9)),
                        _mm_subs_epu8(letter, _mm_set1_epi8(5)));
}

static inline bool decode_hex(const char *text, uint8_t *infohash) {
    __m128i excess = decode_16_digits(text, infohash);
    excess = _mm_or_si128(excess, decode_16_digits(text + 16, infohash + 8));
    excess = _mm_or_si128(excess, decode_16_digits(text + 24, infohash + 12)); /* overlaps */
    return _mm_movemask_epi8(_mm_cmpeq_epi8(excess, _mm_setzero_si128())) == 0xffff;
}
#else
#define decode_hex decode_hex_portable
#endif

static bool decode_base32(const char *text, uint8_t *infohash) {
    uint32_t bits = 0;
    unsigned held = 0;
    for (size_t i = 0; i < BASE32_DIGITS; i++) {
        unsigned letter = ((unsigned char)text[i] | 0x20U) - (unsigned)'a';
        unsigned digit = (unsigned char)text[i] - (unsigned)'2';
        if (letter >= 26 && digit >= 6) {
            return false;
        }
        bits = bits << 5 | (letter < 26 ? letter : digit + 26);
        held += 5;
        if (held >= 8) {
            held -= 8;
            *infohash++ = (uint8_t)(bits >> held);
        }
    }
    return true;
}

/* In either alphabet. Unpadded, it must have both cases, or a word or cut hex digits would pass. */
static bool decode_base64(cursor text, uint8_t *infohash) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_";
    bool padded = text.left > 0 && text.at[text.left - 1] == '=';
    size_t digits = text.left - padded;
    if (digits != V1_BASE64_DIGITS && (digits != V2_BASE64_DIGITS || !padded)) {
        return false;
    }
    uint32_t bits = 0;
    unsigned held = 0;
    unsigned cases = 0;
    for (size_t i = 0, made = 0; i < digits; i++) {
        const char *found = memchr(alphabet, text.at[i], sizeof alphabet - 1);
        if (found == NULL) {
            return false;
        }
        unsigned digit = (unsigned)(found - alphabet);
        cases |= 1U << digit / 26;
        bits = bits << 6 | (digit < 64 ? digit : digit - 2);
        held += 6;
        if (held >= 8 && made < SN_INFOHASH_SIZE) {
            held -= 8;
            infohash[made++] = (uint8_t)(bits >> held);
        }
    }
    return (bits & 3) == 0 && (padded || (cases & 3) == 3);
}

/* The DHT carries a v2 hash as its first 20 bytes. */
static bool decode_v2(cursor hash, uint8_t *infohash) {
    return hash.left == V2_DIGITS && decode_hex_portable(hash.at, infohash) &&
           all_hex(hash.at + V1_DIGITS, V2_DIGITS - V1_DIGITS);
}

static bool decode_v1(cursor hash, uint8_t *infohash) {
    return (hash.left == V1_DIGITS && decode_hex(hash.at, infohash)) ||
           (hash.left == BASE32_DIGITS && decode_base32(hash.at, infohash));
}

/* ---- URNs and magnet links ---- */

/* Steps over the lower-case `prefix`, in either case. strncasecmp would obey the locale. */
static bool skip(cursor *text, const char *prefix) {
    size_t size = strlen(prefix);
    if (text->left < size) {
        return false;
    }
    for (size_t i = 0; i < size; i++) {
        char c = text->at[i];
        if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != prefix[i]) {
            return false;
        }
    }
    text->at += size;
    text->left -= size;
    return true;
}

/* Returns the text before `separator`, or all of it, and steps past both. */
static cursor take_until(cursor *text, char separator) {
    const char *found = memchr(text->at, separator, text->left);
    cursor taken = {text->at, found != NULL ? (size_t)(found - text->at) : text->left};
    size_t step = taken.left + (found != NULL);
    text->at += step;
    text->left -= step;
    return taken;
}

static const char *parse_btih(cursor hash, uint8_t *infohash) {
    return decode_v1(hash, infohash) ? NULL : "btih needs 40 hex or 32 base32 digits";
}

static const char *parse_btmh(cursor hash, uint8_t *infohash) {
    if (!skip(&hash, "1220")) {
        return "btmh is not a SHA-256 multihash";
    }
    return decode_v2(hash, infohash) ? NULL : "btmh needs 64 hex digits after 1220";
}

/* What a link has said so far about its hash of one version. */
typedef struct topic {
    bool named;
    const char *fault;
    uint8_t infohash[SN_INFOHASH_SIZE];
} topic;

static void note_topic(topic *known, const char *fault, const uint8_t *infohash) {
    if (fault != NULL) {
        known->fault = fault;
    } else if (!known->named) {
        memcpy(known->infohash, infohash, SN_INFOHASH_SIZE);
    } else if (known->fault == NULL && memcmp(known->infohash, infohash, SN_INFOHASH_SIZE) != 0) {
        known->fault = "magnet link names two different torrents";
    }
    known->named = true;
}

static void read_parameter(cursor parameter, topic *v1, topic *v2) {
    while (skip(&parameter, "amp;")) { /* copied from HTML, perhaps more than once */
    }
    cursor name = take_until(&parameter, '=');
    if (!skip(&name, "xt") || (name.left > 0 && name.at[0] != '.')) {
        return;
    }
    char buffer[MAX_URN];
    uint8_t infohash[SN_INFOHASH_SIZE];
    cursor value = take_until(&parameter, '#');
    cursor urn = {buffer, sn_percent_decode(value.at, value.left, buffer, sizeof buffer, NULL)};
    if (skip(&urn, "urn:btih:")) {
        note_topic(v1, parse_btih(urn, infohash), infohash);
    } else if (skip(&urn, "urn:btmh:")) {
        note_topic(v2, parse_btmh(urn, infohash), infohash);
    }
}

/* Steps to the query. Some programs write slashes after the colon. */
static bool skip_scheme(cursor *link) {
    if (!skip(link, "magnet") || !(skip(link, ":") || skip(link, "%3a"))) {
        return false;
    }
    while (skip(link, "/") || skip(link, "%2f")) {
    }
    return skip(link, "?") || skip(link, "%3f");
}

/* Of a link that was percent-encoded whole, as within another URL. */
static void read_encoded_parameters(cursor query, topic *v1, topic *v2) {
    while (query.left > 0) {
        const char *end = memmem(query.at, query.left, "%26", 3);
        size_t size = end != NULL ? (size_t)(end - query.at) : query.left;
        char buffer[2 * MAX_URN];
        cursor decoded = {buffer, sn_percent_decode(query.at, size, buffer, sizeof buffer, NULL)};
        read_parameter(decoded, v1, v2);
        query = (cursor){query.at + size, query.left - size};
        skip(&query, "%26");
    }
}

static const char *parse_magnet(cursor query, bool encoded, uint8_t *infohash) {
    topic v1 = {0};
    topic v2 = {0};
    while (query.left > 0) {
        (encoded ? read_encoded_parameters : read_parameter)(take_until(&query, '&'), &v1, &v2);
    }
    const topic *key = v1.named ? &v1 : &v2; /* a hybrid torrent goes by its v1 hash */
    memcpy(infohash, key->infohash, SN_INFOHASH_SIZE);
    return key->named ? key->fault : "magnet link has no xt=urn:btih or xt=urn:btmh";
}

/* ---- Any spelling ---- */

static const char *why_not_a_hash(cursor text) {
    if (text.left == 0) {
        return "empty, not an infohash";
    }
    if (all_hex(text.at, text.left)) {
        return text.left == BASE32_DIGITS ? "32 hex digits: an MD5, not an infohash"
                                          : "wrong length: an infohash has 40 or 64 hex digits";
    }
    if (text.left == V1_DIGITS || text.left == V2_DIGITS) {
        return "not an infohash: a character is not a hex digit";
    }
    if (text.left == BASE32_DIGITS) {
        return "not an infohash: a character is not a base32 digit";
    }
    return "not an infohash or a magnet link";
}

/* As PostgreSQL, MySQL and SQLite print bytes. Base64 may start with "0x" too. */
static cursor without_hex_prefix(cursor text) {
    cursor digits = text;
    if (skip(&digits, "x'") && digits.left > 0 && digits.at[digits.left - 1] == '\'') {
        return (cursor){digits.at, digits.left - 1};
    }
    digits = text;
    bool prefixed = skip(&digits, "\\x") || skip(&digits, "\\\\x") ||
                    (skip(&digits, "0x") && all_hex(digits.at, digits.left));
    return prefixed ? digits : text;
}

/* Kept out of line, so that the common spelling needs no stack frame. */
__attribute__((noinline)) static const char *parse_other(cursor text, uint8_t *infohash) {
    cursor query = text;
    if (skip_scheme(&query)) {
        return parse_magnet(query, query.at[-1] != '?' || text.at[strlen("magnet")] != ':',
                            infohash);
    }
    if (skip(&text, "urn:btih:")) {
        return parse_btih(text, infohash);
    }
    if (skip(&text, "urn:btmh:")) {
        return parse_btmh(text, infohash);
    }
    cursor digits = without_hex_prefix(text);
    bool decoded = digits.left < text.left
                       ? digits.left == V1_DIGITS && decode_hex(digits.at, infohash)
                       : decode_v1(text, infohash) || decode_base64(text, infohash);
    return decoded || decode_v2(digits, infohash) ? NULL : why_not_a_hash(digits);
}

const char *sn_infohash_parse(const char *text, size_t size, uint8_t infohash[SN_INFOHASH_SIZE]) {
    if (size == V1_DIGITS && decode_hex(text, infohash)) {
        return NULL;
    }
    return parse_other((cursor){text, size}, infohash);
}
