/* The command's signal handlers: for suspending it, for stopping it, and for a fault in a mapped
 * file. Each section opens with how its part works. */
#include "base/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"

/* ---- Suspending ----
 *
 * A process that is suspended while it holds a file's lock blocks every process that shares the
 * file. So the handler of SIGTSTP, SIGTTIN and SIGTTOU only records the signal as pending while a
 * thread is inside the library. The last thread to leave the library then suspends the process. */

/* The parts of `suspend_state`. They share one atomic word, so that no thread can enter the library
 * between the end of the last call and the suspension. */
enum {
    PENDING_SIGNAL = 0xff, /* the bits for the number of the signal that is pending, or 0 */
    SUSPENDING = 0x100,    /* set while a thread is suspending the process */
    ONE_CALL = 0x200       /* the bits from here up count the library calls that are running */
};
static atomic_int suspend_state;

static sigset_t suspend_signals;
static _Thread_local sigset_t mask_outside_call;

/* Suspends the process by the default action of signal `number`. Returns when it is continued. */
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

/* Suspends the process if a signal is pending and no library call is running. */
static void suspend_if_due(void) {
    int now = suspend_state;
    if (now > 0 && now <= PENDING_SIGNAL &&
        atomic_compare_exchange_strong(&suspend_state, &now, SUSPENDING)) {
        suspend_by(now);
        suspend_state = 0;
    }
}

/* Records the signal as pending. SIGCONT cancels a pending signal, as it does in the kernel. */
static void on_suspend_signal(int number) {
    int error = errno;
    int pending = number == SIGCONT ? 0 : number;
    int now = suspend_state;
    while (!atomic_compare_exchange_weak(&suspend_state, &now, (now & ~PENDING_SIGNAL) | pending)) {
    }
    suspend_if_due();
    errno = error;
}

void suspend_watch(void) {
    static const int numbers[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
    sigemptyset(&suspend_signals);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) {
            sigaddset(&suspend_signals, numbers[i]);
            sigaction(numbers[i],
                      &(struct sigaction){.sa_handler = on_suspend_signal, .sa_flags = SA_RESTART},
                      NULL);
        }
    }
}

/* The thread also blocks the signals. Otherwise a call that wrote to the terminal from a background
 * job would get SIGTTOU, retry the write, and get SIGTTOU again, for ever. */
void suspend_defer(void) {
    pthread_sigmask(SIG_BLOCK, &suspend_signals, &mask_outside_call);
    for (;;) {
        int now = suspend_state;
        if ((now & (PENDING_SIGNAL | SUSPENDING)) != 0) {
            clock_pause(1); /* no new call starts until the suspension is over */
        } else if (atomic_compare_exchange_weak(&suspend_state, &now, now + ONE_CALL)) {
            return;
        }
    }
}

void suspend_allow(void) {
    suspend_state -= ONE_CALL;
    suspend_if_due();
    pthread_sigmask(SIG_SETMASK, &mask_outside_call, NULL);
}

/* ---- Stopping ----
 *
 * SIGINT, SIGTERM and SIGHUP are blocked in every thread, and a watcher thread waits for them.
 * After the first signal, the watcher sends WAKE_SIGNAL to the main thread again and again. A
 * single interruption would be lost if it came just before the main thread entered a
 * blocking call. A warm stop puts all of that off. */

enum {
    WAKE_SIGNAL = SIGURG, /* it is ignored by default, so a stray SIGURG does no harm */
    WAKE_EVERY_MS = 10,
    /* timeout(1) and shells may deliver one request as two signals. A signal that comes this soon
     * after the first therefore does not count as a second request. */
    DUPLICATE_MS = 300
};

static sigset_t stop_signals;
static pthread_t main_thread;
static atomic_bool is_watching;
static atomic_int stop_signal;
static uint64_t warm_stop_limit_ms;
static atomic_bool warm_stop_began;
static int stop_event = -1;

/* The library call that the main thread is in, as signals_enter_call described it. */
static struct {
    pthread_mutex_t lock;
    void (*abandon)(void *context); /* NULL between calls */
    void *context;
    uint64_t grace_ms;
} call = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void do_nothing(int number) {
    (void)number;
}

/* If the main thread is outside the library, interrupts its system call. If it is inside, abandons
 * the call and ends the process, either once the call's grace is over or on a `repeated` signal. */
static void hurry_main_thread(uint64_t waited_ms, bool repeated) {
    pthread_mutex_lock(&call.lock);
    if (call.abandon == NULL) {
        pthread_kill(main_thread, WAKE_SIGNAL);
    } else if (repeated || waited_ms > call.grace_ms) {
        call.abandon(call.context);
        signals_die(stop_signal);
    }
    pthread_mutex_unlock(&call.lock);
}

static void raise_stop_event(void) {
    if (stop_event >= 0) {
        eventfd_write(stop_event, 1);
    }
}

/* Waits until a warm stop is over, and returns the signal that the command must then end by. */
static int wait_out_warm_stop(void) {
    uint64_t began_ms = clock_ms();
    warm_stop_began = true;
    raise_stop_event();
    for (int left_ms; (left_ms = clock_wait_until(began_ms + warm_stop_limit_ms)) > 0;) {
        struct timespec left = {left_ms / 1000, left_ms % 1000 * 1000000L};
        int number = sigtimedwait(&stop_signals, NULL, &left);
        if (number > 0 && (number != SIGTERM || clock_ms() - began_ms > DUPLICATE_MS)) {
            return number;
        }
    }
    return SIGTERM;
}

