/* Offers items, and takes and ends tasks, by combining calls on the filter with calls on the
 * backend. queue.h explains the words. */
#include "queue/queue.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "queue/entry.h"
#include "queue/redis/redis.h"
#include "queue/rows.h"
#include "queue/sqlite/sqlite.h"
#include "set/stored/stored.h"
#include "util/error.h"
#include "util/system.h"

enum {
    TOKEN_STEP = 1 << 16, /* each take has this range of tokens to itself */
    MAX_ROUNDS = 16       /* how often to take again after finding only seen items */
};

seen_status sn_backend_new(const sn_location *location, uint64_t id, sn_backend **backend) {
    return (location->place->client != NULL ? sn_redis_backend_new
                                            : sn_sqlite_backend_new)(location, id, backend);
}

seen_status sn_queue_init(sn_queue *queue, sn_set *set, const sn_stored *stored) {
    seen_info info;
    uint64_t token;
    SN_TRY(set->ops->describe(set, SEEN_DETAIL_CACHED, &info, NULL, NULL));
    SN_TRY(sn_random(&token));
    queue->set = set;
    queue->type = (seen_type)info.type;
    queue->token = token | 1;
    return stored != NULL ? sn_backend_new(stored->location, stored->root.id, &queue->backend)
                          : SEEN_OK;
}

void sn_queue_free(sn_queue *queue) {
    if (queue->backend != NULL) {
        queue->backend->ops->close(queue->backend);
    }
}

/* Checks the items in the filter, or adds them to it. */
static seen_status ask_filter(sn_queue *queue, seen_verb verb, const seen_item *items, size_t count,
                              seen_answer *answers) {
    memset(answers, SEEN_SKIPPED, count);
    return queue->set->ops->answer(queue->set, &(sn_request){.verb = verb}, items, count, answers);
}

/* Starts the change for an item, by hashing it. Returns false, and answers SEEN_INVALID, if the
 * item is not of the filter's type. */
static bool make_change(const sn_queue *queue, const seen_item *item, seen_answer *answer,
                        sn_entry_change *change) {
    *change = (sn_entry_change){.answer = answer};
    return sn_hash_items(queue->type, item, 1, &change->hash, answer) == 1;
}

/* Has the backend apply the changes, if there are any. */
static seen_status apply(sn_queue *queue, seen_verb verb, const seen_terms *policy,
                         const sn_entry_change *changes, size_t count) {
    return count > 0 ? queue->backend->ops->apply(queue->backend, verb, policy, changes, count)
                     : SEEN_OK;
}

/* ---- Offering ---- */

/* Whether an item or a payload can be stored in an entry. */
static bool fits(seen_item text) {
    return text.size <= SEEN_MAX_PAYLOAD && (text.data != NULL || text.size == 0);
}

/* Checks the items, and queues those that are unseen. If the check fails, nothing is queued, with
 * one exception: with SEEN_FAIL_FAST, a master that is down holds back only the items that need
 * it. */
seen_status sn_queue_offer(sn_queue *queue, const seen_item *items, const seen_item *payloads,
                           size_t count, const seen_terms *policy, seen_answer *answers) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, ask_filter(queue, SEEN_VERB_CHECK, items, count, answers));
    size_t size = 0;
    size_t unseen = 0;
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == SEEN_NEW && (!fits(items[i]) || !fits(payloads[i]))) {
            answers[i] = SEEN_INVALID;
        } else if (answers[i] == SEEN_NEW) {
            size += SN_SIGHTING_HEAD + SN_BODY_HEAD + items[i].size + payloads[i].size;
            unseen++;
        }
    }
    if (unseen == 0) {
        return sn_failure_restore(&failure);
    }
    /* One allocation holds the changes, and after them the sightings that they point to. */
    sn_entry_change *changes = malloc(unseen * sizeof *changes + size);
    sn_failure_keep(&failure, changes != NULL ? SEEN_OK : sn_out_of_memory());
    bool go_on = changes != NULL &&
                 (failure.status == SEEN_OK || (failure.status == SEEN_ERR_UNAVAILABLE &&
                                                queue->backend->location->place->fail_fast));
    size_t used = 0;
    uint8_t *room = go_on ? (uint8_t *)(changes + unseen) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == SEEN_NEW && go_on &&
            make_change(queue, &items[i], &answers[i], &changes[used])) {
            changes[used].bytes =
                (seen_item){room, sn_sighting_encode(items[i], payloads[i], room)};
            room += changes[used++].bytes.size;
        }
        answers[i] = answers[i] == SEEN_NEW ? SEEN_SKIPPED : answers[i];
    }
    sn_failure_keep(&failure, apply(queue, SEEN_VERB_OFFER, policy, changes, used));
    free(changes);
    return sn_failure_restore(&failure);
}

/* ---- Extending and ending tasks ---- */

/* Applies SEEN_VERB_DONE or SEEN_VERB_ADD to the entries of some items. An item is chosen if the
 * bit `1 << answer` is set in `chosen`. The backend's answers go to `outcomes`. */
