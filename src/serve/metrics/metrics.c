/* This file reads the filters' figures from the store, for text.c to write. It opens each filter
 * afresh, so that it never reports what an old handle has cached. */
#include "metrics.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <wchar.h>
#include <wctype.h>

#include "metrics/figures.h"

static const seen_options read_only = {.size = sizeof read_only, .flags = SEEN_READ_ONLY};

/* Returns whether `status` is SEEN_OK. Otherwise it logs the cause, and marks the metrics as
 * failed. */
static bool check_status(metrics *self, seen_status status) {
    if (status == SEEN_OK) {
        return true;
    }
    if (self->log != NULL) {
        self->log("%s", status == SEEN_ERR_MEMORY ? "out of memory" : seen_last_error());
    }
    self->failed = true;
    return false;
}

bool metrics_note_store(metrics *self, seen_status status) {
    self->store_is_up = check_status(self, status);
    return self->store_is_up;
}

/* ---- The tree of figures ---- */

static int compare_names(const void *a, const void *b) {
    seen_item one = ((const filter_figures *)a)->name;
    seen_item other = ((const filter_figures *)b)->name;
    int order = memcmp(one.data, other.data, MIN(one.size, other.size));
    return order != 0 ? order : (int)one.size - (int)other.size;
}

/* Returns whether the name is UTF-8 with only printable characters, newlines and tabs. Loading
 * the locale takes several system calls, so this runs once for each filter. */
static bool is_printable_utf8(seen_item name) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);
    const char *at = name.data;
    size_t left = name.size;
    while (left > 0) {
        wchar_t character = 0;
        size_t size = mbrtowc(&character, at, left, &(mbstate_t){0});
        bool is_valid = size <= left; /* an error is a huge size */
        if (!is_valid || !(iswprint((wint_t)character) || *at == '\n' || *at == '\t')) {
            break;
        }
        at += size;
        left -= size;
    }
    uselocale(before);
    if (utf8 != (locale_t)0) {
        freelocale(utf8);
    }
    return left == 0;
}

/* Returns the figures of the filter `name`, which start empty. Returns NULL if memory ran out. */
static filter_figures *find_or_add_figures(metrics *self, seen_item name) {
    filter_figures *added = malloc(sizeof *added + name.size);
    filter_figures **found = NULL;
    if (added != NULL) {
        *added = (filter_figures){.name = {added->name_bytes, name.size}};
        memcpy(added->name_bytes, name.data, name.size);
        found = tsearch(added, &self->filters, compare_names);
    }
    if (found == NULL) {
        free(added);
        self->failed = true;
        return NULL;
    }
    if (*found != added) {
        free(added);
    } else {
        added->is_name_text = is_printable_utf8(name);
    }
    return *found;
}

void metrics_free(metrics *self) {
    tdestroy(self->filters, free);
}

/* ---- Figures from the store ---- */

static void read_from_handle(metrics *self, filter_figures *filter, seen_filter *handle) {
    filter->info.size = sizeof filter->info;
    filter->queue.size = sizeof filter->queue;
    filter->policy.size = sizeof filter->policy;
    filter->is_up =
        check_status(self, seen_inspect(handle, SEEN_DETAIL_COUNTS, &filter->info, NULL, NULL));
    if (filter->is_up) {
        /* It is no failure that a foreign layout, or a server without scripts, has no queue. */
        seen_status status = seen_inspect_queue(handle, &filter->queue, NULL, NULL);
        if (status == SEEN_OK) {
            status = seen_get_queue_policy(handle, &filter->policy);
        }
        filter->has_queue = status == SEEN_OK;
        filter->is_queue_unreadable = status != SEEN_ERR_UNSUPPORTED && !check_status(self, status);
    }
}

void metrics_add_own(metrics *self) {
    seen_filter *handle = NULL;
    seen_info info = {.size = sizeof info};
    if (check_status(self, seen_open_in(self->place, NULL, 0, &read_only, &handle)) &&
        check_status(self, seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL))) {
        filter_figures *filter =
            find_or_add_figures(self, (seen_item){info.name, strlen(info.name)});
        if (filter != NULL) {
            filter->was_read = true;
            read_from_handle(self, filter, handle);
        }
    }
    seen_close(handle);
}

/* Opens the filter and reads its figures, unless that has been done. `filter` may be NULL. A
 * missing filter is a failure only if it `should_exist`. Once the store is found to be down, no
 * further filter is tried, since each would wait out a timeout. */
static void read_from_store(metrics *self, filter_figures *filter, bool should_exist) {
    if (filter == NULL || filter->was_read || !self->store_is_up) {
        return;
    }
    seen_filter *handle = NULL;
    seen_status status =
        seen_open_in(self->place, filter->name.data, filter->name.size, &read_only, &handle);
    filter->was_read = should_exist || status != SEEN_ERR_NOT_FOUND;
    if (filter->was_read && check_status(self, status)) {
        read_from_handle(self, filter, handle);
    }
    seen_close(handle);
    self->store_is_up = filter->is_up || seen_ping(self->place) == SEEN_OK;
}

void metrics_add_listed(metrics *self, seen_item name) {
    read_from_store(self, find_or_add_figures(self, name), false);
}

void metrics_add_known(metrics *self, seen_item name) {
    read_from_store(self, find_or_add_figures(self, name), true);
}

static int add_page_of_names(void *self, const seen_item *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        metrics_add_listed(self, names[i]);
    }
    return 0;
}

void metrics_add_all(metrics *self) {
    check_status(self, seen_list_in(self->place, add_page_of_names, self));
}

/* ---- Counters from the open handles ---- */

/* Records one handle's counters. For a moment a filter may have a second handle, which has made no
 * calls, so the handle with the most calls stands for the filter. */
static void record_counters(void *self, seen_item name, const seen_counters *counters) {
    filter_figures *filter = find_or_add_figures(self, name);
    if (filter != NULL && counters->calls >= filter->counters.calls) {
        filter->has_counters = true;
        filter->counters = *counters;
    }
}

static void read_node_from_store(const void *node, VISIT visit, void *self) {
    read_from_store(self, figures_in_order(node, visit), false);
}

void metrics_add_counters(metrics *self, seen_place *counted) {
    self->total.size = sizeof self->total;
    self->has_counters =
        check_status(self, seen_get_counters_in(counted, &self->total, record_counters, self));
    /* record_counters must not call the library, so the filters that it added are read only now. */
    twalk_r(self->filters, read_node_from_store, self);
}
