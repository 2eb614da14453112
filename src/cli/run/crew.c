#include "run/crew.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/message.h"

bool crew_hire(crew *self, const foreman_terms *terms) {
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
        foreman_main(terms, orders[0], reports[1]);
    }
    fcntl(reports[0], F_SETFL, O_NONBLOCK);
    *self = (crew){.foreman = pid, .orders = orders[1], .reports = reports[0]};
    return true;
}

/* If the foreman has died, the end of its reports shows that. */
static void transmit(const crew *self, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(self->orders, (const char *)data + done, size - done);
        if (wrote < 0 && errno != EINTR) {
            return;
        }
        done += wrote > 0 ? (size_t)wrote : 0;
    }
}

void crew_start(crew *self, size_t slot, seen_item line) {
    transmit(self, &(order){ORDER_START, (uint32_t)slot, (uint32_t)line.size}, sizeof(order));
    transmit(self, line.data, line.size);
}

void crew_stop(crew *self, size_t slot) {
    transmit(self, &(order){ORDER_STOP, (uint32_t)slot, 0}, sizeof(order));
}

bool crew_next_report(crew *self, job_report *report) {
    ssize_t got = read(self->reports, report, sizeof *report);
    if (got == 0 && !self->lost) {
        say("the process that watches the jobs has died, and the jobs with it");
        self->lost = true;
    }
    return got > 0;
}

static void wait_for_foreman(const crew *self) {
    while (waitpid(self->foreman, NULL, 0) < 0 && errno == EINTR) {
    }
}

void crew_dismiss(crew *self, bool kill_all) {
    if (self->foreman == 0) {
        return;
    }
    if (!kill_all) {
        transmit(self, &(order){.kind = ORDER_LEAVE}, sizeof(order));
        wait_for_foreman(self);
    }
    close(self->orders);
    if (kill_all) {
        wait_for_foreman(self);
    }
    close(self->reports);
    self->foreman = 0;
}
