/* Child processes, which a test may stop or kill at any system call. */
#ifndef SEEN_TESTS_CHILDREN_H
#define SEEN_TESTS_CHILDREN_H

#include <stdbool.h>
#include <sys/types.h>

/* Forks a child that dies with this process, and exits with what `work` returns. */
pid_t spawn(int (*work)(void *), void *context);
/* The child's wait status. */
int wait_for(pid_t child);
void kill_and_reap(pid_t child);

/* In the child: system calls count from here. */
bool start_tracing(void);
/* Each lets a traced child make `calls` system calls. False if it finished first. */
bool stop_after_calls(pid_t child, int calls);
bool kill_after_calls(pid_t child, int calls);
/* Lets a stopped child go on, and asserts that it succeeds. */
void let_finish(pid_t child);

#endif
