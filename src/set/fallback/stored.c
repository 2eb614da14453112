#include "set/fallback/stored.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "address/derive.h"
#include "address/parse.h"
#include "core/bytes.h"
#include "set/native/state.h"
#include "util/error.h"
#include "util/system.h"

/* ---- Reading and writing ---- */

seen_status sn_fallback_read(sn_set *holder, sn_fallback *stored, uint64_t *mark) {
    *stored = (sn_fallback){0};
    sn_native *filter = holder->ops->layers(holder);
    *mark = filter != NULL ? filter->home->fallback_mark : 0;
    if (*mark == 0) {
        return SEEN_OK;
    }
    uint8_t record[SN_FALLBACK_RECORD_SIZE] = {0};
    SN_TRY(filter->home->ops->read_fallback(filter->home, record));
    return sn_fallback_decode(record, stored)
               ? SEEN_OK
               : sn_fail(SEEN_ERR_LOST,
                         "%s has lost the record of its fallback: run `seen fallback --remove` on "
                         "it, and then give the fallback again",
                         filter->location->display);
}

seen_status sn_fallback_refresh_mark(sn_native *holder) {
    sn_marks marks;
    return holder != NULL ? holder->home->ops->read_marks(holder->home, &marks) : SEEN_OK;
}

seen_status sn_fallback_read_now(sn_set *holder, sn_fallback *stored) {
    uint64_t mark;
    SN_TRY(sn_fallback_refresh_mark(holder->ops->layers(holder)));
    return sn_fallback_read(holder, stored, &mark);
}

/* The mark is raised last, and to the time, so that it differs from one that a rollback undid. */
seen_status sn_fallback_write(sn_native *holder, const sn_fallback *stored) {
    sn_store *store = holder->home;
    uint8_t record[SN_FALLBACK_RECORD_SIZE];
    size_t size = sn_fallback_encode(stored, record);
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    SN_TRY(store->ops->upgrade(store));
    SN_TRY(store->ops->write_fallback(store, record, size));
    SN_TRY(store->ops->raise_mark(store, SN_FALLBACK,
                                  sn_max(marks.at[SN_FALLBACK] + 1, sn_unix_ms())));
    return sn_fallback_refresh_mark(holder);
}

/* ---- Naming ---- */

static bool is_file(const sn_location *location) {
    return location->place->address.kind == SN_ADDRESS_FILE;
}

/* Resolves links, and leaves no slash at the end. The file itself need not exist yet, as the target
 * of a copy does not. */
static bool find_folder(const char *path, char folder[PATH_MAX]) {
    char file[PATH_MAX];
    if (realpath(path, file) == NULL) {
        (void)snprintf(file, sizeof file, "%s", path);
    }
    if (realpath(dirname(file), folder) == NULL) {
        return false;
    }
    if (strcmp(folder, "/") == 0) {
        folder[0] = '\0';
    }
    return true;
}

static seen_status name_file(const sn_location *holder, const char *path, sn_fallback *stored) {
    if (strlen(path) >= sizeof stored->address) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the path of a fallback must have fewer than %zu bytes",
                       sizeof stored->address);
    }
    memmove(stored->address, path, strlen(path) + 1);
    char folder[PATH_MAX];
    const char *slash = strrchr(stored->address, '/');
    size_t size = slash != NULL ? (size_t)(slash - stored->address) : 0;
    stored->beside = is_file(holder) && find_folder(holder->name, folder) &&
                     strlen(folder) == size && memcmp(folder, stored->address, size) == 0;
    return SEEN_OK;
}

static seen_status name_on_server(const sn_location *holder, const sn_address *address,
                                  const char *name, sn_fallback *stored) {
    stored->beside = sn_address_same_server(&holder->place->address, address);
    return sn_address_format(address, name, stored->address, sizeof stored->address);
}

uint64_t sn_set_id(sn_set *set) {
    sn_native *filter = set->ops->layers(set);
    return filter != NULL ? filter->root.id : 0;
}

seen_status sn_fallback_name(const sn_location *holder, sn_open_set older, sn_fallback *stored) {
    *stored = (sn_fallback){.id = sn_set_id(older.set)};
    if (!is_file(older.location)) {
        return name_on_server(holder, &older.location->place->address, older.location->name,
                              stored);
    }
    char path[PATH_MAX];
    return realpath(older.location->name, path) != NULL
               ? name_file(holder, path, stored)
               : sn_fail_errno(errno, "find", older.location->display);
}

