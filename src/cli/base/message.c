/* Builds the text of the command's messages, and writes it to standard error. Everything but the
 * progress line passes through printable() on the way, because file names and Redis keys may hold
 * escape sequences. */
#include "base/message.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

/* ---- Building text ---- */

message message_of(const char *format, ...) {
    message result;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

static locale_t utf8_locale; /* 0 if the system has none, and then only ASCII is decoded */

static void load_utf8_locale(void) {
    utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

character first_character(const char *text, size_t size) {
    unsigned char byte = (unsigned char)*text;
    if (byte < 0x80) {
        return (character){1, byte, true, byte >= ' ' && byte <= '~'};
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_utf8_locale);
    locale_t before = uselocale(utf8_locale);
    wchar_t code = 0;
    size_t used = mbrtowc(&code, text, size, &(mbstate_t){0});
    bool is_printable = iswprint((wint_t)code) != 0;
    uselocale(before);
    /* mbrtowc returns (size_t)-1 or -2 for bytes that are not a whole character. It accepts codes
     * beyond the last of Unicode. */
    return used > size || code > 0x10FFFF ? (character){1, byte, false, false}
                                          : (character){used, (uint32_t)code, true, is_printable};
}

message printable(const char *text) {
    message result = message_of("%s", text);
    const char *end = result.text + strlen(result.text);
    for (char *at = result.text; at < end;) {
        character next = first_character(at, (size_t)(end - at));
        if (!next.is_printable) {
            memset(at, '?', next.size);
        }
        at += next.size;
    }
    return result;
}

message redacted(const char *argument) {
    message result;
    seen_show_address(argument, result.text, sizeof result.text);
    return printable(result.text);
}

message format_count(uint64_t count) {
    message digits = message_of("%" PRIu64, count);
    message result = {{0}};
    char *to = result.text;
    for (const char *from = digits.text; *from != '\0'; from++) {
        if (from != digits.text && strlen(from) % 3 == 0) {
            *to++ = ',';
        }
        *to++ = *from;
    }
    return result;
}

message format_counted(uint64_t count, const char *noun) {
    return message_of("%s %s%s", format_count(count).text, noun, count == 1 ? "" : "s");
}

message format_entries(uint64_t count) {
    return message_of("%s %s", format_count(count).text, count == 1 ? "entry" : "entries");
}

message format_size(uint64_t bytes) {
    if (bytes < KIB) {
        return format_counted(bytes, "byte");
    }
    const char *prefix = "KMGTPE";
    double size = (double)bytes / 1024;
    for (; size >= 1024; prefix++) {
        size /= 1024;
    }
    return message_of("%.1f %ciB", size, *prefix);
}

message format_duration(uint64_t ms) {
    static const struct {
        const char *name;
        uint64_t ms;
    } units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
    message result = {{0}};
    for (size_t i = 0; ms > 0; i++) {
        if (ms >= units[i].ms) {
            result = message_of("%s%" PRIu64 "%s", result.text, ms / units[i].ms, units[i].name);
            ms %= units[i].ms;
        }
    }
    return result.text[0] != '\0' ? result : message_of("0s");
}

message format_age(uint64_t ms) {
    return format_duration(ms / 1000 * 1000);
}

message format_time(uint64_t unix_ms) {
    message result = {"?"};
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm parts;
    if (gmtime_r(&seconds, &parts) != NULL) {
        (void)strftime(result.text, sizeof result.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    }
    return result;
}

message format_rate(double rate) {
    if (rate < 1e-15 || rate > 0.5) {
        return message_of("%.3g", rate);
    }
    return message_of("%.3g (1 in %s)", rate, format_count((uint64_t)llround(1 / rate)).text);
}

void print_escaped(seen_item text) {
    for (size_t done = 0; done < text.size;) {
        const char *at = (const char *)text.data + done;
        character next = first_character(at, text.size - done);
        if (*at == '\\' || *at == '\t') {
            printf("\\%c", *at == '\t' ? 't' : '\\');
        } else if (next.is_printable) {
            (void)fwrite(at, 1, next.size, stdout);
        } else {
            printf("\\x%02x", (unsigned char)*at);
            next.size = 1;
        }
        done += next.size;
    }
}

/* ---- Writing to standard error ---- */

static bool progress_line_is_drawn;

/* Returns the escape sequence that erases the progress line, or "" if none is drawn. The caller
 * must write the result before its own text. */
static const char *erase_progress_line(void) {
    const char *erase = progress_line_is_drawn ? "\r\033[K" : "";
    progress_line_is_drawn = false;
    return erase;
}

void say(const char *format, ...) {
    message said;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(said.text, sizeof said.text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%sseen: %s\n", erase_progress_line(), printable(said.text).text);
}

void say_at(const char *file, uint64_t line, const char *reason) {
    (void)fprintf(stderr, "%s%s:%" PRIu64 ": %s\n", erase_progress_line(), printable(file).text,
                  line, printable(reason).text);
}

void say_progress(const char *text) {
    /* The text is cut to the width of the terminal, because a line that wraps cannot be erased. */
    struct winsize window = {0};
    bool measured = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    int columns = measured ? window.ws_col : 80;
    (void)fprintf(stderr, "%s%.*s", erase_progress_line(), columns - 1, text != NULL ? text : "");
    progress_line_is_drawn = text != NULL;
}

bool user_confirms(const char *action, const char *consequence) {
    if (!isatty(STDIN_FILENO)) {
        say("there is no terminal to ask on; add --yes to %s", action);
        return false;
    }
    (void)fprintf(stderr, "seen: %s, and %s? [y/N] ", printable(action).text, consequence);
    char reply[16] = "";
    if (fgets(reply, sizeof reply, stdin) != NULL &&
        (strcasecmp(reply, "y\n") == 0 || strcasecmp(reply, "yes\n") == 0)) {
        return true;
    }
    say("nothing was changed");
    return false;
}

exit_status say_failure(seen_status status) {
    say("%s", seen_last_error());
    return status == SEEN_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}
