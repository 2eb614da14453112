/* Reads, writes and interprets the record of a filter's fallback; see record.h. */
#include "set/fallback/record.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "address/address.h"
#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

/* ---- Reading and writing ---- */

seen_status sn_fallback_refresh_mark(sn_set *holder) {
    if (holder->stored == NULL) {
        return SEEN_OK;
    }
    sn_marks marks;
    return holder->stored->store->ops->read_marks(holder->stored->store, &marks);
}

seen_status sn_fallback_read(sn_set *holder, sn_fallback *record, uint64_t *mark) {
    *record = (sn_fallback){0};
    *mark = sn_fallback_mark(holder);
    if (*mark == 0) {
        return SEEN_OK;
    }
    sn_store *store = holder->stored->store;
    uint8_t bytes[SN_FALLBACK_RECORD_SIZE] = {0};
    SN_TRY(store->ops->read_fallback(store, bytes));
    if (!sn_fallback_decode(bytes, record)) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost the record of its fallback: run `seen fallback --remove` on "
                       "it, and then give the fallback again",
                       holder->location->display);
    }
    return SEEN_OK;
}

seen_status sn_fallback_read_now(sn_set *holder, sn_fallback *record) {
    uint64_t mark;
    SN_TRY(sn_fallback_refresh_mark(holder));
    return sn_fallback_read(holder, record, &mark);
}

/* The mark is raised last, so that whoever sees the new mark finds the new record. It is raised to
 * the present time, so that it differs from any mark that a rollback has undone. */
seen_status sn_fallback_write(sn_stored *holder, const sn_fallback *record) {
    sn_store *store = holder->store;
    uint8_t bytes[SN_FALLBACK_RECORD_SIZE];
    size_t size = sn_fallback_encode(record, bytes);
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    SN_TRY(store->ops->upgrade(store));
    SN_TRY(store->ops->write_fallback(store, bytes, size));
    SN_TRY(store->ops->raise_mark(store, SN_FALLBACK,
                                  sn_max(marks.at[SN_FALLBACK] + 1, sn_unix_ms())));
    return store->ops->read_marks(store, &marks); /* so that this handle knows the new mark */
}

/* ---- Which filter a record names ---- */

static bool is_file(const sn_location *location) {
    return location->place->address.kind == SN_ADDRESS_FILE;
}

/* Gives the real path of the folder that holds a file, with no slash at its end. The file itself
 * need not exist, since the target of a copy does not exist yet. */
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

/* Sets the record's address to the absolute `path`, and works out if that is beside the holder. */
static seen_status name_file(const sn_location *holder, const char *path, sn_fallback *record) {
    if (strlen(path) >= sizeof record->address) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the path of a fallback must have fewer than %zu bytes",
                       sizeof record->address);
    }
    memmove(record->address, path, strlen(path) + 1);
    char folder[PATH_MAX];
    const char *slash = strrchr(record->address, '/');
    size_t size = slash != NULL ? (size_t)(slash - record->address) : 0;
    record->beside = is_file(holder) && find_folder(holder->name, folder) &&
                     strlen(folder) == size && memcmp(folder, record->address, size) == 0;
    return SEEN_OK;
}

/* The same for a filter in Redis. The address is stored without its credentials. */
static seen_status name_on_server(const sn_location *holder, const sn_address *address,
                                  const char *name, sn_fallback *record) {
    record->beside = sn_address_same_server(&holder->place->address, address);
    return sn_address_format(address, name, record->address, sizeof record->address);
}

seen_status sn_fallback_record_for(const sn_location *holder, const sn_set *older,
                                   sn_fallback *record) {
    const sn_location *location = older->location;
    *record = (sn_fallback){.id = sn_set_id(older)};
    if (!is_file(location)) {
        return name_on_server(holder, &location->place->address, location->name, record);
    }
    char path[PATH_MAX];
    if (realpath(location->name, path) == NULL) {
        return sn_fail_errno(errno, "find", location->display);
    }
    return name_file(holder, path, record);
}

/* Keeps only the file's name from the address, and puts it in the holder's present folder. So a
 * folder with a filter and its fallback can be moved. */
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

seen_status sn_fallback_locate(const sn_fallback *record, const sn_location *holder,
                               sn_address *address) {
    seen_status status = sn_address_parse(record->address, NULL, address);
    bool is_impossible =
        status == SEEN_OK && (address->kind == SN_ADDRESS_MEMORY ||
                              (record->beside && address->kind != holder->place->address.kind));
    if (status == SEEN_ERR_ARGUMENT || is_impossible) {
        return sn_fail(SEEN_ERR_FORMAT, "%s is damaged: its fallback has no usable address",
                       holder->display);
    }
    if (status != SEEN_OK || !record->beside) {
        return status;
    }
    return is_file(holder) ? move_to_folder_of(holder, address)
                           : sn_address_move(address, &holder->place->address);
}

