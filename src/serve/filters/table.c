/* This file keeps the filters in a tree by their keys, and chooses which to close; see table.h. */
#include "filters/table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* So many filters may stay open whatever their mirrors take. A filter that is in use has to be
     * loaded again after each close, so closing a few large ones would cost more than it saves. */
    OPEN_REGARDLESS_OF_MEMORY = 256
};

/* ---- The keys ---- */

static int compare_keys(const void *a, const void *b) {
    seen_item one = ((const served_filter *)a)->key;
    seen_item other = ((const served_filter *)b)->key;
    if (one.size != other.size) {
        return (int)one.size - (int)other.size;
    }
    return memcmp(one.data, other.data, one.size);
}

served_filter *table_find_or_add(filter_table *self, seen_item key) {
    served_filter **found = tfind(&(served_filter){.key = key}, &self->filters, compare_keys);
    if (found != NULL) {
        return *found;
    }
    served_filter *added = malloc(sizeof *added + key.size);
    if (added == NULL) {
        return NULL;
    }
    *added = (served_filter){.key = {added->key_bytes, key.size}};
    memcpy(added->key_bytes, key.data, key.size);
    TAILQ_INIT(&added->waiting);
    uv_mutex_lock(&self->mutex);
    found = tsearch(added, &self->filters, compare_keys);
    uv_mutex_unlock(&self->mutex);
    if (found == NULL) {
        free(added);
        return NULL;
    }
    return added;
}

void table_remove(filter_table *self, served_filter *filter) {
    uv_mutex_lock(&self->mutex);
    tdelete(filter, &self->filters, compare_keys);
    uv_mutex_unlock(&self->mutex);
    free(filter);
}

void table_set_known(filter_table *self, served_filter *filter, bool is_known) {
    if (filter->is_known != is_known) {
        uv_mutex_lock(&self->mutex);
        filter->is_known = is_known;
        uv_mutex_unlock(&self->mutex);
    }
}

/* twalk_r visits an inner node three times and a leaf once. This takes one visit for each node. */
static void push_key_if_known(const void *node, VISIT visit, void *names) {
    const served_filter *filter = *(served_filter *const *)node;
    if ((visit == postorder || visit == leaf) && filter->is_known) {
        names_push(names, &filter->key, 1);
    }
}

void table_list_known(filter_table *self, buffer *names) {
    uv_mutex_lock(&self->mutex);
    twalk_r(self->filters, push_key_if_known, names);
    uv_mutex_unlock(&self->mutex);
}

/* ---- The open handles ---- */

filter_state table_take_state(filter_table *self, served_filter *filter) {
    filter_state taken = filter->state;
    if (taken.handle != NULL) {
        TAILQ_REMOVE(&self->open, filter, open_link);
        self->statistics->open_filters--;
        self->open_mirror_bytes -= taken.mirror_bytes;
    }
    filter->state = (filter_state){0};
    return taken;
}

void table_restore_state(filter_table *self, served_filter *filter, const filter_state *state) {
    filter->state = *state;
    if (state->handle != NULL) {
        TAILQ_INSERT_TAIL(&self->open, filter, open_link);
        self->statistics->open_filters++;
        self->open_mirror_bytes += state->mirror_bytes;
    }
}

static bool has_too_many_open(const filter_table *self, size_t running) {
    size_t handles = self->statistics->open_filters + running;
    return handles > self->config->max_open_filters ||
           (handles > OPEN_REGARDLESS_OF_MEMORY && self->open_mirror_bytes > self->mirror_budget);
}

/* Chooses the filter to close, or returns NULL if it finds none. Of two that are picked at random,
 * it takes the less recently used, unless that has a much larger mirror to load again.
 *
 * Always closing the least recently used would be a cliff. If clients go round one filter more than
 * can stay open, that is always the filter that they need next, so every call would open one. */
static served_filter *choose_filter_to_close(filter_table *self) {
    served_filter *picked[2] = {NULL, NULL};
    size_t found = 0;
    size_t left = self->statistics->open_filters;
    for (served_filter *each = TAILQ_FIRST(&self->open); each != NULL && found < 2;
         each = TAILQ_NEXT(each, open_link), left--) {
        if (!each->is_lent && (size_t)nrand48(self->random) % left < 2 - found) {
            picked[found++] = each;
        }
    }
    bool spares_older =
        found == 2 && picked[0]->state.mirror_bytes > 2 * picked[1]->state.mirror_bytes;
    return picked[spares_older ? 1 : 0];
}

filter_state table_evict(filter_table *self, size_t running) {
    served_filter *chosen = has_too_many_open(self, running) ? choose_filter_to_close(self) : NULL;
    if (chosen == NULL) {
        return (filter_state){0};
    }
    self->statistics->evicted_filters++;
    return table_take_state(self, chosen);
}

/* ---- Starting and stopping ---- */

bool table_start(filter_table *self, const serve_config *config, statistics *counts) {
    self->config = config;
    self->statistics = counts;
    self->mirror_budget = seen_spare_memory() / 2;
    TAILQ_INIT(&self->open);
    return uv_mutex_init(&self->mutex) == 0;
}

/* While a single Redis is away, each check of offers would wait out a timeout, so they stop at the
 * first that does. In a Cluster only the first call waits for a master that is down. */
void table_stop(filter_table *self) {
    const serve_config *config = self->config;
    bool is_store_away = false;
    served_filter *each = NULL;
    TAILQ_FOREACH(each, &self->open, open_link) {
        filter_state *state = &each->state;
        if (!is_store_away) {
            seen_status status = offers_check_last_time(&state->offers, config, state->handle);
            is_store_away = status == SEEN_ERR_UNAVAILABLE && config->place_info.masters <= 1;
        } else if (state->offers.is_on) {
            config->log("the store is away, so the offers to the queue of %s are not checked",
                        key_to_print(each->key).text);
        }
        seen_close(state->handle);
    }
    tdestroy(self->filters, free);
    uv_mutex_destroy(&self->mutex);
}
