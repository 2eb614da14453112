/* These are the actions that an operation can have. A command chooses one, and a call runs it. */
#ifndef SEEN_SERVE_FILTERS_ACTIONS_H
#define SEEN_SERVE_FILTERS_ACTIONS_H

#include "filters/operation.h"

extern const action items_action;       /* applies the arguments' seen_verb to the item_batch */
extern const action take_action;        /* takes tasks from the queue, into `taken` */
extern const action put_back_action;    /* returns the tasks in `taken` to the queue */
extern const action count_queue_action; /* fills in the outcome's `queue` */
extern const action inspect_action;     /* fills in the outcome's `info` */
extern const action exists_action;      /* is SEEN_ERR_NOT_FOUND if the key has no filter */
extern const action reserve_action;     /* creates the filter, or is SEEN_ERR_EXISTS */
extern const action drop_action;        /* deletes the filter */
extern const action list_action;        /* pushes the store's filters onto `names`; has no key */

/* Turns a finished take into the operation that puts its tasks back. Returns false, and changes
 * nothing, if the operation is no take or has taken nothing. */
bool turn_take_into_put_back(operation *finished);

#endif