static seen_status apply_to_items(sn_queue *queue, seen_verb verb, const seen_item *items,
                                  const seen_answer *answers, size_t count, unsigned chosen,
                                  seen_answer *outcomes) {
    sn_entry_change *changes = malloc(count * sizeof *changes);
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if ((chosen >> answers[i] & 1) &&
            make_change(queue, &items[i], &outcomes[i], &changes[used])) {
            changes[used++].bytes = verb == SEEN_VERB_ADD ? items[i] : (seen_item){0};
        }
    }
    seen_status status = apply(queue, verb, &(seen_terms){0}, changes, used);
    free(changes);
    return status;
}

/* Removes the entries of the items whose answers are among the bits of `chosen`. */
static seen_status remove_seen(sn_queue *queue, const seen_item *items, const seen_answer *answers,
                               size_t count, unsigned chosen) {
    return apply_to_items(queue, SEEN_VERB_DONE, items, answers, count, chosen,
                          (seen_answer[SN_QUEUE_BATCH]){0});
}

/* Adds the items to the filter, and removes the entries of those that the filter then has. An entry
 * that cannot be removed now is removed when it is next taken. */
static seen_status record_items(sn_queue *queue, const seen_item *items, size_t count,
                                seen_answer *answers) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, ask_filter(queue, SEEN_VERB_ADD, items, count, answers));
    if (failure.status == SEEN_OK || failure.status == SEEN_ERR_FULL ||
        (failure.status == SEEN_ERR_UNAVAILABLE && queue->backend->location->place->fail_fast)) {
        sn_failure_keep(&failure,
                        remove_seen(queue, items, answers, count, 1U << SEEN_NEW | 1U << SEEN_OLD));
    }
    return sn_failure_restore(&failure);
}

/* Does the work of seen_done. If the filter is full, the items that it did not take are parked. */
static seen_status finish_tasks(sn_queue *queue, const seen_task *tasks, size_t count,
                                seen_answer *answers) {
    seen_item *items = malloc(count * sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = tasks[i].item;
    }
    seen_status status = record_items(queue, items, count, answers);
    if (status == SEEN_ERR_FULL) {
        status = apply_to_items(queue, SEEN_VERB_ADD, items, answers, count,
                                1U << SEEN_SKIPPED | 1U << SEEN_UNKNOWN, answers);
    }
    free(items);
    return status;
}

seen_status sn_queue_change_tasks(sn_queue *queue, seen_verb verb, const seen_task *tasks,
                                  size_t count, const seen_terms *policy, seen_answer *answers) {
    if (verb == SEEN_VERB_DONE) {
        return finish_tasks(queue, tasks, count, answers);
    }
    sn_entry_change *changes = malloc(count * sizeof *changes);
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (tasks[i].token == 0) { /* a token of 0 would match any entry that no task holds */
            answers[i] = SEEN_BUSY;
        } else if (make_change(queue, &tasks[i].item, &answers[i], &changes[used])) {
            changes[used++].token = tasks[i].token;
        }
    }
    seen_status status = apply(queue, verb, policy, changes, used);
    free(changes);
    return status;
}

/* ---- Taking ---- */

/* A task as the backend gave it. */
typedef struct taken_task {
    uint64_t token;
    uint32_t attempt;
    uint32_t sightings;
    seen_item body; /* a copy, which the batch owns */
} taken_task;

/* The tasks that one take from the backend has given. */
typedef struct task_batch {
    sn_take take;
    const char *display; /* names the filter in messages */
    taken_task *tasks;
    size_t count;
    size_t capacity;
} task_batch;

static void free_batch(task_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        free((void *)batch->tasks[i].body.data);
    }
    free(batch->tasks);
}

/* An sn_task_fn, which appends the task to the task_batch that is its context. */
static seen_status keep_task(void *context, seen_item body, uint32_t attempt, uint32_t sightings) {
    task_batch *batch = context;
    if (!sn_body_decode(body, &(seen_item){0}, &(seen_item){0})) {
        return sn_fail(SEEN_ERR_FORMAT, "the queue of %s is damaged: an entry does not decode",
                       batch->display);
    }
    if (batch->count == batch->capacity) {
        size_t capacity = 2 * batch->capacity + 16;
        taken_task *more = realloc(batch->tasks, capacity * sizeof *more);
        if (more == NULL) {
            return sn_out_of_memory();
        }
        batch->tasks = more;
        batch->capacity = capacity;
    }
    void *copy = malloc(body.size);
    if (copy == NULL) {
        return sn_out_of_memory();
    }
    memcpy(copy, body.data, body.size);
    batch->tasks[batch->count++] = (taken_task){.token = batch->take.token,
                                                .attempt = attempt,
                                                .sightings = sightings,
                                                .body = {copy, body.size}};
    return SEEN_OK;
}

/* Copies the text and a NUL to `room`, points `text` at the copy, and returns the room after it. */
static char *copy_text(seen_item *text, char *room) {
    text->data = memcpy(room, text->data, text->size);
    room[text->size] = '\0';
    return room + text->size + 1;
}

/* Turns the batch into public tasks. They are one allocation, with their items and payloads after
 * the array, so that the caller frees them all at once. */
