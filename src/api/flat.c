/* The public calls for bindings. Each wraps one of the other public calls, in two ways that suit a
 * foreign language. A batch is flat: one buffer of bytes, and the offset of each item in it. And
 * the error is returned with the call, since the language may switch threads before it could
 * ask. */
#include <stdio.h>
#include <stdlib.h>

#include "api/handles.h"
#include "api/structs.h"
#include "core/infohash.h"
#include "util/error.h"

enum {
    FEW_ITEMS = 16 /* a batch of up to this many needs no allocation */
};

/* Returns `status`. After a failure, it copies the thread's last error to `error`. */
static seen_status copy_error(seen_status status, seen_error *error) {
    if (status != SEEN_OK && error != NULL) {
        (void)snprintf(error->message, sizeof error->message, "%s", seen_last_error());
    }
    return status;
}

static seen_item slice_at(const void *bytes, const uint64_t *offsets, size_t i) {
    return (seen_item){bytes != NULL ? (const char *)bytes + offsets[i] : "",
                       offsets[i + 1] - offsets[i]};
}

/* Turns a flat buffer and its `count` + 1 offsets into an array of items. */
static seen_status split(const void *bytes, const uint64_t *offsets, size_t count,
                         seen_item *parts) {
    if (count > 0 && (offsets == NULL || (bytes == NULL && offsets[count] > 0))) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a batch's bytes or offsets are NULL");
    }
    for (size_t i = 0; i < count; i++) {
        if (offsets[i + 1] < offsets[i]) {
            return sn_fail(SEEN_ERR_ARGUMENT, "offset %zu is less than the one before it", i + 1);
        }
        parts[i] = slice_at(bytes, offsets, i);
    }
    return SEEN_OK;
}

static seen_status offer(seen_filter *filter, const seen_batch *batch, const seen_item *items,
                         seen_answer *answers) {
    if (batch->payload_offsets == NULL || batch->count == 0) {
        return seen_offer(filter, items, NULL, batch->count, batch->terms, answers);
    }
    seen_item *payloads = calloc(batch->count, sizeof *payloads);
    seen_status status =
        payloads != NULL ? split(batch->payloads, batch->payload_offsets, batch->count, payloads)
                         : sn_out_of_memory();
    if (status == SEEN_OK) {
        status = seen_offer(filter, items, payloads, batch->count, batch->terms, answers);
    }
    free(payloads);
    return status;
}

/* Pairs each item with its token, and makes the call on tasks that the verb names. */
static seen_status change_tasks(seen_filter *filter, const seen_batch *batch,
                                const seen_item *items, seen_answer *answers) {
    size_t count = batch->count;
    if (count > 0 && batch->tokens == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the batch's tokens are NULL");
    }
    seen_task *tasks = calloc(count + 1, sizeof *tasks);
    if (tasks == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        tasks[i] = (seen_task){.item = items[i], .token = batch->tokens[i]};
    }
    seen_status status;
    switch (batch->verb) {
    case SEEN_VERB_EXTEND:
        status = seen_extend(filter, tasks, count, batch->terms, answers);
        break;
    case SEEN_VERB_FAIL:
        status = seen_fail(filter, tasks, count, batch->terms, answers);
        break;
    case SEEN_VERB_PUT_BACK:
        status = seen_put_back(filter, tasks, count, answers);
        break;
    default:
        status = seen_done(filter, tasks, count, answers);
    }
    free(tasks);
    return status;
}

static seen_status call_verb(seen_filter *filter, const seen_batch *batch, const seen_item *items,
                             seen_answer *answers) {
    switch (batch->verb) {
    case SEEN_VERB_ADD:
        return seen_add(filter, items, batch->count, answers);
    case SEEN_VERB_CHECK:
        return seen_check(filter, items, batch->count, answers);
    case SEEN_VERB_FORGET:
        return seen_forget(filter, items, batch->count, answers);
    case SEEN_VERB_CLAIM:
        return seen_claim(filter, items, batch->count, batch->owner, batch->duration_ms, answers);
    case SEEN_VERB_RELEASE:
        return seen_release(filter, items, batch->count, batch->owner, batch->duration_ms, answers);
    case SEEN_VERB_OFFER:
        return offer(filter, batch, items, answers);
    case SEEN_VERB_EXTEND:
    case SEEN_VERB_FAIL:
    case SEEN_VERB_PUT_BACK:
    case SEEN_VERB_DONE:
        return change_tasks(filter, batch, items, answers);
    default:
        return sn_fail(SEEN_ERR_ARGUMENT, "the batch has an unknown verb");
    }
}

