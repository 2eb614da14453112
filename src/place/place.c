/* Sets up a place, and turns a filter's name into its location there. In a folder, the filter NAME
 * is the file NAME.seen, with the name percent-encoded. */
#include "place/place.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/percent.h"
#include "util/error.h"

enum {
    MAX_FILE_NAME = 220 /* leaves room, in 255 bytes, for the suffixes of a temporary file */
};

seen_status sn_proxy_cannot(const sn_place *place, const char *feature) {
    return sn_fail(SEEN_ERR_UNSUPPORTED, "%s is behind a proxy, which cannot carry %s",
                   place->address.display, feature);
}

seen_status sn_place_init(sn_place *place, const char *address, const seen_options *options) {
    if (address == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address is NULL");
    }
    SN_TRY(sn_address_parse(address, options->password, &place->address));
    return sn_place_start(place, options);
}

seen_status sn_place_start(sn_place *place, const seen_options *options) {
    place->timeout_ms = options->timeout_ms;
    place->fail_fast = options->flags & SEEN_FAIL_FAST;
    place->wait_replicas = (uint32_t)options->wait_replicas;
    if (place->address.kind != SN_ADDRESS_REDIS) {
        return place->wait_replicas == 0
                   ? SEEN_OK
                   : sn_fail(SEEN_ERR_ARGUMENT, "%s has no replicas to wait for: only Redis does",
                             place->address.display);
    }
    if (place->address.proxy && place->wait_replicas != 0) {
        return sn_proxy_cannot(place, "waiting for replicas (WAIT)");
    }
    return sn_client_new(&place->address, options, &place->client);
}

void sn_place_free(sn_place *place) {
    sn_client_free(place->client);
    sn_address_free(&place->address);
}

/* ---- Locations ---- */

/* The bytes that are escaped could act as a hash tag, a SCAN pattern or a separator in our keys. */
void sn_escape_name(const char *name, char *escaped) {
    (void)sn_percent_encode(name, strlen(name),
                            (sn_percent_rule){.kept = "-_.", .keeps_high_bytes = true}, escaped);
}

/* Escapes a name of at least one byte for a file's name or a URL, and returns the new size. No two
 * names come out alike. A leading dot is escaped too, since it would hide the file, or lead out of
 * the folder. */
static size_t escape_for_path(const char *name, size_t size, char *escaped) {
    sn_percent_rule rule = {.kept = "_-:", .upper_case = true};
    char *end = sn_percent_encode(name, 1, rule, escaped);
    rule.kept = "_-:.";
    return (size_t)(sn_percent_encode(name + 1, size - 1, rule, end) - escaped);
}

/* These two leave NULL in the location if copying a string fails, and sn_locate reports that. */
static seen_status locate_file(const char *name, size_t size, sn_location *location) {
    char escaped[3 * MAX_FILE_NAME + 1];
    if (size == 0 || size > MAX_FILE_NAME || escape_for_path(name, size, escaped) > MAX_FILE_NAME) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the name is %s for a file: 1 to %d bytes, escaped",
                       size == 0 ? "too short" : "too long", MAX_FILE_NAME);
    }
    char *path;
    if (asprintf(&path, "%s/%s.seen", location->place->address.display, escaped) < 0) {
        return sn_out_of_memory();
    }
    location->name = path;
    location->display = strdup(path);
    struct stat file;
    if (lstat(path, &file) == 0 && S_ISLNK(file.st_mode)) {
        return sn_fail(SEEN_ERR_DENIED,
                       "%s.seen is a symbolic link, which could lead out of the folder", escaped);
    }
    return SEEN_OK;
}

static seen_status locate_on_server(const char *name, size_t size, sn_location *location) {
    if (size == 0 || size > SN_MAX_NAME || memchr(name, '\0', size) != NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a filter's name must have 1 to %d bytes, and no NUL",
                       SN_MAX_NAME);
    }
    const char *url = location->place->address.display;
    char escaped[3 * SN_MAX_NAME + 1];
    (void)escape_for_path(name, size, escaped);
    char *display;
    if (asprintf(&display, "%.*s#%s", (int)strcspn(url, "#"), url, escaped) < 0) {
        return sn_out_of_memory();
    }
    location->display = display;
    location->name = strndup(name, size);
    return SEEN_OK;
}

seen_status sn_locate(sn_place *place, const char *name, size_t size, sn_location *location) {
    const sn_address *address = &place->address;
    *location = (sn_location){.place = place, .named = name != NULL || address->named};
    if (name == NULL) {
        location->display = strdup(address->display);
        location->name = strdup(place->client != NULL ? address->name : address->display);
    } else if (address->kind == SN_ADDRESS_MEMORY) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a filter in :memory: has no name");
    } else if (place->client != NULL) {
        SN_TRY(locate_on_server(name, size, location));
    } else {
        SN_TRY(locate_file(name, size, location));
    }
    return location->name != NULL && location->display != NULL ? SEEN_OK : sn_out_of_memory();
}

void sn_location_free(sn_location *location) {
    free(location->name);
    free(location->display);
}

seen_status sn_foreign_cannot(const sn_location *location) {
    if (location->place->address.layout == SN_LAYOUT_REDISBLOOM) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "%s has the RedisBloom layout, which can only be checked and described: to "
                       "record items, make it the fallback of a new filter",
                       location->display);
    }
    return sn_fail(SEEN_ERR_UNSUPPORTED,
                   "%s has the Java layout, which can only add, check and be described",
                   location->display);
}