/* Only the last part of the stored path counts, so the folder may have been moved. */
static seen_status move_to_folder_of(const sn_location *holder, sn_address *address) {
    char folder[PATH_MAX];
    if (!find_folder(holder->name, folder)) {
        return sn_fail_errno(errno, "find", holder->display);
    }
    const char *slash = strrchr(address->display, '/');
    char *path;
    if (asprintf(&path, "%s/%s", folder, slash != NULL ? slash + 1 : address->display) < 0) {
        return sn_out_of_memory();
    }
    free(address->display);
    address->display = path;
    return SEEN_OK;
}

seen_status sn_fallback_locate(const sn_fallback *stored, const sn_location *holder,
                               sn_address *address) {
    seen_status status = sn_address_parse(stored->address, NULL, address);
    if (status == SEEN_ERR_ARGUMENT ||
        (status == SEEN_OK && (address->kind == SN_ADDRESS_MEMORY ||
                               (stored->beside && address->kind != holder->place->address.kind)))) {
        return sn_fail(SEEN_ERR_FORMAT, "%s is damaged: its fallback has no usable address",
                       holder->display);
    }
    if (status != SEEN_OK || !stored->beside) {
        return status;
    }
    return is_file(holder) ? move_to_folder_of(holder, address)
                           : sn_address_move(address, &holder->place->address);
}

static bool is_at(const sn_address *address, const sn_location *location) {
    const sn_address *there = &location->place->address;
    if (address->kind != there->kind || address->kind == SN_ADDRESS_FILE) {
        return address->kind == there->kind && sn_same_file(address->display, location->name);
    }
    return strcmp(address->name, location->name) == 0 && address->layout == there->layout &&
           address->java_bits == there->java_bits &&
           address->java_seed_count == there->java_seed_count &&
           memcmp(address->java_seeds, there->java_seeds, sizeof there->java_seeds) == 0 &&
           address->database == there->database && sn_address_same_server(address, there);
}

bool sn_fallback_is_at(const sn_fallback *stored, const sn_location *holder,
                       const sn_location *other) {
    sn_address address = {0};
    bool found = sn_has_fallback(stored) &&
                 sn_fallback_locate(stored, holder, &address) == SEEN_OK && is_at(&address, other);
    sn_address_free(&address);
    return found;
}

/* A server goes by many names and a folder may be moved, so the id counts too. But a file that cp
 * made has the id of its original, and is no stand-in for a file that is still there. */
bool sn_fallback_names(const sn_fallback *stored, sn_open_set holder, sn_open_set other) {
    if (sn_fallback_is_at(stored, holder.location, other.location)) {
        return true;
    }
    if (stored->id == 0 || stored->id != sn_set_id(other.set) || other.set == holder.set) {
        return false;
    }
    sn_address address;
    bool names = sn_fallback_locate(stored, holder.location, &address) == SEEN_OK &&
                 (address.kind != SN_ADDRESS_FILE || access(address.display, F_OK) != 0);
    sn_address_free(&address);
    return names;
}

/* ---- Copies and merges ---- */

seen_status sn_fallback_transfer(const sn_location *from, const sn_location *to,
                                 sn_fallback *stored) {
    if (!sn_has_fallback(stored)) {
        return SEEN_OK;
    }
    sn_address address;
    seen_status status = sn_fallback_locate(stored, from, &address);
    if (status == SEEN_OK) {
        status = address.kind == SN_ADDRESS_FILE
                     ? name_file(to, address.display, stored)
                     : name_on_server(to, &address, address.name, stored);
    }
    sn_address_free(&address);
    return status;
}

seen_status sn_fallback_after_merge(sn_open_set from, sn_open_set into, bool force,
                                    sn_fallback *stored, bool *changes) {
    sn_fallback inherited;
    SN_TRY(sn_fallback_read_now(into.set, stored));
    SN_TRY(sn_fallback_read_now(from.set, &inherited));
    if (sn_fallback_names(&inherited, from, into)) {
        inherited = (sn_fallback){0};
    }
    SN_TRY(sn_fallback_transfer(from.location, into.location, &inherited));
    *changes = sn_has_fallback(stored) ? sn_fallback_is_at(stored, into.location, from.location) &&
                                             stored->id == sn_set_id(from.set)
                                       : sn_has_fallback(&inherited);
    if (*changes) {
        *stored = inherited;
        return SEEN_OK;
    }
    SN_TRY(sn_fallback_transfer(into.location, into.location, stored));
    bool same = (inherited.id != 0 && inherited.id == stored->id) ||
                strcmp(inherited.address, stored->address) == 0;
    return same || force || !sn_has_fallback(&inherited)
               ? SEEN_OK
               : sn_fail(SEEN_ERR_MISMATCH,
                         "cannot merge: %s falls back on %s, and %s on %s, but a filter has one "
                         "fallback; forcing it keeps the latter",
                         from.location->display, inherited.address, into.location->display,
                         stored->address);
}