/* Whether an address leads to `location`. For a Java filter, its bits and seeds must agree too. */
static bool is_at(const sn_address *address, const sn_location *location) {
    const sn_address *there = &location->place->address;
    if (address->kind != there->kind) {
        return false;
    }
    if (address->kind == SN_ADDRESS_FILE) {
        return sn_same_file(address->display, location->name);
    }
    return strcmp(address->name, location->name) == 0 && address->layout == there->layout &&
           address->java_bits == there->java_bits &&
           address->java_seed_count == there->java_seed_count &&
           memcmp(address->java_seeds, there->java_seeds, sizeof there->java_seeds) == 0 &&
           address->database == there->database && sn_address_same_server(address, there);
}

/* Whether the record's address leads to the location `other`, where there need be no filter. */
static bool record_leads_to(const sn_fallback *record, const sn_location *holder,
                            const sn_location *other) {
    sn_address address = {0};
    bool found = sn_has_fallback(record) &&
                 sn_fallback_locate(record, holder, &address) == SEEN_OK && is_at(&address, other);
    sn_address_free(&address);
    return found;
}

/* A server has many names and a folder may be moved, so a filter with the right id is accepted too.
 * But a file that was copied with cp has the id of its original, and must not stand in for that
 * original while it is still there. */
bool sn_fallback_names(const sn_fallback *record, const sn_set *holder, const sn_set *other) {
    if (record_leads_to(record, holder->location, other->location)) {
        return true;
    }
    if (record->id == 0 || record->id != sn_set_id(other) || other == holder) {
        return false;
    }
    sn_address address;
    bool names = sn_fallback_locate(record, holder->location, &address) == SEEN_OK &&
                 (address.kind != SN_ADDRESS_FILE || access(address.display, F_OK) != 0);
    sn_address_free(&address);
    return names;
}

/* ---- Copies and merges ---- */

seen_status sn_fallback_relocate(const sn_location *from, const sn_location *to,
                                 sn_fallback *record) {
    if (!sn_has_fallback(record)) {
        return SEEN_OK;
    }
    sn_address address;
    seen_status status = sn_fallback_locate(record, from, &address);
    if (status == SEEN_OK) {
        status = address.kind == SN_ADDRESS_FILE
                     ? name_file(to, address.display, record)
                     : name_on_server(to, &address, address.name, record);
    }
    sn_address_free(&address);
    return status;
}

seen_status sn_fallback_copy(const sn_location *from, sn_fallback *record, sn_stored *copy) {
    if (!sn_has_fallback(record)) {
        return SEEN_OK;
    }
    /* The copy would replace the only filter that has the fallback's items. */
    if (record_leads_to(record, from, copy->location)) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "cannot copy %s over its own fallback; `seen fallback --remove` comes first",
                       from->display);
    }
    SN_TRY(sn_fallback_relocate(from, copy->location, record));
    return sn_fallback_write(copy, record);
}

seen_status sn_fallback_after_merge(sn_set *from, sn_set *into, bool force, sn_fallback *record,
                                    bool *changes) {
    sn_fallback inherited; /* the fallback of `from`, unless that is `into` itself */
    SN_TRY(sn_fallback_read_now(into, record));
    SN_TRY(sn_fallback_read_now(from, &inherited));
    if (sn_fallback_names(&inherited, from, into)) {
        inherited = (sn_fallback){0};
    }
    SN_TRY(sn_fallback_relocate(from->location, into->location, &inherited));
    bool falls_back_on_from =
        record_leads_to(record, into->location, from->location) && record->id == sn_set_id(from);
    *changes = falls_back_on_from || (!sn_has_fallback(record) && sn_has_fallback(&inherited));
    if (*changes) {
        *record = inherited;
        return SEEN_OK;
    }
    SN_TRY(sn_fallback_relocate(into->location, into->location, record));
    bool are_same = (inherited.id != 0 && inherited.id == record->id) ||
                    strcmp(inherited.address, record->address) == 0;
    if (sn_has_fallback(&inherited) && !are_same && !force) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "cannot merge: %s falls back on %s, and %s on %s, but a filter has one "
                       "fallback; forcing it keeps the latter",
                       from->location->display, inherited.address, into->location->display,
                       record->address);
    }
    return SEEN_OK;
}
