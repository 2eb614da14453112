#include "set/java/offsets.h"

#include <string.h>

/* Returns the bytes used, or 0. The C library's decoders depend on the program's locale. */
static size_t decode_utf8(const uint8_t *bytes, size_t size, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = bytes[0];
    if (*code < 0x80) {
        return 1;
    }
    size_t length = (size_t)__builtin_clz(~(*code << 24));
    if (length < 2 || length > 4 || length > size) {
        return 0;
    }
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static void mix(const sn_address *address, uint32_t unit, uint32_t *hashes) {
    for (size_t i = 0; i < address->java_seed_count; i++) {
        hashes[i] = hashes[i] * (uint32_t)address->java_seeds[i] + unit;
    }
}

bool sn_java_offsets(const sn_address *address, const seen_item *item, uint32_t *offsets) {
    const uint8_t *bytes = item->data;
    memset(offsets, 0, address->java_seed_count * sizeof *offsets);
    for (size_t at = 0, length; at < item->size; at += length) {
        uint32_t code;
        length = bytes != NULL ? decode_utf8(bytes + at, item->size - at, &code) : 0;
        if (length == 0) {
            return false;
        }
        if (code > 0xffff) { /* two UTF-16 code units */
            mix(address, 0xd800 + ((code - 0x10000) >> 10), offsets);
            code = 0xdc00 + (code & 0x3ff);
        }
        mix(address, code, offsets);
    }
    for (size_t i = 0; i < address->java_seed_count; i++) {
        offsets[i] &= (uint32_t)(address->java_bits - 1);
    }
    return true;
}
