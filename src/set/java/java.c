/* Reads and writes the key of the Java RedisBloomFilter class, so that its workers and ours can
 * share it. The key is one string of bits. An item has one bit for each of the class's seeds, which
 * may lie anywhere in the string. An add reads those bits, and then sets them with one BITFIELD if
 * any was clear. The old bits that BITFIELD returns name the winner. */
#include "set/java/java.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

enum {
    ITEMS_PER_COMMAND = 16,
    ITEMS_PER_ROUND_TRIP = 4096,
    BYTES_PER_COUNT = 4 << 20
};

/* The class has no capacity. We report the count at which it reaches this error rate. */
static const double accepted_rate = 0.0001;

typedef struct sn_java {
    sn_set set;
    const sn_address *address;
    sn_client *client;
    uint16_t slot;
    bool created;
    /* The key has no header, so only a fall in its length shows that it was lost and made anew. */
    _Atomic uint64_t length;
    _Atomic uint64_t set_bits; /* as last counted, plus those that this handle has set since */
} sn_java;

/* ---- The class's hash ---- */

/* Decodes one character, and returns its length in bytes, or 0 if it is not valid UTF-8. The C
 * library's decoders will not do, since they depend on the program's locale. */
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

/* Takes one UTF-16 code unit into each seed's hash, in Java's wrapping 32-bit arithmetic. */
static void hash_code_unit(const sn_address *address, uint32_t unit, uint32_t *hashes) {
    for (size_t i = 0; i < address->java_seed_count; i++) {
        hashes[i] = hashes[i] * (uint32_t)address->java_seeds[i] + unit;
    }
}

/* Gives the item's bit offset for each seed. Returns false if the item is not UTF-8, and so is no
 * string that Java could have added. */
static bool find_offsets(const sn_address *address, const seen_item *item, uint32_t *offsets) {
    const uint8_t *bytes = item->data;
    memset(offsets, 0, address->java_seed_count * sizeof *offsets);
    for (size_t at = 0, length; at < item->size; at += length) {
        uint32_t code;
        length = bytes != NULL ? decode_utf8(bytes + at, item->size - at, &code) : 0;
        if (length == 0) {
            return false;
        }
        if (code > 0xffff) { /* two UTF-16 code units */
            hash_code_unit(address, 0xd800 + ((code - 0x10000) >> 10), offsets);
            code = 0xdc00 + (code & 0x3ff);
        }
        hash_code_unit(address, code, offsets);
    }
    for (size_t i = 0; i < address->java_seed_count; i++) {
        offsets[i] &= (uint32_t)(address->java_bits - 1);
    }
    return true;
}

/* ---- The key ---- */

/* Takes a reply to STRLEN, and fails if the key is too long, or shorter than the `known` length
 * from before that command was sent. It remembers any growth. */
static seen_status check_length(sn_java *java, const sn_reply *reply, uint64_t known) {
    const sn_address *address = java->address;
    if (sn_reply_is_error(reply, "WRONGTYPE")) {
        return sn_fail(SEEN_ERR_FORMAT, "%s is not a string, so not a Java filter",
                       java->set.location->display);
    }
    SN_TRY(sn_reply_expect(reply, SN_INTEGER));
    uint64_t length = (uint64_t)reply->integer;
    if (length > sn_divide_up(address->java_bits, 8)) {
        return sn_fail(SEEN_ERR_FORMAT,
                       "%s is longer than %" PRIu64
                       " bits, so not that Java filter: check the key, and bits=",
                       java->set.location->display, address->java_bits);
    }
    if (length < known) {
        return sn_fail(SEEN_ERR_LOST, "%s has lost data: the key %s since it was opened",
                       java->set.location->display,
                       length == 0 ? "was deleted" : "has become shorter");
    }
    /* Another thread may have stored a greater length meanwhile, which must stay. */
    while (length > known && !atomic_compare_exchange_weak(&java->length, &known, length)) {
    }
    return SEEN_OK;
}

