/* What the command tells its user: lines on standard error, the numbers in those lines, and the
 * exit status. */
#ifndef SEEN_CLI_BASE_MESSAGE_H
#define SEEN_CLI_BASE_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "seen.h"

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

typedef enum exit_status {
    EXIT_DONE = 0,
    EXIT_NONE_SELECTED = 1, /* `seen check` found no line to print */
    EXIT_USAGE = 2,
    EXIT_IMPERFECT = 3, /* the work is done, but lines were rejected or guessed, or jobs failed */
    EXIT_FAILED = 4
} exit_status;

/* ---- Building text ---- */

enum {
    MESSAGE_SIZE = 1024
};

/* A string that is returned by value, so that nobody has to free it. In `f(g().text)` the text
 * lasts until f returns. Text that does not fit is cut off. */
typedef struct message {
    char text[MESSAGE_SIZE];
} message;

message message_of(const char *format, ...) PRINTF_LIKE(1);

typedef struct character {
    size_t size; /* in bytes */
    uint32_t code;
    bool is_utf8; /* if not, `size` is 1 and `code` is that byte */
    bool is_printable;
} character;

/* Decodes the start of `text`, which may hold any bytes. `size` must not be 0. */
character first_character(const char *text, size_t size);

/* Returns `text` with a question mark in place of each byte of a control character, and of each
 * byte that is not UTF-8. */
message printable(const char *text);

/* Makes a command-line argument safe to quote in a message. The result is printable, and if the
 * argument is a URL, it has neither the password nor the options. */
message redacted(const char *argument);

message format_count(uint64_t count);                     /* 1,234,567 */
message format_counted(uint64_t count, const char *noun); /* 1 line, 2 lines */
message format_entries(uint64_t count);                   /* 1 entry, 2 entries */
message format_size(uint64_t bytes);                      /* 2.5 MiB */
message format_duration(uint64_t ms);                     /* 1h30m */
message format_age(uint64_t ms);                          /* 1h30m, in whole seconds */
message format_time(uint64_t unix_ms);                    /* 2026-01-31T09:30:00Z */
message format_rate(double rate);                         /* 0.0001 (1 in 10,000) */

/* Writes stored bytes of any length to standard output, so that a terminal can show them. A
 * backslash is doubled, a tab is \t, and any other byte that is not printable is as in \x1b. */
void print_escaped(seen_item text);

/* ---- Writing to standard error ---- */

/* Writes "seen: ", the message and a newline. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* Writes "file:line: reason", the form from which an editor can jump to the line. */
void say_at(const char *file, uint64_t line, const char *reason);

/* Draws a progress line on the terminal, which the next message replaces. NULL erases the line. */
void say_progress(const char *text);

/* Asks "ACTION, and CONSEQUENCE?" on the terminal, before a change that cannot be undone. With no
 * terminal, it says to add --yes, and returns false. */
bool user_confirms(const char *action, const char *consequence);

/* Says why the last library call failed, and returns the exit status for that failure. */
exit_status say_failure(seen_status status);

#endif
