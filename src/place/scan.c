#include "place/scan.h"

#include <stdlib.h>

#include "client/epoch.h"
#include "util/error.h"

enum {
    ATTEMPTS = 6
};

typedef struct scan {
    sn_place *place;
    sn_exchange route;
    const char *command; /* for a key's members; NULL for a node's keys */
    const char *subject; /* the key, or the pattern */
    sn_page_fn *each_page;
    void *context;
} scan;

static seen_status read_page(scan *s, uint64_t cursor, sn_reply **reply) {
    sn_client *client = s->place->client;
    return s->command != NULL ? sn_client_call(client, &s->route, reply, "%s %s %u COUNT 1000",
                                               s->command, s->subject, cursor)
                              : sn_client_call(client, &s->route, reply,
                                               "SCAN %u MATCH %s COUNT 1000", cursor, s->subject);
}

static seen_status take_page(const scan *s, const sn_reply *reply, uint64_t *cursor) {
    const sn_reply *strings;
    size_t count;
    SN_TRY(sn_reply_expect_page(reply, cursor, &strings, &count));
    return count > 0 ? s->each_page(s->context, strings, count) : SEEN_OK;
}

/* A cursor means nothing to another server, or after a restart. Then it starts again. */
static seen_status run(scan *s) {
    uint64_t cursor = 0;
    sn_attempts attempts = sn_attempts_begin(s->place->client, ATTEMPTS);
    bool follows;
    do {
        sn_connection_use before = s->route.connection;
        sn_reply *reply;
        SN_TRY(read_page(s, cursor, &reply));
        follows = cursor == 0 || sn_same_server(before, s->route.connection);
        cursor = 0;
        seen_status status = follows ? take_page(s, reply, &cursor) : SEEN_OK;
        free(reply);
        if (status != SEEN_OK || (follows && cursor == 0)) {
            return status;
        }
    } while (follows || sn_attempt_again(&attempts));
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the connection to %s keeps breaking",
                   s->place->address.display);
}

seen_status sn_scan_keys(sn_place *place, const char *pattern, const char *readable,
                         sn_page_fn *each_page, void *context) {
    if (place->address.proxy) {
        return sn_proxy_cannot(place, "a search for keys (SCAN)");
    }
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    SN_TRY(sn_client_every_master(place->client, readable, nodes, &count));
    for (size_t i = 0; i < count; i++) {
        SN_TRY(run(&(scan){
            place, {.slot = nodes[i], .to_node = true}, NULL, pattern, each_page, context}));
    }
    return SEEN_OK;
}

typedef struct key_kind {
    const char *type;
    const char *command;
    size_t stride; /* strings for each member */
} key_kind;

typedef struct members {
    const key_kind *kind;
    seen_page_fn each_page;
    void *context;
} members;

static seen_status read_kind(const sn_location *key, sn_exchange route, const key_kind **kind) {
    static const key_kind kinds[] = {
        {"hash", "HSCAN", 2}, {"set", "SSCAN", 1}, {"zset", "ZSCAN", 2}};
    sn_reply *reply;
    SN_TRY(sn_client_call(key->place->client, &route, &reply, "TYPE %s", key->name));
    seen_status status = sn_reply_expect(reply, SN_STATUS);
    bool was_there = *kind != NULL;
    *kind = NULL;
    for (size_t i = 0; status == SEEN_OK && i < sizeof kinds / sizeof *kinds; i++) {
        *kind = strcmp(reply->text, kinds[i].type) == 0 ? &kinds[i] : *kind;
    }
    if (status == SEEN_OK && *kind == NULL) {
        if (was_there) {
            status = sn_fail(SEEN_ERR_LOST, "%s was deleted while it was being read", key->display);
        } else if (strcmp(reply->text, "none") == 0) {
            status = sn_fail(SEEN_ERR_NOT_FOUND, "there is no key at %s", key->display);
        } else {
            status = sn_fail(SEEN_ERR_FORMAT, "%s is a %.40s, not a hash, set or sorted set",
                             key->display, reply->text);
        }
    }
    free(reply);
    return status;
}

static seen_status deliver_members(void *context, const sn_reply *strings, size_t count) {
    const members *m = context;
    seen_item *items = calloc(count, sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    count /= m->kind->stride;
    for (size_t i = 0; i < count; i++, strings += m->kind->stride) {
        items[i] = (seen_item){strings->text, strings->size};
    }
    int cancelled = m->each_page(m->context, items, count);
    free(items);
    return cancelled ? sn_fail(SEEN_ERR_CANCELLED, "cancelled") : SEEN_OK;
}

seen_status sn_scan_members(const sn_location *key, seen_page_fn each_page, void *context) {
    if (key->place->client == NULL || !key->named ||
        key->place->address.layout != SN_LAYOUT_NATIVE) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a key to read is given as redis://host#key");
    }
    sn_exchange route = {.slot = sn_key_slot(key->name, strlen(key->name))};
    members m = {NULL, each_page, context};
    SN_TRY(read_kind(key, route, &m.kind));
    SN_TRY(run(&(scan){key->place, route, m.kind->command, key->name, deliver_members, &m}));
    /* A scan of a key that has gone ends as a whole one does. */
    return read_kind(key, route, &m.kind);
}
