/* Lists the masters, for work that must reach each of them, such as a scan of all keys.
 *
 * Usually the topology names them all. But if an ACL forbids CLUSTER SLOTS, the client knows only
 * the masters that redirects have led it to. sn_client_every_master then reads one key in each of
 * enough slots, and sees on which nodes those reads end up. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/pool.h"
#include "util/error.h"

/* A run of no exchanges discovers the topology, or refreshes it if that is due. */
static seen_status update_topology(sn_client *client) {
    return sn_client_run(client, (sn_exchanges){0});
}

/* Turns a flag for each node into a list of the flagged nodes, and returns its length. */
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
    if (!client->topology.is_discovered) {
        SN_TRY(update_topology(client));
    }
    bool is_master[SN_MAX_NODES];
    sn_flag_masters(client, is_master);
    *count = list_nodes(is_master, nodes);
    return SEEN_OK;
}

/* ---- When the servers do not name every master ---- */

/* Sets `is_standalone` if HELLO, which no ACL forbids, says so. A server that lacks HELLO may be
 * part of a Cluster. */
static seen_status ask_if_standalone(sn_client *client, bool *is_standalone) {
    sn_reply *reply;
    SN_TRY(sn_client_call(client, &(sn_exchange){0}, &reply, "HELLO 2"));
    const sn_reply *name = reply + 1;
    for (uint32_t i = 1; reply->type == SN_ARRAY && i < reply->size; i += 2) {
        const sn_reply *value = sn_reply_next(name);
        *is_standalone |= name->type == SN_STRING && strcmp(name->text, "mode") == 0 &&
                          value->type == SN_STRING && strcmp(value->text, "standalone") == 0;
        name = sn_reply_next(value);
    }
    free(reply);
    return SEEN_OK;
}

/* Sets the flag of the first slot on a line of CLUSTER NODES, and returns how many slots the line
 * names. The slots follow eight other fields, as N or N-M. Slots in brackets are migrating, and are
 * left out here because their master names them a second time. */
static long mark_one_slot(char *line, bool wanted[SN_SLOTS]) {
    long slots = 0;
    for (int field = 0; line != NULL; field++) {
        char *word = strsep(&line, " ");
        char *end;
        long first = strtol(word, &end, 10);
        long last = *end == '-' ? strtol(end + 1, NULL, 10) : first;
        if (field >= 8 && end != word && first >= 0 && first <= last && last < SN_SLOTS) {
            if (slots == 0) {
                wanted[first] = true;
            }
            slots += last - first + 1;
        }
    }
    return slots;
}

/* Chooses the slots to read: one slot of each master, if CLUSTER NODES accounts for all the slots,
 * and otherwise every slot, since a master may hold just one. The addresses in CLUSTER NODES are
 * not used, because only redirects give the addresses that are meant for clients. */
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

/* Reads the first byte of the key "PREFIX{TAG}", where the tag puts the key in the slot. */
typedef struct slot_read {
    sn_exchange exchange;
    const char *prefix;
} slot_read;

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    char key[SN_MAX_PROBE_PREFIX + sizeof "{4294967295}"];
    (void)snprintf(key, sizeof key, "%s{%u}", ((slot_read *)exchange)->prefix,
                   sn_slot_tag(exchange->slot));
    sn_write(writer, "GETRANGE %s 0 0", key);
}

/* Redis applies its ACL before it redirects, so NOPERM does not show which node holds the slot. */
static seen_status decode_read(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    if (sn_reply_is_error(reply, "NOPERM")) {
        return sn_fail(SEEN_ERR_DENIED, "this user has no permission to find the Cluster's "
                                        "masters: allow it +cluster|slots");
    }
    return SEEN_OK;
}

static seen_status find_masters_by_reading(sn_client *client, const char *prefix,
                                           bool is_master[SN_MAX_NODES]) {
    static const sn_exchange_ops operations = {encode_read, decode_read};
    bool wanted[SN_SLOTS] = {0};
    SN_TRY(choose_slots(client, wanted));
    slot_read *reads = calloc(SN_SLOTS, sizeof *reads);
    if (reads == NULL) {
        return sn_out_of_memory();
    }
    size_t count = 0;
    sn_exchanges exchanges = {0};
    for (int slot = 0; slot < SN_SLOTS; slot++) {
        if (wanted[slot]) {
            reads[count] = (slot_read){{.ops = &operations, .slot = (uint16_t)slot}, prefix};
            sn_exchanges_push(&exchanges, &reads[count++].exchange);
        }
    }
    seen_status status = sn_client_run(client, exchanges);
    for (size_t i = 0; i < count; i++) {
        is_master[reads[i].exchange.connection.node] = true;
    }
    free(reads);
    return status;
}

seen_status sn_client_every_master(sn_client *client, const char *prefix,
                                   uint16_t nodes[SN_MAX_NODES], size_t *count) {
    SN_TRY(update_topology(client));
    sn_topology_kind kind = client->topology.kind;
    bool knows_all = kind != SN_MAYBE_CLUSTER && kind != SN_PARTLY_KNOWN_CLUSTER;
    if (kind == SN_MAYBE_CLUSTER) {
        SN_TRY(ask_if_standalone(client, &knows_all));
    }
    if (knows_all) {
        return sn_client_masters(client, nodes, count);
    }
    bool is_master[SN_MAX_NODES] = {0};
    SN_TRY(find_masters_by_reading(client, prefix, is_master));
    *count = list_nodes(is_master, nodes);
    return SEEN_OK;
}
