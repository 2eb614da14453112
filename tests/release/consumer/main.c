/* A user's program, in both C and C++. It adds one item twice, and prints the answers. */
#include <stdio.h>
#include <string.h>

#include <seen.h>

int main(void) {
    seen_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.flags = SEEN_CREATE;
    seen_filter *filter = NULL;
    seen_status status = seen_open(":memory:", &options, &filter);
    for (int i = 0; i < 2 && status == SEEN_OK; i++) {
        seen_answer answer = SEEN_SKIPPED;
        status = seen_add_one(filter, "item", 4, &answer);
        puts(answer == SEEN_NEW ? "new" : "old");
    }
    seen_close(filter);
    return (int)status;
}
