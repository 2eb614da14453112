/* Parses the spellings of an infohash, which is the identifier of a torrent.
 *
 * A v1 hash has 20 bytes, written in hex, base32 or base64. A v2 hash has 32 bytes, written in hex
 * or base64. Either may stand in a URN or a magnet link. By far the commonest spelling is 40 hex
 * digits, which is decoded first, with SSE2 where the CPU has it. */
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
    V1_BASE64_DIGITS = 27, /* this length and the next exclude the one '=' of padding */
    V2_BASE64_DIGITS = 43,
    NOT_A_DIGIT = 0x100, /* a bit that no digit has, so it survives an OR of many digits */
    MAX_URN = 96 /* longer than any valid URN, so a URN that is cut to this size is still refused */
};

/* The text that is still to be read. */
typedef struct cursor {
    const char *at;
    size_t left;
} cursor;

/* ---- Digits ---- */

/* Returns the value of a hex digit, or NOT_A_DIGIT. */
static unsigned hex_digit(char c) {
    unsigned digit = (unsigned char)c - (unsigned)'0';
    unsigned letter = ((unsigned char)c | 0x20U) - (unsigned)'a';
    /* It uses masks, because the CPU could not predict a branch between digit and letter. */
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
    /* Each character is read both as a digit and as a letter. For a valid character the wrong
     * reading is always over 15, so the minimum is the right reading. */
    __m128i nibbles = _mm_min_epu8(digit, _mm_add_epi8(letter, _mm_set1_epi8(10)));
    __m128i pairs = _mm_srli_epi16(_mm_or_si128(_mm_slli_epi16(nibbles, 12), nibbles), 8);
    _mm_storel_epi64((__m128i *)bytes, _mm_packus_epi16(pairs, pairs));
    return _mm_min_epu8(_mm_subs_epu8(digit, _mm_set1_epi8(9)),
                        _mm_subs_epu8(letter, _mm_set1_epi8(5)));
}

/* Decodes 40 hex digits. */
static inline bool decode_hex(const char *text, uint8_t *infohash) {
    __m128i excess = decode_16_digits(text, infohash);
    excess = _mm_or_si128(excess, decode_16_digits(text + 16, infohash + 8));
    excess = _mm_or_si128(excess, decode_16_digits(text + 24, infohash + 12)); /* redoes 8 digits */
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

/* Accepts both the standard and the URL-safe alphabet. Text without padding must have letters of
 * both cases, or else a long word or a truncated hex hash would pass for base64. */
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
        cases |= 1U << digit / 26; /* bit 0 for upper case, and bit 1 for lower case */
        bits = bits << 6 | (digit < 64 ? digit : digit - 2); /* '-' and '_' stand for '+' and '/' */
        held += 6;
        if (held >= 8 && made < SN_INFOHASH_SIZE) {
            held -= 8;
            infohash[made++] = (uint8_t)(bits >> held);
        }
    }
    /* The last digit has two bits to spare, which a real encoder leaves 0. */
    return (bits & 3) == 0 && (padded || (cases & 3) == 3);
}

/* Keeps the first 20 of the 32 bytes of a v2 hash, as the DHT does. */
static bool decode_v2(cursor hash, uint8_t *infohash) {
    return hash.left == V2_DIGITS && decode_hex_portable(hash.at, infohash) &&
           all_hex(hash.at + V1_DIGITS, V2_DIGITS - V1_DIGITS);
}

static bool decode_v1(cursor hash, uint8_t *infohash) {
    return (hash.left == V1_DIGITS && decode_hex(hash.at, infohash)) ||
           (hash.left == BASE32_DIGITS && decode_base32(hash.at, infohash));
}

/* ---- URNs and magnet links ---- */

/* If `text` starts with `prefix` in either case, steps over it and returns true. `prefix` must be
 * in lower case. strncasecmp is not used, because its result depends on the locale. */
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

/* Like sn_infohash_parse, each parse_ function returns NULL or the reason for its failure. "btih"
 * introduces a v1 hash, and "btmh" a v2 hash. */
static const char *parse_btih(cursor hash, uint8_t *infohash) {
    return decode_v1(hash, infohash) ? NULL : "btih needs 40 hex or 32 base32 digits";
}

