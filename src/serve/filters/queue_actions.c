/* This file holds the actions on a queue that give no answer for each item. The other actions are
 * in actions.c, whose opening comment holds for these too. */
#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

#include "filters/call.h"

enum {
    MAX_TASKS = 4096,   /* in one take */
    TASK_FRAMING = 128, /* the most bytes that a task's reply has besides its item and payload */
    LARGEST_TASK = 2 * SEEN_MAX_PAYLOAD + TASK_FRAMING,
    LARGEST_TAKE = 10 << 20, /* seen_take itself stops at about 8 MiB of items and payloads */
    LARGEST_PAGE = 8 << 20,
    NS_PER_MS = 1000000
};

static seen_status fail_for_lack_of_room(call *self) {
    return outcome_fail(&self->outcome, SEEN_ERR_MEMORY,
                        "ERR the server has no memory left for large replies");
}

/* ---- Taking tasks ---- */

static seen_status put_back(seen_filter *handle, const seen_task *tasks, size_t count) {
    seen_answer answers[MAX_TASKS];
    return seen_put_back(handle, tasks, count, answers);
}

static size_t reply_size(const seen_task *tasks, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += tasks[i].item.size + tasks[i].payload.size + TASK_FRAMING;
    }
    return size;
}

/* Takes up to `most` more tasks, and lowers `*room` by the size of their replies. If they do not
 * fit, it puts them back and fails. */
static seen_status take_some(call *self, size_t most, size_t *room) {
    seen_task *tasks = NULL;
    size_t count = 0;
    seen_status status = call_record_status(
        self, seen_take(self->filter.handle, most, &self->arguments->terms, &tasks, &count));
    size_t size = reply_size(tasks, count);
    if (count > 0 && size <= *room && taken_tasks_add(&self->first->taken, tasks, count)) {
        *room -= size;
        return status;
    }
    if (count > 0) {
        (void)put_back(self->filter.handle, tasks, count);
        status = fail_for_lack_of_room(self);
    }
    free(tasks);
    return status;
}

/* Usually the reply has room for whatever one seen_take returns. With less room, the take goes in
 * steps, because a task's size is not known before it is taken. Each step takes only as many tasks
 * as would fit if they were the largest possible, and the room that they leave goes to the next.
 * The steps end early enough for the client to get its reply in time. */
static seen_status take_tasks(call *self) {
    const taken_tasks *taken = &self->first->taken;
    size_t wanted = MIN(self->arguments->count, MAX_TASKS);
    size_t room = self->arguments->reply_room;
    uint64_t until_ns = self->began_ns + self->config->max_wait_ms / 2 * NS_PER_MS;
    seen_status status = SEEN_OK;
    size_t asked = 0;
    call_watch_offers(self);
    do {
        size_t fitting = room >= LARGEST_TAKE ? MAX_TASKS : MAX(room / LARGEST_TASK, 1);
        size_t most = MIN(fitting, wanted - asked);
        asked += most;
        status = take_some(self, most, &room);
    } while (status == SEEN_OK && taken_tasks_count(taken) == asked && asked < wanted &&
             room >= LARGEST_TASK && uv_hrtime() < until_ns);
    call_record_policy(self);
    return status;
}

static size_t largest_take(const arguments *asked) {
    return asked->count > LARGEST_TAKE / LARGEST_TASK ? LARGEST_TAKE : asked->count * LARGEST_TASK;
}

static seen_status put_back_tasks(call *self) {
    const taken_tasks *taken = &self->first->taken;
    return call_record_status(
        self, put_back(self->filter.handle, taken->tasks.data, taken_tasks_count(taken)));
}

/* The handle may have been closed since the check was planned. */
static seen_status check_offers(call *self) {
    seen_filter *handle = self->filter.handle;
    return handle != NULL ? call_record_status(self, offers_check(handle)) : SEEN_OK;
}

const action take_action = {
    .run = take_tasks, .access = ACCESS_OPEN, .uses_queue = true, .largest_reply = largest_take};
const action put_back_action = {.run = put_back_tasks, .access = ACCESS_OPEN, .uses_queue = true};
const action check_offers_action = {.run = check_offers, .access = ACCESS_NONE, .uses_queue = true};

