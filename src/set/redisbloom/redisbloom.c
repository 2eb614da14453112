/* Checks items in a RedisBloom filter with BF.MEXISTS, and reads its figures with BF.INFO. */
#include "set/redisbloom/redisbloom.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

enum {
    /* A command holds up the server's other clients, so it ends at either of these. */
    ITEMS_PER_COMMAND = 1024,
    BYTES_PER_COMMAND = 256 << 10,
    COMMANDS_PER_ROUND_TRIP = 32
};

typedef struct redisbloom {
    sn_set set;
    uint16_t slot;
    seen_info opened;       /* its figures when it was opened; all zero until then */
    _Atomic uint64_t items; /* the highest count that BF.INFO has given */
} redisbloom;

static uint16_t slot_of(const sn_location *key) {
    return sn_key_slot(key->name, strlen(key->name));
}

static seen_status check_module(const char *display, const sn_reply *reply) {
    return sn_reply_is_error(reply, "ERR unknown command")
               ? sn_fail(SEEN_ERR_UNSUPPORTED,
                         "%s has no BF.* commands: the server lacks RedisBloom and valkey-bloom",
                         display)
               : SEEN_OK;
}

/* ---- BF.INFO ---- */

/* Finds a value by its title in BF.INFO's reply, since servers differ in their fields and in the
 * order of those. Returns NULL if it is missing or of another type. */
static const sn_reply *find_field(const sn_reply *pairs, const char *title, sn_reply_type type) {
    const sn_reply *name = pairs + 1;
    for (uint32_t i = 0; i + 1 < pairs->size; i += 2) {
        const sn_reply *value = sn_reply_next(name);
        if ((name->type == SN_STATUS || name->type == SN_STRING) &&
            strcmp(name->text, title) == 0) {
            return value->type == type ? value : NULL;
        }
        name = sn_reply_next(value);
    }
    return NULL;
}

static uint64_t integer_field(const sn_reply *pairs, const char *title) {
    const sn_reply *value = find_field(pairs, title, SN_INTEGER);
    return value != NULL && value->integer > 0 ? (uint64_t)value->integer : 0;
}

static seen_status parse_figures(const sn_location *key, const sn_reply *reply, seen_info *info) {
    SN_TRY(check_module(key->display, reply));
    if (sn_reply_is_error(reply, "ERR not found")) {
        return sn_fail(SEEN_ERR_NOT_FOUND, "there is no filter at %s: the key is missing",
                       key->display);
    }
    if (sn_reply_is_error(reply, "WRONGTYPE")) {
        return sn_fail(SEEN_ERR_FORMAT, "%s is not a RedisBloom filter: the key has another type",
                       key->display);
    }
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    const sn_reply *rate = find_field(reply, "Error rate", SN_STRING); /* valkey-bloom's alone */
    uint64_t layers = integer_field(reply, "Number of filters");
    uint64_t expansion = integer_field(reply, "Expansion rate");
    *info = (seen_info){.size = sizeof *info,
                        .flags = expansion != 0 ? SEEN_INFO_GROWS : 0,
                        .capacity = integer_field(reply, "Capacity"),
                        .error_rate = rate != NULL ? strtod(rate->text, NULL) : NAN,
                        .type = SEEN_TYPE_TEXT,
                        .layers = (uint32_t)layers,
                        .shards = layers,
                        .bytes = integer_field(reply, "Size"),
                        .items = integer_field(reply, "Number of items inserted"),
                        .fill = NAN,
                        .current_error_rate = NAN,
                        .path = "redisbloom",
                        .expansion = expansion};
    return SEEN_OK;
}

/* Parses a reply to BF.INFO, and fails if it shows that the filter was lost. Any client's BF.ADD
 * makes a lost key anew, so a count below half of the `known` count also means loss. A smaller fall
 * may be only a failover. `known` is from before the command was sent. */
static seen_status check_figures(redisbloom *self, const sn_reply *reply, uint64_t known,
                                 seen_info *info) {
    seen_status status = parse_figures(self->set.location, reply, info);
    bool is_open = self->opened.size != 0;
    if (is_open && (status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_FORMAT ||
                    (status == SEEN_OK && 2 * info->items < known))) {
        return sn_fail(SEEN_ERR_LOST, "%s has lost data: the key was %s since it was opened",
                       self->set.location->display,
                       status == SEEN_ERR_NOT_FOUND ? "deleted" : "replaced");
    }
    if (status == SEEN_OK && info->items > known) {
        self->items = info->items;
    }
    return status;
}

static seen_status read_figures(redisbloom *self, seen_info *info) {
    uint64_t known = self->items;
    sn_reply *reply;
    SN_TRY(sn_client_call(self->set.location->place->client, &(sn_exchange){.slot = self->slot},
                          &reply, "BF.INFO %s", self->set.location->name));
    seen_status status = check_figures(self, reply, known, info);
    free(reply);
    return status;
}

static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    (void)each_layer; /* the server tells nothing of single layers */
    (void)context;
    redisbloom *self = (redisbloom *)set;
    *info = self->opened;
    return detail == SEEN_DETAIL_CACHED ? SEEN_OK : read_figures(self, info);
}

/* ---- BF.MEXISTS ---- */

typedef struct exists_command {
    sn_exchange exchange;
    redisbloom *filter;
    uint64_t known_items;
    const seen_item *items;
    seen_answer *answers;
    size_t count;
} exists_command;

