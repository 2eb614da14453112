/* Options: their limits and defaults, and whether they agree with a stored filter. */
#include <inttypes.h>
#include <math.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "filter/filter.h"
#include "util/error.h"

enum {
    DEFAULT_CAPACITY = 1000000,
    DEFAULT_TIMEOUT_MS = 10000,
    MAX_REPLICAS = 1000
};
static const double default_error_rate = 0.0001;

static seen_status copy_any_version(const seen_options *given, seen_options *options) {
    *options = (seen_options){0};
    if (given == NULL) {
        return SEEN_OK;
    }
    if (given->size < offsetof(seen_options, capacity) || given->size > 4096) {
        return sn_fail(SEEN_ERR_ARGUMENT, "set options.size to sizeof(seen_options)");
    }
    for (size_t at = sizeof *options; at < given->size; at++) {
        if (((const uint8_t *)given)[at] != 0) {
            return sn_fail(SEEN_ERR_ARGUMENT, "an option is newer than libseen %s", SEEN_VERSION);
        }
    }
    memcpy(options, given, sn_min(given->size, sizeof *options));
    return SEEN_OK;
}

static const char *problem_with(const seen_options *options) {
    if (options->flags & ~(uint32_t)(SEEN_CREATE | SEEN_READ_ONLY | SEEN_GROW)) {
        return "the options have an unknown flag";
    }
    if ((options->flags & SEEN_CREATE) && (options->flags & SEEN_READ_ONLY)) {
        return "a read-only handle cannot create a filter";
    }
    if (options->capacity > SN_MAX_CAPACITY) {
        return "the capacity must be from 1 to 10^12";
    }
    if (options->error_rate != 0 &&
        !(options->error_rate >= SN_MIN_ERROR_RATE && options->error_rate <= SN_MAX_ERROR_RATE)) {
        return "the error rate must be from 0.5 to 10^-9";
    }
    if (options->window_ms != 0 &&
        (options->window_ms < SN_MIN_WINDOW_MS || options->window_ms > SN_MAX_DURATION_MS)) {
        return "the window must be from 1 second to 100 years";
    }
    if (options->type > SEEN_TYPE_INFOHASH) {
        return "the type must be text or infohash";
    }
    return options->wait_replicas > MAX_REPLICAS ? "the replicas to wait for must be at most 1000"
                                                 : NULL;
}

seen_status sn_read_options(const seen_options *given, seen_options *options) {
    SN_TRY(copy_any_version(given, options));
    const char *problem = problem_with(options);
    if (problem != NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "%s", problem);
    }
    options->size = sizeof *options;
    if (options->timeout_ms == 0) {
        options->timeout_ms = DEFAULT_TIMEOUT_MS;
    }
    return SEEN_OK;
}

seen_status sn_check_max_size(const sn_root *root) {
    if (root->max_size == 0) {
        return SEEN_OK;
    }
    sn_layer first = sn_plan_layer(root, 0, 0);
    uint64_t least =
        sn_layer_size(&first.geometry) * (root->window_ms != 0 ? SN_LIVE_GENERATIONS : 1);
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
        .grows = (options->flags & SEEN_GROW) || options->capacity == 0 || options->window_ms != 0};
    return sn_check_max_size(root);
}

static const char *type_name(uint32_t type) {
    return type == SEEN_TYPE_INFOHASH ? "infohash" : "text";
}

static seen_status match_number(const seen_filter *filter, const char *name, const char *unit,
                                uint64_t stored, uint64_t asked) {
    const char *where = filter->address.display;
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

seen_status sn_match_options(const seen_filter *filter, const seen_options *options) {
    const sn_root *root = &filter->root;
    const char *where = filter->address.display;
    SN_TRY(match_number(filter, "capacity", "", root->capacity, options->capacity));
    /* 0.01% and 0.0001 may differ in the last place. */
    if (options->error_rate != 0 && fabs(options->error_rate / root->error_rate - 1) > 1e-12) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s has error rate %.12g, not %.12g", where,
                       root->error_rate, options->error_rate);
    }
    if (options->type != SEEN_TYPE_DEFAULT && options->type != root->type) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s has type %s, not %s", where, type_name(root->type),
                       type_name(options->type));
    }
    SN_TRY(match_number(filter, "window", " ms", root->window_ms, options->window_ms));
    if ((options->flags & SEEN_GROW) && !root->grows) {
        return sn_fail(SEEN_ERR_MISMATCH, "%s is fixed: it does not grow", where);
    }
    return match_number(filter, "max size", " bytes", root->max_size, options->max_size);
}
