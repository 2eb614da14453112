#include "support/file_queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

file_path queue_file(const char *address, uint64_t id, const char *suffix) {
    file_path path;
    (void)snprintf(path.text, sizeof path.text, "%s.queue-%016" PRIx64 "%s", address, id, suffix);
    return path;
}

seen_status offer_range(seen_filter *filter, uint64_t first, size_t count) {
    uint64_t *numbers = calloc(count, sizeof *numbers);
    seen_item *items = calloc(count, sizeof *items);
    seen_answer *answers = calloc(count, sizeof *answers);
    seen_status status = SEEN_ERR_MEMORY;
    if (numbers != NULL && items != NULL && answers != NULL) {
        for (size_t i = 0; i < count; i++) {
            numbers[i] = first + i;
            items[i] = (seen_item){&numbers[i], sizeof numbers[i]};
        }
        status = seen_offer(filter, items, NULL, count, NULL, answers);
    }
    free(numbers);
    free(items);
    free(answers);
    return status;
}

static int count_entry(void *count, const seen_entry *entry) {
    (void)entry;
    ++*(uint64_t *)count;
    return 0;
}

seen_status expect_waiting(const char *address, uint64_t least, uint64_t most) {
    seen_filter *filter = NULL;
    seen_queue_info info = {.size = sizeof info};
    uint64_t listed = 0;
    seen_options options = {.size = sizeof options, .flags = SEEN_READ_ONLY};
    seen_status status = seen_open(address, &options, &filter);
    if (status == SEEN_OK) {
        status = seen_inspect_queue(filter, &info, NULL, NULL);
    }
    if (status == SEEN_OK) {
        status = seen_list_entries(filter, SEEN_WAITING, NULL, 0, count_entry, &listed);
    }
    seen_close(filter);
    bool is_expected = info.waiting == listed && least <= listed && listed <= most;
    return status != SEEN_OK || is_expected ? status : SEEN_ERR_MISMATCH;
}
