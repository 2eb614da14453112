/* What the command tells its user: lines on standard error, and the exit status. */
#ifndef SEEN_CLI_BASE_MESSAGE_H
#define SEEN_CLI_BASE_MESSAGE_H

#include <stddef.h>

#include "seen.h"

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

typedef enum exit_status {
    EXIT_DONE = 0,
    EXIT_NONE_SELECTED = 1,
    EXIT_USAGE = 2,
    EXIT_IMPERFECT = 3, /* done, but some lines were rejected or guessed, or jobs failed */
    EXIT_FAILED = 4
} exit_status;

enum {
    MESSAGE_SIZE = 1024
};

/* A string returned by value. Its `text` lasts to the end of the full expression. */
typedef struct message {
    char text[MESSAGE_SIZE];
} message;

message message_of(const char *format, ...) PRINTF_LIKE(1);

/* `text` with a question mark for each control character and each byte that is not UTF-8. */
message printable(const char *text);

/* An argument, fit to repeat: printable, and without the credentials and options of a URL. */
message shown(const char *argument);

/* Writes "seen: ", the message and a newline. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* Writes "file:line: reason", the form that editors follow. */
void say_at(const char *file, uint64_t line, const char *reason);

/* Draws a line on the terminal that the next message replaces. NULL erases it. */
void say_in_passing(const char *text);

/* Says why the last library call failed, and returns the exit status for that. */
exit_status say_failure(seen_status status);

#endif
