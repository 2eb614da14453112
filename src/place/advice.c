/* Judges a place for `seen doctor`. A file is judged by the type of its file system. Each Redis
 * master is judged by its reply to INFO, with one finding on each of four topics: eviction,
 * persistence, replicas and memory. INFO is used because many hosts forbid CONFIG. */
#include "place/advice.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "place/probes.h"
#include "util/error.h"

/* The magic numbers of file systems that older kernel headers do not name. */
#define CIFS 0xff534d42
#define SMB2 0xfe534d42
#define CEPH 0x00c36400
#define FUSE 0x65735546

void sn_report(const sn_reporter *reporter, seen_severity severity, const char *topic,
               const char *format, ...) {
    char message[SN_MESSAGE_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    sn_format_message(message, format, arguments);
    va_end(arguments);
    if (reporter->report != NULL) {
        reporter->report(reporter->context, severity, topic, message);
    }
}

/* A filter in :memory: gets the same advice as a file on tmpfs. */
static void advise_on_disk(const sn_location *location, const sn_reporter *reporter) {
    struct statfs disk = {.f_type = TMPFS_MAGIC};
    if (location->place->address.kind == SN_ADDRESS_FILE) {
        (void)statfs(location->name, &disk);
    }
    switch ((uint32_t)disk.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        sn_report(reporter, SEEN_RISK, "persistence",
                  "it is in memory, and a restart loses it: keep it on a disk, or copy it to one");
        break;
    case NFS_SUPER_MAGIC:
    case SMB_SUPER_MAGIC:
    case CIFS:
    case SMB2:
    case CEPH:
    case V9FS_MAGIC:
        sn_report(reporter, SEEN_RISK, "persistence",
                  "it is on a network file system: use it from one host only, or move it to Redis");
        break;
    case FUSE:
        sn_report(reporter, SEEN_RISK, "persistence",
                  "it is on a FUSE mount, which may not keep locks and mappings in step: move it "
                  "to a local disk, or to Redis");
        break;
    default:
        sn_report(reporter, SEEN_FINE, "persistence",
                  "it is on a disk; a power cut loses what the system had not yet written back");
    }
}

/* ---- One Redis master ---- */

typedef struct server_report {
    const sn_reporter *reporter;
    const sn_reply *info; /* the master's reply to INFO */
    const char *name;     /* its host and port */
} server_report;

/* Whether INFO has the field `name`, with a value that begins with `start`. */
static bool field_starts(const server_report *server, const char *name, const char *start) {
    const char *value = sn_info_field(server->info, name);
    return value != NULL && strncmp(value, start, strlen(start)) == 0;
}

/* Whether the server's policy is known never to evict a shard. The "volatile" policies evict only
 * keys that expire, which leases do and shards do not. */
static bool keeps_shards(const server_report *server) {
    return field_starts(server, "maxmemory_policy", "noeviction") ||
           field_starts(server, "maxmemory_policy", "volatile");
}

static void advise_on_eviction(const server_report *server) {
    const char *policy = sn_info_field(server->info, "maxmemory_policy");
    policy = policy != NULL ? policy : "";
    int length = (int)strcspn(policy, "\r\n");
    if (field_starts(server, "maxmemory_policy", "allkeys") ||
        field_starts(server, "maxmemory_policy", "eviction")) { /* Dragonfly's cache mode */
        sn_report(server->reporter, SEEN_RISK, "eviction",
                  "%s: maxmemory-policy %.*s can evict shards; set it to noeviction", server->name,
                  length, policy);
    } else if (!keeps_shards(server)) {
        sn_report(server->reporter, SEEN_RISK, "eviction",
                  "%s: its maxmemory-policy is %s%.*s, so check by hand that it never evicts keys",
                  server->name, length > 0 ? "the unknown " : "not stated", length, policy);
    } else {
        sn_report(server->reporter, SEEN_FINE, "eviction",
                  "%s: maxmemory-policy %.*s keeps shards%s", server->name, length, policy,
                  field_starts(server, "maxmemory_policy", "volatile") ? ", but can evict leases"
                                                                       : "");
    }
}

static void advise_on_persistence(const server_report *server) {
    if (field_starts(server, "rdb_last_bgsave_status", "err") ||
        field_starts(server, "aof_last_write_status", "err")) {
        sn_report(server->reporter, SEEN_RISK, "persistence",
                  "%s: its last write to disk failed; see the server's log", server->name);
    } else if (sn_info_number(server->info, "aof_enabled") == 0) {
        sn_report(server->reporter, SEEN_RISK, "persistence",
                  "%s: a restart forgets all since the last snapshot, if any; set appendonly yes",
                  server->name);
    } else {
        sn_report(server->reporter, SEEN_FINE, "persistence", "%s: appendonly is on", server->name);
    }
}

static void advise_on_replicas(const server_report *server) {
    uint64_t replicas = sn_info_number(server->info, "connected_slaves");
    if (field_starts(server, "role", "slave")) {
        sn_report(server->reporter, SEEN_RISK, "replicas",
                  "%s: it is a replica, and may lag; give the master's address", server->name);
    } else if (field_starts(server, "min_slaves_good_slaves", "0")) {
        sn_report(server->reporter, SEEN_BROKEN, "replicas",
                  "%s: min-replicas-to-write is set and no replica is in step, so it refuses "
                  "every add",
                  server->name);
    } else if (replicas == 0) {
        sn_report(server->reporter, SEEN_RISK, "replicas",
                  "%s: it has no replica, so its shards go with its host; add one, or keep copies",
                  server->name);
    } else {
        sn_report(server->reporter, SEEN_FINE, "replicas", "%s: replicas connected: %" PRIu64,
                  server->name, replicas);
    }
}

static void advise_on_memory(const server_report *server) {
    uint64_t used = sn_info_number(server->info, "used_memory");
    uint64_t limit = sn_info_number(server->info, "maxmemory");
    uint64_t machine = sn_info_number(server->info, "total_system_memory");
    uint64_t exempt = sn_info_number(server->info, "mem_not_counted_for_evict");
    /* A full server that keeps shards has nothing left to evict, since Redis evicts the keys that
     * expire before it runs INFO. */
    if (limit != 0 && used >= limit + exempt && keeps_shards(server)) {
        sn_report(server->reporter, SEEN_BROKEN, "memory",
                  "%s: it has reached its maxmemory of %" PRIu64
                  " MiB, and refuses every add; raise that",
                  server->name, limit >> 20);
    } else if (limit != 0 && used > limit - limit / 10) {
        sn_report(server->reporter, SEEN_RISK, "memory",
                  "%s: it uses %" PRIu64 " MiB, and adds fail at %" PRIu64 " MiB; raise maxmemory",
                  server->name, used >> 20, limit >> 20);
    } else if (machine != 0 && used > machine / 2) {
        sn_report(server->reporter, SEEN_RISK, "memory",
                  "%s: it uses %" PRIu64 " of the machine's %" PRIu64
                  " MiB, and a busy filter can double while it is saved; add memory",
                  server->name, used >> 20, machine >> 20);
    } else {
        sn_report(server->reporter, SEEN_FINE, "memory",
                  "%s: it uses %" PRIu64 " of %" PRIu64 " MiB", server->name, used >> 20,
                  (limit != 0 ? limit : machine) >> 20);
    }
}

static void report_unchecked(const sn_reporter *reporter, const char *name) {
    sn_report(reporter, SEEN_RISK, "settings",
              "%s: INFO is not available, so check by hand for maxmemory-policy noeviction, "
              "appendonly yes, a replica and spare memory",
              name);
}

seen_status sn_advise(const sn_location *location, const sn_reporter *reporter) {
    sn_place *place = location->place;
    if (place->client == NULL) {
        advise_on_disk(location, reporter);
        return SEEN_OK;
    }
    if (place->address.proxy) {
        report_unchecked(reporter, "behind a proxy");
        return SEEN_OK;
    }
    sn_broadcast broadcast;
    seen_status status = sn_broadcast_run(place, "INFO", &broadcast);
    for (size_t i = 0; i < broadcast.count && status == SEEN_OK; i++) {
        sn_endpoint_name name =
            sn_client_node_name(place->client, broadcast.calls[i].exchange.node);
        server_report server = {reporter, broadcast.calls[i].reply, name.text};
        if (server.info->type != SN_STRING) {
            report_unchecked(reporter, server.name);
            continue;
        }
        advise_on_eviction(&server);
        advise_on_persistence(&server);
        advise_on_replicas(&server);
        advise_on_memory(&server);
    }
    sn_broadcast_free(&broadcast);
    return status;
}
