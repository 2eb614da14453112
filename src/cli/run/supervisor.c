/* This file has both ends of the pipes: first the supervisor's own process, and then the functions
 * that the command calls. supervisor.h says why there is such a process.
 *
 * Each job has a process group of its own. To stop a job, the supervisor sends SIGTERM to the
 * group, and SIGKILL after STOP_GRACE_MS. It reports the job once the whole group has gone. */
#include "run/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"

enum {
    KILL_WAIT_MS = 1000 /* a process that is stuck in the kernel is waited for only this long */
};

typedef enum order_kind {
    ORDER_START,
    ORDER_STOP,
    ORDER_EXIT /* exit at once, and leave the jobs' background processes alone */
} order_kind;

/* In the pipe, the bytes of the line and then those of the key follow this header. */
typedef struct order_header {
    order_kind kind;
    uint32_t slot;
    uint32_t line_size;
    uint32_t key_size;
    uint32_t attempt;
    uint32_t delimiter; /* a char, widened so that the struct has no padding to send */
    uint64_t queue_id;
} order_header;

/* ---- In the supervisor: one job ---- */

typedef enum process_state {
    PROCESS_NONE,
    PROCESS_RUNNING,
    PROCESS_STOPPING, /* its group has had SIGTERM */
    PROCESS_KILLED,   /* its group has had SIGKILL */
    PROCESS_ENDED     /* its report has not been sent yet */
} process_state;

typedef struct job_process {
    process_state state;
    pid_t pid;            /* this is also the id of its process group */
    uint64_t deadline_ms; /* when it must leave its present state */
    char *fail_path;      /* the job's SEEN_FAIL, for as long as it is alive */
    job_report report;
} job_process;

typedef struct supervisor {
    const settings *settings;
    job_process *jobs; /* one for each slot */
    int orders;
    int reports;
    int child_signals;       /* a signalfd for SIGCHLD */
    sigset_t inherited_mask; /* the signal mask that the command started with, for the jobs */
} supervisor;

static bool is_alive(const job_process *job) {
    return job->state != PROCESS_NONE && job->state != PROCESS_ENDED;
}

static void start_process(supervisor *self, uint32_t slot, const job_input *input) {
    uint64_t limit_ms = self->settings->job_timeout_ms;
    char *fail_path = fail_file_make_path();
    pid_t pid =
        fail_path != NULL ? spawn_job(self->settings, input, fail_path, &self->inherited_mask) : -1;
    if (pid < 0) {
        job_report report = {.slot = slot, .end = JOB_NOT_STARTED, .error = errno};
        self->jobs[slot] = (job_process){.state = PROCESS_ENDED, .report = report};
        free(fail_path);
        return;
    }
    self->jobs[slot] =
        (job_process){.state = PROCESS_RUNNING,
                      .pid = pid,
                      .deadline_ms = limit_ms > 0 ? clock_ms() + limit_ms : UINT64_MAX,
                      .fail_path = fail_path,
                      .report.slot = slot};
}

/* Completes the report of a job that was alive. A script that writes to its file has failed, even
 * though the `echo` that did so may have left it with status 0. */
static void end_process(job_process *job) {
    job_report *report = &job->report;
    fail_file_collect(job->fail_path, report->fail_text);
    free(job->fail_path);
    if (job->state == PROCESS_RUNNING) {
        bool has_failed = report->status != 0 || report->fail_text[0] != '\0';
        report->end = has_failed ? JOB_FAILED : JOB_SUCCEEDED;
    }
    sigset_t pending;
    report->got_sigterm_too = sigpending(&pending) == 0 && sigismember(&pending, SIGTERM) == 1;
    job->state = PROCESS_ENDED;
}

/* Asks a running job to end. It will be reported as `reason`, whatever its exit status. */
static void stop_process(job_process *job, job_end reason) {
    if (job->state == PROCESS_RUNNING) {
        kill(-job->pid, SIGTERM);
        kill(-job->pid, SIGCONT); /* a suspended process would not act on the SIGTERM */
        job->state = PROCESS_STOPPING;
        job->deadline_ms = clock_ms() + STOP_GRACE_MS;
        job->report.end = reason;
    }
}

/* Collects every child that has exited, and ends the running jobs among them. */
static void reap_children(supervisor *self) {
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < self->settings->jobs; i++) {
            job_process *job = &self->jobs[i];
            if (job->state == PROCESS_RUNNING && job->pid == pid) {
                job->report.status = status;
                end_process(job);
            }
        }
    }
}

