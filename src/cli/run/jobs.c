#include "run/jobs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/message.h"

bool jobs_begin(jobs *self, const supervisor_terms *terms) {
    int orders[2];
    int reports[2];
    pid_t pid = pipe2(orders, O_CLOEXEC) == 0 && pipe2(reports, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0) {
        say("cannot start a process: %s", strerror(errno));
        return false;
    }
    close(orders[pid == 0 ? 1 : 0]);
    close(reports[pid == 0 ? 0 : 1]);
    if (pid == 0) {
        supervisor_main(terms, orders[0], reports[1]);
    }
    fcntl(reports[0], F_SETFL, O_NONBLOCK);
    *self = (jobs){.supervisor = pid, .orders = orders[1], .reports = reports[0]};
    return true;
}

/* If the supervisor has died, the end of its reports shows that. */
static void transmit(const jobs *self, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(self->orders, (const char *)data + done, size - done);
        if (wrote < 0 && errno != EINTR) {
            return;
        }
        done += wrote > 0 ? (size_t)wrote : 0;
    }
}

void jobs_start(jobs *self, size_t slot, const job_input *input) {
    order start = {ORDER_START,
                   (uint32_t)slot,
                   (uint32_t)input->line.size,
                   (uint32_t)input->key.size,
                   input->attempt,
                   (uint8_t)input->delimiter};
    transmit(self, &start, sizeof start);
    transmit(self, input->line.data, input->line.size);
    transmit(self, input->key.data, input->key.size);
}

void jobs_stop(jobs *self, size_t slot) {
    transmit(self, &(order){.kind = ORDER_STOP, .slot = (uint32_t)slot}, sizeof(order));
}

bool jobs_next_report(jobs *self, job_report *report) {
    ssize_t got = read(self->reports, report, sizeof *report);
    if (got == 0 && !self->lost) {
        say("the process that watches the jobs has died, and the jobs with it");
        self->lost = true;
    }
    return got > 0;
}

static void wait_for_supervisor(const jobs *self) {
    while (waitpid(self->supervisor, NULL, 0) < 0 && errno == EINTR) {
    }
}

void jobs_end(jobs *self, bool kill_all) {
    if (self->supervisor == 0) {
        return;
    }
    if (!kill_all) {
        transmit(self, &(order){.kind = ORDER_LEAVE}, sizeof(order));
        wait_for_supervisor(self);
    }
    close(self->orders);
    if (kill_all) {
        wait_for_supervisor(self);
    }
    close(self->reports);
    self->supervisor = 0;
}
