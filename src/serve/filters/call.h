/* Tasks for one filter that are carried out together. */
#ifndef SEEN_SERVE_FILTERS_CALL_H
#define SEEN_SERVE_FILTERS_CALL_H

#include <stdatomic.h>

#include "filters/met.h"
#include "filters/task.h"
#include "serve.h"

typedef struct call {
    const serve_config *config;
    const met_filters *met;
    task_list tasks;      /* whose orders merge */
    seen_filter *evicted; /* another filter's handle, to be closed here, or NULL */

    /* The call updates these. */
    seen_filter *handle; /* or NULL */
    bool existed;        /* this server has met the filter, so its absence is a loss */
    bool mirror_saved;   /* since the filter was lost */
    bool mirror_loaded;  /* by this handle */
    bool created;
    bool rolled_back;
    seen_info overfull;    /* zero unless the call has found that it is, and has measured it */
    uint64_t mirror_bytes; /* 0 unless it is mirrored */
    seen_info grown;       /* zero unless it has gained a layer */
    uint64_t repeats;
    uint64_t fallback_repeats; /* of the repeats, those that only a fallback knew */
    outcome outcome;           /* its `filter` starts as the last call left it */

    /* It is creating the filter or loading its mirror. The loop reads this while the call runs. */
    atomic_bool is_preparing;
} call;

/* A call, with its tasks' items joined. */
typedef struct batch {
    call *call;
    const order *order;
    const seen_item *items;
    const seen_task *details;
    seen_answer *answers;
    size_t count;
    taken *taken;
    buffer *names;
    seen_info before; /* the handle's, as the call began or opened it */
} batch;

/* Words the library's last failure as a reply. */
seen_status note_status(batch *self, seen_status status);

bool place_is(const call *self, uint32_t flag);

seen_info cached_info(seen_filter *handle);

void replace_answers(batch *self, seen_answer from, seen_answer to);

size_t count_answers(const batch *self, seen_answer answer);

bool any_answer(const batch *self, seen_answer answer);

#endif