static seen_status read_length(sn_java *java) {
    uint64_t known = java->length;
    sn_reply *reply;
    SN_TRY(sn_client_call(java->client, &(sn_exchange){.slot = java->slot}, &reply, "STRLEN %s",
                          java->set.location->name));
    seen_status status = check_length(java, reply, known);
    free(reply);
    return status;
}

/* Counts in ranges, so that no single command holds the server for long. */
static seen_status count_bits(sn_java *java) {
    uint64_t set_bits = 0;
    for (uint64_t at = 0; at < java->length; at += BYTES_PER_COUNT) {
        sn_reply *reply;
        SN_TRY(sn_client_call(java->client, &(sn_exchange){.slot = java->slot}, &reply,
                              "BITCOUNT %s %u %u", java->set.location->name, at,
                              at + BYTES_PER_COUNT - 1));
        seen_status status = sn_reply_expect(reply, SN_INTEGER);
        set_bits += status == SEEN_OK ? (uint64_t)reply->integer : 0;
        free(reply);
        SN_TRY(status);
    }
    java->set_bits = sn_min(set_bits, java->address->java_bits);
    return read_length(java);
}

/* Makes the key at its full length, by adding 0 to its last bit, which harms no other creator's
 * items. The GETRANGE before that refuses a server which cannot hold a string of bits. */
static seen_status create_key(sn_java *java) {
    sn_reply *reply;
    SN_TRY(sn_client_call(java->client, &(sn_exchange){.slot = java->slot}, &reply,
                          "GETRANGE %s 0 0", java->set.location->name));
    seen_status status = sn_reply_check_range(reply);
    free(reply);
    SN_TRY(status);
    SN_TRY(sn_client_call(java->client, &(sn_exchange){.slot = java->slot}, &reply,
                          "BITFIELD %s INCRBY u1 %u 0", java->set.location->name,
                          java->address->java_bits - 1));
    status = sn_reply_expect_integers(reply, 1);
    free(reply);
    java->created = true;
    return status == SEEN_OK ? read_length(java) : status;
}

/* ---- Items ---- */

/* One BITFIELD that reads or sets the bits of a few items. */
typedef struct bits_exchange {
    sn_exchange exchange;
    sn_java *java;
    bool write;
    uint64_t known_length;
    const seen_item *items;
    uint32_t count;
    uint32_t indexes[ITEMS_PER_COMMAND];   /* of the command's items in `items` */
    uint8_t clear_bits[ITEMS_PER_COMMAND]; /* how many of each item's bits were clear */
} bits_exchange;

/* A STRLEN goes with each command, to notice a lost key. It goes before a write, since the write
 * would make the key again. It goes after a read, so that it covers a loss just before the read. */
static void encode(sn_exchange *exchange, sn_writer *writer) {
    bits_exchange *bits = (bits_exchange *)exchange;
    const sn_address *address = bits->java->address;
    size_t fields = bits->count * address->java_seed_count;
    bits->known_length = bits->java->length;
    if (bits->write) {
        sn_write(writer, "STRLEN %s", bits->java->set.location->name);
    }
    sn_write_start(writer, fields * (bits->write ? 4 : 3),
                   bits->write || address->proxy ? "BITFIELD %s" : "BITFIELD_RO %s",
                   bits->java->set.location->name);
    for (uint32_t i = 0; i < bits->count; i++) {
        uint32_t offsets[SN_MAX_JAVA_SEEDS];
        (void)find_offsets(address, &bits->items[bits->indexes[i]], offsets);
        for (size_t seed = 0; seed < address->java_seed_count; seed++) {
            sn_write_bytes(writer, bits->write ? "SET" : "GET", 3);
            SN_WRITE_LITERAL(writer, "$2\r\nu1\r\n");
            sn_write_number(writer, offsets[seed]);
            if (bits->write) {
                sn_write_number(writer, 1);
            }
        }
    }
    if (!bits->write) {
        sn_write(writer, "STRLEN %s", bits->java->set.location->name);
    }
}

