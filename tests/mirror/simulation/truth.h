/* What the log on the server means for each item, worked out from each record as it arrives. This
 * is what a mirror should have, and what the judge compares the answers with. */
#ifndef SIMULATION_TRUTH_H
#define SIMULATION_TRUTH_H

#include "set/mirror/record.h"

enum {
    ITEMS = 512,
    MAX_ENTRIES = 1 << 16,
    MAX_CHANGES = 256 /* for one item */
};

typedef enum cause {
    BY_ADD,
    BY_MERGE,
    BY_PUTTING_BACK,
    BY_FORGET,
    BY_FORGETTING_AGAIN,
    BY_CLEAR,
    BY_EXPIRY, /* a table was dropped */
    BY_ROLLBACK
} cause;

/* A record, or a rollback, that concerned an item. It need not have made any difference. */
typedef struct change {
    uint64_t at; /* a moment */
    cause cause;
    int handle;
    uint64_t entry;
    uint64_t expires; /* from now on the item is present until this Unix time; 0 if it is absent */
    bool is_win;      /* an add's table lacked the item */
    uint64_t lost_at; /* the moment when it was rolled back, or 0 */

    /* The judge notes here what the winner was told. */
    uint64_t told_from; /* the span of the call that answered SEEN_NEW; zeros for none */
    uint64_t told_until;
    bool was_denied;
} change;

typedef struct history {
    size_t count;
    change changes[MAX_CHANGES];
} history;

extern history histories[ITEMS];
extern sn_log_state true_state;
/* The log has been rolled back alone, so sectors may have changes that it has lost. */
extern bool sectors_may_be_ahead;

static inline bool is_removal(const change *what) {
    return what->cause == BY_FORGET || what->cause == BY_FORGETTING_AGAIN ||
           what->cause == BY_CLEAR;
}

seen_item item_at(size_t item);
uint64_t key_of(size_t item);

void truth_reset(const sn_root *root);
void truth_apply(int handle, seen_item bytes);
void truth_save(void);
void truth_roll_back(void);

/* Whether the log has, or had before it was trimmed, the entry that the state is at. */
bool is_in_log(const sn_log_state *state);

/* How many items the table of `true_state` with this index really has. */
uint64_t true_count(size_t index);

#endif
