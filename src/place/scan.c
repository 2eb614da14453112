/* Three kinds of listing: the keys on every master, the members of one key, and the names of the
 * filters in Redis or in a folder. In Redis all three follow a cursor from page to page. */
#include "place/scan.h"

#include <dirent.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/epoch.h"
#include "core/bytes.h"
#include "core/format.h"
#include "core/percent.h"
#include "util/error.h"

/* ---- Following a cursor ---- */

enum {
    MAX_ATTEMPTS = 6
};

typedef struct cursor_scan {
    sn_place *place;
    sn_exchange route;   /* the node or the slot to ask, and the connection of the latest page */
    const char *command; /* such as HSCAN, for a key's members; NULL for a node's keys */
    const char *subject; /* the key, or else the pattern */
    sn_page_fn *each_page;
    void *context;
} cursor_scan;

static seen_status request_page(cursor_scan *scan, uint64_t cursor, sn_reply **reply) {
    sn_client *client = scan->place->client;
    if (scan->command == NULL) {
        return sn_client_call(client, &scan->route, reply, "SCAN %u MATCH %s COUNT 1000", cursor,
                              scan->subject);
    }
    return sn_client_call(client, &scan->route, reply, "%s %s %u COUNT 1000", scan->command,
                          scan->subject, cursor);
}

/* Hands the page to the scan's callback, and gives the next cursor, which is 0 at the end. */
static seen_status deliver_page(const cursor_scan *scan, const sn_reply *reply, uint64_t *cursor) {
    const sn_reply *strings;
    size_t count;
    SN_TRY(sn_reply_expect_page(reply, cursor, &strings, &count));
    return count > 0 ? scan->each_page(scan->context, strings, count) : SEEN_OK;
}

/* Delivers every page. A cursor means nothing to another server, or to one that has restarted. So
 * if a page may have come from another process than the page before, the scan starts again. */
static seen_status run_scan(cursor_scan *scan) {
    uint64_t cursor = 0;
    sn_attempts attempts = sn_attempts_begin(scan->place->client, MAX_ATTEMPTS);
    for (;;) {
        sn_connection_use previous = scan->route.connection;
        sn_reply *reply;
        SN_TRY(request_page(scan, cursor, &reply));
        if (cursor != 0 && !sn_same_server(previous, scan->route.connection)) {
            free(reply);
            if (!sn_attempt_again(&attempts)) {
                return sn_fail(SEEN_ERR_UNAVAILABLE, "the connection to %s keeps breaking",
                               scan->place->address.display);
            }
            cursor = 0;
            continue;
        }
        seen_status status = deliver_page(scan, reply, &cursor);
        free(reply);
        if (status != SEEN_OK || cursor == 0) {
            return status;
        }
    }
}

/* ---- The keys on every master ---- */

seen_status sn_scan_keys(sn_place *place, const char *pattern, const char *readable,
                         sn_page_fn *each_page, void *context) {
    if (place->address.proxy) {
        return sn_proxy_cannot(place, "a search for keys (SCAN)");
    }
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    SN_TRY(sn_client_every_master(place->client, readable, nodes, &count));
    for (size_t i = 0; i < count; i++) {
        cursor_scan scan = {.place = place,
                            .route = {.node = nodes[i], .to_node = true},
                            .subject = pattern,
                            .each_page = each_page,
                            .context = context};
        SN_TRY(run_scan(&scan));
    }
    return SEEN_OK;
}

/* ---- The members of one key ---- */

typedef struct key_kind {
    const char *type;    /* as TYPE answers */
    const char *command; /* which scans such a key */
    size_t stride;       /* the strings that a page has for each member, with its value or score */
} key_kind;

typedef struct member_scan {
    const key_kind *kind;
    seen_page_fn each_page;
    void *context;
} member_scan;

/* Returns NULL for a type that has no members to scan. */
static const key_kind *kind_of_type(const char *type) {
    static const key_kind kinds[] = {
        {"hash", "HSCAN", 2}, {"set", "SSCAN", 1}, {"zset", "ZSCAN", 2}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strcmp(type, kinds[i].type) == 0) {
            return &kinds[i];
        }
    }
    return NULL;
}

