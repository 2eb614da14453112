#include "base/store.h"

#include <string.h>
#include <sys/stat.h>

#include "base/units.h"

bool address_is_remote(const char *address) {
    return strstr(address, "://") != NULL;
}

store store_at(const settings *given, const char *address, uint32_t flags) {
    store self = {.settings = given, .address = address, .options = given->filter};
    self.options.flags |= flags;
    self.info.size = sizeof self.info;
    self.info.type = given->filter.type;
    return self;
}

store store_for_worker(const settings *given, const char *address) {
    bool remote = address_is_remote(address);
    store self = store_at(given, address, given->create || !remote ? SEEN_CREATE : 0);
    self.takes_create_option = remote;
    return self;
}

seen_status store_try_open(store *self) {
    seen_status status = seen_open(self->address, &self->options, &self->filter);
    if (status == SEEN_OK) {
        status = seen_inspect(self->filter, SEEN_DETAIL_CACHED, &self->info, NULL, NULL);
    }
    return status;
}

seen_status store_open(store *self) {
    seen_status status = SEEN_OK;
    do {
        status = store_try_open(self);
    } while (outage_should_retry(&self->outage, self->settings, status));
    return status;
}

static seen_status open_fallback(const settings *given, seen_filter **old) {
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = given->filter.timeout_ms};
    return seen_open(given->filter.fallback, &options, old);
}

static bool is_dangling_link(const char *address) {
    struct stat file;
    return !address_is_remote(address) && lstat(address, &file) == 0 && stat(address, &file) != 0;
}

/* Creating the filter would not cure that. */
static bool fallback_is_missing(const store *self) {
    seen_filter *old = NULL;
    bool missing =
        self->options.fallback != NULL && open_fallback(self->settings, &old) == SEEN_ERR_NOT_FOUND;
    seen_close(old);
    return missing;
}

exit_status store_report_open(store *self, seen_status status) {
    if (status != SEEN_OK) {
        exit_status result = say_failure(status);
        if (status == SEEN_ERR_NOT_FOUND && self->takes_create_option && !self->settings->create &&
            !fallback_is_missing(self)) {
            say("if it is meant to be new, run 'seen create' first, or add --create");
        }
        if (status == SEEN_ERR_NOT_FOUND && is_dangling_link(self->address)) {
            say("%s is a symbolic link to a file that is missing; restore that file, or remove the "
                "link",
                shown(self->address).text);
        }
        return result;
    }
    bool lasts = strcmp(self->address, ":memory:") != 0;
    if ((self->info.flags & SEEN_INFO_CREATED) != 0 && lasts && !self->settings->quiet) {
        say("created %s: %s", shown(self->address).text, describe_filter(&self->info).text);
    }
    return EXIT_DONE;
}

exit_status store_require(store *self) {
    return store_report_open(self, store_open(self));
}

seen_status announce_fallback(const settings *given) {
    const char *address = given->filter.fallback;
    if (address == NULL) {
        return SEEN_OK;
    }
    seen_info info = {.size = sizeof info};
    seen_filter *old = NULL;
    seen_status status = open_fallback(given, &old);
    if (status == SEEN_OK && !given->quiet) {
        status = seen_inspect(old, SEEN_DETAIL_FILL, &info, NULL, NULL);
    }
    if (status == SEEN_OK && !given->quiet) {
        say("falling back on %s, whose present error rate is %s", shown(address).text,
            format_rate(info.current_error_rate).text);
    }
    seen_close(old);
    return status;
}

void store_refresh(store *self) {
    if (self->filter == NULL || self->warned_of_capacity ||
        seen_inspect(self->filter, SEEN_DETAIL_CACHED, &self->info, NULL, NULL) != SEEN_OK) {
        return;
    }
    if ((self->info.flags & SEEN_INFO_OVER_CAPACITY) != 0) {
        say("warning: %s is over its capacity of %s, so new items pass for seen more often than "
            "its error rate of %g; 'seen info' gives the present rate",
            shown(self->address).text, format_counted(self->info.capacity, "item").text,
            self->info.error_rate);
        self->warned_of_capacity = true;
    }
}

void store_close(store *self) {
    seen_close(self->filter);
    self->filter = NULL;
}

const char *type_name(uint32_t type) {
    return type == SEEN_TYPE_INFOHASH ? "infohash" : "text";
}

phrase describe_filter(const seen_info *info) {
    phrase window = {{0}};
    if (info->window_ms != 0) {
        window = phrase_of(" per %s", format_duration(info->window_ms).text);
    }
    return phrase_of("%s, capacity %s%s%s, error rate %s, %s", type_name(info->type),
                     format_count(info->capacity).text, window.text,
                     (info->flags & SEEN_INFO_GROWS) != 0 ? " and growing" : "",
                     format_rate(info->error_rate).text, format_size(info->bytes).text);
}
