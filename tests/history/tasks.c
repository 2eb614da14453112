/* A worker's calls on the queue's tasks. */
#include <stdlib.h>
#include <string.h>

#include "worker.h"

const seen_terms terms = {.size = sizeof terms,
                          .attempts = ATTEMPTS,
                          .backoff_ms = BACKOFF_MS,
                          .lease_ms = TASK_LEASE_MS};

static uint32_t number_in(seen_item item) {
    uint32_t number;
    require(item.size == sizeof number, "read a task");
    memcpy(&number, item.data, sizeof number);
    return number;
}

static void log_one(call *c, seen_item item, seen_answer answer) {
    c->first = number_in(item);
    c->count = 1;
    log_call(c, (seen_answer[8]){answer});
    forget_reports(c);
}

static size_t take(size_t most, seen_task **tasks) {
    size_t count;
    call c = begin_call(TAKE);
    end_call(&c, seen_take(filter, most, &terms, tasks, &count));
    if (count == 0) {
        log_call(&c, &(seen_answer){0});
    }
    for (size_t i = 0; i < count; i++) {
        c.attempt = (uint16_t)(*tasks)[i].attempt;
        log_one(&c, (*tasks)[i].item, SEEN_YOURS);
        shared->last_task = c.first;
    }
    shared->tasks += count;
    return count;
}

static seen_status ask_library(verb what, const seen_task *tasks, size_t count,
                               seen_answer *answers) {
    switch (what) {
    case ADD:
        return seen_done(filter, tasks, count, answers);
    case EXTEND:
        return seen_extend(filter, tasks, count, &terms, answers);
    case FAIL:
        return seen_fail(filter, tasks, count, &terms, answers);
    default:
        return seen_put_back(filter, tasks, count, answers);
    }
}

static void perform(verb what, const seen_task *tasks, size_t count) {
    if (count == 0) {
        return;
    }
    seen_answer answers[LARGEST_TAKE];
    memset(answers, UINT8_MAX, sizeof answers);
    call c = begin_call(what);
    end_call(&c, ask_library(what, tasks, count, answers));
    for (size_t i = 0; i < count; i++) {
        log_one(&c, tasks[i].item, answers[i]);
    }
}

/* One item in eight always fails, so that every history gives some up. */
static void finish(seen_task *tasks, size_t count) {
    size_t doomed = 0;
    for (size_t i = 0; i < count; i++) {
        seen_task task = tasks[i];
        if (number_in(task.item) / LANES % 8 == 0) {
            tasks[i] = tasks[doomed];
            tasks[doomed++] = task;
        }
    }
    perform(FAIL, tasks, doomed);
    perform(ADD, tasks + doomed, count - doomed);
}

/* Abandoned tasks are kept for one more turn, and extended when they may have passed on. */
void work_on_tasks(void) {
    static seen_task *tasks;
    static size_t abandoned;
    perform(EXTEND, tasks, below(2) ? abandoned : 0);
    free(tasks);
    size_t count = take(1 + below(LARGEST_TAKE), &tasks);
    while (below(4) == 0) {
        perform(EXTEND, tasks, count);
    }
    uint32_t outcome = below(8);
    abandoned = outcome < 2 ? count : 0;
    if (outcome == 2) {
        perform(PUT_BACK, tasks, count);
    } else if (outcome == 3 || outcome == 4) {
        perform(FAIL, tasks, count);
    } else if (outcome > 4 && count > 0) {
        finish(tasks, count);
    }
}

static int log_entry(void *context, const seen_entry *entry) {
    (void)context;
    call c = begin_call(LIST);
    c.end = c.start;
    log_one(&c, entry->item, entry->state == SEEN_GIVEN_UP ? SEEN_YOURS : SEEN_BUSY);
    return 0;
}

void drain_queue(void) {
    seen_queue_info info = {.size = sizeof info};
    do {
        seen_task *tasks;
        size_t count = take(LARGEST_TAKE, &tasks);
        if (count > 0) {
            finish(tasks, count);
        } else {
            rest();
        }
        free(tasks);
        require(seen_inspect_queue(filter, &info, NULL, NULL) == SEEN_OK, "count the entries");
    } while (info.waiting + info.running > 0);
    require(seen_list_entries(filter, SEEN_ANY_STATE, NULL, 0, log_entry, NULL) == SEEN_OK,
            "list the entries");
}