static seen_status make_tasks(const task_batch *batch, seen_task **tasks) {
    size_t size = batch->count * sizeof **tasks;
    for (size_t i = 0; i < batch->count; i++) {
        size += 2 * batch->tasks[i].body.size; /* the item and the payload may overlap in a body */
    }
    if ((*tasks = malloc(size)) == NULL) {
        return sn_out_of_memory();
    }
    char *room = (char *)(*tasks + batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        const taken_task *taken = &batch->tasks[i];
        seen_task *task = &(*tasks)[i];
        *task = (seen_task){
            .token = taken->token, .attempt = taken->attempt, .sightings = taken->sightings};
        (void)sn_body_decode(taken->body, &task->item, &task->payload);
        room = copy_text(&task->payload, copy_text(&task->item, room));
    }
    return SEEN_OK;
}

/* Checks the tasks' items in the filter, and keeps in `tasks` only those that are still unseen. The
 * entry of a seen item is removed. A task whose item could not be checked is put back. */
static seen_status keep_unseen(sn_queue *queue, seen_task *tasks, size_t *count) {
    size_t taken = *count;
    seen_item *items = calloc(taken, sizeof *items);
    seen_answer answers[SN_QUEUE_BATCH] = {SEEN_SKIPPED};
    for (size_t i = 0; items != NULL && i < taken; i++) {
        items[i] = tasks[i].item;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, items != NULL
                                  ? ask_filter(queue, SEEN_VERB_CHECK, items, taken, answers)
                                  : sn_out_of_memory());
    if (items != NULL && memchr(answers, SEEN_OLD, taken) != NULL) {
        sn_failure_keep(&failure, remove_seen(queue, items, answers, taken, 1U << SEEN_OLD));
    }
    free(items);
    size_t unchecked = *count = 0;
    /* Move the unseen tasks to the front, with the unchecked tasks after them. */
    for (size_t i = 0; i < taken; i++) {
        seen_task task = tasks[i];
        if (answers[i] == SEEN_NEW) {
            tasks[*count + unchecked] = tasks[*count];
            tasks[(*count)++] = task;
        } else if (answers[i] != SEEN_OLD) {
            tasks[*count + unchecked++] = task;
        }
    }
    if (unchecked > 0) {
        (void)sn_queue_change_tasks(queue, SEEN_VERB_PUT_BACK, tasks + *count, unchecked,
                                    &(seen_terms){0}, answers);
    }
    return sn_failure_restore(&failure);
}

/* Tries to add some of the parked items to the filter. It is no error if the filter is still
 * full. */
static seen_status record_parked(sn_queue *queue) {
    sn_rows parked = {0};
    seen_status status =
        queue->backend->ops->list(queue->backend, SN_ROW_PARKED, false, sn_rows_append, &parked);
    size_t count = sn_min(parked.count, SN_QUEUE_BATCH);
    seen_item *items = status == SEEN_OK && count > 0 ? malloc(count * sizeof *items) : NULL;
    if (items != NULL) {
        for (size_t i = 0; i < count; i++) {
            items[i] = parked.rows[i].bytes;
        }
        status = record_items(queue, items, count, (seen_answer[SN_QUEUE_BATCH]){0});
    }
    free(items);
    sn_rows_free(&parked);
    return status == SEEN_ERR_FULL ? SEEN_OK : status;
}

/* Takes one batch from the backend, and gives the tasks whose items are unseen. If the backend has
 * parked items, this then tries to record them. */
static seen_status take_once(sn_queue *queue, task_batch *batch, seen_task **tasks, size_t *count) {
    sn_failure failure = {0};
    batch->take.token = atomic_fetch_add(&queue->token, TOKEN_STEP);
    sn_failure_keep(&failure, queue->backend->ops->take(queue->backend, &batch->take));
    if (batch->count > 0 && !batch->take.rolled_back) {
        sn_failure_keep(&failure, make_tasks(batch, tasks));
        *count = *tasks != NULL ? batch->count : 0;
        sn_failure_keep(&failure, *count > 0 ? keep_unseen(queue, *tasks, count) : SEEN_OK);
    } else if (failure.status == SEEN_OK) {
        /* The queue of a lost filter must not look like an empty queue. */
        sn_failure_keep(&failure, sn_set_probe(queue->set));
    }
    if (failure.status == SEEN_OK && batch->take.has_parked) {
        return record_parked(queue);
    }
    return sn_failure_restore(&failure);
}

/* Takes again if the backend gave a full batch in which every item was seen. */
seen_status sn_queue_take(sn_queue *queue, size_t most, const seen_terms *policy, seen_task **tasks,
                          size_t *count) {
    seen_status status = SEEN_OK;
    bool may_have_more = true;
    for (int round = 0; round < MAX_ROUNDS && status == SEEN_OK && *count == 0 && may_have_more;
         round++) {
        task_batch batch = {
            .take = {.policy = policy, .most = most, .each_task = keep_task, .context = &batch},
            .display = queue->backend->location->display};
        status = take_once(queue, &batch, tasks, count);
        may_have_more = batch.take.most == 0;
        free_batch(&batch);
        if (*count == 0) {
            free(*tasks);
            *tasks = NULL;
        }
    }
    return status;
}
