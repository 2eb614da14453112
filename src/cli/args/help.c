#include "args/help.h"

#include <stdio.h>

#include "args/options.h"

static const char overview[] =
    "Usage: seen COMMAND [OPTION...] ADDRESS [FILE...]\n"
    "\n"
    "A Bloom filter that many processes and hosts share. It answers, atomically:\n"
    "has any of us met this line before?\n"
    "\n"
    "Commands:\n";

static const char closing[] =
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
    "Exit status: 0 done; 1 check selected no line; 2 wrong usage; 3 done, but some\n"
    "lines were rejected or guessed, or some jobs failed; 4 the store or I/O failed.\n"
    "\n"
    "'seen COMMAND --help' lists a command's options; 'seen --version', the version.\n";

static void print_option(const option_spec *spec) {
    const char *value = spec->value->placeholder;
    message letter = spec->letter != 0 ? message_of("-%c,", spec->letter) : message_of(" ");
    message name = message_of("--%s %s", spec->name, value != NULL ? value : "");
    printf("  %-3s %-22s %s\n", letter.text, name.text, spec->help);
}

static void print_command_help(const command *chosen) {
    printf("Usage: seen %s [OPTION...]%s%s\n\n%s\nOptions:\n", chosen->name,
           chosen->max_operands > 0 ? " " : "", chosen->operands, chosen->description);
    for (size_t i = 0; i < option_count; i++) {
        if ((option_table[i].group & (chosen->option_groups | OPTIONS_GENERAL)) != 0) {
            print_option(&option_table[i]);
        }
    }
    printf("\nExamples:\n%s", chosen->examples);
}

void print_help(const command *chosen) {
    if (chosen != NULL) {
        print_command_help(chosen);
        return;
    }
    printf("%s", overview);
    for (size_t i = 0; i < command_count; i++) {
        printf("  %-8s %s\n", command_table[i]->name, command_table[i]->summary);
    }
    printf("%s", closing);
}
