#include "pipeline/job.h"

seen_status ask_add(void *context, seen_filter *filter, const seen_item *items, size_t count,
                    seen_answer *answers) {
    (void)context;
    return seen_add(filter, items, count, answers);
}

seen_status ask_check(void *context, seen_filter *filter, const seen_item *items, size_t count,
                      seen_answer *answers) {
    (void)context;
    return seen_check(filter, items, count, answers);
}
