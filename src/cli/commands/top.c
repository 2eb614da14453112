/* top: a live view of a filter and its queue. In each interval it reads the totals that the store
 * keeps for all workers, and a rate is the difference between two such samples. */
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/filter.h"
#include "base/json.h"
#include "base/screen.h"
#include "base/signals.h"
#include "commands/commands.h"

/* ---- The figures ---- */

typedef enum figure {
    NEW,
    OFFERED,
    REFUSED,
    DONE,
    FAILED,
    GIVEN_UP,
    DROPPED,
    TOTALS, /* the figures before this one are totals, which have rates */
    WAITING = TOTALS,
    DELAYED,
    RUNNING,
    UNRECORDED,
    OLDEST,
    IDLE,
    FILTER_BYTES,
    QUEUE_BYTES,
    FIGURES
} figure;

static const struct {
    const char *label; /* on the screen */
    const char *key;   /* in a line, where a total is given as its rate */
    message (*format)(uint64_t value);
} figures[FIGURES] = {
    [NEW] = {"new items", "new_per_s", format_count},
    [OFFERED] = {"offered", "offered_per_s", format_count},
    [REFUSED] = {"refused", "refused_per_s", format_count},
    [DONE] = {"done", "done_per_s", format_count},
    [FAILED] = {"failed", "failed_per_s", format_count},
    [GIVEN_UP] = {"given up", "given_up_per_s", format_count},
    [DROPPED] = {"dropped", "dropped_per_s", format_count},
    [WAITING] = {"waiting", "waiting", format_count},
    [DELAYED] = {"delayed", "delayed", format_count},
    [RUNNING] = {"running", "running", format_count},
    [UNRECORDED] = {"unrecorded", "unrecorded", format_count},
    [OLDEST] = {"oldest due for", "oldest_due_ms", format_age},
    [IDLE] = {"no take for", "idle_ms", format_age},
    [FILTER_BYTES] = {"filter size", "filter_bytes", format_size},
    [QUEUE_BYTES] = {"queue size", "queue_bytes", format_size},
};

typedef struct sample {
    double values[FIGURES]; /* NaN for a figure that could not be read */
    uint64_t taken_us;
    uint64_t filter_id;
    seen_terms policy; /* all zeros if the queue could not be read */
    seen_status status;
    message problem; /* why figures are missing, or else empty */
} sample;

typedef struct top {
    cli_filter target;
    bool has_screen;
    sample now;
    sample before;
} top;

/* ---- Taking a sample ---- */

