/* The peers that live in Redis, through hiredis. Their address is a port on the loopback. */
#include "driver.h"

#include <hiredis/hiredis.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define KEY "bench"

enum {
    /* A batch is sent in pieces, so that the server works on one while the next is encoded. */
    PIECE = 250,
    LONG_PIECE = 1000,        /* a little faster, where a batch has many */
    FIRST_CAPACITY = 1000000, /* from which RedisBloom grows, if no capacity is given */
    BITS_SET = 7,
    BITS_PER_ITEM = 21, /* the room that seen takes */
    BITFIELD_WORDS = 2 + 4 * BITS_SET
};

typedef struct connection {
    redisContext *redis;
    uint64_t bits; /* in the hand-made bitmap */
} connection;

/* ---- Commands and pipelines ---- */

static redisReply *checked(const connection *to, void *answer) {
    redisReply *reply = answer;
    if (reply == NULL) {
        die("Redis", to->redis->errstr);
    }
    if (reply->type == REDIS_REPLY_ERROR) {
        die("Redis", reply->str);
    }
    return reply;
}

static long long integer(const connection *to, void *answer) {
    long long value = checked(to, answer)->integer;
    freeReplyObject(answer);
    return value;
}

static void *connect_to(const char *port, const seen_options *options) {
    connection *to = allocate(1, sizeof *to);
    to->redis = redisConnect("127.0.0.1", (int)strtol(port, NULL, 10));
    if (to->redis == NULL || to->redis->err != 0) {
        die("Redis", "cannot connect");
    }
    to->bits = options->capacity * BITS_PER_ITEM;
    return to;
}

static void disconnect(void *handle) {
    redisFree(((connection *)handle)->redis);
    free(handle);
}

static void send_queued(const connection *to) {
    for (int done = 0; !done;) {
        if (redisBufferWrite(to->redis, &done) != REDIS_OK) {
            die("Redis", to->redis->errstr);
        }
    }
}

typedef struct pipeline {
    const char *verb;
    size_t items_per_command; /* 1, or PIECE for many */
    void (*queue)(const connection *to, const char *verb, const seen_item *items, size_t count);
    size_t (*count_new)(const redisReply *reply);
} pipeline;

static size_t run_pipeline(const pipeline *how, const connection *to, const seen_item *items,
                           size_t count) {
    size_t step = how->items_per_command;
    if (step == PIECE && count / LONG_PIECE >= 10) {
        step = LONG_PIECE;
    }
    for (size_t at = 0; at < count; at += step) {
        how->queue(to, how->verb, items + at, count - at < step ? count - at : step);
        if ((at + step) % PIECE == 0) {
            send_queued(to);
        }
    }
    size_t new_items = 0;
    for (size_t at = 0; at < count; at += step) {
        void *reply = NULL;
        redisGetReply(to->redis, &reply);
        new_items += how->count_new(checked(to, reply));
        freeReplyObject(reply);
    }
    return new_items;
}

/* VERB KEY item... */
static void queue_items(const connection *to, const char *verb, const seen_item *items,
                        size_t count) {
    const char *words[2 + LONG_PIECE];
    size_t sizes[2 + LONG_PIECE];
    words[0] = verb;
    sizes[0] = strlen(verb);
    words[1] = KEY;
    sizes[1] = strlen(KEY);
    for (size_t i = 0; i < count; i++) {
        words[2 + i] = items[i].data;
        sizes[2 + i] = items[i].size;
    }
    redisAppendCommandArgv(to->redis, (int)(2 + count), words, sizes);
}

static size_t count_elements(const redisReply *reply, int type, long long value) {
    size_t matches = 0;
    for (size_t i = 0; i < reply->elements; i++) {
        matches += reply->element[i]->type == type && reply->element[i]->integer == value;
    }
    return matches;
}

static size_t count_ones(const redisReply *reply) {
    return count_elements(reply, REDIS_REPLY_INTEGER, 1);
}

static size_t count_zeros(const redisReply *reply) {
    return count_elements(reply, REDIS_REPLY_INTEGER, 0);
}

/* ---- RedisBloom, and whatever speaks its protocol ---- */

static void *open_redisbloom(const char *port, const seen_options *options) {
    connection *to = connect_to(port, options);
    if (integer(to, redisCommand(to->redis, "EXISTS " KEY)) == 0) {
        bool grows = (options->flags & SEEN_GROW) || options->capacity == 0;
        unsigned long long capacity = options->capacity != 0 ? options->capacity : FIRST_CAPACITY;
        /* NONSCALING is its smallest and fastest kind. */
        integer(to, redisCommand(to->redis,
                                 grows ? "BF.RESERVE " KEY " %.9f %llu"
                                       : "BF.RESERVE " KEY " %.9f %llu NONSCALING",
                                 options->error_rate, capacity));
    }
    return to;
}

