#include "run/refusals.h"

#include <search.h>
#include <string.h>

static int compare_keys(const void *left, const void *right) {
    const seen_item *one = left;
    const seen_item *other = right;
    if (one->size != other->size) {
        return one->size < other->size ? -1 : 1;
    }
    return memcmp(one->data, other->data, one->size);
}

/* Out of memory, a repeat is merely asked about. */
void refusals_note(refusals *self, const seen_item *key) {
    (void)tsearch(key, &self->tree, compare_keys);
}

bool refusals_include(const refusals *self, const seen_item *key) {
    return tfind(key, &self->tree, compare_keys) != NULL;
}

static void leave_key(void *key) {
    (void)key;
}

void refusals_forget(refusals *self) {
    tdestroy(self->tree, leave_key);
    self->tree = NULL;
}
