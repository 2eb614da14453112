/* Takes tasks from the backend, asks the filter about their items, and hands out those that are
 * still to be done. */
#include "queue/take.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "queue/workers.h"
#include "util/error.h"
#include "util/system.h"

enum {
    /* A take that finds nothing to hand out tries so many times, and goes on for so long while it
     * meets only entries to remove. */
    MAX_ROUNDS = 16,
    MAX_REMOVING_MS = 250,
    CLAIMED_DELAY_MS = 1000 /* after which an entry whose item is claimed is looked at again */
};

/* What is to become of a task that the backend gave. */
typedef enum verdict {
    UNCHECKED, /* the filter could not be asked, so it is put back */
    HAND_OUT,
    SEEN_ALREADY,
    CLAIMED,
    DAMAGED /* its body does not decode, or has another item than its name says */
} verdict;

typedef struct candidate {
    sn_taken taken; /* with a copy of the body, which the batch owns */
    seen_item item;
    seen_item payload;
    verdict verdict;
} candidate;

/* The tasks that one take from the backend has given. */
typedef struct task_batch {
    sn_queue *queue;
    sn_take take;
    candidate *candidates;
    size_t count;
    size_t capacity;
} task_batch;

static void free_batch(task_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        free((void *)batch->candidates[i].taken.body.data);
    }
    free(batch->candidates);
}

static bool is_sound(const sn_queue *queue, candidate *task) {
    sn_change named;
    return sn_body_decode(task->taken.body, &task->item, &task->payload) &&
           sn_queue_name_item(queue, &task->item, &(seen_answer){0}, &named) &&
           memcmp(&named.hash, &task->taken.hash, sizeof named.hash) == 0;
}

/* The take's `each_task`, which appends the task to the task_batch that is its context. */
static seen_status keep_task(void *context, const sn_taken *taken) {
    task_batch *batch = context;
    if (batch->count == batch->capacity) {
        size_t capacity = 2 * batch->capacity + 4;
        candidate *more = realloc(batch->candidates, capacity * sizeof *more);
        if (more == NULL) {
            return sn_out_of_memory();
        }
        batch->candidates = more;
        batch->capacity = capacity;
    }
    void *copy = malloc(taken->body.size + 1);
    if (copy == NULL) {
        return sn_out_of_memory();
    }
    candidate *task = &batch->candidates[batch->count++];
    task->taken = *taken;
    task->taken.body.data = memcpy(copy, taken->body.data, taken->body.size);
    task->verdict = is_sound(batch->queue, task) ? UNCHECKED : DAMAGED;
    return SEEN_OK;
}

/* ---- Asking the filter ---- */

/* Answers SEEN_NEW or SEEN_YOURS for an item that is unseen and free, and SEEN_BUSY for one that is
 * claimed. A check cannot tell whether an item is claimed. So on a filter that has ever had leases,
 * this claims the items itself, for a millisecond. */
static seen_status ask_about(sn_queue *queue, const seen_item *items, size_t count,
                             seen_answer *answers) {
    const sn_store *store = queue->backend->store;
    if (store->leased_mark == 0) {
        seen_status status = sn_queue_ask_filter(queue, SEEN_VERB_CHECK, items, count, answers);
        if (status != SEEN_OK || store->leased_mark == 0) { /* the check has read the marks anew */
            return status;
        }
    }
    sn_request claim = {.verb = SEEN_VERB_CLAIM, .owner = "seen: the queue", .duration_ms = 1};
    memset(answers, SEEN_SKIPPED, count);
    seen_status status = queue->set->ops->answer(queue->set, &claim, items, count, answers);
    /* A full server takes no leases, and its queue must still be drained. */
    return status == SEEN_ERR_FULL || status == SEEN_ERR_DENIED
               ? sn_queue_ask_filter(queue, SEEN_VERB_CHECK, items, count, answers)
               : status;
}

static verdict verdict_for(seen_answer answer, bool forced) {
    switch (answer) {
    case SEEN_NEW:
    case SEEN_YOURS:
        return HAND_OUT;
    case SEEN_OLD:
        return forced ? HAND_OUT : SEEN_ALREADY;
    case SEEN_BUSY:
        return CLAIMED;
    default:
        return UNCHECKED;
    }
}

