#include "api/counters.h"

#include <stdlib.h>

#include "util/error.h"

seen_status sn_account_open(sn_accounts *all, sn_account *account, sn_set *set, seen_item name) {
    if (name.data != NULL) {
        char *copy = malloc(name.size);
        if (copy == NULL) {
            return sn_out_of_memory();
        }
        account->name = (seen_item){memcpy(copy, name.data, name.size), name.size};
    }
    account->set = set;
    pthread_mutex_lock(&all->mutex);
    LIST_INSERT_HEAD(&all->open, account, link);
    pthread_mutex_unlock(&all->mutex);
    return SEEN_OK;
}

void sn_account_close(sn_accounts *all, sn_account *account) {
    if (account->set != NULL) {
        pthread_mutex_lock(&all->mutex);
        LIST_REMOVE(account, link);
        sn_account_add_to(account, &all->closed);
        pthread_mutex_unlock(&all->mutex);
    }
}

void sn_account_add_to(const sn_account *account, seen_counters *sum) {
    seen_info info = {0};
    if (account->set != NULL) {
        (void)account->set->ops->describe(account->set, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    }
    sum->rollbacks += info.rollbacks;
    sn_tally_add_to(&account->tally, sum);
}

void sn_accounts_sum(sn_accounts *all, seen_counters *sum, seen_counters_fn each, void *context) {
    pthread_mutex_lock(&all->mutex);
    *sum = all->closed;
    for (sn_account *account = LIST_FIRST(&all->open); account != NULL;
         account = LIST_NEXT(account, link)) {
        sn_account_add_to(account, sum);
        if (each != NULL) {
            seen_counters own = {.size = sizeof own};
            sn_account_add_to(account, &own);
            each(context, account->name, &own);
        }
    }
    pthread_mutex_unlock(&all->mutex);
}