/* Asks for the key's type, and fails unless it can be scanned. If `kind` is set already, the key
 * was there before, and the failure says that it has been deleted. */
static seen_status read_kind(const sn_location *key, sn_exchange route, const key_kind **kind) {
    sn_reply *reply;
    SN_TRY(sn_client_call(key->place->client, &route, &reply, "TYPE %s", key->name));
    seen_status status = sn_reply_expect(reply, SN_STATUS);
    bool was_there = *kind != NULL;
    *kind = status == SEEN_OK ? kind_of_type(reply->text) : NULL;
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

/* Passes a page on to the user's callback, as items and without the values or scores. */
static seen_status deliver_members(void *context, const sn_reply *strings, size_t count) {
    const member_scan *members = context;
    seen_item *items = calloc(count, sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    count /= members->kind->stride;
    for (size_t i = 0; i < count; i++, strings += members->kind->stride) {
        items[i] = (seen_item){strings->text, strings->size};
    }
    int cancelled = members->each_page(members->context, items, count);
    free(items);
    return cancelled ? sn_fail(SEEN_ERR_CANCELLED, "cancelled") : SEEN_OK;
}

seen_status sn_scan_members(const sn_location *key, seen_page_fn each_page, void *context) {
    if (key->place->client == NULL || !key->named ||
        key->place->address.layout != SN_LAYOUT_NATIVE) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a key to read is given as redis://host#key");
    }
    sn_exchange route = {.slot = sn_key_slot(key->name, strlen(key->name))};
    member_scan members = {NULL, each_page, context};
    SN_TRY(read_kind(key, route, &members.kind));
    cursor_scan scan = {.place = key->place,
                        .route = route,
                        .command = members.kind->command,
                        .subject = key->name,
                        .each_page = deliver_members,
                        .context = &members};
    SN_TRY(run_scan(&scan));
    /* If the key is deleted, its scan ends as if it were complete. So check that the key is still
     * there. */
    return read_kind(key, route, &members.kind);
}

/* ---- The names of the filters ---- */

/* Each filter in Redis has a root, whose key is "seen:{NAME}". */
#define ROOT_PREFIX "seen:{"

/* The names are collected first, and go to the callback only when all have been found. */
typedef struct name_list {
    sn_place *place;
    void *tree; /* of seen_item, for tsearch; it sorts the names, and drops repeats */
    seen_page_fn each_page;
    void *context;
    bool cancelled;
} name_list;

static int compare_names(const void *left, const void *right) {
    const seen_item *one = left;
    const seen_item *other = right;
    int order = memcmp(one->data, other->data, sn_min(one->size, other->size));
    return order != 0 ? order : (int)one->size - (int)other->size;
}

/* Adds a copy of the name to the tree, unless it is there already. */
static seen_status add_name(name_list *list, const char *name, size_t size) {
    seen_item *copy = calloc(1, sizeof *copy + size + 1); /* the text follows the item */
    if (copy == NULL) {
        return sn_out_of_memory();
    }
    *copy = (seen_item){memcpy(copy + 1, name, size), size};
    seen_item **node = tsearch(copy, &list->tree, compare_names);
    if (node == NULL || *node != copy) {
        free(copy);
    }
    return node != NULL ? SEEN_OK : sn_out_of_memory();
}

/* Decodes the name in a key that matches "seen:{*}". Returns false if encoding that name would not
 * give the same key, which then only resembles the key of a root. */
static bool name_of_root_key(const sn_reply *key, char name[SN_MAX_NAME + 1]) {
    if (key->size <= strlen(ROOT_PREFIX "}")) {
        return false;
    }
    const char *inner = key->text + strlen(ROOT_PREFIX);
    size_t size = key->size - strlen(ROOT_PREFIX "}");
    name[sn_percent_decode(inner, size, name, SN_MAX_NAME, NULL)] = '\0';
    char escaped[3 * SN_MAX_NAME + 1];
    sn_escape_name(name, escaped);
    return strlen(escaped) == size && memcmp(escaped, inner, size) == 0;
}

/* Whether a reply to GETRANGE says that the key is no string, or that an ACL keeps it from this
 * user. SCAN lists such keys too. An ACL that forbids GETRANGE itself would hide every filter, and
 * must be reported. Only the wording tells the two refusals apart. */
static bool shows_key_is_not_ours(const sn_reply *start) {
    return sn_reply_is_error(start, "WRONGTYPE") ||
           (sn_reply_is_error(start, "NOPERM") && strstr(start->text, " to access ") != NULL);
}

/* Reads the start of the key, to tell a filter's root from another program's string. */
static seen_status holds_root(sn_place *place, const sn_reply *key, bool *is_root) {
    sn_reply *start;
    SN_TRY(sn_client_call(place->client, &(sn_exchange){.slot = sn_key_slot(key->text, key->size)},
                          &start, "GETRANGE %s 0 %u", key->text, (uint64_t)SN_ROOT_SIZE));
    sn_root root;
    *is_root = start->type == SN_STRING &&
               sn_root_decode((uint8_t *)start->text, start->size, &root) != SN_FOREIGN;
    seen_status status = shows_key_is_not_ours(start) ? SEEN_OK : sn_reply_expect(start, SN_STRING);
    free(start);
    return status;
}

static seen_status collect_keys(void *context, const sn_reply *keys, size_t count) {
    name_list *list = context;
    for (size_t i = 0; i < count; i++) {
        char name[SN_MAX_NAME + 1];
        bool is_root = false;
        if (name_of_root_key(&keys[i], name)) {
            SN_TRY(holds_root(list->place, &keys[i], &is_root));
        }
        if (is_root) {
            SN_TRY(add_name(list, name, strlen(name)));
        }
    }
    return SEEN_OK;
}

/* Adds the filter's name that a file stands for, but only if opening that name would lead back to
 * this file. */
static seen_status collect_file(name_list *list, const char *file) {
    char name[NAME_MAX + 1];
    size_t size = sn_percent_decode(file, strlen(file), name, sizeof name, NULL);
    size -= sn_min(size, strlen(".seen"));
    sn_location location;
    struct stat kind;
    bool is_filter = sn_locate(list->place, name, size, &location) == SEEN_OK &&
                     strcmp(strrchr(location.name, '/') + 1, file) == 0 &&
                     stat(location.name, &kind) == 0 && S_ISREG(kind.st_mode);
    sn_location_free(&location);
    return is_filter ? add_name(list, name, size) : SEEN_OK;
}

static seen_status collect_files(name_list *list) {
    const char *path = list->place->address.display;
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return sn_fail_errno(errno, "list", path);
    }
    seen_status status = SEEN_OK;
    for (const struct dirent *entry; status == SEEN_OK && (entry = readdir(folder)) != NULL;) {
        status = collect_file(list, entry->d_name);
    }
    closedir(folder);
    return status;
}

/* twalk_r visits an inner node three times. Its `postorder` is the visit between the two children,
 * which gives the names in order. */
static void deliver_name(const void *node, VISIT when, void *context) {
    name_list *list = context;
    if ((when == postorder || when == leaf) && !list->cancelled) {
        list->cancelled = list->each_page(list->context, *(seen_item *const *)node, 1) != 0;
    }
}

seen_status sn_list_names(sn_place *place, seen_page_fn each_page, void *context) {
    if (place->address.layout != SN_LAYOUT_NATIVE) {
        return sn_foreign_cannot(&(sn_location){.place = place, .display = place->address.display});
    }
    name_list list = {.place = place, .each_page = each_page, .context = context};
    seen_status status = place->client != NULL
                             ? sn_scan_keys(place, ROOT_PREFIX "*}", "seen:", collect_keys, &list)
                             : collect_files(&list);
    if (status == SEEN_OK) {
        twalk_r(list.tree, deliver_name, &list);
    }
    tdestroy(list.tree, free);
    return list.cancelled ? sn_fail(SEEN_ERR_CANCELLED, "the listing was cancelled") : status;
}