static seen_status judge(task_batch *batch) {
    seen_item *items = calloc(batch->count, sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    size_t count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->candidates[i].verdict != DAMAGED) {
            items[count++] = batch->candidates[i].item;
        }
    }
    seen_answer answers[SN_QUEUE_BATCH];
    seen_status status = ask_about(batch->queue, items, count, answers);
    free(items);
    for (size_t i = 0, next = 0; i < batch->count; i++) {
        candidate *task = &batch->candidates[i];
        if (task->verdict != DAMAGED) {
            task->verdict = verdict_for(answers[next++], task->taken.forced);
        }
    }
    return status;
}

/* ---- Carrying out the verdicts ---- */

static size_t count_with(const task_batch *batch, verdict wanted) {
    size_t count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        count += batch->candidates[i].verdict == wanted;
    }
    return count;
}

static seen_status apply_to(const task_batch *batch, verdict wanted, sn_action action,
                            seen_terms terms) {
    size_t count = count_with(batch, wanted);
    sn_change *changes = count > 0 ? malloc(count * sizeof *changes) : NULL;
    if (changes == NULL) {
        return count > 0 ? sn_out_of_memory() : SEEN_OK;
    }
    seen_answer ignored = SEEN_SKIPPED;
    for (size_t i = 0, next = 0; i < batch->count; i++) {
        const sn_taken *taken = &batch->candidates[i].taken;
        if (batch->candidates[i].verdict == wanted) {
            changes[next++] =
                (sn_change){.hash = taken->hash, .token = taken->token, .answer = &ignored};
        }
    }
    seen_status status = sn_queue_apply(batch->queue, action, &terms, changes, count);
    free(changes);
    return status;
}

/* Copies the text and a NUL to `*room`, and moves that past them. */
static seen_item copy_text(seen_item text, char **room) {
    char *copy = memcpy(*room, text.data, text.size);
    copy[text.size] = '\0';
    *room += text.size + 1;
    return (seen_item){copy, text.size};
}

/* Makes the public tasks. They are one allocation, with their items and payloads after the array,
 * so that the caller frees them all at once. Without memory, they are to be put back instead. */
static seen_status hand_out(task_batch *batch, seen_task **tasks, size_t *count) {
    size_t wanted = count_with(batch, HAND_OUT);
    if (wanted == 0) {
        return SEEN_OK;
    }
    size_t size = wanted * sizeof **tasks;
    for (const candidate *task = batch->candidates; task < batch->candidates + batch->count;
         task++) {
        size += task->verdict == HAND_OUT ? task->item.size + task->payload.size + 2 : 0;
    }
    *tasks = malloc(size);
    char *room = *tasks != NULL ? (char *)(*tasks + wanted) : NULL;
    for (candidate *task = batch->candidates; task < batch->candidates + batch->count; task++) {
        if (task->verdict == HAND_OUT && room == NULL) {
            task->verdict = UNCHECKED;
        } else if (task->verdict == HAND_OUT) {
            seen_task *public = &(*tasks)[(*count)++];
            *public = (seen_task){.token = task->taken.token,
                                  .attempt = task->taken.attempt,
                                  .sightings = task->taken.sightings};
            public->item = copy_text(task->item, &room);
            public->payload = copy_text(task->payload, &room);
        }
    }
    return room != NULL ? SEEN_OK : sn_out_of_memory();
}