static const char *parse_btmh(cursor hash, uint8_t *infohash) {
    if (!skip(&hash, "1220")) {
        return "btmh is not a SHA-256 multihash";
    }
    return decode_v2(hash, infohash) ? NULL : "btmh needs 64 hex digits after 1220";
}

/* What the xt= parameters of a magnet link have said so far about its v1 hash, or about its v2
 * hash. */
typedef struct link_hash {
    bool named;        /* some parameter gave a hash of this version */
    const char *error; /* why the hash cannot be used, or NULL */
    uint8_t infohash[SN_INFOHASH_SIZE];
} link_hash;

/* Records one xt= parameter. A link may repeat its hash, but must not give two different hashes. */
static void record_hash(link_hash *known, const char *error, const uint8_t *infohash) {
    if (error != NULL) {
        known->error = error;
    } else if (!known->named) {
        memcpy(known->infohash, infohash, SN_INFOHASH_SIZE);
    } else if (known->error == NULL && memcmp(known->infohash, infohash, SN_INFOHASH_SIZE) != 0) {
        known->error = "magnet link names two different torrents";
    }
    known->named = true;
}

/* Reads one "name=value" of a magnet link, and ignores all but xt and its numbered forms, like
 * xt.1. */
static void read_parameter(cursor parameter, link_hash *v1, link_hash *v2) {
    while (skip(&parameter, "amp;")) { /* HTML writes "&" as "&amp;", and may do so twice */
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
        record_hash(v1, parse_btih(urn, infohash), infohash);
    } else if (skip(&urn, "urn:btmh:")) {
        record_hash(v2, parse_btmh(urn, infohash), infohash);
    }
}

/* Steps over "magnet:?", which may be percent-encoded. Some programs write slashes after
 * the colon. */
static bool skip_scheme(cursor *link) {
    if (!skip(link, "magnet") || !(skip(link, ":") || skip(link, "%3a"))) {
        return false;
    }
    while (skip(link, "/") || skip(link, "%2f")) {
    }
    return skip(link, "?") || skip(link, "%3f");
}

/* Reads the parameters of a link that was percent-encoded as a whole, as it is inside
 * another URL. */
static void read_encoded_parameters(cursor query, link_hash *v1, link_hash *v2) {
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
    link_hash v1 = {0};
    link_hash v2 = {0};
    while (query.left > 0) {
        cursor part = take_until(&query, '&');
        if (encoded) {
            read_encoded_parameters(part, &v1, &v2);
        } else {
            read_parameter(part, &v1, &v2);
        }
    }
    const link_hash *key = v1.named ? &v1 : &v2; /* a torrent with both hashes is known by v1 */
    memcpy(infohash, key->infohash, SN_INFOHASH_SIZE);
    return key->named ? key->error : "magnet link has no xt=urn:btih or xt=urn:btmh";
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

/* Removes the x'...', \x or 0x with which SQLite, PostgreSQL and MySQL print bytes. Base64 can
 * start with "0x" too, so that prefix is removed only if hex digits follow. */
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

/* Parses every spelling but 40 hex digits. It is not inlined, so that the common spelling needs no
 * stack frame. */
__attribute__((noinline)) static const char *parse_other(cursor text, uint8_t *infohash) {
    cursor query = text;
    if (skip_scheme(&query)) {
        bool encoded = query.at[-1] != '?' || text.at[strlen("magnet")] != ':';
        return parse_magnet(query, encoded, infohash);
    }
    if (skip(&text, "urn:btih:")) {
        return parse_btih(text, infohash);
    }
    if (skip(&text, "urn:btmh:")) {
        return parse_btmh(text, infohash);
    }
    cursor digits = without_hex_prefix(text);
    bool had_prefix = digits.left < text.left;
    bool decoded = had_prefix ? digits.left == V1_DIGITS && decode_hex(digits.at, infohash)
                              : decode_v1(text, infohash) || decode_base64(text, infohash);
    return decoded || decode_v2(digits, infohash) ? NULL : why_not_a_hash(digits);
}

const char *sn_infohash_parse(const char *text, size_t size, uint8_t infohash[SN_INFOHASH_SIZE]) {
    if (size == V1_DIGITS && decode_hex(text, infohash)) {
        return NULL;
    }
    return parse_other((cursor){text, size}, infohash);
}
