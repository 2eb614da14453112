/* Checks what the handles answer, and what they leave behind, against the truth. */
#ifndef SIMULATION_JUDGE_H
#define SIMULATION_JUDGE_H

#include "remote.h"
#include "set/mirror/state.h"
#include "truth.h"

enum {
    MAX_HANDLES = 256 /* in one run */
};

typedef struct handle {
    client client;
    sn_set *set; /* NULL while it is not open */
    bool was_unknown[ITEMS];

    /* What it had at a rollback of the log, and so must heal if it survives. */
    bool is_healing;
    bool is_excused; /* the log no longer tells it what has been removed since */
    bool must_count_rollback;
    const change *must_put_back[ITEMS]; /* the last change that it had applied, or NULL */
    const change *must_forget[ITEMS];
} handle;

extern handle handles[MAX_HANDLES];
extern int handle_count;

/* From the start of a call to its end, as moments. */
typedef struct span {
    uint64_t start;
    uint64_t end;
} span;

void judge_reset(const sn_root *root);

/* Returns whether the call succeeded, and its worker is still alive. */
bool judge_status(const handle *self, seen_status status, const char *call);
void judge_answer(handle *self, seen_verb verb, size_t item, seen_answer answer, span call);
/* For an item of a forget, a clear or a merge that has succeeded. */
void judge_effect(const handle *self, cause why, size_t item, span call);

/* Is called just before the masters in the bit mask are rolled back. If the log's is among them,
 * the log will end at the entry `kept_entries`. */
void judge_rollback(unsigned mask, uint64_t kept_entries);
/* Is called at each command, since the judge must see some states of a mirror that do not last. */
void judge_watch(void);
/* Is called just before a handle is closed. */
void judge_closing(const handle *self);

/* These are for the end, once the hazards are over and the handles have had time to heal. From
 * judge_recovery on, a call that reports a loss shows that no one has healed that loss. */
void judge_recovery(void);
void judge_survivor(const handle *self);
/* `answers` are those of a check of every item. */
void judge_agreement(const seen_answer answers[ITEMS]);
void judge_remains(uint64_t log_length);

#endif
