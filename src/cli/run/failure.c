/* This file builds the reasons of failures and the names of jobs, from text that nobody vouches
 * for: lines, payloads, and what jobs have written. */
#include "run/failure.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

enum {
    MAX_SHOWN_LINE = 120,
    MAX_SHOWN_REASON = 160 /* leaves room for the job's status, in what the queue keeps */
};

/* Returns up to `most` bytes of `text` as one printable line, followed by dots if there is more. */
static message excerpt(seen_item text, size_t most) {
    const unsigned char *bytes = text.data;
    size_t size = MIN(text.size, most);
    while (size < text.size && size > most - 3 && (bytes[size] & 0xc0) == 0x80) {
        size--; /* the cut would fall inside a character of UTF-8 */
    }
    message start;
    for (size_t i = 0; i < size; i++) {
        start.text[i] = (char)(isspace(bytes[i]) ? ' ' : bytes[i]);
        if (bytes[i] == '\0') {
            start.text[i] = '?';
        }
    }
    start.text[size] = '\0';
    return message_of("%s%s", printable(start.text).text, size < text.size ? "..." : "");
}

message name_of_job(seen_item line, seen_item key) {
    message shown_line = excerpt(line, MAX_SHOWN_LINE);
    if (memmem(line.data, line.size, key.data, key.size) != NULL) {
        return message_of("'%s'", shown_line.text);
    }
    return message_of("'%s' with '%s'", excerpt(key, MAX_SHOWN_LINE).text, shown_line.text);
}

static message why_not_started(int error, seen_item line) {
    if (error == EILSEQ) {
        return message_of("%s", LINE_HOLDS_NUL);
    }
    if (error == E2BIG && line.size > MAX_ARGUMENT_SIZE) {
        return message_of("%s", LINE_IS_TOO_LONG);
    }
    if (error == E2BIG) {
        return message_of("the line makes the arguments too long");
    }
    return message_of("%s", strerror(error));
}

static message describe_end(const settings *given, const job_report *report, seen_item line) {
    if (report->end == JOB_NOT_STARTED) {
        return message_of("could not start: %s", why_not_started(report->error, line).text);
    }
    if (report->end == JOB_TIMED_OUT) {
        return message_of("ran out of time after %s", format_duration(given->job_timeout_ms).text);
    }
    if (WIFSIGNALED(report->status)) {
        int number = WTERMSIG(report->status);
        return message_of("signal %d, %s", number, strsignal(number));
    }
    return message_of("exit status %d", WEXITSTATUS(report->status));
}

job_failure failure_of(const settings *given, const job_report *report, seen_item line) {
    fail_request request = fail_file_parse(report->fail_text);
    bool has_exited = report->end == JOB_FAILED && WIFEXITED(report->status);
    message reason = describe_end(given, report, line);
    if (request.reason.size > 0) {
        message own =
            message_of("%s%s", request.has_bad_duration ? "no valid duration in SEEN_FAIL: " : "",
                       excerpt(request.reason, MAX_SHOWN_REASON).text);
        reason =
            has_exited && report->status == 0 ? own : message_of("%s (%s)", own.text, reason.text);
    } else if (has_exited && report->status == 0) {
        reason = message_of("SEEN_FAIL gives no reason");
    }
    /* A job that asks for a delay knows better than an option that goes by its exit status. */
    bool has_final_status =
        has_exited && request.delay_ms == 0 && given->give_up_on.has[WEXITSTATUS(report->status)];
    job_failure result = {.delay_ms = request.delay_ms,
                          .gives_up = request.gives_up || has_final_status,
                          .is_warning = report->end == JOB_NOT_STARTED};
    (void)snprintf(result.reason, sizeof result.reason, "%.255s", reason.text);
    return result;
}

bool failures_are_alike(const job_failure *first, const job_failure *second) {
    return first->delay_ms == second->delay_ms && first->gives_up == second->gives_up &&
           strcmp(first->reason, second->reason) == 0;
}
