#include "pipeline/mirror.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/signals.h"
#include "base/units.h"
#include "pipeline/progress.h"
#include "pipeline/rescue.h"

static int show_loading(void *context, uint64_t done, uint64_t total) {
    if (progress_is_due(context)) {
        say_in_passing(message_of("seen: loading the mirror, %u%%, %s of %s",
                                  (unsigned)(100 * done / total), format_size(done).text,
                                  format_size(total).text)
                           .text);
    }
    return signals_stop();
}

seen_status mirror_load(const cli_filter *target) {
    progress loading = progress_start(target->settings, false);
    return seen_load(target->filter, show_loading, &loading);
}

/* A server can lose a filter twice, and in a container every run has the same pid. */
static void choose_path(char *path, size_t size, const char *folder, uint64_t id) {
    int number = (int)getpid();
    do {
        (void)snprintf(path, size, "%s/seen-mirror-%016" PRIx64 "-%d.seen", folder, id, number++);
    } while (access(path, F_OK) == 0);
}

void mirror_save_lost(const settings *given, seen_filter *filter, const char *what) {
    seen_info info = {.size = sizeof info};
    (void)seen_inspect(filter, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    seen_status status = SEEN_ERR_IO;
    char path[PATH_MAX + 64];
    for (size_t i = 0; i < RESCUE_FOLDERS && status != SEEN_OK && status != SEEN_ERR_NOT_FOUND;
         i++) {
        char folder[PATH_MAX];
        if (rescue_folder(given, i, folder)) {
            choose_path(path, sizeof path, folder, info.id);
            status = seen_save_mirror(filter, path);
        }
    }
    if (status == SEEN_OK) {
        say("saved %s to %s; unless the filter was dropped or replaced on purpose, 'seen copy "
            "--mirrored' restores it from there",
            what, shown(path).text);
    } else if (status != SEEN_ERR_NOT_FOUND) {
        say("cannot save %s: %s", what, seen_last_error());
    }
}

void mirror_save(const cli_filter *target) {
    /* The loss may be the fallback's. */
    if (cli_filter_is_mirrored(target) && seen_load(target->filter, NULL, NULL) == SEEN_ERR_LOST) {
        mirror_save_lost(target->settings, target->filter, "this worker's mirror");
    }
}
