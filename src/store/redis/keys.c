/* Builds the names of a filter's keys. It does so by hand, because printf would show in the profile
 * of a batch. Each helper writes a part of a name, and returns the end of what it wrote. */
#include "store/redis/keys.h"

#include "store/log.h"

static char *put_hex(char *at, uint64_t value) {
    static const char digits[] = "0123456789abcdef";
    for (int shift = 60; shift >= 0; shift -= 4) {
        *at++ = digits[(value >> shift) & 15];
    }
    return at;
}

/* Writes "seen:{NAME}" for a key beside the root, and otherwise "seen:NAME". */
static char *start_key(const sn_redis *redis, sn_key *key, bool beside_root) {
    char *at = stpcpy(stpcpy(key->text, beside_root ? "seen:{" : "seen:"), redis->name);
    return beside_root ? stpcpy(at, "}") : at;
}

/* Writes the same, and then ":ID:". */
static char *start_key_with_id(const sn_redis *redis, uint64_t id, sn_key *key, bool beside_root) {
    char *at = stpcpy(start_key(redis, key, beside_root), ":");
    return stpcpy(put_hex(at, id), ":");
}

static void end_key(sn_key *key, char *end) {
    *end = '\0';
    key->size = (size_t)(end - key->text);
    key->slot = sn_key_slot(key->text, key->size);
}

/* Ends the key with a hash tag that puts it in `slot`. */
static void end_key_in_slot(sn_key *key, char *end, uint16_t slot) {
    end = stpcpy(sn_decimal(stpcpy(end, "{"), sn_slot_tag(slot)), "}");
    key->size = (size_t)(end - key->text);
    key->slot = slot;
}

/* ---- Keys with no id, which every filter of the name uses ---- */

void sn_root_key(const sn_redis *redis, sn_binding binding, sn_key *key) {
    end_key(key, stpcpy(start_key(redis, key, true), binding == SN_STAGED ? ":spare" : ""));
}

uint16_t sn_root_slot(const sn_redis *redis) {
    sn_key root;
    sn_root_key(redis, SN_LIVE, &root);
    return root.slot;
}

/* The anchor's slot is as far from the root's as can be, so that one master seldom holds both. */
void sn_anchor_key(const sn_redis *redis, sn_key *key) {
    uint16_t slot = (sn_root_slot(redis) + SN_SLOTS / 2) % SN_SLOTS;
    end_key_in_slot(key, stpcpy(start_key(redis, key, false), ":anchor"), slot);
}

void sn_clock_key(const sn_redis *redis, sn_key *key) {
    end_key(key, stpcpy(start_key(redis, key, true), ":clock"));
}

/* ---- One filter's keys beside the root ---- */

void sn_marks_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, id, key, true), "marks"));
}

void sn_hints_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, id, key, true), "hints"));
}

void sn_layer_key(const sn_redis *redis, uint64_t id, uint64_t number, sn_key *key) {
    end_key(key, sn_decimal(stpcpy(start_key_with_id(redis, id, key, true), "layer:"), number));
}

void sn_fallback_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, id, key, true), "fallback"));
}

void sn_log_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, id, key, true), "log"));
}

void sn_manifest_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, id, key, true), "manifest"));
}

void sn_segment_key(const sn_redis *redis, uint64_t id, uint64_t segment, sn_key *key) {
    end_key(key, sn_decimal(stpcpy(start_key_with_id(redis, id, key, true), "log:"), segment));
}

void sn_progress_key(const sn_redis *redis, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, redis->id, key, true), "folds"));
}

void sn_queue_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_key_with_id(redis, id, key, true), "queue"));
}

void sn_lease_key(const sn_redis *redis, sn_hash hash, sn_key *key) {
    char *at = stpcpy(start_key_with_id(redis, redis->id, key, true), "lease:");
    end_key(key, put_hex(put_hex(at, hash.place), hash.bits));
}

/* ---- Shards and sectors ---- */

/* A layer's shards lie at even steps through the slots, so that each master gets its share. Hashing
 * their names would spread them unevenly. Each layer starts at another slot. */
uint16_t sn_shard_slot(uint64_t id, const sn_layer *layer, uint32_t shard) {
    enum {
        LAYER_STEP = 10125 /* SN_SLOTS over the golden ratio, which keeps the starts far apart */
    };
    uint64_t start = id + layer->number * LAYER_STEP;
    return (start + (uint64_t)shard * SN_SLOTS / layer->geometry.shards) % SN_SLOTS;
}

void sn_shard_key(const sn_redis *redis, uint64_t id, const sn_layer *layer, uint32_t shard,
                  sn_key *key) {
    char *at = sn_decimal(start_key_with_id(redis, id, key, false), layer->number);
    at = sn_decimal(stpcpy(at, ":"), shard);
    end_key_in_slot(key, at, sn_shard_slot(id, layer, shard));
}

/* The sectors lie at even steps through the slots too. */
void sn_sector_key(const sn_redis *redis, uint64_t id, uint32_t sector, sn_key *key) {
    char *at = sn_decimal(stpcpy(start_key_with_id(redis, id, key, false), "sector:"), sector);
    end_key_in_slot(key, at, (id + (uint64_t)sector * SN_SLOTS / SN_SECTORS) % SN_SLOTS);
}

/* ---- Patterns ---- */

void sn_key_pattern(const sn_redis *redis, const uint64_t *id, bool beside_root, sn_key *key) {
    char *at = id != NULL ? start_key_with_id(redis, *id, key, beside_root)
                          : stpcpy(start_key(redis, key, beside_root), ":");
    end_key(key, stpcpy(at, "*"));
}
