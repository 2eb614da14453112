#include "client/replicas.h"

#include "core/bytes.h"
#include "util/error.h"

static seen_status cannot_count(const sn_client *client, const sn_reply *reply,
                                const char *command) {
    if (client->wait_replicas != SN_ALL_REPLICAS) {
        return SEEN_OK;
    }
    seen_status status = sn_reply_expect(reply, SN_ARRAY);
    return sn_fail(status != SEEN_OK ? status : SEEN_ERR_UNAVAILABLE,
                   "waiting for all replicas needs a master's count of them, from %s%s%s", command,
                   status != SEEN_OK ? ": " : "", status != SEEN_OK ? seen_last_error() : "");
}

/* Where the slots are hidden, the other masters are taken to have as many. */
seen_status sn_count_replicas_of_server(sn_client *client, sn_link *link, uint64_t deadline) {
    if (client->wait_replicas == 0) {
        return SEEN_OK;
    }
    sn_reply *role;
    SN_TRY(sn_link_call(link, deadline, &role, "ROLE"));
    if (role->type != SN_ARRAY || role->size != 3 || role[1].type != SN_STRING ||
        role[2].type != SN_INTEGER || role[3].type != SN_ARRAY) {
        return cannot_count(client, role, "ROLE");
    }
    for (size_t node = 0; node < SN_MAX_NODES; node++) {
        client->replicas[node] = (uint8_t)sn_min(role[3].size, UINT8_MAX);
    }
    return SEEN_OK;
}

/* "" where there is none. */
static const char *field(const sn_reply *pairs, const char *name) {
    for (uint32_t i = 1; pairs->type == SN_ARRAY && i < pairs->size && pairs[i].type == SN_STRING &&
                         pairs[i + 1].type == SN_STRING;
         i += 2) {
        if (strcmp(pairs[i].text, name) == 0) {
            return pairs[i + 1].text;
        }
    }
    return "";
}

/* The master's own count will not do: in a planned failover it loses the promoted replica, and the
 * others go on acknowledging writes that are then lost. Sentinel counts that one until it names it
 * the master, and counts the old master only once it is in step. */
seen_status sn_count_replicas_by_sentinel(sn_client *client, sn_link *link, uint64_t deadline,
                                          const sn_reply *named, uint16_t master) {
    if (client->wait_replicas == 0) {
        return SEEN_OK;
    }
    sn_reply *list;
    SN_TRY(sn_link_call(link, deadline, &list, "SENTINEL replicas %s",
                        client->address->sentinel_master));
    if (list->type != SN_ARRAY) {
        return cannot_count(client, list, "SENTINEL REPLICAS");
    }
    uint64_t count = 0;
    const sn_reply *replica = list + 1;
    for (uint32_t i = 0; i < list->size; i++, replica = sn_reply_next(replica)) {
        bool promoted = strcmp(field(replica, "ip"), named[1].text) == 0 &&
                        strcmp(field(replica, "port"), named[2].text) == 0;
        count += !promoted && strstr(field(replica, "flags"), "s_down") == NULL &&
                 strcmp(field(replica, "master-link-status"), "ok") == 0;
    }
    client->replicas[master] = (uint8_t)sn_min(count, UINT8_MAX);
    return SEEN_OK;
}
