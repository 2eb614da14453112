#include "base/message.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

static bool passing_line_is_up;

message message_of(const char *format, ...) {
    message result;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

message printable(const char *text) {
    message result = message_of("%s", text);
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);
    size_t left = strlen(result.text);
    for (char *at = result.text; left > 0;) {
        mbstate_t state = {0};
        wchar_t character = 0;
        size_t size = mbrtowc(&character, at, left, &state);
        if (size > left || !iswprint((wint_t)character)) {
            *at = '?';
            size = 1;
        }
        at += size;
        left -= size;
    }
    uselocale(before);
    if (utf8 != (locale_t)0) {
        freelocale(utf8);
    }
    return result;
}

message shown(const char *argument) {
    message result;
    seen_show_address(argument, result.text, sizeof result.text);
    return printable(result.text);
}

static const char *erase_passing_line(void) {
    const char *erase = passing_line_is_up ? "\r\033[K" : "";
    passing_line_is_up = false;
    return erase;
}

void say(const char *format, ...) {
    message said;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(said.text, sizeof said.text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%sseen: %s\n", erase_passing_line(), printable(said.text).text);
}

void say_at(const char *file, uint64_t line, const char *reason) {
    (void)fprintf(stderr, "%s%s:%" PRIu64 ": %s\n", erase_passing_line(), printable(file).text,
                  line, printable(reason).text);
}

void say_in_passing(const char *text) {
    /* A line that wrapped could not be erased. */
    struct winsize window = {0};
    bool measured = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    (void)fprintf(stderr, "%s%.*s", erase_passing_line(), (measured ? window.ws_col : 80) - 1,
                  text != NULL ? text : "");
    passing_line_is_up = text != NULL;
}

exit_status say_failure(seen_status status) {
    say("%s", seen_last_error());
    return status == SEEN_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}