static size_t redisbloom_add(void *to, const seen_item *items, size_t count) {
    return run_pipeline(&(pipeline){"BF.MADD", PIECE, queue_items, count_ones}, to, items, count);
}

static size_t redisbloom_check(void *to, const seen_item *items, size_t count) {
    const pipeline how = {"BF.MEXISTS", PIECE, queue_items, count_zeros};
    return run_pipeline(&how, to, items, count);
}

const subject redisbloom_subject = {.name = "redisbloom",
                                    .open = open_redisbloom,
                                    .close = disconnect,
                                    .operations = {redisbloom_add, redisbloom_check}};

/* ---- A hash, with a field for each item ---- */

static void queue_field(const connection *to, const char *verb, const seen_item *item,
                        size_t count) {
    (void)count;
    const char *words[] = {verb, KEY, item->data, "1"};
    const size_t sizes[] = {strlen(verb), strlen(KEY), item->size, 1};
    redisAppendCommandArgv(to->redis, 4, words, sizes);
}

static size_t is_one(const redisReply *reply) {
    return reply->integer == 1;
}

static size_t count_nils(const redisReply *reply) {
    return count_elements(reply, REDIS_REPLY_NIL, 0);
}

static size_t hash_add(void *to, const seen_item *items, size_t count) {
    return run_pipeline(&(pipeline){"HSETNX", 1, queue_field, is_one}, to, items, count);
}

static size_t hash_check(void *to, const seen_item *items, size_t count) {
    return run_pipeline(&(pipeline){"HMGET", PIECE, queue_items, count_nils}, to, items, count);
}

const subject hash_subject = {
    .name = "hash", .open = connect_to, .close = disconnect, .operations = {hash_add, hash_check}};

/* ---- The usual hand-made bitmap: a round trip for each bit ---- */

static void *open_bitmap(const char *port, const seen_options *options) {
    connection *to = connect_to(port, options);
    /* One bit past the end makes the server allocate it all in one step. */
    integer(to, redisCommand(to->redis, "SETBIT " KEY " %llu 0", (unsigned long long)to->bits));
    return to;
}

static unsigned long long bit_offset(const connection *to, const seen_item *item, unsigned bit) {
    return XXH3_64bits_withSeed(item->data, item->size, bit) % to->bits;
}

static size_t bits_check(void *handle, const seen_item *items, size_t count) {
    const connection *to = handle;
    size_t new_items = 0;
    for (const seen_item *item = items; item < items + count; item++) {
        unsigned bit = 0;
        while (bit < BITS_SET && integer(to, redisCommand(to->redis, "GETBIT " KEY " %llu",
                                                          bit_offset(to, item, bit)))) {
            bit++;
        }
        new_items += bit < BITS_SET;
    }
    return new_items;
}

static size_t bits_add(void *handle, const seen_item *items, size_t count) {
    const connection *to = handle;
    size_t new_items = 0;
    for (const seen_item *item = items; item < items + count; item++) {
        if (bits_check(handle, item, 1) == 0) {
            continue;
        }
        for (unsigned bit = 0; bit < BITS_SET; bit++) {
            integer(to,
                    redisCommand(to->redis, "SETBIT " KEY " %llu 1", bit_offset(to, item, bit)));
        }
        new_items++;
    }
    return new_items;
}

const subject bits_subject = {
    .name = "bits", .open = open_bitmap, .close = disconnect, .operations = {bits_add, bits_check}};

/* ---- The same bitmap at its best: one pipelined BITFIELD for each item ---- */

static void queue_bitfield(const connection *to, const char *verb, const seen_item *item,
                           size_t count) {
    (void)count;
    bool writes = strcmp(verb, "BITFIELD") == 0;
    char offsets[BITS_SET][24];
    const char *words[BITFIELD_WORDS] = {verb, KEY};
    int used = 2;
    for (unsigned bit = 0; bit < BITS_SET; bit++) {
        (void)snprintf(offsets[bit], sizeof offsets[bit], "%llu", bit_offset(to, item, bit));
        words[used++] = writes ? "SET" : "GET";
        words[used++] = "u1";
        words[used++] = offsets[bit];
        if (writes) {
            words[used++] = "1";
        }
    }
    redisAppendCommandArgv(to->redis, used, words, NULL);
}

static size_t has_zero(const redisReply *reply) {
    return count_zeros(reply) > 0;
}

static size_t bitfield_add(void *to, const seen_item *items, size_t count) {
    return run_pipeline(&(pipeline){"BITFIELD", 1, queue_bitfield, has_zero}, to, items, count);
}

static size_t bitfield_check(void *to, const seen_item *items, size_t count) {
    return run_pipeline(&(pipeline){"BITFIELD_RO", 1, queue_bitfield, has_zero}, to, items, count);
}

const subject bitfield_subject = {.name = "bitfield",
                                  .open = open_bitmap,
                                  .close = disconnect,
                                  .operations = {bitfield_add, bitfield_check}};
