#include "filters/opening.h"

#include "filters/room.h"

seen_status open_key(const batch *self, const seen_options *options, seen_filter **handle) {
    seen_item key = self->order->key;
    return seen_open_in(self->call->config->place, key.data, key.size, options, handle);
}

seen_status open_fallback(const batch *self, seen_filter **older) {
    seen_item key = self->order->key;
    return seen_open_fallback(self->call->config->place, key.data, key.size, older);
}

static seen_options creation_options(const serve_config *config, const order *asked) {
    seen_options options = config->options;
    if (asked->error_rate != 0) {
        options.error_rate = asked->error_rate;
    }
    if (asked->capacity != 0) {
        options.capacity = asked->capacity;
        options.flags |= SEEN_GROW;
    }
    options.expansion = asked->fixed ? 0 : asked->expansion;
    if (asked->fixed) {
        make_nonscaling(&options);
    }
    options.flags |= SEEN_CREATE;
    return options;
}

static bool may_create(const batch *self) {
    const serve_config *config = self->call->config;
    verb action = self->order->verb;
    bool unasked = (action == VERB_ADD || action == VERB_CLAIM || action == VERB_OFFER) &&
                   !self->order->no_create;
    return action == VERB_RESERVE || (unasked && !config->no_create);
}

static seen_status create_filter(batch *self) {
    call *work = self->call;
    seen_options options = creation_options(work->config, self->order);
    work->is_preparing = true;
    seen_status status = open_key(self, &options, &work->handle);
    work->is_preparing = false;
    if (status == SEEN_ERR_MISMATCH) { /* another has just made it, differently */
        return open_key(self, NULL, &work->handle);
    }
    work->created = status == SEEN_OK && (cached_info(work->handle).flags & SEEN_INFO_CREATED) != 0;
    return status;
}

seen_status open_filter(batch *self) {
    call *work = self->call;
    work->mirror_saved = work->mirror_loaded = false;
    /* Another server may have met it. Ask before opening, or a filter which that server creates in
     * between would look lost. */
    bool was_met = work->existed || met_contains(work->met, self->order->key);
    seen_status status = open_key(self, NULL, &work->handle);
    work->outcome.filter.handle_number++;
    if (status == SEEN_ERR_NOT_FOUND && was_met) {
        work->existed = true;
        return outcome_fail(&work->outcome, SEEN_ERR_LOST,
                            "ERR the filter is lost: %s; restore it, or run 'seen create'",
                            seen_last_error());
    }
    /* A foreign key is someone's history, so a mistyped one must not read as empty. */
    if (status == SEEN_ERR_NOT_FOUND && place_is(work, SEEN_PLACE_FOREIGN) &&
        self->order->verb != VERB_FIND) {
        return note_status(self, SEEN_ERR_ARGUMENT);
    }
    if (status == SEEN_ERR_NOT_FOUND && may_create(self)) {
        if (self->order->fixed && work->config->options.window_ms != 0) {
            return outcome_fail(&work->outcome, SEEN_ERR_ARGUMENT,
                                "ERR this server has --window, and a filter with a window cannot "
                                "be NONSCALING");
        }
        status = create_filter(self);
    } else if (status == SEEN_ERR_NOT_FOUND) {
        return outcome_fail(&work->outcome, status, "ERR not found");
    }
    self->before = cached_info(work->handle);
    if (status == SEEN_OK || status == SEEN_ERR_LOST) {
        work->existed = true;
        met_add(work->met, self->order->key);
    }
    return note_status(self, status);
}

seen_status load_mirror(batch *self) {
    call *work = self->call;
    if (work->mirror_loaded || (self->before.flags & SEEN_INFO_MIRRORED) == 0) {
        return SEEN_OK;
    }
    /* Clients are kept waiting only if the store has just answered. */
    seen_info info = {.size = sizeof info};
    work->is_preparing =
        seen_inspect(work->handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK;
    seen_status status = seen_load(work->handle, NULL, NULL);
    work->is_preparing = false;
    work->mirror_loaded = status == SEEN_OK;
    return note_status(self, status);
}

void close_filter(call *self) {
    seen_close(self->handle);
    self->handle = NULL;
}
