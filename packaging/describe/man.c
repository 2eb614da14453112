/* Writes the man page in roff. The commands and options come from the tables, and the rest of the
 * page from the text of `seen --help`. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "describe.h"

/* Writes `text` with escapes, so that roff takes none of it for a request, and so that an example
 * can be pasted from the page into a shell. */
static void write_text(const char *text) {
    static const char special[] = "\\-'`^~";
    static const char *const escapes[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ha", "\\(ti"};
    for (const char *at = text; *at != '\0'; at++) {
        const char *found = strchr(special, *at);
        if (found != NULL) {
            printf("%s", escapes[found - special]);
        } else {
            bool starts_line = at == text || at[-1] == '\n';
            printf("%s%c", starts_line && *at == '.' ? "\\&" : "", *at);
        }
    }
}

/* Writes `text` with escapes, between two pieces of roff. */
static void write_between(const char *before, const char *text, const char *after) {
    printf("%s", before);
    write_text(text);
    printf("%s", after);
}

/* ---- The sections COMMANDS and OPTIONS, from the tables ---- */

static void write_option(const command_option *option) {
    const option_spec *spec = option_named(option->name);
    printf(".TP\n");
    if (spec->letter != 0) {
        printf("\\fB\\-%c\\fR, ", spec->letter);
    }
    write_between("\\fB\\-\\-", spec->name, "\\fR");
    if (spec->value->placeholder != NULL) {
        write_between(" \\fI", spec->value->placeholder, "\\fR");
    }
    printf("\n%c", toupper(option->help[0]));
    write_between("", option->help + 1, ".\n");
    /* The `expected` text adds something only if it has limits or examples that the help lacks. */
    const char *expected = spec->value->expected;
    if (expected != NULL && strpbrk(expected, "0123456789") != NULL &&
        strstr(option->help, "such as") == NULL) {
        write_between("Takes ", expected, ".\n");
    }
}

static void write_options(const option_group *group) {
    for (const command_option *option = group->options; option->name != NULL; option++) {
        if (option->help != NULL) {
            write_option(option);
        }
    }
}

static bool has_group(const command *chosen, const option_group *wanted) {
    for (const option_group *const *group = chosen->option_groups; *group != NULL; group++) {
        if (*group == wanted) {
            return true;
        }
    }
    return false;
}

/* Counts the commands that have `group`, among the first `count` commands of the table. */
static size_t count_commands_with(const option_group *group, size_t count) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (has_group(command_table[i], group)) {
            found++;
        }
    }
    return found;
}

static bool is_shared(const option_group *group) {
    return count_commands_with(group, command_count) > 1;
}

/* Describes the groups that only this command has, and names the options of the shared groups. */
static void write_command(const command *chosen) {
    printf(".SS \"seen %s", chosen->name);
    write_between(" ", chosen->operands, "\"\n");
    write_text(chosen->description);
    for (const option_group *const *group = chosen->option_groups; *group != NULL; group++) {
        if (!is_shared(*group)) {
            write_between(".PP\n", (*group)->heading, ":\n");
            write_options(*group);
        }
    }
    const char *separator = ".PP\nDescribed under OPTIONS:\n";
    for (const option_group *const *group = chosen->option_groups; *group != NULL; group++) {
        if (!is_shared(*group)) {
            continue;
        }
        for (const command_option *option = (*group)->options; option->name != NULL; option++) {
            printf("%s", separator);
            write_between("\\%\\fB\\-\\-", option->name, "\\fR");
            separator = ",\n";
        }
    }
    write_between(".\n.PP\n.EX\n", chosen->examples, ".EE\n");
}

static void write_shared_group(const option_group *group) {
    write_between(".SS \"", group->heading, "\"\n");
    const char *separator = "For ";
    for (size_t i = 0; i < command_count; i++) {
        if (has_group(command_table[i], group)) {
            printf("%s\\fB%s\\fR", separator, command_table[i]->name);
            separator = ", ";
        }
    }
    printf(".\n");
    write_options(group);
}

static void write_tables(void) {
    printf(".SH COMMANDS\n");
    for (size_t i = 0; i < command_count; i++) {
        write_command(command_table[i]);
    }
    printf(".SH OPTIONS\n");
    for (size_t i = 0; i < command_count; i++) {
        const option_group *const *group = command_table[i]->option_groups;
        for (; *group != NULL; group++) {
            bool is_written = count_commands_with(*group, i) > 0;
            if (is_shared(*group) && !is_written) {
                write_shared_group(*group);
            }
        }
    }
}

/* ---- The other sections, from the text of `seen --help` ---- */

static void write_heading(const char *title, size_t size) {
    printf(".SH ");
    for (size_t i = 0; i < size; i++) {
        putchar(toupper(title[i]));
    }
    putchar('\n');
}

/* Writes one paragraph of the help. A paragraph that starts with "Some title:" becomes
 * a section. */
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
        /* The loop leaves out the last paragraph, which only points to more help. */
        char *paragraph = help;
        for (char *end; (end = strstr(paragraph, "\n\n")) != NULL; paragraph = end + 2) {
            *end = '\0';
            write_paragraph(paragraph);
        }
    }
    free(help);
}
