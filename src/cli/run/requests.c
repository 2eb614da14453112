#include "run/requests.h"

static seen_status claim(void *lease_ms, seen_filter *filter, const seen_item *items, size_t count,
                         seen_answer *answers) {
    return seen_claim(filter, items, count, NULL, *(const uint64_t *)lease_ms, answers);
}

static seen_status release(void *cooldown_ms, seen_filter *filter, const seen_item *items,
                           size_t count, seen_answer *answers) {
    return seen_release(filter, items, count, NULL, *(const uint64_t *)cooldown_ms, answers);
}

line_job request_check(void) {
    return (line_job){.ask = ask_check, .never_guessed = true};
}

line_job request_claim(const uint64_t *lease_ms) {
    return (line_job){.ask = claim, .context = (void *)lease_ms};
}

line_job request_renewal(const uint64_t *lease_ms) {
    return (line_job){.ask = claim, .context = (void *)lease_ms, .never_guessed = true};
}

line_job request_confirmation(void) {
    return (line_job){.ask = ask_add, .never_guessed = true};
}

line_job request_release(const uint64_t *cooldown_ms) {
    return (line_job){.ask = release, .context = (void *)cooldown_ms, .never_guessed = true};
}