/* The watcher thread. It sleeps until the first signal, and then runs until the process ends. */
static void *watch_for_stop(void *unused) {
    int number = 0;
    if (sigwait(&stop_signals, &number) != 0) {
        return unused;
    }
    if (number == SIGTERM && warm_stop_limit_ms > 0) {
        number = wait_out_warm_stop();
    }
    atomic_compare_exchange_strong(&stop_signal, &(int){0}, number);
    raise_stop_event();
    uint64_t stopped_at = clock_ms();
    bool repeated = false;
    for (;;) {
        hurry_main_thread(clock_ms() - stopped_at, repeated);
        struct timespec pause = {0, WAKE_EVERY_MS * 1000000L};
        repeated =
            sigtimedwait(&stop_signals, NULL, &pause) > 0 && clock_ms() - stopped_at > DUPLICATE_MS;
    }
}

bool signals_watch(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&stop_signals);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) { /* nohup, for one, wants SIGHUP to stay ignored */
            sigaddset(&stop_signals, numbers[i]);
        }
    }
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);

    main_thread = pthread_self();
    pthread_t watcher;
    int error = pthread_create(&watcher, NULL, watch_for_stop, NULL);
    if (error != 0) {
        say("cannot start a thread: %s", strerror(error));
        return false;
    }
    pthread_detach(watcher);
    is_watching = true;
    return true;
}

bool signals_watch_with_warm_stop(uint64_t limit_ms) {
    warm_stop_limit_ms = limit_ms;
    stop_event = eventfd(0, EFD_CLOEXEC);
    if (stop_event < 0) {
        say("cannot watch for signals: %s", strerror(errno));
        return false;
    }
    return signals_watch();
}

bool signals_warm_stop_began(void) {
    return warm_stop_began;
}

int signals_stop_event(void) {
    return stop_event;
}

bool signals_start_thread(pthread_t *thread, void *(*run)(void *context), void *context) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);                     /* a blocked SIGBUS kills with no message */
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the thread inherits the mask */
    bool started = pthread_create(thread, NULL, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

int signals_received(void) {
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
    _exit(128 + number); /* process 1 of a container survives its own signal */
}

/* ---- Faults ----
 *
 * The library maps a filter's file into memory. If another process truncates the file, as `cp` onto
 * it does, the next access to the lost part raises SIGBUS in the thread that made the access. */

typedef struct mapped_file {
    message name;
    char *start;
    size_t size;
    bool writable;
} mapped_file;

static _Thread_local volatile sig_atomic_t thread_tolerates_faults;
static _Thread_local volatile sig_atomic_t thread_owns_handles;
static _Thread_local volatile sig_atomic_t thread_had_fault;

/* Finds the mapping that contains `address`. Each line of /proc/self/maps has the form
 * "START-END rw-s OFFSET DEVICE INODE /PATH". */
static mapped_file file_mapped_at(void *address) {
    mapped_file found = {.name = {"a filter's file"}};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL) {
        return found;
    }
    uintptr_t at = (uintptr_t)address;
    for (char line[MESSAGE_SIZE]; fgets(line, sizeof line, maps) != NULL;) {
        char *rest = line;
        uintptr_t start = strtoull(line, &rest, 16);
        uintptr_t end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
        const char *path = strchr(rest, '/');
        if (path != NULL && start <= at && at < end) {
            found = (mapped_file){message_of("%.*s", (int)strcspn(path, "\n"), path),
                                  (char *)address - (at - start), end - start,
                                  strncmp(rest, " rw-s", strlen(" rw-s")) == 0};
        }
    }
    (void)fclose(maps);
    return found;
}

/* Ends the process from a thread that cannot go on. It acts as a second stop signal, so the main
 * thread saves its lines, and a library call that it is in gets no grace. */
_Noreturn static void stop_for_fault(void) {
    stop_signal = SIGBUS;
    while (is_watching) {
        hurry_main_thread(0, true);
        if (pthread_equal(pthread_self(), main_thread)) {
            break;
        }
        clock_pause(WAKE_EVERY_MS);
    }
    signals_die(SIGBUS);
}

/* The handler of SIGBUS. It may call malloc and stdio, because the fault comes from the library's
 * use of a mapping and so never interrupts them. */
static void on_fault(int number, siginfo_t *fault, void *unused) {
    (void)unused;
    if (fault->si_code != BUS_ADRERR) { /* the cause is not a truncated file */
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        (void)raise(number);
        return;
    }
    mapped_file file = file_mapped_at(fault->si_addr);
    /* A read-only file is a fallback, which the handles of other threads may share. Zeros in its
     * place would go on giving those threads wrong answers. */
    bool may_replace = thread_tolerates_faults && (file.writable || thread_owns_handles);
    if (may_replace &&
        mmap(file.start, file.size, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED) {
        thread_had_fault = true;
        return;
    }
    say("%s was cut short or overwritten while in use, or its disk failed; to replace a live "
        "filter, use 'seen copy --overwrite'",
        file.name.text);
    stop_for_fault();
}

void fault_watch(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}

void fault_tolerate(bool owns_handles) {
    thread_owns_handles = owns_handles;
    thread_tolerates_faults = true;
    thread_had_fault = false;
}

bool fault_happened(void) {
    return thread_had_fault;
}
