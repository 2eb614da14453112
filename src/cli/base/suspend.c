#include "base/suspend.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"

/* One word, so that no call can start between the last one's end and the suspension. */
enum {
    WAITING_SIGNAL = 0xff,
    SUSPENDING = 0x100,
    ONE_CALL = 0x200
};
static atomic_int state;

static sigset_t handled;
static _Thread_local sigset_t mask_outside_call;

/* Returns once the process is continued. */
static void suspend_by(int number) {
    sigset_t only;
    sigset_t mask;
    struct sigaction ours;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    pthread_sigmask(SIG_UNBLOCK, &only, &mask);
    (void)raise(number);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(number, &ours, NULL);
}

static void suspend_if_due(void) {
    int now = state;
    if (now > 0 && now <= WAITING_SIGNAL &&
        atomic_compare_exchange_strong(&state, &now, SUSPENDING)) {
        suspend_by(now);
        state = 0;
    }
}

/* SIGCONT cancels a signal that still waits, as it does in the kernel. */
static void on_signal(int number) {
    int error = errno;
    int waiting = number == SIGCONT ? 0 : number;
    int now = state;
    while (!atomic_compare_exchange_weak(&state, &now, (now & ~WAITING_SIGNAL) | waiting)) {
    }
    suspend_if_due();
    errno = error;
}

void suspend_watch(void) {
    static const int numbers[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
    sigemptyset(&handled);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) {
            sigaddset(&handled, numbers[i]);
            sigaction(numbers[i],
                      &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
        }
    }
}

/* The signals are blocked too: else a call that wrote to the terminal from the background would
 * get SIGTTOU and try again for ever. */
void suspend_defer(void) {
    pthread_sigmask(SIG_BLOCK, &handled, &mask_outside_call);
    for (;;) {
        int now = state;
        if (now % ONE_CALL != 0) {
            clock_pause(1);
        } else if (atomic_compare_exchange_weak(&state, &now, now + ONE_CALL)) {
            return;
        }
    }
}

void suspend_allow(void) {
    state -= ONE_CALL;
    suspend_if_due();
    pthread_sigmask(SIG_SETMASK, &mask_outside_call, NULL);
}
