/* Lists, retries and removes the entries that a user chooses, by their states or by their items. */
#ifndef SEEN_QUEUE_CHOOSE_H
#define SEEN_QUEUE_CHOOSE_H

#include "queue/queue.h"

typedef struct sn_choice {
    uint32_t states;        /* public states */
    const seen_item *items; /* NULL for all the entries in those states */
    size_t count;
} sn_choice;

seen_status sn_queue_list(sn_queue *queue, sn_choice choice, seen_entry_fn each_entry,
                          void *context);

/* `action` is SN_RETRY_NOW or SN_REMOVE. This adds to `*changed`. */
seen_status sn_queue_change_chosen(sn_queue *queue, sn_action action, sn_choice choice,
                                   uint64_t *changed);

/* Gives `each_page` the newest payload of each of the last SN_LISTED_GIVEN_UP entries that were
 * given up, oldest first. */
seen_status sn_queue_list_given_up(sn_queue *queue, seen_page_fn each_page, void *context);

#endif