/* Moves a job to its next state if its deadline has passed, or if it was stopped and has gone. */
static void advance_process(job_process *job, uint64_t now) {
    bool is_overdue = now >= job->deadline_ms;
    bool was_signalled = job->state == PROCESS_STOPPING || job->state == PROCESS_KILLED;
    bool group_has_gone = was_signalled && kill(-job->pid, 0) != 0;
    if (group_has_gone || (job->state == PROCESS_KILLED && is_overdue)) {
        end_process(job);
    } else if (job->state == PROCESS_STOPPING && is_overdue) {
        kill(-job->pid, SIGKILL);
        job->state = PROCESS_KILLED;
        job->deadline_ms = now + KILL_WAIT_MS;
    } else if (is_overdue) {
        stop_process(job, JOB_TIMED_OUT);
    }
}

/* ---- In the supervisor: the main loop ---- */

static bool read_exactly(int fd, void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = read(fd, (char *)buffer + done, size - done);
        if (got <= 0) {
            return false;
        }
        done += (size_t)got;
    }
    return true;
}

/* Reads the text that follows ORDER_START, and starts the job. Returns false if the pipe has closed
 * or memory has run out. */
static bool handle_start(supervisor *self, const order_header *order) {
    char *line = calloc((size_t)order->line_size + order->key_size + 2, 1); /* a NUL follows each */
    if (line == NULL) {
        return false;
    }
    char *key = line + order->line_size + 1;
    bool is_whole = read_exactly(self->orders, line, order->line_size) &&
                    read_exactly(self->orders, key, order->key_size);
    if (is_whole) {
        job_input input = {.line = {line, order->line_size},
                           .key = {key, order->key_size},
                           .attempt = order->attempt,
                           .queue_id = order->queue_id,
                           .delimiter = (char)order->delimiter};
        start_process(self, order->slot, &input);
    }
    free(line);
    return is_whole;
}

/* Reads one order and carries it out. Returns false if the supervisor cannot go on. */
static bool handle_order(supervisor *self) {
    order_header order;
    if (!read_exactly(self->orders, &order, sizeof order)) {
        return false;
    }
    if (order.kind == ORDER_START) {
        return handle_start(self, &order);
    }
    if (order.kind == ORDER_EXIT) {
        _exit(EXIT_DONE);
    }
    reap_children(self); /* the job may have just succeeded */
    stop_process(&self->jobs[order.slot], JOB_STOPPED);
    return true;
}

/* Advances every job, sends the reports that are ready, and then waits for the next event. It never
 * blocks on a full pipe of reports, since deadlines must hold while the command is busy. Returns
 * false once the pipe of orders has closed. */
static bool supervise_once(supervisor *self) {
    reap_children(self);
    uint64_t now = clock_ms();
    uint64_t next_deadline_ms = UINT64_MAX;
    bool pipe_is_full = false;
    for (size_t i = 0; i < self->settings->jobs; i++) {
        job_process *job = &self->jobs[i];
        advance_process(job, now);
        if (job->state == PROCESS_ENDED && !pipe_is_full) {
            pipe_is_full = write(self->reports, &job->report, sizeof job->report) < 0;
            job->state = pipe_is_full ? PROCESS_ENDED : PROCESS_NONE;
        }
        if (is_alive(job)) {
            next_deadline_ms = MIN(next_deadline_ms, job->deadline_ms);
        }
    }
    struct pollfd events[] = {{.fd = self->orders, .events = POLLIN},
                              {.fd = self->child_signals, .events = POLLIN},
                              {.fd = pipe_is_full ? self->reports : -1, .events = POLLOUT}};
    poll(events, sizeof events / sizeof *events, clock_wait_until(next_deadline_ms));
    struct signalfd_siginfo consumed;
    if (events[1].revents != 0 && !read_exactly(self->child_signals, &consumed, sizeof consumed)) {
        return false;
    }
    if ((events[0].revents & POLLHUP) != 0) {
        return false; /* the orders that are still in the pipe no longer matter */
    }
    return events[0].revents == 0 || handle_order(self);
}

/* Sends SIGKILL to each child of this process, and returns whether there was any. */
static bool kill_children(void) {
    FILE *list = fopen("/proc/thread-self/children", "re");
    if (list == NULL) {
        return false;
    }
    bool killed_any = false;
    char *word = NULL;
    size_t capacity = 0;
    while (getdelim(&word, &capacity, ' ', list) > 0) {
        pid_t child = (pid_t)strtol(word, NULL, 10);
        if (child > 0 && kill(child, SIGKILL) == 0) {
            killed_any = true;
        }
    }
    free(word);
    (void)fclose(list);
    return killed_any;
}

