#include "run/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"

typedef enum phase {
    IDLE,
    RUNNING,
    STOPPING, /* had SIGTERM; over once its whole group is */
    KILLED,
    ENDED /* not yet reported */
} phase;

typedef struct process {
    phase phase;
    pid_t pid; /* also its process group */
    uint64_t deadline_ms;
    job_report report;
} process;

typedef struct supervisor {
    const supervisor_terms *terms;
    process *processes;
    int orders;
    int reports;
    int child_signals;
    sigset_t inherited_mask;
} supervisor;

enum {
    KILL_WAIT_MS = 1000 /* a process stuck in the kernel must not hold up the rest */
};

static bool is_alive(const process *job) {
    return job->phase != IDLE && job->phase != ENDED;
}

static void stop(process *job, job_end why) {
    if (job->phase == RUNNING) {
        kill(-job->pid, SIGTERM);
        kill(-job->pid, SIGCONT);
        job->phase = STOPPING;
        job->deadline_ms = clock_ms() + STOP_GRACE_MS;
        job->report.end = why;
    }
}

/* A job that was told to stop has not succeeded, whatever its status. */
static void reap(supervisor *self) {
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < self->terms->slots; i++) {
            process *job = &self->processes[i];
            if (job->phase == RUNNING && job->pid == pid) {
                job->phase = ENDED;
                job->report.end = status == 0 ? JOB_SUCCEEDED : JOB_FAILED;
            }
        }
    }
}

static void advance(process *job, uint64_t now) {
    bool late = now >= job->deadline_ms;
    bool told = job->phase == STOPPING || job->phase == KILLED;
    if ((told && kill(-job->pid, 0) != 0) || (job->phase == KILLED && late)) {
        job->phase = ENDED;
    } else if (job->phase == STOPPING && late) {
        kill(-job->pid, SIGKILL);
        job->phase = KILLED;
        job->deadline_ms = now + KILL_WAIT_MS;
    } else if (late) {
        stop(job, JOB_TIMED_OUT);
    }
}

static void start(supervisor *self, uint32_t slot, const job_input *input) {
    uint64_t limit = self->terms->time_limit_ms;
    pid_t pid = spawn_job(&self->terms->form, input, &self->inherited_mask);
    job_report report = {.slot = slot, .end = JOB_NOT_STARTED, .error = pid < 0 ? errno : 0};
    self->processes[slot] = (process){.phase = pid < 0 ? ENDED : RUNNING,
                                      .pid = pid,
                                      .deadline_ms = limit > 0 ? clock_ms() + limit : UINT64_MAX,
                                      .report = report};
}

static bool read_all(int fd, void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = read(fd, (char *)buffer + done, size - done);
        if (got <= 0) {
            return false;
        }
        done += (size_t)got;
    }
    return true;
}

/* False when the orders have ended. */
static bool obey(supervisor *self) {
    static char line[MAX_ARGUMENT_SIZE + 1];
    static char key[MAX_ARGUMENT_SIZE + 1];
    order next;
    if (!read_all(self->orders, &next, sizeof next) ||
        !read_all(self->orders, line, next.line_size) ||
        !read_all(self->orders, key, next.key_size)) {
        return false;
    }
    line[next.line_size] = key[next.key_size] = '\0';
    if (next.kind == ORDER_START) {
        start(
            self, next.slot,
            &(job_input){
                {line, next.line_size}, {key, next.key_size}, next.attempt, (char)next.delimiter});
    } else if (next.kind == ORDER_STOP) {
        reap(self); /* it may have just succeeded */
        stop(&self->processes[next.slot], JOB_STOPPED);
    } else {
        _exit(EXIT_DONE);
    }
    return true;
}

/* Does what is due, and waits for the next event. False when the orders have ended. */
static bool take_turn(supervisor *self) {
    reap(self);
    uint64_t now = clock_ms();
    uint64_t wake_ms = UINT64_MAX;
    bool backlog = false;
    for (size_t i = 0; i < self->terms->slots; i++) {
        process *job = &self->processes[i];
        advance(job, now);
        if (job->phase == ENDED && !backlog) {
            backlog = write(self->reports, &job->report, sizeof job->report) < 0;
            job->phase = backlog ? ENDED : IDLE;
        }
        wake_ms = is_alive(job) ? MIN(wake_ms, job->deadline_ms) : wake_ms;
    }
    struct pollfd events[] = {{.fd = self->orders, .events = POLLIN},
                              {.fd = self->child_signals, .events = POLLIN},
                              {.fd = backlog ? self->reports : -1, .events = POLLOUT}};
    poll(events, sizeof events / sizeof *events, clock_wait_until(wake_ms));
    struct signalfd_siginfo taken;
    if (events[1].revents != 0 && !read_all(self->child_signals, &taken, sizeof taken)) {
        return false;
    }
    return events[0].revents == 0 || ((events[0].revents & POLLHUP) == 0 && obey(self));
}

/* Returns whether there was any to kill. */
static bool kill_children(void) {
    FILE *list = fopen("/proc/thread-self/children", "re");
    if (list == NULL) {
        return false;
    }
    bool any = false;
    char *word = NULL;
    size_t room = 0;
    while (getdelim(&word, &room, ' ', list) > 0) {
        pid_t child = (pid_t)strtol(word, NULL, 10);
        any = (child > 0 && kill(child, SIGKILL) == 0) || any;
    }
    free(word);
    (void)fclose(list);
    return any;
}

/* Orphans become our children, so this reaches even those that left their job's group. */
static void kill_everything(supervisor *self) {
    for (size_t i = 0; i < self->terms->slots; i++) {
        if (is_alive(&self->processes[i])) {
            kill(-self->processes[i].pid, SIGKILL);
        }
    }
    uint64_t deadline_ms = clock_ms() + KILL_WAIT_MS;
    while (kill_children() && clock_ms() < deadline_ms) {
        clock_pause(1);
        reap(self);
    }
}

/* Signals meant for the command pass us by, and its input is not for us or the jobs. Nor is its
 * terminal: a job that prompted there from the background would be suspended, and hold its lease
 * for ever. */
static bool settle_in(supervisor *self) {
    sigset_t blocked;
    sigfillset(&blocked);
    sigprocmask(SIG_SETMASK, &blocked, &self->inherited_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    self->child_signals = signalfd(-1, &blocked, SFD_CLOEXEC);
    self->processes = calloc(self->terms->slots, sizeof *self->processes);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "seen-jobs");
    close(STDIN_FILENO);
    return open("/dev/null", O_RDONLY) == STDIN_FILENO && self->child_signals >= 0 &&
           self->processes != NULL && fcntl(self->reports, F_SETFL, O_NONBLOCK) == 0;
}

void supervisor_main(const supervisor_terms *terms, int orders, int reports) {
    supervisor self = {.terms = terms, .orders = orders, .reports = reports};
    if (!settle_in(&self)) {
        _exit(EXIT_FAILED);
    }
    while (take_turn(&self)) {
    }
    kill_everything(&self);
    _exit(EXIT_DONE);
}
