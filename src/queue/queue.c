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
    TOKEN_STEP = 1 << 16, /* room for the tokens of one take */
    MAX_ROUNDS = 16       /* of a take that finds only seen items */
};

seen_status sn_shelf_new(const sn_location *location, uint64_t id, sn_shelf **shelf) {
    return (location->place->client != NULL ? sn_redis_shelf_new : sn_sqlite_shelf_new)(location,
                                                                                        id, shelf);
}

seen_status sn_queue_init(sn_queue *queue, sn_set *set, const sn_stored *stored) {
    seen_info info;
    uint64_t token;
    SN_TRY(set->ops->describe(set, SEEN_DETAIL_CACHED, &info, NULL, NULL));
    SN_TRY(sn_random(&token));
    queue->set = set;
    queue->type = (seen_type)info.type;
    queue->token = token | 1;
    return stored != NULL ? sn_shelf_new(stored->location, stored->root.id, &queue->shelf)
                          : SEEN_OK;
}

void sn_queue_free(sn_queue *queue) {
    if (queue->shelf != NULL) {
        queue->shelf->ops->close(queue->shelf);
    }
}

static seen_status ask_filter(sn_queue *queue, seen_verb verb, const seen_item *items, size_t count,
                              seen_answer *answers) {
    memset(answers, SEEN_SKIPPED, count);
    return queue->set->ops->answer(queue->set, &(sn_request){.verb = verb}, items, count, answers);
}

/* False for an item that is not of the filter's type. */
static bool make_slip(const sn_queue *queue, const seen_item *item, seen_answer *answer,
                      sn_slip *slip) {
    *slip = (sn_slip){.answer = answer};
    return sn_hash_items(queue->type, item, 1, &slip->hash, answer) == 1;
}

static seen_status apply(sn_queue *queue, seen_verb verb, const seen_terms *terms,
                         const sn_slip *slips, size_t count) {
    return count > 0 ? queue->shelf->ops->apply(queue->shelf, verb, terms, slips, count) : SEEN_OK;
}

/* ---- Offering ---- */

static bool fits(seen_item text) {
    return text.size <= SEEN_MAX_PAYLOAD && (text.data != NULL || text.size == 0);
}

seen_status sn_queue_offer(sn_queue *queue, const seen_item *items, const seen_item *payloads,
                           size_t count, const seen_terms *terms, seen_answer *answers) {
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
    sn_slip *slips = malloc(unseen * sizeof *slips + size);
    sn_failure_keep(&failure, slips != NULL ? SEEN_OK : sn_out_of_memory());
    bool go_on =
        slips != NULL && (failure.status == SEEN_OK || (failure.status == SEEN_ERR_UNAVAILABLE &&
                                                        queue->shelf->location->place->fail_fast));
    size_t used = 0;
    uint8_t *room = go_on ? (uint8_t *)(slips + unseen) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == SEEN_NEW && go_on &&
            make_slip(queue, &items[i], &answers[i], &slips[used])) {
            slips[used].bytes = (seen_item){room, sn_sighting_encode(items[i], payloads[i], room)};
            room += slips[used++].bytes.size;
        }
        answers[i] = answers[i] == SEEN_NEW ? SEEN_SKIPPED : answers[i];
    }
    sn_failure_keep(&failure, apply(queue, SEEN_VERB_OFFER, terms, slips, used));
    free(slips);
    return sn_failure_restore(&failure);
}

/* ---- Ending ---- */

/* For the items whose answer is one of `chosen`, a bit for each. */
static seen_status apply_to_items(sn_queue *queue, seen_verb verb, const seen_item *items,
                                  const seen_answer *answers, size_t count, unsigned chosen,
                                  seen_answer *outcomes) {
    sn_slip *slips = malloc(count * sizeof *slips);
    if (slips == NULL) {
        return sn_out_of_memory();
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if ((chosen >> answers[i] & 1) && make_slip(queue, &items[i], &outcomes[i], &slips[used])) {
            slips[used++].bytes = verb == SEEN_VERB_ADD ? items[i] : (seen_item){0};
        }
    }
    seen_status status = apply(queue, verb, &(seen_terms){0}, slips, used);
    free(slips);
    return status;
}

