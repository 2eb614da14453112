#include "place/names.h"

#include <dirent.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/bytes.h"
#include "core/format.h"
#include "core/percent.h"
#include "place/scan.h"
#include "util/error.h"

#define ROOT_PREFIX "seen:{"

typedef struct names {
    sn_place *place;
    void *tree; /* which sorts them, and drops those that SCAN repeats */
    seen_page_fn each_page;
    void *context;
    bool cancelled;
} names;

/* Anything else could act as a hash tag, a SCAN pattern or one of our separators. */
void sn_escape_name(const char *name, char *escaped) {
    (void)sn_percent_encode(name, strlen(name),
                            (sn_percent_rule){.kept = "-_.", .keeps_high_bytes = true}, escaped);
}

/* False for a key that only resembles a root's. */
static bool name_in_key(const sn_reply *key, char name[SN_MAX_NAME + 1]) {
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

/* SCAN also names the keys that an ACL keeps from this user. Only the wording tells that refusal
 * from one of the command, which would hide every filter. */
static bool is_passed_over(const sn_reply *start) {
    return sn_reply_is_error(start, "WRONGTYPE") ||
           (sn_reply_is_error(start, "NOPERM") && strstr(start->text, " to access ") != NULL);
}

static seen_status holds_root(sn_place *place, const sn_reply *key, bool *is_root) {
    sn_reply *start;
    SN_TRY(sn_client_call(place->client, &(sn_exchange){.slot = sn_key_slot(key->text, key->size)},
                          &start, "GETRANGE %s 0 %u", key->text, (uint64_t)SN_ROOT_SIZE));
    sn_root root;
    *is_root = start->type == SN_STRING &&
               sn_root_decode((uint8_t *)start->text, start->size, &root) != SN_FOREIGN;
    seen_status status = is_passed_over(start) ? SEEN_OK : sn_reply_expect(start, SN_STRING);
    free(start);
    return status;
}

static int compare(const void *a, const void *b) {
    const seen_item *one = a;
    const seen_item *other = b;
    int order = memcmp(one->data, other->data, sn_min(one->size, other->size));
    return order != 0 ? order : (int)one->size - (int)other->size;
}

static seen_status keep(names *found, const char *name, size_t size) {
    seen_item *kept = calloc(1, sizeof *kept + size + 1);
    if (kept != NULL) {
        *kept = (seen_item){memcpy(kept + 1, name, size), size};
    }
    seen_item **node = kept != NULL ? tsearch(kept, &found->tree, compare) : NULL;
    if (node == NULL || *node != kept) {
        free(kept);
    }
    return node != NULL ? SEEN_OK : sn_out_of_memory();
}

static seen_status collect_keys(void *context, const sn_reply *keys, size_t count) {
    names *found = context;
    for (size_t i = 0; i < count; i++) {
        char name[SN_MAX_NAME + 1];
        bool is_root = false;
        if (name_in_key(&keys[i], name)) {
            SN_TRY(holds_root(found->place, &keys[i], &is_root));
        }
        SN_TRY(is_root ? keep(found, name, strlen(name)) : SEEN_OK);
    }
    return SEEN_OK;
}

/* Only a file that its name leads back to. */
static seen_status collect_file(names *found, const char *file) {
    char name[NAME_MAX + 1];
    size_t size = sn_percent_decode(file, strlen(file), name, sizeof name, NULL);
    size -= sn_min(size, strlen(".seen"));
    sn_location location;
    struct stat kind;
    bool is_filter = sn_locate(found->place, name, size, &location) == SEEN_OK &&
                     strcmp(strrchr(location.name, '/') + 1, file) == 0 &&
                     stat(location.name, &kind) == 0 && S_ISREG(kind.st_mode);
    sn_location_free(&location);
    return is_filter ? keep(found, name, size) : SEEN_OK;
}

static seen_status collect_files(names *found) {
    const char *path = found->place->address.display;
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return sn_fail_errno(errno, "list", path);
    }
    seen_status status = SEEN_OK;
    for (const struct dirent *entry; status == SEEN_OK && (entry = readdir(folder)) != NULL;) {
        status = collect_file(found, entry->d_name);
    }
    closedir(folder);
    return status;
}

static void deliver(const void *node, VISIT when, void *context) {
    names *found = context;
    if ((when == postorder || when == leaf) && !found->cancelled) {
        found->cancelled = found->each_page(found->context, *(seen_item *const *)node, 1) != 0;
    }
}

seen_status sn_list_names(sn_place *place, seen_page_fn each_page, void *context) {
    if (place->address.layout != SN_LAYOUT_NATIVE) {
        return sn_foreign_cannot(&(sn_location){.place = place, .display = place->address.display});
    }
    names found = {.place = place, .each_page = each_page, .context = context};
    seen_status status = place->client != NULL
                             ? sn_scan_keys(place, ROOT_PREFIX "*}", "seen:", collect_keys, &found)
                             : collect_files(&found);
    if (status == SEEN_OK) {
        twalk_r(found.tree, deliver, &found);
    }
    tdestroy(found.tree, free);
    return found.cancelled ? sn_fail(SEEN_ERR_CANCELLED, "the listing was cancelled") : status;
}
