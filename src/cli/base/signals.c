#include "base/signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"
#include "base/suspend.h"

enum {
    NUDGE_SIGNAL = SIGURG, /* ignored by default, so a stray one harms nothing */
    NUDGE_EVERY_NS = 10000000,
    ECHO_MS = 300 /* timeout(1) and shells deliver one request twice */
};

static sigset_t watched;
static pthread_t main_thread;
static atomic_bool is_watching;
static atomic_int stop_signal;

static struct {
    pthread_mutex_t lock;
    void (*abandon)(void *context); /* NULL between calls */
    void *context;
    uint64_t grace_ms;
} call = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void do_nothing(int number) {
    (void)number;
}

static void hurry_main_thread(uint64_t waited_ms, bool repeated) {
    pthread_mutex_lock(&call.lock);
    if (call.abandon == NULL) {
        pthread_kill(main_thread, NUDGE_SIGNAL);
    } else if (repeated || waited_ms > call.grace_ms) {
        call.abandon(call.context);
        signals_die(stop_signal);
    }
    pthread_mutex_unlock(&call.lock);
}

static void *watch(void *unused) {
    int number = 0;
    if (sigwait(&watched, &number) != 0) {
        return unused;
    }
    atomic_compare_exchange_strong(&stop_signal, &(int){0}, number);
    uint64_t stopped_at = clock_ms();
    bool repeated = false;
    for (;;) {
        hurry_main_thread(clock_ms() - stopped_at, repeated);
        struct timespec pause = {0, NUDGE_EVERY_NS};
        repeated = sigtimedwait(&watched, NULL, &pause) > 0 && clock_ms() - stopped_at > ECHO_MS;
    }
}

bool signals_watch(void) {
    static const int stoppers[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&watched);
    for (size_t i = 0; i < sizeof stoppers / sizeof *stoppers; i++) {
        struct sigaction inherited;
        sigaction(stoppers[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) { /* as under nohup */
            sigaddset(&watched, stoppers[i]);
        }
    }
    sigaction(NUDGE_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    pthread_sigmask(SIG_BLOCK, &watched, NULL);

    main_thread = pthread_self();
    pthread_t watcher;
    int error = pthread_create(&watcher, NULL, watch, NULL);
    if (error != 0) {
        say("cannot start a thread: %s", strerror(error));
        return false;
    }
    pthread_detach(watcher);
    is_watching = true;
    return true;
}

bool signals_start_thread(pthread_t *thread, void *(*run)(void *context), void *context) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);                     /* if blocked, it kills with no message */
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the thread inherits the mask */
    bool started = pthread_create(thread, NULL, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

int signals_stop(void) {
    return stop_signal;
}

static void set_call(void (*abandon)(void *context), void *context, uint64_t grace_ms) {
    pthread_mutex_lock(&call.lock);
    call.abandon = abandon;
    call.context = context;
    call.grace_ms = grace_ms;
    pthread_mutex_unlock(&call.lock);
}

void signals_enter_call(void (*abandon)(void *context), void *context, uint64_t grace_ms) {
    suspend_defer();
    set_call(abandon, context, grace_ms);
}

void signals_leave_call(void) {
    set_call(NULL, NULL, 0);
    suspend_allow();
}

void signals_stop_for_fault(void) {
    stop_signal = SIGBUS;
    while (is_watching) {
        hurry_main_thread(0, true);
        if (pthread_equal(pthread_self(), main_thread)) {
            break;
        }
        clock_pause(NUDGE_EVERY_NS / 1000000);
    }
    signals_die(SIGBUS);
}

void signals_die(int number) {
    if (number == SIGBUS) {
        _exit(EXIT_FAILED);
    }
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    (void)raise(number);
    _exit(128 + number); /* process 1 of a container cannot be killed so */
}
