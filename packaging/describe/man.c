#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "describe.h"

/* Escaped, so that roff obeys none of it and an example can be pasted into a shell. */
static void write_text(const char *text) {
    static const char special[] = "\\-'`^~";
    static const char *const escapes[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ha", "\\(ti"};
    for (const char *at = text; *at != '\0'; at++) {
        const char *found = strchr(special, *at);
        if (found != NULL) {
            printf("%s", escapes[found - special]);
        } else {
            printf("%s%c", *at == '.' && (at == text || at[-1] == '\n') ? "\\&" : "", *at);
        }
    }
}

static void write_between(const char *before, const char *text, const char *after) {
    printf("%s", before);
    write_text(text);
    printf("%s", after);
}

static void write_command(const command *chosen) {
    printf(".SS \"seen %s", chosen->name);
    write_between(" ", chosen->operands, "\"\n");
    write_between("", chosen->description, ".PP\nOptions:");
    const char *separator = "\n\\%\\fB\\-\\-";
    for (size_t i = 0; i < option_count; i++) {
        if ((option_table[i].group & chosen->option_groups) != 0) {
            write_between(separator, option_table[i].name, "\\fR");
            separator = ",\n\\%\\fB\\-\\-";
        }
    }
    write_between(".\n.PP\n.EX\n", chosen->examples, ".EE\n");
}

static void write_option(const option_spec *spec) {
    printf(".TP\n");
    if (spec->letter != 0) {
        printf("\\fB\\-%c\\fR, ", spec->letter);
    }
    write_between("\\fB\\-\\-", spec->name, "\\fR");
    if (spec->value->placeholder != NULL) {
        write_between(" \\fI", spec->value->placeholder, "\\fR");
    }
    printf("\n%c", toupper(spec->help[0]));
    write_between("", spec->help + 1, ".\n");
    /* Only limits and examples add anything to the help. */
    const char *expected = spec->value->expected;
    if (expected != NULL && strpbrk(expected, "0123456789") != NULL &&
        strstr(spec->help, "such as") == NULL) {
        write_between("Takes ", expected, ".\n");
    }
}

static void write_tables(void) {
    printf(".SH COMMANDS\n");
    for (size_t i = 0; i < command_count; i++) {
        write_command(command_table[i]);
    }
    printf(".SH OPTIONS\n");
    for (size_t i = 0; i < option_count; i++) {
        write_option(&option_table[i]);
    }
}

static void write_heading(const char *title, size_t size) {
    printf(".SH ");
    for (size_t i = 0; i < size; i++) {
        putchar(toupper(title[i]));
    }
    putchar('\n');
}

/* A paragraph of the help that starts with "Some title:" is a section. */
static void write_paragraph(const char *text) {
    size_t title_size = strcspn(text, ":.,\n");
    const char *rest = text + title_size;
    if (*rest != ':') {
        write_between(".PP\n", text, "\n");
    } else if (strncmp(text, "Usage:", title_size + 1) == 0) {
        write_between(".SH SYNOPSIS\n", rest + 2, "\n.SH DESCRIPTION\n");
    } else if (strncmp(text, "Commands:", title_size + 1) == 0) {
        write_between(".PP\n.nf\n", rest + 2, "\n.fi\n");
        write_tables();
    } else {
        bool is_table = rest[1] == '\n';
        write_heading(text, title_size);
        write_between(is_table ? ".EX\n" : "", rest + 2, is_table ? "\n.EE\n" : "\n");
    }
}

void write_man_page(void) {
    printf(".TH SEEN 1 \"\" \"seen %s\" \"User Commands\"\n.nh\n.ad l\n", seen_version());
    write_between(".SH NAME\nseen \\- ", SEEN_DESCRIPTION, "\n");
    char *help = NULL;
    size_t room = 0;
    if (getdelim(&help, &room, '\0', stdin) > 0) {
        /* The last paragraph, which points to more help, has no place here. */
        char *paragraph = help;
        for (char *end; (end = strstr(paragraph, "\n\n")) != NULL; paragraph = end + 2) {
            *end = '\0';
            write_paragraph(paragraph);
        }
    }
    free(help);
}
