#include "store/redis/keys.h"

static const char hex_digits[] = "0123456789abcdef";

/* Keys are built by hand, as printf would show in the profile of a batch. */
static char *start_key(const sn_redis *redis, sn_key *key, bool beside_root) {
    char *at = stpcpy(stpcpy(key->text, beside_root ? "seen:{" : "seen:"), redis->name);
    return beside_root ? stpcpy(at, "}") : at;
}

static char *put_hex(char *at, uint64_t value) {
    for (int shift = 60; shift >= 0; shift -= 4) {
        *at++ = hex_digits[(value >> shift) & 15];
    }
    return at;
}

static char *start_own_key(const sn_redis *redis, uint64_t id, sn_key *key, bool beside_root) {
    return stpcpy(put_hex(stpcpy(start_key(redis, key, beside_root), ":"), id), ":");
}

static void end_key(sn_key *key, char *end) {
    *end = '\0';
    key->size = (size_t)(end - key->text);
    key->slot = sn_key_slot(key->text, key->size);
}

static void end_key_in_slot(sn_key *key, char *end, uint16_t slot) {
    end = stpcpy(sn_decimal(stpcpy(end, "{"), sn_slot_tag(slot)), "}");
    key->size = (size_t)(end - key->text);
    key->slot = slot;
}

void sn_key_beside_root(const sn_redis *redis, sn_key *key, const char *suffix) {
    end_key(key, stpcpy(start_key(redis, key, true), suffix));
}

void sn_root_key(const sn_redis *redis, sn_binding binding, sn_key *key) {
    sn_key_beside_root(redis, key, binding == SN_STAGED ? ":spare" : "");
}

/* Half-way round the ring from the root, so that one master does not hold both. */
void sn_anchor_key(const sn_redis *redis, sn_key *key) {
    sn_root_key(redis, SN_LIVE, key);
    uint16_t slot = (key->slot + SN_SLOTS / 2) % SN_SLOTS;
    end_key_in_slot(key, stpcpy(start_key(redis, key, false), ":anchor"), slot);
}

void sn_marks_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_own_key(redis, id, key, true), "marks"));
}

void sn_layer_key(const sn_redis *redis, uint64_t id, uint64_t number, sn_key *key) {
    end_key(key, sn_decimal(stpcpy(start_own_key(redis, id, key, true), "layer:"), number));
}

void sn_hints_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_own_key(redis, id, key, true), "hints"));
}

void sn_fallback_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_own_key(redis, id, key, true), "fallback"));
}

void sn_segment_key(const sn_redis *redis, uint64_t id, uint64_t segment, sn_key *key) {
    end_key(key, sn_decimal(stpcpy(start_own_key(redis, id, key, true), "log:"), segment));
}

void sn_queue_key(const sn_redis *redis, uint64_t id, sn_key *key) {
    end_key(key, stpcpy(start_own_key(redis, id, key, true), "queue"));
}

void sn_folds_key(const sn_redis *redis, sn_key *key) {
    end_key(key, stpcpy(start_own_key(redis, redis->id, key, true), "folds"));
}

void sn_lease_key(const sn_redis *redis, sn_hash hash, sn_key *key) {
    char *at = stpcpy(start_own_key(redis, redis->id, key, true), "lease:");
    end_key(key, put_hex(put_hex(at, hash.place), hash.bits));
}

void sn_key_pattern(const sn_redis *redis, const uint64_t *id, bool beside_root, sn_key *key) {
    char *at = id != NULL ? start_own_key(redis, *id, key, beside_root)
                          : stpcpy(start_key(redis, key, beside_root), ":");
    end_key(key, stpcpy(at, "*"));
}

/* Even steps round the ring, so that each master gets its share. Hashing the names would not. */
uint16_t sn_shard_slot(uint64_t id, const sn_layer *layer, uint32_t shard) {
    uint64_t start = id + layer->number * 10125;
    return (start + (uint64_t)shard * SN_SLOTS / layer->geometry.shards) % SN_SLOTS;
}

void sn_shard_key(const sn_redis *redis, uint64_t id, const sn_layer *layer, uint32_t shard,
                  sn_key *key) {
    char *at = sn_decimal(start_own_key(redis, id, key, false), layer->number);
    at = sn_decimal(stpcpy(at, ":"), shard);
    end_key_in_slot(key, at, sn_shard_slot(id, layer, shard));
}