static seen_status read_filter(cli_filter *target, sample *into) {
    seen_status status = target->filter != NULL ? SEEN_OK : cli_filter_try_open(target);
    seen_info info = {.size = sizeof info};
    if (status == SEEN_OK) {
        status = seen_inspect(target->filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
    }
    if (status == SEEN_OK) {
        into->filter_id = info.id;
        into->values[NEW] = (double)info.items;
        into->values[FILTER_BYTES] = (double)stored_bytes(&info);
    }
    return status;
}

static seen_status read_queue(const cli_filter *target, sample *into) {
    seen_queue_info info = {.size = sizeof info};
    seen_status status = seen_inspect_queue(target->filter, &info, NULL, NULL);
    if (status != SEEN_OK) {
        return status;
    }
    double *values = into->values;
    values[OFFERED] = (double)info.offered;
    values[REFUSED] = (double)info.refused;
    values[DONE] = (double)info.done;
    values[FAILED] = (double)info.failed;
    values[GIVEN_UP] = (double)info.given_up;
    values[DROPPED] = (double)info.dropped;
    values[WAITING] = (double)info.waiting;
    values[DELAYED] = (double)info.delayed;
    values[RUNNING] = (double)info.running;
    values[UNRECORDED] = (double)info.unrecorded;
    values[OLDEST] = info.waiting > 0 ? (double)info.oldest_ms : NAN;
    values[IDLE] = (double)info.idle_ms;
    values[QUEUE_BYTES] = (double)info.bytes;
    into->policy.size = sizeof into->policy;
    return seen_get_queue_policy(target->filter, &into->policy);
}

static void abandon_sample(void *unused) {
    (void)unused;
    screen_leave();
}

/* A failure only leaves figures out. If the filter itself was dropped or replaced, its handle is
 * closed, so that the next sample opens whatever is at the address by then. */
static sample take_sample(cli_filter *target) {
    sample result = {.taken_us = clock_us()};
    for (figure each = 0; each < FIGURES; each++) {
        result.values[each] = NAN;
    }
    signals_enter_call(abandon_sample, NULL, 0);
    seen_status of_filter = read_filter(target, &result);
    result.status = of_filter == SEEN_OK ? read_queue(target, &result) : of_filter;
    signals_leave_call();
    if (result.status != SEEN_OK) {
        result.problem = printable(seen_last_error());
    }
    if (of_filter != SEEN_OK && of_filter != SEEN_ERR_UNAVAILABLE) {
        cli_filter_close(target);
    }
    /* A layout, a proxy or a user's rights may allow no queue. The filter is then all there is. */
    if (of_filter == SEEN_OK &&
        (result.status == SEEN_ERR_UNSUPPORTED || result.status == SEEN_ERR_DENIED)) {
        result.status = SEEN_OK;
    }
    return result;
}

/* Returns how fast a total has risen, for each second. A total falls after a clear or a rollback,
 * and when a window forgets items. The rate of that interval is then unknown, which is NaN. */
static double rate_of(const top *self, figure total) {
    double rise = self->now.values[total] - self->before.values[total];
    double seconds = (double)(self->now.taken_us - self->before.taken_us) / 1e6;
    bool is_known = self->before.taken_us != 0 && self->before.filter_id == self->now.filter_id;
    return is_known && rise >= 0 ? round(100 * rise / seconds) / 100 : NAN;
}

/* ---- Showing a sample ---- */

static message time_now(void) {
    return format_time((uint64_t)time(NULL) * 1000);
}

static message format_per_second(double rate) {
    if (!isfinite(rate)) {
        return message_of("-");
    }
    return rate < 100 ? message_of("%.1f", rate) : format_count((uint64_t)llround(rate));
}

static void print_policy(const sample *now) {
    const seen_terms *policy = &now->policy;
    if (policy->max_waiting == SEEN_NO_BOUND) {
        printf("%s first, with no bound\n", order_name(policy->order));
    } else if (policy->size != 0) {
        double held = now->values[WAITING] + now->values[DELAYED] + now->values[RUNNING];
        printf("%s first, %s its bound of %s\n", order_name(policy->order),
               held >= (double)policy->max_waiting ? "FULL at" : "within",
               format_entries(policy->max_waiting).text);
    }
}

static void print_view(const top *self) {
    printf("%s at %s\n", redacted(self->target.address).text, time_now().text);
    print_policy(&self->now);
    printf("\n%30s%14s\n", "in all", "per second");
    for (figure each = 0; each < FIGURES; each++) {
        double value = self->now.values[each];
        printf("%s%-14s%16s", each == TOTALS ? "\n" : "", figures[each].label,
               value < 0x1p64 ? figures[each].format((uint64_t)value).text : "-");
        if (each < TOTALS) {
            printf("%14s", format_per_second(rate_of(self, each)).text);
        }
        putchar('\n');
    }
    if (self->now.problem.text[0] != '\0') {
        printf("\n%s\n", self->now.problem.text);
    }
}

static double value_in_line(const top *self, figure which) {
    return which < TOTALS ? rate_of(self, which) : self->now.values[which];
}

static void print_line(const top *self) {
    printf("time=%s", time_now().text);
    for (figure each = 0; each < FIGURES; each++) {
        double value = value_in_line(self, each);
        printf(" %s=%s", figures[each].key,
               isfinite(value) ? message_of("%.15g", value).text : "-");
    }
    putchar('\n');
}

static void print_json(const top *self) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_string(&out, "time", time_now().text);
    for (figure each = 0; each < FIGURES; each++) {
        json_real(&out, figures[each].key, value_in_line(self, each));
    }
    json_close(&out, '}');
}

