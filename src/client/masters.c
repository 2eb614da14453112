/* The servers that hold slots, for work that must reach every one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/pool.h"
#include "util/error.h"

static size_t list_nodes(const bool chosen[SN_MAX_NODES], uint16_t nodes[SN_MAX_NODES]) {
    size_t count = 0;
    for (int node = 0; node < SN_MAX_NODES; node++) {
        if (chosen[node]) {
            nodes[count++] = (uint16_t)node;
        }
    }
    return count;
}

seen_status sn_client_masters(sn_client *client, uint16_t nodes[SN_MAX_NODES], size_t *count) {
    if (!atomic_load(&client->discovered)) {
        SN_TRY(sn_client_run(client, (sn_exchanges){0}));
    }
    bool owns[SN_MAX_NODES];
    sn_find_owners(client, owns);
    *count = list_nodes(owns, nodes);
    return SEEN_OK;
}

/* No ACL forbids HELLO. A server that lacks it may be part of a Cluster. */
static seen_status ask_if_alone(sn_client *client, bool *alone) {
    sn_reply *reply;
    SN_TRY(sn_client_call(client, &(sn_exchange){0}, &reply, "HELLO 2"));
    const sn_reply *name = reply + 1;
    for (uint32_t i = 1; reply->type == SN_ARRAY && i < reply->size; i += 2) {
        const sn_reply *value = sn_reply_next(name);
        *alone |= name->type == SN_STRING && strcmp(name->text, "mode") == 0 &&
                  value->type == SN_STRING && strcmp(value->text, "standalone") == 0;
        name = sn_reply_next(value);
    }
    free(reply);
    return SEEN_OK;
}

/* Marks one of the slots on a line of CLUSTER NODES, and returns how many it names. They follow
 * eight other fields, as N or N-M; those in brackets are on the move, and are named twice. */
static long mark_one_slot(char *line, bool wanted[SN_SLOTS]) {
    long slots = 0;
    for (int field = 0; line != NULL; field++) {
        char *word = strsep(&line, " ");
        char *end;
        long first = strtol(word, &end, 10);
        long last = *end == '-' ? strtol(end + 1, NULL, 10) : first;
        if (field >= 8 && end != word && first >= 0 && first <= last && last < SN_SLOTS) {
            wanted[first] |= slots == 0;
            slots += last - first + 1;
        }
    }
    return slots;
}

/* One slot of each master, if CLUSTER NODES accounts for all. Otherwise every slot, since a master
 * may hold just one. The addresses are left to redirects, which give those meant for clients. */
static seen_status choose_slots(sn_client *client, bool wanted[SN_SLOTS]) {
    sn_reply *reply;
    SN_TRY(sn_client_call(client, &(sn_exchange){0}, &reply, "CLUSTER NODES"));
    long slots = 0;
    for (char *rest = reply->type == SN_STRING ? reply->text : NULL; rest != NULL;) {
        slots += mark_one_slot(strsep(&rest, "\n"), wanted);
    }
    free(reply);
    if (slots != SN_SLOTS) {
        memset(wanted, true, SN_SLOTS);
    }
    return SEEN_OK;
}

typedef struct slot_probe {
    sn_exchange exchange;
    const char *prefix;
} slot_probe;

static void encode_probe(sn_exchange *exchange, sn_writer *writer) {
    char key[SN_MAX_PROBE_PREFIX + sizeof "{4294967295}"];
    (void)snprintf(key, sizeof key, "%s{%u}", ((slot_probe *)exchange)->prefix,
                   sn_slot_tag(exchange->slot));
    sn_write(writer, "GETRANGE %s 0 0", key);
}

/* An ACL is applied before any redirect, so its refusal says nothing of the slot. */
static seen_status decode_probe(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    if (sn_reply_is_error(reply, "NOPERM")) {
        return sn_fail(SEEN_ERR_DENIED, "this user has no permission to find the Cluster's "
                                        "masters: allow it +cluster|slots");
    }
    return SEEN_OK;
}

static seen_status probe_slots(sn_client *client, const char *prefix, bool owns[SN_MAX_NODES]) {
    static const sn_exchange_ops operations = {encode_probe, decode_probe};
    bool wanted[SN_SLOTS] = {0};
    SN_TRY(choose_slots(client, wanted));
    slot_probe *probes = calloc(SN_SLOTS, sizeof *probes);
    if (probes == NULL) {
        return sn_out_of_memory();
    }
    size_t count = 0;
    sn_exchanges exchanges = {0};
    for (int slot = 0; slot < SN_SLOTS; slot++) {
        if (wanted[slot]) {
            probes[count] = (slot_probe){{.ops = &operations, .slot = (uint16_t)slot}, prefix};
            sn_exchanges_push(&exchanges, &probes[count++].exchange);
        }
    }
    seen_status status = sn_client_run(client, exchanges);
    for (size_t i = 0; i < count; i++) {
        owns[probes[i].exchange.connection.node] = true;
    }
    free(probes);
    return status;
}

seen_status sn_client_every_master(sn_client *client, const char *prefix,
                                   uint16_t nodes[SN_MAX_NODES], size_t *count) {
    SN_TRY(sn_client_run(client, (sn_exchanges){0}));
    bool known = !atomic_load(&client->hidden);
    if (!known && !sn_client_is_cluster(client)) {
        SN_TRY(ask_if_alone(client, &known));
    }
    if (known) {
        return sn_client_masters(client, nodes, count);
    }
    bool owns[SN_MAX_NODES] = {0};
    SN_TRY(probe_slots(client, prefix, owns));
    *count = list_nodes(owns, nodes);
    return SEEN_OK;
}
