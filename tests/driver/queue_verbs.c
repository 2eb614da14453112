/* The driver's requests to a filter's queue. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static seen_terms read_terms(void) {
    return (seen_terms){.size = sizeof(seen_terms),
                        .attempts = (uint32_t)number("attempts"),
                        .backoff_ms = number("backoff_ms"),
                        .lease_ms = number("lease_ms"),
                        .max_waiting = number("max_waiting"),
                        .order = (uint32_t)number("order"),
                        .flags = (number("force") ? SEEN_FORCE : 0) |
                                 (number("if_absent") ? SEEN_IF_ABSENT : 0) |
                                 (number("give_up") ? SEEN_GIVE_UP : 0),
                        .priority = (int32_t)number("priority"),
                        .delay_ms = number("delay_ms"),
                        .reason = text("reason"),
                        .worker = number("worker")};
}

static seen_status offer(seen_filter *to, const seen_item *items, size_t count,
                         seen_answer *answers) {
    char *cursor = text("payloads");
    seen_item *payloads = cursor ? calloc(count + 1, sizeof *payloads) : NULL;
    for (size_t i = 0; payloads && i < count; i++) {
        payloads[i] = next_item(&cursor);
    }
    seen_terms terms = read_terms();
    seen_status status = seen_offer(to, items, payloads, count, &terms, answers);
    free(payloads);
    return status;
}

static seen_status do_offer(void) {
    return answer_batch(offer);
}

static int print_in_hex(void *separator, const seen_item *items, size_t count) {
    for (const seen_item *item = items; item < items + count; item++) {
        for (size_t i = 0; i < item->size; i++) {
            printf("%02x", ((const uint8_t *)item->data)[i]);
        }
        printf("%s", (char *)separator);
    }
    return 0;
}

static seen_status do_take(void) {
    seen_terms terms = read_terms();
    seen_task *tasks;
    size_t count;
    seen_status status = seen_take(filter, number("most"), &terms, &tasks, &count);
    for (size_t i = 0; i < count; i++) {
        print_in_hex("\t", (seen_item[]){tasks[i].item, tasks[i].payload}, 2);
        printf("%" PRIu64 "\t%u\t%u\n", tasks[i].token, tasks[i].attempt, tasks[i].sightings);
    }
    free(tasks);
    return status;
}

static seen_status end_tasks(seen_filter *of, const seen_item *items, size_t count,
                             seen_answer *answers) {
    char *cursor = text("tokens");
    seen_task *tasks = calloc(count + 1, sizeof *tasks);
    for (size_t i = 0; tasks && i < count; i++) {
        tasks[i] =
            (seen_task){.item = items[i], .token = cursor ? strtoull(cursor, &cursor, 10) : 0};
        (void)strsep(&cursor, ",");
    }
    seen_terms terms = read_terms();
    const char *how = text("how");
    seen_status status = strcmp(how, "extend") == 0 ? seen_extend(of, tasks, count, &terms, answers)
                         : strcmp(how, "fail") == 0 ? seen_fail(of, tasks, count, &terms, answers)
                         : strcmp(how, "done") == 0 ? seen_done(of, tasks, count, answers)
                                                    : seen_put_back(of, tasks, count, answers);
    free(tasks);
    return status;
}

static seen_status do_end(void) {
    return answer_batch(end_tasks);
}

static void print_numbers(const uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        printf("%" PRIu64 "%c", numbers[i], i + 1 < count ? ' ' : '\n');
    }
}

static seen_status do_queue(void) {
    seen_queue_info info = {.size = sizeof info};
    seen_status status =
        seen_inspect_queue(filter, &info, number("given_up") ? print_in_hex : NULL, "\n");
    print_numbers((uint64_t[]){info.waiting, info.delayed, info.running, info.given_up,
                               info.unrecorded, info.oldest_ms, info.offered, info.refused,
                               info.dropped, info.done, info.failed, info.idle_ms, info.bytes},
                  13);
    return status;
}

static seen_status do_policy(void) {
    seen_terms policy = read_terms();
    seen_status status = number("set") ? seen_set_queue_policy(filter, &policy) : SEEN_OK;
    status = status == SEEN_OK ? seen_get_queue_policy(filter, &policy) : status;
    print_numbers((uint64_t[]){policy.order, policy.attempts, policy.backoff_ms, policy.lease_ms,
                               policy.max_waiting},
                  5);
    return status;
}

static seen_status do_rollbacks(void) {
    seen_counters counters = {.size = sizeof counters};
    seen_status status = seen_get_counters(filter, &counters);
    print_numbers(
        (uint64_t[]){counters.queue_rollbacks, counters.offers_repeated, counters.offers_lost}, 3);
    return status;
}

static int print_entry(void *context, const seen_entry *entry) {
    (void)context;
    print_in_hex("\t", (seen_item[]){entry->item, {entry->reason, strlen(entry->reason)}}, 2);
    print_in_hex(",", entry->payloads, entry->payload_count);
    printf("\t%u %u %u %d %" PRIu64 "\n", entry->state, entry->attempts, entry->sightings,
           entry->priority, entry->time_ms);
    return 0;
}

/* Lists, retries or removes entries. A request with no `items` chooses by the states alone. */
static seen_status do_entries(void) {
    char *cursor = text("items");
    size_t count = number("count");
    seen_item *items = cursor ? calloc(count + 1, sizeof *items) : NULL;
    for (size_t i = 0; items && i < count; i++) {
        items[i] = next_item(&cursor);
    }
    uint32_t states = (uint32_t)number("states");
    uint64_t changed = 0;
    seen_status status = strcmp(text("how"), "list") == 0
                             ? seen_list_entries(filter, states, items, count, print_entry, NULL)
                             : (strcmp(text("how"), "retry") == 0
                                    ? seen_retry_entries
                                    : seen_remove_entries)(filter, states, items, count, &changed);
    print_numbers(&changed, 1);
    free(items);
    return status;
}

const verb queue_verbs[] = {
    {"offer", do_offer},     {"take", do_take},     {"end", do_end},
    {"queue", do_queue},     {"policy", do_policy}, {"rollbacks", do_rollbacks},
    {"entries", do_entries}, {NULL, NULL},
};