/* Where there is no screen to show a problem on, this says when one begins and when it ends. */
static void say_what_changed(const top *self) {
    bool has_problem = self->now.problem.text[0] != '\0';
    bool had_problem = self->before.problem.text[0] != '\0';
    if (has_problem && (!had_problem || self->now.status != self->before.status)) {
        say("%s", self->now.problem.text);
    } else if (had_problem && !has_problem) {
        say("the store is back");
    }
}

/* ---- The loop ---- */

static void advance(top *self) {
    self->before = self->now;
    self->now = take_sample(&self->target);
    if (!self->has_screen) {
        say_what_changed(self);
    }
}

/* Keeps the view on the screen for the rest of an interval. Returns false if the command is to end.
 */
static bool wait_out_interval(const top *self) {
    uint64_t deadline_ms = self->now.taken_us / 1000 + self->target.settings->interval_ms;
    do {
        if (self->has_screen) {
            screen_erase();
            print_view(self);
            printf("\nPress q to quit.");
        }
        if (fflush(stdout) != 0 || !screen_wait(deadline_ms) || signals_received() != 0) {
            return false;
        }
    } while (clock_ms() < deadline_ms);
    return true;
}

static exit_status watch(top *self) {
    const settings *given = self->target.settings;
    if (self->has_screen) {
        screen_enter();
    }
    advance(self);
    for (uint64_t done = 0;
         (given->intervals == 0 || done < given->intervals) && wait_out_interval(self); done++) {
        advance(self);
        if (given->json) {
            print_json(self);
        } else if (!self->has_screen) {
            print_line(self);
        }
    }
    if (ferror(stdout) && errno == EPIPE) {
        signals_die(SIGPIPE); /* quietly, as grep does */
    }
    screen_leave();
    if (signals_received() != 0) {
        signals_die(signals_received());
    }
    if (self->has_screen) {
        print_view(self); /* the last view stays for the user to read */
    }
    return self->now.status == SEEN_OK ? EXIT_DONE : EXIT_FAILED;
}

static exit_status run_top(const settings *given) {
    top self = {.target = cli_filter_at(given, given->operands[0], SEEN_READ_ONLY),
                .has_screen = !given->json && screen_can_redraw(STDOUT_FILENO)};
    /* Each view is written in one piece, so that the screen does not flicker. */
    (void)setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    exit_status result = cli_filter_require(&self.target);
    if (result == EXIT_DONE) {
        result = signals_watch() ? watch(&self) : EXIT_FAILED;
    }
    cli_filter_close(&self.target);
    return result;
}

static const option_group top_options = {
    .heading = "Options",
    .options =
        OPTIONS({"interval", "the time over which each rate is measured (default 2s)"},
                {"count", "end after this many intervals"},
                {"json", "print one JSON object for each interval, even on a terminal"},
                {"timeout", TIMEOUT_HELP},
                {"retry-for", "keep trying for this long if the store is unavailable at the start "
                              "(default: fail at once)"},
                {"password-file", PASSWORD_HELP}),
};

const command top_command = {
    .name = "top",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&top_options),
    .run = run_top,
    .summary = "watch a filter and its queue, across all workers",
    .description = "Shows how fast all workers together add, offer, finish, fail and drop items,\n"
                   "how many entries the queue holds, and the sizes of the filter and the queue.\n"
                   "It only reads, and it carries on through an outage. On a terminal, press q to\n"
                   "quit. Elsewhere it prints one line for each interval.\n",
    .examples = "  seen top 'redis://host#crawl'\n"
                "  seen top crawl.seen --interval 1m >> crawl.log\n"
                "  seen top crawl.seen --count 1 --json\n",
};
