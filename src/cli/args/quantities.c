/* Reads a decimal number, and multiplies it by the unit that follows it. */
#include "args/quantities.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/message.h"

typedef struct unit {
    const char *name;
    double scale;
} unit;

static const unit count_units[] = {{"", 1},    {"k", 1e3},  {"m", 1e6}, {"g", 1e9},
                                   {"b", 1e9}, {"t", 1e12}, {NULL, 0}};

/* K and KiB are binary, and KB is decimal. */
static const unit size_units[] = {
    {"", 1},       {"b", 1},        {"k", 0x1p10},   {"kib", 0x1p10}, {"kb", 1e3},
    {"m", 0x1p20}, {"mib", 0x1p20}, {"mb", 1e6},     {"g", 0x1p30},   {"gib", 0x1p30},
    {"gb", 1e9},   {"t", 0x1p40},   {"tib", 0x1p40}, {"tb", 1e12},    {NULL, 0}};

/* The scale is in milliseconds. */
static const unit time_units[] = {{"d", 864e5}, {"h", 36e5},   {"m", 6e4},   {"s", 1e3},
                                  {"ms", 1},    {"w", 6048e5}, {"min", 6e4}, {NULL, 0}};

/* Reads an unsigned decimal number, and moves `*text` past it. Underscores may group its digits. */
static bool take_number(const char **text, double *number) {
    char digits[64];
    size_t size = 0;
    const char *at = *text;
    for (; *at != '\0' && strchr("0123456789.eE+-_", *at) != NULL; at++) {
        bool is_separator = *at == '_' && size > 0 && isdigit((unsigned char)at[1]);
        if (size == sizeof digits - 1) {
            return false;
        }
        if (!is_separator) {
            digits[size++] = *at;
        }
    }
    digits[size] = '\0';
    char *end = NULL;
    *number = strtod(digits, &end);
    *text = at;
    return size > 0 && *end == '\0' && digits[0] != '-' && digits[0] != '+';
}

/* Reads a number and one of `units`, moves `*text` past them, and gives their product. */
static bool take_quantity(const char **text, const unit *units, double *quantity) {
    if (!take_number(text, quantity)) {
        return false;
    }
    size_t size = strcspn(*text, "0123456789");
    for (; units->name != NULL; units++) {
        if (strlen(units->name) == size && strncasecmp(*text, units->name, size) == 0) {
            *text += size;
            *quantity *= units->scale;
            return true;
        }
    }
    return false;
}

static bool to_integer(double quantity, uint64_t *integer) {
    if (quantity > 0x1p62) {
        return false;
    }
    *integer = (uint64_t)llround(quantity);
    return true;
}

bool parse_count(const char *text, uint64_t *count) {
    double quantity = 0;
    if (!take_quantity(&text, count_units, &quantity) || *text != '\0') {
        return false;
    }
    bool is_whole = fabs(quantity - round(quantity)) <= quantity * 1e-15; /* 1.1k is not exact */
    return is_whole && to_integer(quantity, count);
}

bool parse_size(const char *text, uint64_t *bytes) {
    double quantity = 0;
    return take_quantity(&text, size_units, &quantity) && *text == '\0' &&
           to_integer(quantity, bytes);
}

bool parse_duration(const char *text, uint64_t *ms) {
    double part = 0;
    const char *rest = text;
    if (take_number(&rest, &part) && *rest == '\0') {
        return to_integer(part * 1e3, ms);
    }
    if (strchr(text, 'M') != NULL) {
        return false; /* a capital M could mean months as well as minutes */
    }
    double total = 0;
    do {
        if (!take_quantity(&text, time_units, &part)) {
            return false;
        }
        total += part;
    } while (*text != '\0');
    return to_integer(total, ms);
}

bool parse_rate(const char *text, double *rate) {
    if (!take_number(&text, rate)) {
        return false;
    }
    if (strcmp(text, "%") != 0) {
        return *text == '\0';
    }
    /* The quotient is rounded by way of decimal text, so that 0.07% gives exactly the same double
     * as 0.0007. Filters that were created with the two spellings then match. */
    *rate = strtod(message_of("%.15g", *rate / 100).text, NULL);
    return true;
}
