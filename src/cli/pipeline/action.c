#include "pipeline/action.h"

seen_status ask_add(void *context, seen_filter *filter, const batch *lines) {
    (void)context;
    return seen_add(filter, lines->keys, lines->count, lines->answers);
}

seen_status ask_check(void *context, seen_filter *filter, const batch *lines) {
    (void)context;
    return seen_check(filter, lines->keys, lines->count, lines->answers);
}
