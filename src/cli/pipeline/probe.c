#include "pipeline/probe.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"
#include "base/suspend.h"

enum {
    PAUSE_MS = 100
};

/* Reads every shard's header, so that all of a Cluster must be up. */
static seen_status reach_every_shard(const probe *self) {
    seen_filter *filter = NULL;
    seen_status status = seen_open(self->address, &self->options, &filter);
    if (status == SEEN_OK) {
        seen_info info = {.size = sizeof info};
        status = seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
    }
    seen_close(filter);
    return status;
}

static void *keep_trying(void *self) {
    while (UNSUSPENDED(reach_every_shard(self)) == SEEN_ERR_UNAVAILABLE) {
        clock_pause(PAUSE_MS);
    }
    return NULL;
}

void probe_start(probe *self, const char *address, const seen_options *options) {
    self->address = address;
    self->options = *options;
    self->options.flags &= ~(uint32_t)SEEN_CREATE;
    self->running = signals_start_thread(&self->thread, keep_trying, self);
}

bool probe_is_running(probe *self) {
    self->running = self->running && pthread_tryjoin_np(self->thread, NULL) != 0;
    return self->running;
}

void probe_exit_if_running(probe *self, int status) {
    if (probe_is_running(self)) {
        pthread_detach(self->thread);
        _exit(status); /* exit() would take OpenSSL from under the thread */
    }
}
