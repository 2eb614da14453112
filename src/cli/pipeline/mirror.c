/* This file loads and saves a worker's mirror, as mirror.h describes. */
#include "pipeline/mirror.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/message.h"
#include "base/signals.h"
#include "journal/spill.h"
#include "pipeline/progress.h"

/* The library calls this during the load, and cancels the load if it returns nonzero. */
static int show_loading(void *context, uint64_t done, uint64_t total) {
    if (total > 0 && progress_is_due(context)) {
        say_progress(message_of("seen: loading the mirror, %u%%, %s of %s",
                                (unsigned)(100 * done / total), format_size(done).text,
                                format_size(total).text)
                         .text);
    }
    return signals_received();
}

seen_status mirror_load(const cli_filter *target) {
    progress loading = progress_start(target->settings, false);
    return seen_load(target->filter, show_loading, &loading);
}

/* Picks a name that no file has. The filter's id and the pid are not enough, because a server can
 * lose a filter twice, and in a container every run has the same pid. */
static void choose_path(char *path, size_t size, const char *folder, uint64_t id) {
    int number = (int)getpid();
    do {
        (void)snprintf(path, size, "%s/seen-mirror-%016" PRIx64 "-%d.seen", folder, id, number++);
    } while (access(path, F_OK) == 0);
}

void mirror_save_lost(const settings *given, seen_filter *filter, const char *what) {
    seen_info info = {.size = sizeof info};
    (void)seen_inspect(filter, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    seen_status status = SEEN_ERR_IO; /* SEEN_ERR_NOT_FOUND means that there is no mirror to save */
    char path[PATH_MAX + 64];
    for (size_t i = 0; i < SPILL_FOLDERS && status != SEEN_OK && status != SEEN_ERR_NOT_FOUND;
         i++) {
        char folder[PATH_MAX];
        if (spill_folder(given, i, folder)) {
            choose_path(path, sizeof path, folder, info.id);
            status = seen_save_mirror(filter, path);
        }
    }
    if (status == SEEN_OK) {
        say("saved %s to %s; unless the filter was dropped or replaced on purpose, 'seen copy "
            "--mirrored' restores it from there",
            what, redacted(path).text);
    } else if (status != SEEN_ERR_NOT_FOUND) {
        say("cannot save %s: %s", what, seen_last_error());
    }
}

void mirror_save(const cli_filter *target) {
    /* The error may have been about the fallback, and seen_load asks about the filter alone. */
    if (cli_filter_is_mirrored(target) && seen_load(target->filter, NULL, NULL) == SEEN_ERR_LOST) {
        mirror_save_lost(target->settings, target->filter, "this worker's mirror");
    }
}