/* Works out why item `i` was answered SEEN_INVALID. */
static const char *why_invalid(const seen_filter *filter, const seen_batch *batch, size_t i) {
    seen_item item = slice_at(batch->items, batch->offsets, i);
    if (filter->queue.type == SEEN_TYPE_INFOHASH && item.size != SN_INFOHASH_SIZE) {
        const char *reason =
            sn_infohash_parse(item.data, item.size, (uint8_t[SN_INFOHASH_SIZE]){0});
        if (reason != NULL) {
            return reason;
        }
    }
    return batch->verb == SEEN_VERB_OFFER ? "it or its payload has more than 262,144 bytes"
                                          : "it is not UTF-8, which the Java layout needs";
}

/* Fails if any item was invalid, so that a binding has a message for its exception. */
static seen_status refuse_invalid(const seen_filter *filter, const seen_batch *batch,
                                  const seen_answer *answers) {
    const seen_answer *first =
        batch->count > 0 ? memchr(answers, SEEN_INVALID, batch->count) : NULL;
    if (first == NULL) {
        return SEEN_OK;
    }
    size_t i = (size_t)(first - answers);
    const char *reason = why_invalid(filter, batch, i);
    return batch->count == 1
               ? sn_fail(SEEN_ERR_ARGUMENT, "the item is refused: %s", reason)
               : sn_fail(SEEN_ERR_ARGUMENT, "the item at index %zu is refused: %s", i, reason);
}

static seen_status ask(seen_filter *filter, const seen_batch *given, seen_answer *answers) {
    seen_batch batch;
    SN_TRY(sn_check_struct(given, "batch", "seen_batch"));
    SN_TRY(sn_receive_struct(given, &batch, sizeof batch, "batch", "seen_batch"));
    if (batch.count > 0 && answers == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the answers are NULL");
    }
    if (batch.count > 0) {
        memset(answers, SEEN_SKIPPED, batch.count);
    }
    seen_item few[FEW_ITEMS];
    seen_item *items =
        batch.count <= FEW_ITEMS ? few : reallocarray(NULL, batch.count, sizeof *items);
    seen_status status =
        items != NULL ? split(batch.items, batch.offsets, batch.count, items) : sn_out_of_memory();
    status = status == SEEN_OK ? call_verb(filter, &batch, items, answers) : status;
    if (items != few) {
        free(items);
    }
    return status == SEEN_OK ? refuse_invalid(filter, &batch, answers) : status;
}

seen_status seen_ask(seen_filter *filter, const seen_batch *batch, seen_answer *answers,
                     seen_error *error) {
    return copy_error(ask(filter, batch, answers), error);
}

seen_status seen_open_r(const char *address, const seen_options *options, seen_filter **filter,
                        seen_error *error) {
    return copy_error(seen_open(address, options, filter), error);
}

seen_status seen_take_r(seen_filter *filter, size_t most, const seen_terms *terms,
                        seen_task **tasks, size_t *count, seen_error *error) {
    return copy_error(seen_take(filter, most, terms, tasks, count), error);
}

seen_status seen_inspect_r(seen_filter *filter, seen_detail detail, seen_info *info,
                           seen_error *error) {
    return copy_error(seen_inspect(filter, detail, info, NULL, NULL), error);
}

seen_status seen_inspect_queue_r(seen_filter *filter, seen_queue_info *info, seen_error *error) {
    return copy_error(seen_inspect_queue(filter, info, NULL, NULL), error);
}
