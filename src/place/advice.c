#include "place/advice.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "place/probes.h"
#include "util/error.h"

/* File systems that older headers do not name. */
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

typedef struct server {
    const sn_reporter *reporter;
    const sn_reply *info;
    const char *name;
} server;

static bool field_starts(const server *s, const char *name, const char *start) {
    const char *value = sn_info_field(s->info, name);
    return value != NULL && strncmp(value, start, strlen(start)) == 0;
}

static void advise_eviction(const server *s) {
    const char *policy = sn_info_field(s->info, "maxmemory_policy");
    policy = policy != NULL ? policy : "";
    int length = (int)strcspn(policy, "\r\n");
    if (field_starts(s, "maxmemory_policy", "allkeys") ||
        field_starts(s, "maxmemory_policy", "eviction")) { /* Dragonfly's cache mode */
        sn_report(s->reporter, SEEN_RISK, "eviction",
                  "%s: maxmemory-policy %.*s can evict shards; set it to noeviction", s->name,
                  length, policy);
    } else if (!field_starts(s, "maxmemory_policy", "noeviction") &&
               !field_starts(s, "maxmemory_policy", "volatile")) {
        sn_report(s->reporter, SEEN_RISK, "eviction",
                  "%s: its maxmemory-policy is %s%.*s, so check by hand that it never evicts keys",
                  s->name, length > 0 ? "the unknown " : "not stated", length, policy);
    } else {
        sn_report(s->reporter, SEEN_FINE, "eviction", "%s: maxmemory-policy %.*s keeps shards%s",
                  s->name, length, policy,
                  field_starts(s, "maxmemory_policy", "volatile") ? ", but can evict leases" : "");
    }
}

static void advise_persistence(const server *s) {
    if (field_starts(s, "rdb_last_bgsave_status", "err") ||
        field_starts(s, "aof_last_write_status", "err")) {
        sn_report(s->reporter, SEEN_RISK, "persistence",
                  "%s: its last write to disk failed; see the server's log", s->name);
    } else if (sn_info_number(s->info, "aof_enabled") == 0) {
        sn_report(s->reporter, SEEN_RISK, "persistence",
                  "%s: a restart forgets all since the last snapshot, if any; set appendonly yes",
                  s->name);
    } else {
        sn_report(s->reporter, SEEN_FINE, "persistence", "%s: appendonly is on", s->name);
    }
}

static void advise_replicas(const server *s) {
    uint64_t replicas = sn_info_number(s->info, "connected_slaves");
    if (field_starts(s, "role", "slave")) {
        sn_report(s->reporter, SEEN_RISK, "replicas",
                  "%s: it is a replica, and may lag; give the master's address", s->name);
    } else if (field_starts(s, "min_slaves_good_slaves", "0")) {
        sn_report(s->reporter, SEEN_BROKEN, "replicas",
                  "%s: min-replicas-to-write is set and no replica is in step, so it refuses "
                  "every add",
                  s->name);
    } else if (replicas == 0) {
        sn_report(s->reporter, SEEN_RISK, "replicas",
                  "%s: it has no replica, so its shards go with its host; add one, or keep copies",
                  s->name);
    } else {
        sn_report(s->reporter, SEEN_FINE, "replicas", "%s: replicas connected: %" PRIu64, s->name,
                  replicas);
    }
}

static void advise_memory(const server *s) {
    uint64_t used = sn_info_number(s->info, "used_memory");
    uint64_t limit = sn_info_number(s->info, "maxmemory");
    uint64_t machine = sn_info_number(s->info, "total_system_memory");
    /* Shards never expire, and what volatile-* could evict has gone before INFO runs. */
    bool keeps_shards = field_starts(s, "maxmemory_policy", "noeviction") ||
                        field_starts(s, "maxmemory_policy", "volatile");
    uint64_t exempt = sn_info_number(s->info, "mem_not_counted_for_evict");
    if (limit != 0 && used >= limit + exempt && keeps_shards) {
        sn_report(s->reporter, SEEN_BROKEN, "memory",
                  "%s: it has reached its maxmemory of %" PRIu64
                  " MiB, and refuses every add; raise that",
                  s->name, limit >> 20);
    } else if (limit != 0 && used > limit - limit / 10) {
        sn_report(s->reporter, SEEN_RISK, "memory",
                  "%s: it uses %" PRIu64 " MiB, and adds fail at %" PRIu64 " MiB; raise maxmemory",
                  s->name, used >> 20, limit >> 20);
    } else if (machine != 0 && used > machine / 2) {
        sn_report(s->reporter, SEEN_RISK, "memory",
                  "%s: it uses %" PRIu64 " of the machine's %" PRIu64
                  " MiB, and a busy filter can double while it is saved; add memory",
                  s->name, used >> 20, machine >> 20);
    } else {
        sn_report(s->reporter, SEEN_FINE, "memory", "%s: it uses %" PRIu64 " of %" PRIu64 " MiB",
                  s->name, used >> 20, (limit != 0 ? limit : machine) >> 20);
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
    sn_poll poll;
    seen_status status = sn_poll_masters(place, false, "INFO", &poll);
    for (size_t i = 0; i < poll.count && status == SEEN_OK; i++) {
        sn_endpoint_name name = sn_client_node_name(place->client, poll.calls[i].exchange.slot);
        server s = {reporter, poll.calls[i].reply, name.text};
        if (s.info->type != SN_STRING) {
            report_unchecked(reporter, s.name);
            continue;
        }
        advise_eviction(&s);
        advise_persistence(&s);
        advise_replicas(&s);
        advise_memory(&s);
    }
    sn_poll_free(&poll);
    return status;
}
