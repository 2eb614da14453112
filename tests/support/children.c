#include "support/children.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/testing.h"

pid_t spawn(int (*work)(void *), void *context) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(work(context));
    }
    return child;
}

int wait_for(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

void kill_and_reap(pid_t child) {
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_true(WIFSIGNALED(wait_for(child)));
}

bool start_tracing(void) {
    return ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 && raise(SIGSTOP) == 0;
}

bool stop_after_calls(pid_t child, int calls) {
    assert_true(WIFSTOPPED(wait_for(child)));
    for (int stop = 0; stop < 2 * calls; stop++) { /* on entry and on return */
        assert_int_equal(ptrace(PTRACE_SYSCALL, child, NULL, NULL), 0);
        int status = wait_for(child);
        if (!WIFSTOPPED(status)) {
            assert_int_equal(status, 0);
            return false;
        }
    }
    return true;
}

void let_finish(pid_t child) {
    assert_int_equal(ptrace(PTRACE_DETACH, child, NULL, NULL), 0);
    assert_int_equal(wait_for(child), 0);
}

bool kill_after_calls(pid_t child, int calls) {
    bool stopped = stop_after_calls(child, calls);
    if (stopped) {
        kill_and_reap(child);
    }
    return stopped;
}
