/* Keeps the hooks of forks.h in a list, which a handler of pthread_atfork runs. */
#include "util/forks.h"

#include <pthread.h>
#include <stddef.h>

static pthread_mutex_t hooks_mutex = PTHREAD_MUTEX_INITIALIZER;
static sn_fork_hook *hooks;

static void lock_hooks(void) {
    pthread_mutex_lock(&hooks_mutex);
}

static void unlock_hooks(void) {
    pthread_mutex_unlock(&hooks_mutex);
}

static void run_hooks(void) {
    for (; hooks != NULL; hooks = hooks->next) {
        hooks->in_child(hooks->context);
    }
    unlock_hooks();
}

/* Before a fork, the handlers that were registered last run first. These are registered at load
 * time, so a program's own handler can wait for the library's calls that are under way, before
 * lock_hooks blocks those calls. */
static __attribute__((constructor)) void register_fork_handlers(void) {
    (void)pthread_atfork(lock_hooks, unlock_hooks, run_hooks);
}

void sn_fork_hook_add(sn_fork_hook *hook, void (*in_child)(void *context), void *context) {
    lock_hooks();
    *hook = (sn_fork_hook){in_child, context, hooks};
    hooks = hook;
    unlock_hooks();
}

void sn_fork_hook_remove(sn_fork_hook *hook) {
    lock_hooks();
    sn_fork_hook **link = &hooks;
    while (*link != NULL && *link != hook) {
        link = &(*link)->next;
    }
    if (*link != NULL) {
        *link = hook->next;
    }
    unlock_hooks();
}
