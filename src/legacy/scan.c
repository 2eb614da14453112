#include "legacy/scan.h"

#include <stdlib.h>

#include "client/client.h"
#include "util/error.h"

enum {
    MAX_RESTARTS = 5
};

typedef struct key_kind {
    const char *type;
    const char *command;
    size_t stride; /* strings for each item */
} key_kind;

typedef struct scanner {
    const sn_address *address;
    sn_client *client;
    sn_job route;
    const key_kind *kind;
    seen_page_fn each_page;
    void *context;
} scanner;

static seen_status read_kind(scanner *s) {
    static const key_kind kinds[] = {
        {"hash", "HSCAN", 2}, {"set", "SSCAN", 1}, {"zset", "ZSCAN", 2}};
    sn_reply *reply;
    SN_TRY(sn_client_call(s->client, s->route, &reply, "TYPE %s", s->address->name));
    seen_status status = sn_reply_expect(reply, SN_STATUS);
    bool was_there = s->kind != NULL;
    s->kind = NULL;
    for (size_t i = 0; status == SEEN_OK && i < sizeof kinds / sizeof *kinds; i++) {
        s->kind = strcmp(reply->text, kinds[i].type) == 0 ? &kinds[i] : s->kind;
    }
    if (status == SEEN_OK && s->kind == NULL) {
        const char *where = s->address->display;
        if (was_there) {
            status = sn_fail(SEEN_ERR_LOST, "%s was deleted while it was being read", where);
        } else if (strcmp(reply->text, "none") == 0) {
            status = sn_fail(SEEN_ERR_NOT_FOUND, "there is no key at %s", where);
        } else {
            status = sn_fail(SEEN_ERR_FORMAT, "%s is a %.40s, not a hash, set or sorted set", where,
                             reply->text);
        }
    }
    free(reply);
    return status;
}

static seen_status deliver(const scanner *s, const sn_reply *reply, uint64_t *cursor) {
    const sn_reply *strings;
    size_t count;
    SN_TRY(sn_reply_expect_page(reply, cursor, &strings, &count));
    count /= s->kind->stride;
    if (count == 0) {
        return SEEN_OK;
    }
    seen_item *items = calloc(count, sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        items[i] =
            (seen_item){strings[i * s->kind->stride].text, strings[i * s->kind->stride].size};
    }
    int cancelled = s->each_page(s->context, items, count);
    free(items);
    return cancelled ? sn_fail(SEEN_ERR_CANCELLED, "cancelled") : SEEN_OK;
}

/* A cursor means nothing to another server, or after a restart. Then `whole` is false. */
static seen_status scan_once(scanner *s, bool *whole) {
    SN_TRY(read_kind(s));
    uint64_t epoch = sn_client_epoch(s->client);
    uint64_t cursor = 0;
    do {
        sn_reply *reply;
        SN_TRY(sn_client_call(s->client, s->route, &reply, "%s %s %u COUNT 1000", s->kind->command,
                              s->address->name, cursor));
        *whole = sn_client_epoch(s->client) == epoch;
        seen_status status = *whole ? deliver(s, reply, &cursor) : SEEN_OK;
        free(reply);
        SN_TRY(status);
    } while (*whole && cursor != 0);
    /* A scan of a key that has gone ends as a whole one does. */
    return read_kind(s);
}

seen_status sn_scan_key(const sn_address *address, uint32_t timeout_ms, seen_page_fn each_page,
                        void *context) {
    if (address->kind != SN_ADDRESS_REDIS || !address->named || address->java) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a key to read is given as redis://host#key");
    }
    scanner s = {.address = address,
                 .route = {.slot = sn_key_slot(address->name, strlen(address->name))},
                 .each_page = each_page,
                 .context = context};
    SN_TRY(sn_client_new(address, timeout_ms, 0, &s.client));
    seen_status status = SEEN_OK;
    bool whole = false;
    for (int restarts = 0; status == SEEN_OK && !whole; restarts++) {
        status = restarts <= MAX_RESTARTS
                     ? scan_once(&s, &whole)
                     : sn_fail(SEEN_ERR_UNAVAILABLE, "the connection to %s keeps breaking",
                               address->display);
    }
    sn_client_free(s.client);
    return status;
}