bool turn_take_into_put_back(operation *finished) {
    if (finished->arguments.action != &take_action || taken_tasks_count(&finished->taken) == 0) {
        return false;
    }
    finished->arguments.action = &put_back_action;
    return true;
}

/* ---- The counts and the policy ---- */

static seen_status count_queue(call *self) {
    seen_queue_info *info = &self->outcome.queue;
    info->size = sizeof *info;
    seen_status status =
        call_record_status(self, seen_inspect_queue(self->filter.handle, info, NULL, NULL));
    call_record_policy(self);
    return status;
}

static seen_status set_policy(call *self) {
    seen_status status = call_record_status(
        self, seen_set_queue_policy(self->filter.handle, &self->arguments->terms));
    call_record_policy(self);
    return status;
}

const action count_queue_action = {.run = count_queue, .access = ACCESS_OPEN, .uses_queue = true};
/* A change of order ranks every waiting entry anew. */
const action set_policy_action = {
    .run = set_policy, .access = ACCESS_WRITE, .uses_queue = true, .is_slow = true};

/* ---- Listing, retrying and removing entries ---- */

static size_t count_chosen_items(const call *self) {
    return self->batch.items.size / sizeof(seen_item);
}

/* Returns NULL if the client named no items, which to the library means all entries. */
static const seen_item *chosen_items(const call *self) {
    return count_chosen_items(self) > 0 ? self->batch.items.data : NULL;
}

typedef struct page_filler {
    const arguments *asked;
    entry_page *page;
    uint64_t passed; /* the entries before the offset that have been met */
} page_filler;

/* A seen_entry_fn. It cancels the listing at the first entry that does not fit on the page. */
static int add_to_page(void *context, const seen_entry *entry) {
    page_filler *self = context;
    entry_page *page = self->page;
    buffer *bytes = &page->entries.bytes;
    if (self->passed < self->asked->offset) {
        self->passed++;
        return 0;
    }
    size_t size_before = bytes->size;
    self->asked->write_entry(&page->entries, entry);
    page->has_more =
        page->count == self->asked->count || bytes->size > self->asked->reply_room || bytes->failed;
    if (page->has_more) {
        bytes->size = size_before;
        return 1;
    }
    page->count++;
    return 0;
}

static seen_status list_entries(call *self) {
    const arguments *asked = self->arguments;
    entry_page *page = &self->first->page;
    entry_page_free(page); /* a first try on a lost filter may have left some entries */
    page->entries.resp3 = asked->resp3;
    seen_status status =
        seen_list_entries(self->filter.handle, asked->states, chosen_items(self),
                          count_chosen_items(self), add_to_page, &(page_filler){asked, page, 0});
    if (!page->has_more) {
        return call_record_status(self, status);
    }
    return page->count > 0 ? SEEN_OK : fail_for_lack_of_room(self);
}

static size_t largest_page(const arguments *asked) {
    (void)asked;
    return LARGEST_PAGE;
}

static seen_status retry_entries(call *self) {
    return call_record_status(self, seen_retry_entries(self->filter.handle, self->arguments->states,
                                                       chosen_items(self), count_chosen_items(self),
                                                       &self->outcome.changed));
}

static seen_status remove_entries(call *self) {
    return call_record_status(
        self, seen_remove_entries(self->filter.handle, self->arguments->states, chosen_items(self),
                                  count_chosen_items(self), &self->outcome.changed));
}

const action list_entries_action = {.run = list_entries,
                                    .access = ACCESS_OPEN,
                                    .uses_queue = true,
                                    .is_slow = true,
                                    .largest_reply = largest_page};
const action retry_entries_action = {.run = retry_entries,
                                     .access = ACCESS_OPEN,
                                     .uses_queue = true,
                                     .is_slow = true,
                                     .creates_or_deletes = true};
const action remove_entries_action = {.run = remove_entries,
                                      .access = ACCESS_OPEN,
                                      .uses_queue = true,
                                      .is_slow = true,
                                      .creates_or_deletes = true};
