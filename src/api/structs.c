/* Copies structs across the public interface, and checks the options; see structs.h. */
#include "api/structs.h"

#include "core/bytes.h"
#include "core/format.h"
#include "util/error.h"

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    MAX_REPLICAS = 1000
};

seen_status sn_check_struct(const void *given, const char *variable, const char *type) {
    uint32_t size = given != NULL ? *(const uint32_t *)given : 0;
    return size >= 8 && size <= 4096
               ? SEEN_OK
               : sn_fail(SEEN_ERR_ARGUMENT, "set %s.size to sizeof(%s)", variable, type);
}

void sn_deliver_struct(void *given, const void *ours, size_t size) {
    uint32_t room = *(uint32_t *)given;
    memset(given, 0, room);
    memcpy(given, ours, sn_min(room, size));
    *(uint32_t *)given = room;
}

seen_status sn_receive_struct(const void *given, void *ours, size_t size, const char *variable,
                              const char *type) {
    memset(ours, 0, size);
    if (given == NULL) {
        return SEEN_OK;
    }
    SN_TRY(sn_check_struct(given, variable, type));
    uint32_t given_size = *(const uint32_t *)given;
    for (size_t at = size; at < given_size; at++) {
        if (((const uint8_t *)given)[at] != 0) {
            return sn_fail(SEEN_ERR_ARGUMENT, "an option is newer than libseen %s", SEEN_VERSION);
        }
    }
    memcpy(ours, given, sn_min(given_size, size));
    return SEEN_OK;
}

/* Returns what is wrong with the options, or NULL. */
static const char *problem_with(const seen_options *options) {
    if (options->flags & ~(uint32_t)(SEEN_CREATE | SEEN_READ_ONLY | SEEN_GROW | SEEN_FAIL_FAST |
                                     SEEN_PROMOTE | SEEN_MIRRORED)) {
        return "the options have an unknown flag";
    }
    if ((options->flags & SEEN_CREATE) && (options->flags & SEEN_READ_ONLY)) {
        return "a read-only handle cannot create a filter";
    }
    if ((options->flags & SEEN_PROMOTE) &&
        (options->fallback == NULL || (options->flags & SEEN_READ_ONLY))) {
        return "promoting needs a fallback, and a handle that is not read-only";
    }
    if (options->capacity > SEEN_MAX_CAPACITY) {
        return "the capacity must be from 1 to 10^12";
    }
    if (options->error_rate != 0 && !(options->error_rate >= SEEN_MIN_ERROR_RATE &&
                                      options->error_rate <= SEEN_MAX_ERROR_RATE)) {
        return "the error rate must be from 0.5 to 10^-9";
    }
    if (options->window_ms != 0 &&
        (options->window_ms < SN_MIN_WINDOW_MS || options->window_ms > SN_MAX_DURATION_MS)) {
        return "the window must be from 1 second to 100 years";
    }
    if (options->expansion > SEEN_MAX_EXPANSION) {
        return "the expansion must be at most 32768";
    }
    if (options->type > SEEN_TYPE_INFOHASH) {
        return "the type must be text or infohash";
    }
    return options->wait_replicas > MAX_REPLICAS && options->wait_replicas != SEEN_ALL_REPLICAS
               ? "the replicas to wait for must be at most 1000"
               : NULL;
}

seen_status sn_read_options(const seen_options *given, seen_options *options) {
    SN_TRY(sn_receive_struct(given, options, sizeof *options, "options", "seen_options"));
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