static seen_status decode(sn_exchange *exchange, const sn_reply *replies) {
    bits_exchange *bits = (bits_exchange *)exchange;
    size_t seeds = bits->java->address->java_seed_count;
    const sn_reply *second = sn_reply_next(replies);
    const sn_reply *old_bit = bits->write ? second : replies;
    SN_TRY(check_length(bits->java, bits->write ? replies : second, bits->known_length));
    SN_TRY(sn_reply_expect_integers(old_bit++, bits->count * seeds));
    for (uint32_t i = 0; i < bits->count; i++) {
        bits->clear_bits[i] = 0;
        for (size_t seed = 0; seed < seeds; seed++) {
            bits->clear_bits[i] += (old_bit++)->integer == 0;
        }
    }
    return SEEN_OK;
}

/* An item with a clear bit is new, but in the read of an add it stays SEEN_SKIPPED for the
 * write. */
static void give_answers(const bits_exchange *bits, bool add, seen_answer *answers) {
    for (uint32_t i = 0; i < bits->count; i++) {
        seen_answer *answer = &answers[bits->indexes[i]];
        if (bits->exchange.done && bits->clear_bits[i] > 0) {
            *answer = add && !bits->write ? SEEN_SKIPPED : SEEN_NEW;
            bits->java->set_bits += bits->write ? bits->clear_bits[i] : 0;
        } else if (bits->write && bits->exchange.in_doubt) {
            *answer = SEEN_UNKNOWN;
        } else if (bits->exchange.done) {
            *answer = SEEN_OLD;
        }
    }
}

/* Reads or writes the bits of the items that have no answer yet. Each exchange starts as
 * `model`. */
static seen_status run_exchanges(bits_exchange model, size_t count, bool add,
                                 seen_answer *answers) {
    bits_exchange *all = calloc(sn_divide_up(count, ITEMS_PER_COMMAND), sizeof *all);
    if (all == NULL) {
        return sn_out_of_memory();
    }
    size_t used = 0;
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        if (answers[i] != SEEN_SKIPPED) {
            continue;
        }
        if (used == 0 || all[used - 1].count == ITEMS_PER_COMMAND) {
            all[used] = model;
            sn_exchanges_push(&exchanges, &all[used++].exchange);
        }
        all[used - 1].indexes[all[used - 1].count++] = (uint32_t)i;
    }
    seen_status status = sn_client_run(model.java->client, exchanges);
    for (size_t i = 0; i < used; i++) {
        give_answers(&all[i], add, answers);
    }
    free(all);
    return status;
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    static const sn_exchange_ops operations = {encode, decode};
    sn_java *java = (sn_java *)set;
    bool add = request->verb == SEEN_VERB_ADD;
    if (request->verb == SEEN_VERB_FORGET) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "%s cannot forget items, since it has the Java layout, whose bits belong to "
                       "many items",
                       java->set.location->display);
    }
    if (!add && request->verb != SEEN_VERB_CHECK) {
        return sn_foreign_cannot(java->set.location);
    }
    for (size_t done = 0; done < count; done += ITEMS_PER_ROUND_TRIP) {
        size_t piece = sn_min(ITEMS_PER_ROUND_TRIP, count - done);
        for (size_t i = done; i < done + piece; i++) {
            uint32_t offsets[SN_MAX_JAVA_SEEDS];
            answers[i] =
                find_offsets(java->address, &items[i], offsets) ? SEEN_SKIPPED : SEEN_INVALID;
        }
        bits_exchange model = {.exchange = {.ops = &operations, .slot = java->slot},
                               .java = java,
                               .items = items + done};
        SN_TRY(run_exchanges(model, piece, add, answers + done));
        model.write = true;
        SN_TRY(run_exchanges(model, piece, add, answers + done));
    }
    return SEEN_OK;
}