/* Kills every job and all that it has started. The supervisor is a subreaper, so orphans become its
 * children. Killing the children repeatedly reaches even a process that left its job's group. */
static void kill_all_descendants(supervisor *self) {
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (is_alive(&self->jobs[i])) {
            kill(-self->jobs[i].pid, SIGKILL);
        }
    }
    uint64_t deadline_ms = clock_ms() + KILL_WAIT_MS;
    while (kill_children() && clock_ms() < deadline_ms) {
        clock_pause(1);
        reap_children(self);
    }
    for (size_t i = 0; i < self->settings->jobs; i++) {
        if (is_alive(&self->jobs[i])) {
            end_process(&self->jobs[i]); /* this deletes its file */
        }
    }
}

/* Detaches the new process from the command. It blocks all signals, since a signal to stop is for
 * the command to handle. It gives up standard input, so that no job reads the command's lines. And
 * it leaves the terminal, because a job that prompted there from the background would be suspended,
 * and would hold its lease for ever. */
static bool set_up_process(supervisor *self) {
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, &self->inherited_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    self->child_signals = signalfd(-1, &signals, SFD_CLOEXEC);
    self->jobs = calloc(self->settings->jobs, sizeof *self->jobs);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "seen-jobs");
    close(STDIN_FILENO);
    return open("/dev/null", O_RDONLY) == STDIN_FILENO && self->child_signals >= 0 &&
           self->jobs != NULL && fcntl(self->reports, F_SETFL, O_NONBLOCK) == 0;
}

static _Noreturn void supervisor_main(const settings *given, int orders, int reports) {
    supervisor self = {.settings = given, .orders = orders, .reports = reports};
    if (!set_up_process(&self)) {
        _exit(EXIT_FAILED);
    }
    while (supervise_once(&self)) {
    }
    kill_all_descendants(&self);
    _exit(EXIT_DONE);
}

/* ---- In the command ---- */

bool supervisor_begin(supervisor_client *self, const settings *given) {
    int orders[2];
    int reports[2];
    bool has_pipes = pipe2(orders, O_CLOEXEC) == 0 && pipe2(reports, O_CLOEXEC) == 0;
    pid_t pid = has_pipes ? fork() : -1;
    if (pid < 0) {
        say("cannot start a process: %s", strerror(errno));
        return false;
    }
    if (pid == 0) {
        close(orders[1]);
        close(reports[0]);
        supervisor_main(given, orders[0], reports[1]);
    }
    close(orders[0]);
    close(reports[1]);
    fcntl(reports[0], F_SETFL, O_NONBLOCK);
    *self = (supervisor_client){.pid = pid, .orders = orders[1], .reports = reports[0]};
    return true;
}

/* An error means that the supervisor has died, which supervisor_next_report will find. */
static void send_bytes(const supervisor_client *self, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(self->orders, (const char *)data + done, size - done);
        if (wrote >= 0) {
            done += (size_t)wrote;
        } else if (errno != EINTR) {
            return;
        }
    }
}

void supervisor_start_job(supervisor_client *self, size_t slot, const job_input *input) {
    order_header order = {.kind = ORDER_START,
                          .slot = (uint32_t)slot,
                          .line_size = (uint32_t)input->line.size,
                          .key_size = (uint32_t)input->key.size,
                          .attempt = input->attempt,
                          .queue_id = input->queue_id,
                          .delimiter = (uint8_t)input->delimiter};
    send_bytes(self, &order, sizeof order);
    send_bytes(self, input->line.data, input->line.size);
    send_bytes(self, input->key.data, input->key.size);
}

void supervisor_stop_job(supervisor_client *self, size_t slot) {
    order_header order = {.kind = ORDER_STOP, .slot = (uint32_t)slot};
    send_bytes(self, &order, sizeof order);
}

bool supervisor_next_report(supervisor_client *self, job_report *report) {
    ssize_t got = read(self->reports, report, sizeof *report);
    if (got == 0 && !self->has_died) {
        say("the process that watches the jobs has died, and the jobs with it");
        self->has_died = true;
    }
    return got > 0;
}

static void wait_for_exit(pid_t pid) {
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {
    }
}

void supervisor_end(supervisor_client *self, bool kill_all) {
    if (self->pid == 0) {
        return;
    }
    /* Closing the pipe makes the supervisor kill everything, even if ORDER_EXIT is still unread. */
    if (kill_all) {
        close(self->orders);
        wait_for_exit(self->pid);
    } else {
        order_header order = {.kind = ORDER_EXIT};
        send_bytes(self, &order, sizeof order);
        wait_for_exit(self->pid);
        close(self->orders);
    }
    close(self->reports);
    self->pid = 0;
}
