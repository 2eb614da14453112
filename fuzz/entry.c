/* A queue's entry, as it comes from a store. One that decodes has sound bodies, and still decodes
 * after each of the rules has changed it. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "queue/entry.h"

static void check_round_trip(const sn_entry *entry) {
    size_t size = sn_entry_size(entry);
    uint8_t *bytes = malloc(size);
    assert(bytes != NULL);
    sn_entry_encode(entry, bytes);
    sn_entry again;
    assert(sn_entry_decode((seen_item){bytes, size}, &again));
    assert(again.state == entry->state && again.kept_count == entry->kept_count);
    for (size_t i = 0; i < again.kept_count; i++) {
        seen_item item;
        seen_item payload;
        assert(sn_body_decode(again.kept[i].body, &item, &payload));
        assert((const uint8_t *)item.data + item.size <= bytes + size);
        assert((const uint8_t *)payload.data + payload.size <= bytes + size);
    }
    (void)sn_entry_rank(&again, SEEN_HOTTEST);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sn_entry entry;
    if (!sn_entry_decode((seen_item){data, size}, &entry)) {
        return 0;
    }
    const seen_terms policy = {.attempts = SEEN_MAX_ATTEMPTS, .backoff_ms = 60000};
    const uint64_t now = UINT64_C(1800000000000000);
    uint8_t body[SN_BODY_HEAD + 2];
    check_round_trip(&entry);
    sn_entry_add_sighting(&entry, sn_body_encode((seen_item){"k", 1}, (seen_item){"p", 1}, body),
                          now);
    sn_entry_start(&entry, 1, now);
    check_round_trip(&entry);
    (void)sn_entry_expire(&entry, &policy, now);
    check_round_trip(&entry);
    return 0;
}