/* The figures are estimated from the share of set bits, as for a classic Bloom filter. */
static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    sn_java *java = (sn_java *)set;
    if (detail != SEEN_DETAIL_CACHED) {
        SN_TRY(count_bits(java));
    }
    double bits = (double)java->address->java_bits;
    double seeds = (double)java->address->java_seed_count;
    double fill = fmin((double)java->set_bits / bits, 1);
    double rate = pow(fill, seeds);
    *info =
        (seen_info){.size = sizeof *info,
                    .flags = (java->created ? SEEN_INFO_CREATED : 0) |
                             (rate > accepted_rate ? SEEN_INFO_OVER_CAPACITY : 0),
                    .capacity = (uint64_t)(-bits / seeds * log1p(-pow(accepted_rate, 1 / seeds))),
                    .error_rate = accepted_rate,
                    .type = SEEN_TYPE_TEXT,
                    .layers = 1,
                    .shards = 1,
                    .bytes = java->length,
                    .items = (uint64_t)(-bits / seeds * log(fmax(1 - fill, 0.5 / bits)) + 0.5),
                    .fill = fill,
                    .current_error_rate = rate,
                    .path = "java"};
    if (each_layer != NULL) {
        each_layer(context, info);
    }
    return SEEN_OK;
}

/* ---- Opening ---- */

static void close_java(sn_set *set) {
    free(set);
}

static seen_status check_options(const sn_location *key, const seen_options *options) {
    if (!key->named) {
        return sn_fail(SEEN_ERR_ARGUMENT, "layout=java needs the key, as in #redis:bloom:filter");
    }
    if (options->capacity != 0 || options->error_rate != 0 || options->window_ms != 0 ||
        options->max_size != 0 || options->expansion != 0 ||
        (options->flags & (SEEN_GROW | SEEN_MIRRORED)) || options->type == SEEN_TYPE_INFOHASH) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "%s has the Java layout, which takes values as typed and has no parameters "
                       "but bits= and seeds=",
                       key->display);
    }
    if (key->place->wait_replicas != 0) {
        return sn_fail(SEEN_ERR_UNSUPPORTED, "the Java layout cannot wait for replicas");
    }
    return SEEN_OK;
}

/* Redisson's filter is a bare string too, but hashes otherwise, so every item would read as new.
 * It keeps its parameters in a hash, whose key is the filter's name, in braces or not, and
 * `suffix`. This fails if that hash is there. If an ACL hides the hash, Redisson's filter goes
 * unnoticed. */
static seen_status refuse_redisson(const sn_location *key, bool braces, const char *suffix) {
    char config[SN_MAX_NAME + sizeof "{}__config"];
    (void)snprintf(config, sizeof config, braces ? "{%s}%s" : "%s%s", key->name, suffix);
    sn_reply *reply;
    SN_TRY(sn_client_call(key->place->client,
                          &(sn_exchange){.slot = sn_key_slot(config, strlen(config))}, &reply,
                          "HEXISTS %s hashIterations", config));
    bool found = reply->type == SN_INTEGER && reply->integer == 1;
    free(reply);
    return found ? sn_fail(SEEN_ERR_FORMAT,
                           "%s is a Redisson filter, as the key %s shows: layout=java hashes "
                           "otherwise, and cannot read it",
                           key->display, config)
                 : SEEN_OK;
}

seen_status sn_java_open(const sn_location *key, const seen_options *options, sn_set **set) {
    static const sn_set_ops operations = {
        .answer = answer, .describe = describe, .close = close_java};
    SN_TRY(check_options(key, options));
    SN_TRY(refuse_redisson(key, strchr(key->name, '{') == NULL, ":config"));
    SN_TRY(refuse_redisson(key, true, "__config")); /* its name in early versions */
    sn_java *java = malloc(sizeof *java);
    if (java == NULL) {
        return sn_out_of_memory();
    }
    *java = (sn_java){.set = {.ops = &operations, .location = key},
                      .address = &key->place->address,
                      .client = key->place->client,
                      .slot = sn_key_slot(key->name, strlen(key->name))};
    *set = &java->set;
    SN_TRY(read_length(java));
    if (java->length > 0) {
        return count_bits(java);
    }
    return (options->flags & SEEN_CREATE)
               ? create_key(java)
               : sn_fail(SEEN_ERR_NOT_FOUND, "there is no filter at %s: the key is missing",
                         key->display);
}
