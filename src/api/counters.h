/* The handles that a place has counters of. */
#ifndef SEEN_API_COUNTERS_H
#define SEEN_API_COUNTERS_H

#include <pthread.h>
#include <sys/queue.h>

#include "api/tally.h"
#include "set/set.h"

/* One handle's. */
typedef struct sn_account {
    sn_tally tally;
    sn_set *set; /* NULL unless it is listed */
    seen_item name;
    LIST_ENTRY(sn_account) link;
} sn_account;

/* One place's. */
typedef struct sn_accounts {
    pthread_mutex_t mutex;
    LIST_HEAD(, sn_account) open;
    seen_counters closed;
} sn_accounts;

/* Copies the name. */
seen_status sn_account_open(sn_accounts *all, sn_account *account, sn_set *set, seen_item name);
void sn_account_close(sn_accounts *all, sn_account *account);

void sn_account_add_to(const sn_account *account, seen_counters *sum);
void sn_accounts_sum(sn_accounts *all, seen_counters *sum, seen_counters_fn each, void *context);

#endif