/* A damaged entry is given up, so that it does not come again and again. */
static seen_status settle(task_batch *batch, seen_task **tasks, size_t *count) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, judge(batch));
    sn_failure_keep(&failure, hand_out(batch, tasks, count));
    if (*count == batch->count) {
        return sn_failure_restore(&failure);
    }
    sn_failure_keep(&failure, apply_to(batch, SEEN_ALREADY, SN_DISCARD, (seen_terms){0}));
    sn_failure_keep(&failure, apply_to(batch, UNCHECKED, SN_PUT_BACK, (seen_terms){0}));
    sn_failure_keep(&failure, apply_to(batch, CLAIMED, SN_PUT_BACK,
                                       (seen_terms){.delay_ms = CLAIMED_DELAY_MS}));
    if (count_with(batch, DAMAGED) > 0) {
        seen_terms give_up = {.flags = SEEN_GIVE_UP, .reason = "its stored bytes are damaged"};
        sn_failure_keep(&failure, apply_to(batch, DAMAGED, SN_FAIL, give_up));
        sn_failure_keep(&failure,
                        sn_queue_damaged(batch->queue->backend, "an entry does not decode"));
    }
    return sn_failure_restore(&failure);
}

/* ---- Unrecorded items ---- */

/* Tries to add a page of the unrecorded items to the filter. It is no error if the filter is still
 * full. */
static seen_status record_some(sn_queue *queue) {
    sn_backend *backend = queue->backend;
    sn_rows rows = {0};
    seen_status status = SEEN_OK;
    for (sn_cursor cursor = {0}; status == SEEN_OK && rows.count == 0 && !cursor.is_at_end;) {
        status = backend->ops->list(backend, SN_UNRECORDED, &cursor, &rows);
    }
    size_t count = sn_min(rows.count, SN_QUEUE_BATCH);
    seen_item *items = status == SEEN_OK && count > 0 ? malloc(count * sizeof *items) : NULL;
    if (items != NULL) {
        for (size_t i = 0; i < count; i++) {
            (void)sn_body_decode(rows.rows[i].entry.kept[0].body, &items[i], &(seen_item){0});
        }
        status = sn_queue_record(queue, items, NULL, count, (seen_answer[SN_QUEUE_BATCH]){0});
    }
    free(items);
    sn_rows_free(&rows);
    return status == SEEN_ERR_FULL ? SEEN_OK : status;
}

/* ---- Taking ---- */

static seen_status take_once(task_batch *batch, seen_task **tasks, size_t *count) {
    sn_queue *queue = batch->queue;
    sn_failure failure = {0};
    sn_failure_keep(&failure, queue->backend->ops->take(queue->backend, &batch->take));
    if (batch->count > 0 && !batch->take.was_undone) {
        sn_failure_keep(&failure, settle(batch, tasks, count));
    } else if (failure.status == SEEN_OK) {
        /* The queue of a lost filter must not look like an empty queue. */
        sn_failure_keep(&failure, sn_set_probe(queue->set));
    }
    if (failure.status == SEEN_OK && batch->take.has_unrecorded) {
        return record_some(queue);
    }
    return sn_failure_restore(&failure);
}

/* Takes again if a full batch had nothing to hand out, or if the worker's turn with suspects has
 * just begun or ended. */
seen_status sn_queue_take(sn_queue *queue, size_t most, const seen_terms *terms, seen_task **tasks,
                          size_t *count) {
    sn_taker taker = sn_queue_taker(queue, terms);
    queue->has_taken = true;
    seen_status status = SEEN_OK;
    bool may_find_more = true;
    uint64_t deadline = sn_steady_ms() + MAX_REMOVING_MS;
    for (int round = 0; round < MAX_ROUNDS && status == SEEN_OK && *count == 0 && may_find_more;) {
        task_batch batch = {.queue = queue};
        batch.take = (sn_take){.terms = terms,
                               .first_token = atomic_fetch_add(&queue->token, SN_TOKENS_OF_A_TAKE),
                               .each_task = keep_task,
                               .context = &batch};
        bool may_take;
        SN_TRY(sn_workers_begin_take(taker, &batch.take, &may_take));
        if (!may_take) {
            break;
        }
        batch.take.most = batch.take.mode == SN_TAKE_ALONE ? 1 : most;
        status = take_once(&batch, tasks, count);
        may_find_more = sn_workers_end_take(taker, &batch.take, *tasks, *count,
                                            sn_queue_lease_ms(queue, terms)) ||
                        batch.take.most == 0;
        round += *count > 0 || count_with(&batch, SEEN_ALREADY) == 0 || sn_steady_ms() > deadline;
        free_batch(&batch);
    }
    return status;
}