/* BF.MEXISTS answers 0 for a key that is missing or of another type, so BF.INFO follows it. */
static void encode(sn_exchange *exchange, sn_writer *writer) {
    exists_command *command = (exists_command *)exchange;
    const char *name = command->filter->set.location->name;
    command->known_items = command->filter->items;
    sn_write_start(writer, command->count, "BF.MEXISTS %s", name);
    for (size_t i = 0; i < command->count; i++) {
        const seen_item *item = &command->items[i];
        sn_write_bytes(writer, item->size > 0 ? item->data : "", item->size);
    }
    sn_write(writer, "BF.INFO %s", name);
}

static seen_status decode(sn_exchange *exchange, const sn_reply *replies) {
    exists_command *command = (exists_command *)exchange;
    seen_info info;
    SN_TRY(check_figures(command->filter, sn_reply_next(replies), command->known_items, &info));
    SN_TRY(sn_reply_expect(replies, SN_ARRAY));
    if (replies->size != command->count) {
        return sn_reply_malformed();
    }
    for (size_t i = 0; i < command->count; i++) {
        SN_TRY(sn_reply_expect(&replies[i + 1], SN_INTEGER));
        command->answers[i] = replies[i + 1].integer != 0 ? SEEN_OLD : SEEN_NEW;
    }
    return SEEN_OK;
}

/* Makes a command for as many of the first items as one command may take. */
static exists_command next_command(redisbloom *self, const seen_item *items, size_t count,
                                   seen_answer *answers) {
    static const sn_exchange_ops operations = {encode, decode};
    size_t taken = 0;
    uint64_t bytes = 0;
    while (taken < sn_min(count, ITEMS_PER_COMMAND) && bytes < BYTES_PER_COMMAND) {
        bytes += items[taken++].size;
    }
    return (exists_command){.exchange = {.ops = &operations,
                                         .slot = self->slot,
                                         .weight = (uint32_t)sn_min(bytes, INT32_MAX)},
                            .filter = self,
                            .items = items,
                            .answers = answers,
                            .count = taken};
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    redisbloom *self = (redisbloom *)set;
    if (request->verb == SEEN_VERB_FORGET) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "%s cannot forget items, since it has the RedisBloom layout, whose bits "
                       "belong to many items",
                       self->set.location->display);
    }
    seen_status status =
        request->verb == SEEN_VERB_CHECK ? SEEN_OK : sn_foreign_cannot(self->set.location);
    for (size_t next = 0; next < count && status == SEEN_OK;) {
        exists_command all[COMMANDS_PER_ROUND_TRIP];
        sn_exchanges exchanges = {0};
        size_t used = 0;
        for (; used < COMMANDS_PER_ROUND_TRIP && next < count; next += all[used++].count) {
            all[used] = next_command(self, items + next, count - next, answers + next);
            sn_exchanges_push(&exchanges, &all[used].exchange);
        }
        status = sn_client_run(self->set.location->place->client, exchanges);
        for (size_t i = 0; i < used; i++) {
            if (!all[i].exchange.done) {
                memset(all[i].answers, SEEN_SKIPPED, all[i].count);
            }
        }
    }
    return status;
}

/* ---- Opening ---- */

static void close_set(sn_set *set) {
    free(set);
}

static seen_status check_options(const sn_location *key, const seen_options *options) {
    if (!key->named) {
        return sn_fail(SEEN_ERR_ARGUMENT, "layout=redisbloom needs the key, as in #crawl");
    }
    if (options->capacity != 0 || options->error_rate != 0 || options->window_ms != 0 ||
        options->max_size != 0 || options->expansion != 0 ||
        (options->flags & (SEEN_GROW | SEEN_MIRRORED)) || options->type == SEEN_TYPE_INFOHASH) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "%s has the RedisBloom layout, which takes values as typed, and no "
                       "parameters",
                       key->display);
    }
    return SEEN_OK;
}

seen_status sn_redisbloom_open(const sn_location *key, const seen_options *options, sn_set **set) {
    static const sn_set_ops operations = {
        .answer = answer, .describe = describe, .close = close_set};
    if (options->flags & SEEN_CREATE) {
        return sn_foreign_cannot(key);
    }
    SN_TRY(check_options(key, options));
    redisbloom *self = malloc(sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (redisbloom){.set = {.ops = &operations, .location = key}, .slot = slot_of(key)};
    *set = &self->set;
    seen_info info;
    SN_TRY(read_figures(self, &info));
    self->opened = info;
    return SEEN_OK;
}

/* This sends BF.INFO with no key. A server that has the command complains of the missing argument,
 * and any other server of an unknown command. */
seen_status sn_redisbloom_check_server(sn_place *place) {
    sn_reply *reply;
    SN_TRY(sn_client_call(place->client, &(sn_exchange){0}, &reply, "BF.INFO"));
    seen_status status = sn_reply_is_error(reply, "ERR")
                             ? check_module(place->address.display, reply)
                             : sn_reply_expect(reply, SN_ARRAY);
    free(reply);
    return status;
}

/* Unlike BF.INFO, every server and proxy has TYPE. */
seen_status sn_redisbloom_is_at(const sn_location *key, bool *found) {
    sn_reply *type;
    SN_TRY(sn_client_call(key->place->client, &(sn_exchange){.slot = slot_of(key)}, &type,
                          "TYPE %s", key->name));
    *found = type->type == SN_STATUS &&
             (strcmp(type->text, "MBbloom--") == 0 || strcmp(type->text, "bloomfltr") == 0);
    free(type);
    return SEEN_OK;
}
