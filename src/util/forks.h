/* Lets a child of fork drop what it must not inherit, such as an open file with a lock on it. The
 * child would otherwise share that lock, and keep it held after its parent was killed. */
#ifndef SEEN_UTIL_FORKS_H
#define SEEN_UTIL_FORKS_H

typedef struct sn_fork_hook {
    void (*in_child)(void *context);
    void *context;
    struct sn_fork_hook *next;
} sn_fork_hook;

/* From now on, each child of this process calls `in_child` as it starts. In the child, the hook is
 * then removed. */
void sn_fork_hook_add(sn_fork_hook *hook, void (*in_child)(void *context), void *context);

/* Does nothing for a hook that is not added. */
void sn_fork_hook_remove(sn_fork_hook *hook);

#endif