static seen_status remove_seen(sn_queue *queue, const seen_item *items, const seen_answer *answers,
                               size_t count, unsigned chosen) {
    return apply_to_items(queue, SEEN_VERB_DONE, items, answers, count, chosen,
                          (seen_answer[SN_SHELF_BATCH]){0});
}

/* An entry that cannot be removed now goes when it is next taken. */
static seen_status record(sn_queue *queue, const seen_item *items, size_t count,
                          seen_answer *answers) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, ask_filter(queue, SEEN_VERB_ADD, items, count, answers));
    if (failure.status == SEEN_OK || failure.status == SEEN_ERR_FULL ||
        (failure.status == SEEN_ERR_UNAVAILABLE && queue->shelf->location->place->fail_fast)) {
        sn_failure_keep(&failure,
                        remove_seen(queue, items, answers, count, 1U << SEEN_NEW | 1U << SEEN_OLD));
    }
    return sn_failure_restore(&failure);
}

static seen_status finish(sn_queue *queue, const seen_task *tasks, size_t count,
                          seen_answer *answers) {
    seen_item *items = malloc(count * sizeof *items);
    if (items == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = tasks[i].item;
    }
    seen_status status = record(queue, items, count, answers);
    if (status == SEEN_ERR_FULL) {
        status = apply_to_items(queue, SEEN_VERB_ADD, items, answers, count,
                                1U << SEEN_SKIPPED | 1U << SEEN_UNKNOWN, answers);
    }
    free(items);
    return status;
}

seen_status sn_queue_end(sn_queue *queue, seen_verb verb, const seen_task *tasks, size_t count,
                         const seen_terms *terms, seen_answer *answers) {
    if (verb == SEEN_VERB_DONE) {
        return finish(queue, tasks, count, answers);
    }
    sn_slip *slips = malloc(count * sizeof *slips);
    if (slips == NULL) {
        return sn_out_of_memory();
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (tasks[i].token == 0) { /* as an entry that no one holds has */
            answers[i] = SEEN_BUSY;
        } else if (make_slip(queue, &tasks[i].item, &answers[i], &slips[used])) {
            slips[used++].token = tasks[i].token;
        }
    }
    seen_status status = apply(queue, verb, terms, slips, used);
    free(slips);
    return status;
}

/* ---- Taking ---- */

/* The tasks of one round. In each row, the hash stands for the token and the counts. */
typedef struct haul {
    sn_take take;
    sn_rows bodies;
    const char *display;
} haul;

static seen_status keep_task(void *context, seen_item body, uint32_t attempt, uint32_t sightings) {
    haul *got = context;
    if (!sn_body_decode(body, &(seen_item){0}, &(seen_item){0})) {
        return sn_fail(SEEN_ERR_FORMAT, "the queue of %s is damaged: an entry does not decode",
                       got->display);
    }
    return sn_rows_keep(
        &got->bodies,
        &(sn_row){.hash = {got->take.token, (uint64_t)attempt << 32 | sightings}, .bytes = body});
}

static char *copy_text(seen_item *text, char *room) {
    text->data = memcpy(room, text->data, text->size);
    room[text->size] = '\0';
    return room + text->size + 1;
}

static seen_status make_tasks(const sn_rows *bodies, seen_task **tasks) {
    size_t size = bodies->count * sizeof **tasks;
    for (size_t i = 0; i < bodies->count; i++) {
        size += 2 * bodies->rows[i].bytes.size;
    }
    if ((*tasks = malloc(size)) == NULL) {
        return sn_out_of_memory();
    }
    char *room = (char *)(*tasks + bodies->count);
    for (size_t i = 0; i < bodies->count; i++) {
        const sn_row *row = &bodies->rows[i];
        seen_task *task = &(*tasks)[i];
        *task = (seen_task){.token = row->hash.place,
                            .attempt = (uint32_t)(row->hash.bits >> 32),
                            .sightings = (uint32_t)row->hash.bits};
        (void)sn_body_decode(row->bytes, &task->item, &task->payload);
        room = copy_text(&task->payload, copy_text(&task->item, room));
    }
    return SEEN_OK;
}

