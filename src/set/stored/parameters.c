/* Turns options into a root, and compares options with a root; see parameters.h. */
#include "set/stored/parameters.h"

#include <inttypes.h>
#include <math.h>

#include "core/schedule.h"
#include "set/mirror/sizing.h"
#include "set/stored/stored.h"
#include "util/error.h"

enum {
    DEFAULT_CAPACITY = 1000000
};
static const double default_error_rate = 0.0001;

/* The bytes that the filter needs for its capacity. */
static uint64_t least_size(const sn_root *root) {
    if (root->mirrored) { /* it takes room only as it fills, and may have no count to reach */
        sn_root unbounded = *root;
        unbounded.max_size = 0;
        return sn_table_stored_size((unsigned)sn_first_table(&unbounded).width,
                                    root->grows ? 1 : root->capacity);
    }
    sn_layer first = sn_first_layer(root, 0);
    return sn_layer_size(&first.geometry) * (root->window_ms != 0 ? SN_LIVE_GENERATIONS : 1);
}

seen_status sn_check_size(const sn_root *root) {
    if (root->mirrored && (double)root->capacity > sn_most_fingerprints(root)) {
        return sn_fail(
            SEEN_ERR_ARGUMENT,
            "at an error rate of %g, a mirrored filter holds at most %.3g items, since a "
            "fingerprint has at most %d bits",
            root->error_rate, sn_most_fingerprints(root), SN_MAX_WIDTH);
    }
    if (root->max_size == 0) {
        return SEEN_OK;
    }
    uint64_t least = least_size(root);
    if (root->max_size < least) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a max size of %" PRIu64 " bytes is too small: a capacity of %" PRIu64
                       " needs %" PRIu64,
                       root->max_size, root->capacity, least);
    }
    return SEEN_OK;
}

seen_status sn_root_from_options(const seen_options *options, sn_root *root) {
    *root = (sn_root){
        .capacity = options->capacity != 0 ? options->capacity : DEFAULT_CAPACITY,
        .error_rate = options->error_rate != 0 ? options->error_rate : default_error_rate,
        .window_ms = options->window_ms,
        .max_size = options->max_size,
        .type = options->type != SEEN_TYPE_DEFAULT ? (seen_type)options->type : SEEN_TYPE_TEXT,
        .grows = (options->flags & SEEN_GROW) || options->capacity == 0 ||
                 options->window_ms != 0 || options->expansion != 0,
        .mirrored = options->flags & SEEN_MIRRORED,
        .expansion = (uint32_t)options->expansion};
    return sn_check_size(root);
}

seen_status sn_start_plan(const seen_options *options, const uint64_t *items, sn_root *root,
                          uint64_t *all_items) {
    SN_TRY(sn_root_from_options(options, root));
    *all_items = items != NULL ? *items : root->capacity;
    return *all_items <= 1000 * SEEN_MAX_CAPACITY
               ? SEEN_OK
               : sn_fail(SEEN_ERR_ARGUMENT, "a plan takes at most 10^15 items");
}

seen_status sn_check_place(const sn_root *root, const sn_location *location) {
    return root->mirrored && location->place->address.proxy
               ? sn_proxy_cannot(location->place, "a mirrored filter (streams)")
               : SEEN_OK;
}

static const char *type_name(uint32_t type) {
    return type == SEEN_TYPE_INFOHASH ? "infohash" : "text";
}

/* An option of 0 was not set, and matches anything. `where` names the filter. */
static seen_status match_number(const char *where, const char *name, const char *unit,
                                uint64_t stored, uint64_t asked) {
    if (asked == 0 || asked == stored) {
        return SEEN_OK;
    }
    if (stored == 0) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s has no %s, not one of %" PRIu64 "%s", where, name,
                       asked, unit);
    }
    return sn_fail(SEEN_ERR_MISMATCH, "%s has %s %" PRIu64 "%s, not %" PRIu64 "%s", where, name,
                   stored, unit, asked, unit);
}

seen_status sn_match_options(const sn_root *root, const sn_location *location,
                             const seen_options *options) {
    const char *where = location->display;
    SN_TRY(match_number(where, "capacity", "", root->capacity, options->capacity));
    /* Parsed from "0.01%" and from "0.0001", one rate may differ in its last bit. */
    if (options->error_rate != 0 && fabs(options->error_rate / root->error_rate - 1) > 1e-12) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s has error rate %.12g, not %.12g", where,
                       root->error_rate, options->error_rate);
    }
    if (options->type != SEEN_TYPE_DEFAULT && options->type != root->type) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s has type %s, not %s", where, type_name(root->type),
                       type_name(options->type));
    }
    SN_TRY(match_number(where, "window", " ms", root->window_ms, options->window_ms));
    if ((options->flags & SEEN_GROW) && !root->grows) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s was made with a fixed capacity, and without --grow",
                       where);
    }
    if ((options->flags & SEEN_MIRRORED) && !root->mirrored) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "%s is not mirrored; `seen copy --mirrored` makes one that is", where);
    }
    SN_TRY(match_number(where, "expansion", "", root->expansion, options->expansion));
    return match_number(where, "max size", " bytes", root->max_size, options->max_size);
}

/* Fails unless the filter at `location` has each parameter that `other` has set. */
static seen_status match_root(const sn_root *root, const sn_location *location,
                              const sn_root *other, bool has_layers) {
    seen_options options = {.window_ms = other->window_ms, .type = other->type};
    if (has_layers) {
        options.flags = other->grows ? SEEN_GROW : 0;
        options.capacity = other->capacity;
        options.error_rate = other->error_rate;
    }
    if (sn_match_options(root, location, &options) != SEEN_OK) {
        return sn_fail(SEEN_ERR_MISMATCH, "cannot merge: %s", seen_last_error());
    }
    return SEEN_OK;
}

seen_status sn_match_for_merge(const sn_stored *from, const sn_stored *into, bool has_layers) {
    SN_TRY(match_root(&into->root, into->location, &from->root, has_layers));
    return match_root(&from->root, from->location, &into->root, has_layers);
}

seen_info sn_root_figures(const sn_root *root) {
    return (seen_info){.size = sizeof(seen_info),
                       .flags = (root->grows ? SEEN_INFO_GROWS : 0) |
                                (root->mirrored ? SEEN_INFO_MIRRORED : 0),
                       .capacity = root->capacity,
                       .error_rate = root->error_rate,
                       .window_ms = root->window_ms,
                       .max_size = root->max_size,
                       .type = root->type,
                       .id = root->id,
                       .expansion = root->expansion,
                       .path = ""};
}
