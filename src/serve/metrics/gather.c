/* Reading the figures. Each filter is opened afresh, so that nothing stale is told. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "metrics.h"
#include "metrics/figures.h"

static const seen_options read_only = {.size = sizeof read_only, .flags = SEEN_READ_ONLY};

static bool succeeded(metrics *self, seen_status status) {
    if (status != SEEN_OK && self->log != NULL) {
        self->log("%s", status == SEEN_ERR_MEMORY ? "out of memory" : seen_last_error());
    }
    self->failed |= status != SEEN_OK;
    return status == SEEN_OK;
}

bool metrics_note_store(metrics *self, seen_status status) {
    self->store_is_up = succeeded(self, status);
    return self->store_is_up;
}

static int compare_names(const void *a, const void *b) {
    seen_item one = ((const figures *)a)->name;
    seen_item other = ((const figures *)b)->name;
    int order = memcmp(one.data, other.data, MIN(one.size, other.size));
    return order != 0 ? order : (int)one.size - (int)other.size;
}

/* NULL when out of memory. */
static figures *find(metrics *self, seen_item name) {
    figures *fresh = malloc(sizeof *fresh + name.size);
    figures **found = NULL;
    if (fresh != NULL) {
        *fresh = (figures){.name = {memcpy(fresh + 1, name.data, name.size), name.size}};
        found = tsearch(fresh, &self->filters, compare_names);
    }
    if (found == NULL || *found != fresh) {
        free(fresh);
    }
    self->failed |= found == NULL;
    return found != NULL ? *found : NULL;
}

/* A foreign layout has no queue, nor has a server without scripts. */
static void read_figures(metrics *self, figures *filter, seen_filter *handle) {
    filter->info.size = sizeof filter->info;
    filter->queue.size = sizeof filter->queue;
    filter->is_up =
        succeeded(self, seen_inspect(handle, SEEN_DETAIL_COUNTS, &filter->info, NULL, NULL));
    seen_status status = filter->is_up ? seen_inspect_queue(handle, &filter->queue, NULL, NULL)
                                       : SEEN_ERR_UNSUPPORTED;
    filter->has_queue = status != SEEN_ERR_UNSUPPORTED && succeeded(self, status);
}

void metrics_add_own(metrics *self) {
    seen_filter *handle = NULL;
    seen_info info = {.size = sizeof info};
    if (succeeded(self, seen_open_in(self->place, NULL, 0, &read_only, &handle)) &&
        succeeded(self, seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL))) {
        figures *filter = find(self, (seen_item){info.name, strlen(info.name)});
        if (filter != NULL) {
            filter->asked = true;
            read_figures(self, filter, handle);
        }
    }
    seen_close(handle);
}

/* Once the store has failed, no more filters wait for it. */
static void ask_store(metrics *self, figures *filter, bool expected) {
    if (filter == NULL || filter->asked || !self->store_is_up) {
        return;
    }
    seen_filter *handle = NULL;
    seen_status status =
        seen_open_in(self->place, filter->name.data, filter->name.size, &read_only, &handle);
    filter->asked = expected || status != SEEN_ERR_NOT_FOUND;
    if (filter->asked && succeeded(self, status)) {
        read_figures(self, filter, handle);
    }
    seen_close(handle);
    self->store_is_up = filter->is_up || seen_ping(self->place) == SEEN_OK;
}

int metrics_add_named(void *self, const seen_item *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ask_store(self, find(self, names[i]), false);
    }
    return 0;
}

void metrics_add_expected(metrics *self, seen_item name) {
    ask_store(self, find(self, name), true);
}

void metrics_add_all(metrics *self) {
    succeeded(self, seen_list_in(self->place, metrics_add_named, self));
}

/* For a moment a filter may have a second handle, which has done nothing. */
static void keep_counters(void *self, seen_item name, const seen_counters *counters) {
    figures *filter = find(self, name);
    if (filter != NULL && counters->calls >= filter->counters.calls) {
        filter->has_counters = true;
        filter->counters = *counters;
    }
}

static void ask_about_node(const void *node, VISIT when, void *self) {
    if (when == postorder || when == leaf) {
        ask_store(self, *(figures *const *)node, false);
    }
}

void metrics_add_counters(metrics *self, seen_place *counted) {
    self->total.size = sizeof self->total;
    self->has_counters =
        succeeded(self, seen_get_counters_in(counted, &self->total, keep_counters, self));
    twalk_r(self->filters, ask_about_node, self);
}

void metrics_free(metrics *self) {
    tdestroy(self->filters, free);
}
