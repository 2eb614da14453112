#include "run/requests.h"

#include <string.h>

static seen_status claim(void *given, seen_filter *filter, const batch *lines) {
    uint64_t lease_ms = ((const settings *)given)->lease_ms;
    return seen_claim(filter, lines->keys, lines->count, NULL, lease_ms, lines->answers);
}

static seen_status cool_down(void *given, seen_filter *filter, const batch *lines) {
    uint64_t cooldown_ms = ((const settings *)given)->cooldown_ms;
    return seen_release(filter, lines->keys, lines->count, NULL, cooldown_ms, lines->answers);
}

static seen_status release(void *given, seen_filter *filter, const batch *lines) {
    (void)given;
    return seen_release(filter, lines->keys, lines->count, NULL, 0, lines->answers);
}

seen_terms queue_terms(const settings *given) {
    return (seen_terms){.size = sizeof(seen_terms),
                        .attempts = (uint32_t)given->attempts,
                        .backoff_ms = given->backoff_ms,
                        .lease_ms = given->lease_ms};
}

/* Valid until the next call. */
static const seen_task *tasks_of(const batch *lines) {
    static seen_task tasks[MAX_JOBS];
    for (size_t i = 0; i < lines->count; i++) {
        seen_item key = tasks[i].item = lines->keys[i];
        memcpy(&tasks[i].token, (const char *)key.data + key.size, sizeof tasks[i].token);
    }
    return tasks;
}

static seen_status extend(void *given, seen_filter *filter, const batch *lines) {
    seen_terms terms = queue_terms(given);
    return seen_extend(filter, tasks_of(lines), lines->count, &terms, lines->answers);
}

static seen_status done(void *given, seen_filter *filter, const batch *lines) {
    (void)given;
    return seen_done(filter, tasks_of(lines), lines->count, lines->answers);
}

static seen_status fail(void *given, seen_filter *filter, const batch *lines) {
    seen_terms terms = queue_terms(given);
    return seen_fail(filter, tasks_of(lines), lines->count, &terms, lines->answers);
}

static seen_status put_back(void *given, seen_filter *filter, const batch *lines) {
    (void)given;
    return seen_put_back(filter, tasks_of(lines), lines->count, lines->answers);
}

static seen_status ask_every_master(void *context, seen_filter *filter, const batch *lines) {
    (void)lines;
    const cli_filter *target = context;
    seen_queue_info info = {.size = sizeof info};
    return target->settings->queue ? seen_inspect_queue(filter, &info, NULL, NULL)
                                   : seen_ping(target->place);
}

line_action request_every_master(cli_filter *target) {
    return (line_action){.ask = ask_every_master, .context = target};
}

line_action request_check(void) {
    return (line_action){.ask = ask_check, .never_guessed = true};
}

line_action request_claim(const settings *given) {
    return (line_action){.ask = claim, .context = (void *)given};
}

job_requests requests_for_jobs(const settings *given) {
    line_action model = {.context = (void *)given, .never_guessed = true};
    job_requests all = {model, model, model, model};
    all.renew.ask = given->queue ? extend : claim;
    all.confirm.ask = given->queue ? done : ask_add;
    all.fail.ask = given->queue ? fail : cool_down;
    all.hand_back.ask = given->queue ? put_back : release;
    return all;
}
