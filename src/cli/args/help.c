/* Prints --help: the overview of all commands, or the help of one command. The man page is built
 * from the overview's text, so packaging/describe/man.c relies on its paragraphs and headings. */
#include <stdio.h>
#include <string.h>

#include "args/command.h"
#include "args/options.h"

enum {
    LINE_WIDTH = 80,
    HELP_COLUMN = 29 /* where the description of an option starts */
};

static const char overview_start[] =
    "Usage: seen COMMAND [OPTION...] ADDRESS [FILE...]\n"
    "\n"
    "A Bloom filter that many processes and hosts share. It answers, atomically:\n"
    "has any of us met this line before?\n"
    "\n"
    "Commands:\n";

static const char overview_end[] =
    "\n"
    "Addresses:\n"
    "  crawl.seen                                        a file\n"
    "  :memory:                                          gone when the process ends\n"
    "  redis://[[user]:password@]host[:port][/db]#crawl  Redis, or a Cluster\n"
    "  rediss://host:6380?cacert=ca.pem#crawl            TLS\n"
    "  redis+sentinel://h1:26379,h2:26379/master#crawl   Sentinel\n"
    "  unix:///run/redis/redis.sock#crawl                a Unix socket\n"
    "\n"
    "Examples:\n"
    "  seen dedup crawl.seen urls.txt > new-urls.txt\n"
    "  seen create 'redis://host#crawl' --capacity 100M --type infohash\n"
    "  dht-sniffer | seen dedup 'redis://host#crawl' | fetch-metadata\n"
    "\n"
    "dht-sniffer and fetch-metadata are in examples/crawler, in the source.\n"
    "\n"
    "Exit status: 0 done; 1 check selected no line; 2 wrong usage; 3 done, but some\n"
    "lines were rejected or guessed, or some jobs failed; 4 the store or I/O failed.\n"
    "\n"
    "'seen COMMAND --help' lists a command's options; 'seen --version', the version.\n";

static void print_overview(void) {
    printf("%s", overview_start);
    for (size_t i = 0; i < command_count; i++) {
        printf("  %-13s %s\n", command_table[i]->name, command_table[i]->summary);
    }
    printf("%s", overview_end);
}

/* Prints `text` from HELP_COLUMN, where the cursor must be, and wraps it at spaces. */
static void print_wrapped(const char *text) {
    const size_t width = LINE_WIDTH - HELP_COLUMN;
    while (strlen(text) > width) {
        const char *space = memrchr(text, ' ', width + 1);
        if (space == NULL) {
            break;
        }
        printf("%.*s\n%*s", (int)(space - text), text, HELP_COLUMN, "");
        text = space + 1;
    }
    puts(text);
}

static void print_option(const command_option *option) {
    const option_spec *spec = option_named(option->name);
    const char *value = spec->value->placeholder;
    message letter = spec->letter != 0 ? message_of("-%c,", spec->letter) : message_of(" ");
    message form =
        message_of("  %-3s --%s %s", letter.text, spec->name, value != NULL ? value : "");
    bool needs_own_line = strlen(form.text) >= HELP_COLUMN;
    if (needs_own_line) {
        puts(form.text);
    }
    printf("%-*s", HELP_COLUMN, needs_own_line ? "" : form.text);
    print_wrapped(option->help);
}

static void print_command_help(const command *chosen) {
    printf("Usage: seen %s [OPTION...]%s%s\n\n%s", chosen->name,
           chosen->max_operands > 0 ? " " : "", chosen->operands, chosen->description);
    for (const option_group *const *group = chosen->option_groups; *group != NULL; group++) {
        printf("\n%s:\n", (*group)->heading);
        for (const command_option *option = (*group)->options; option->name != NULL; option++) {
            if (option->help != NULL) {
                print_option(option);
            }
        }
    }
    printf("\nExamples:\n%s", chosen->examples);
}

void print_help(const command *chosen) {
    if (chosen != NULL) {
        print_command_help(chosen);
    } else {
        print_overview();
    }
}
