#include "client/slot.h"

#include <pthread.h>

#include "client/writer.h"

static uint32_t tags[SN_SLOTS]; /* each one more than the tag, so that 0 is unset */

/* CRC-16/XMODEM, a byte at a time. */
static uint16_t slot_of_text(const char *text, size_t size) {
    uint32_t crc = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t top = ((crc >> 8) ^ (uint8_t)text[i]) & 0xff;
        top ^= top >> 4;
        crc = (crc << 8) ^ (top << 12) ^ (top << 5) ^ top;
    }
    return crc % SN_SLOTS;
}

uint16_t sn_key_slot(const char *key, size_t size) {
    const char *open = memchr(key, '{', size);
    const char *close = open != NULL ? memchr(open, '}', size - (size_t)(open - key)) : NULL;
    if (close != NULL && close > open + 1) {
        return slot_of_text(open + 1, (size_t)(close - open - 1));
    }
    return slot_of_text(key, size);
}

static void find_tags(void) {
    for (uint32_t tag = 0, found = 0; found < SN_SLOTS; tag++) {
        char text[20];
        uint32_t *entry = &tags[slot_of_text(text, (size_t)(sn_decimal(text, tag) - text))];
        if (*entry == 0) {
            *entry = tag + 1;
            found++;
        }
    }
}

uint32_t sn_slot_tag(uint16_t slot) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tags);
    return tags[slot] - 1;
}