/* Keeps the tasks whose items are still unseen. One that cannot be checked is put back. */
static seen_status keep_unseen(sn_queue *queue, seen_task *tasks, size_t *count) {
    size_t taken = *count;
    seen_item *items = calloc(taken, sizeof *items);
    seen_answer answers[SN_SHELF_BATCH] = {SEEN_SKIPPED};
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
    for (size_t i = 0; i < taken; i++) { /* the unseen to the front, and then the unchecked */
        seen_task task = tasks[i];
        if (answers[i] == SEEN_NEW) {
            tasks[*count + unchecked] = tasks[*count];
            tasks[(*count)++] = task;
        } else if (answers[i] != SEEN_OLD) {
            tasks[*count + unchecked++] = task;
        }
    }
    if (unchecked > 0) {
        (void)sn_queue_end(queue, SEEN_VERB_PUT_BACK, tasks + *count, unchecked, &(seen_terms){0},
                           answers);
    }
    return sn_failure_restore(&failure);
}

/* Until there is room, this fails quietly. */
static seen_status record_parked(sn_queue *queue) {
    sn_rows parked = {0};
    seen_status status =
        queue->shelf->ops->list(queue->shelf, SN_ROW_PARKED, false, sn_rows_keep, &parked);
    size_t count = sn_min(parked.count, SN_SHELF_BATCH);
    seen_item *items = status == SEEN_OK && count > 0 ? malloc(count * sizeof *items) : NULL;
    if (items != NULL) {
        for (size_t i = 0; i < count; i++) {
            items[i] = parked.rows[i].bytes;
        }
        status = record(queue, items, count, (seen_answer[SN_SHELF_BATCH]){0});
    }
    free(items);
    sn_rows_free(&parked);
    return status == SEEN_ERR_FULL ? SEEN_OK : status;
}

static seen_status take_once(sn_queue *queue, haul *got, seen_task **tasks, size_t *count) {
    sn_failure failure = {0};
    got->take.token = atomic_fetch_add(&queue->token, TOKEN_STEP);
    sn_failure_keep(&failure, queue->shelf->ops->take(queue->shelf, &got->take));
    if (got->bodies.count > 0 && !got->take.undone) {
        sn_failure_keep(&failure, make_tasks(&got->bodies, tasks));
        *count = *tasks != NULL ? got->bodies.count : 0;
        sn_failure_keep(&failure, *count > 0 ? keep_unseen(queue, *tasks, count) : SEEN_OK);
    } else if (failure.status == SEEN_OK) {
        /* The queue of a filter that is lost must not pass for an empty one. */
        sn_failure_keep(&failure, sn_set_probe(queue->set));
    }
    if (failure.status == SEEN_OK && got->take.has_parked) {
        return record_parked(queue);
    }
    return sn_failure_restore(&failure);
}

seen_status sn_queue_take(sn_queue *queue, size_t most, const seen_terms *terms, seen_task **tasks,
                          size_t *count) {
    seen_status status = SEEN_OK;
    bool more = true;
    for (int round = 0; round < MAX_ROUNDS && status == SEEN_OK && *count == 0 && more; round++) {
        haul got = {.take = {.terms = terms, .most = most, .each_task = keep_task, .context = &got},
                    .display = queue->shelf->location->display};
        status = take_once(queue, &got, tasks, count);
        more = got.take.most == 0;
        sn_rows_free(&got.bodies);
        if (*count == 0) {
            free(*tasks);
            *tasks = NULL;
        }
    }
    return status;
}
