/* Writes the tables of the bash and zsh completions: the commands, the options of each command, and
 * the values of each option. */
#include <stdio.h>
#include <string.h>

#include "describe.h"

/* Calls `write` for each option that the help of `chosen` lists. `chosen` is NULL for a command
 * line that names no command yet. */
static void each_listed_option(const command *chosen, void (*write)(const command_option *option)) {
    static const option_group *const general_only[] = {&general_options, NULL};
    const option_group *const *group = chosen != NULL ? chosen->option_groups : general_only;
    for (; *group != NULL; group++) {
        for (const command_option *option = (*group)->options; option->name != NULL; option++) {
            if (option->help != NULL) {
                write(option);
            }
        }
    }
}

/* Returns the pattern of a shell's `case` for a command, whose name may be two words. */
static message pattern_for(const command *chosen) {
    return chosen != NULL ? message_of("'%s'", chosen->name) : message_of("*");
}

/* Writes the branches of a `case` that gives the words which may come next. For "" those are the
 * commands, and for a command they are its subcommands, which follow it in the table. */
static void write_next_words(const char *start,
                             void (*write)(const char *word, const command *named),
                             const char *end) {
    printf("    '') %s", start);
    for (size_t i = 0; i < command_count; i++) {
        if (strchr(command_table[i]->name, ' ') == NULL) {
            write(command_table[i]->name, command_table[i]);
        }
    }
    for (size_t i = 1; i < command_count; i++) {
        const char *space = strchr(command_table[i]->name, ' ');
        if (space != NULL && strchr(command_table[i - 1]->name, ' ') == NULL) {
            printf("%s ;;\n    %s) %s", end, command_table[i - 1]->name, start);
        }
        if (space != NULL) {
            write(space + 1, command_table[i]);
        }
    }
    printf("%s ;;\n    *) return 1 ;;\n    esac\n}\n\n", end);
}

static bool names_a_file(const option_spec *spec) {
    const char *placeholder = spec->value->placeholder;
    return strcmp(placeholder, "FILE") == 0 || strcmp(placeholder, "ADDRESS") == 0;
}

static bool names_a_folder(const option_spec *spec) {
    return strcmp(spec->value->placeholder, "DIR") == 0;
}

static bool accepts(const option_spec *spec, const char *text) {
    settings scratch = default_settings();
    return spec->value->parse(text, (char *)&scratch + spec->offset);
}

/* Writes the words to offer as the option's value. They are the words in its `expected` text that
 * it accepts, such as "text" and "infohash". An option that accepts any text has no choices. */
static void write_choices(const option_spec *spec) {
    if (accepts(spec, "?")) {
        return;
    }
    message expected = message_of("%s", spec->value->expected);
    char *rest = expected.text;
    for (const char *word; (word = strsep(&rest, " ,")) != NULL;) {
        if (*word >= 'a' && *word <= 'z' && accepts(spec, word)) {
            printf("%s ", word);
        }
    }
}

/* ---- bash ---- */

static void write_bash_command(const char *word, const command *named) {
    (void)named;
    printf("%s ", word);
}

static void write_bash_option(const command_option *option) {
    printf("--%s ", option->name);
}

static void write_bash_options(const command *chosen) {
    printf("    %s) echo '", pattern_for(chosen).text);
    each_listed_option(chosen, write_bash_option);
    printf("' ;;\n");
}

static void write_bash_value(const option_spec *spec) {
    printf("    --%s", spec->name);
    if (spec->letter != 0) {
        printf(" | -%c", spec->letter);
    }
    printf(") echo '");
    if (names_a_file(spec) || names_a_folder(spec)) {
        printf("%s", names_a_file(spec) ? "FILE" : "DIR");
    } else {
        write_choices(spec);
    }
    printf("' ;;\n");
}

void write_bash_tables(void) {
    printf("# Completion of seen for bash.\n\n_seen_commands() {\n    case $1 in\n");
    write_next_words("echo '", write_bash_command, "'");
    printf("_seen_options() {\n    case $1 in\n");
    for (size_t i = 0; i < command_count; i++) {
        write_bash_options(command_table[i]);
    }
    write_bash_options(NULL);
    printf("    esac\n}\n\n_seen_values() {\n    case $1 in\n");
    for (size_t i = 0; i < option_count; i++) {
        if (option_table[i].value->placeholder != NULL) {
            write_bash_value(&option_table[i]);
        }
    }
    printf("    *) return 1 ;;\n    esac\n}\n\n");
}

/* ---- zsh ---- */

/* Writes a description that stands inside single quotes, with the escapes that _arguments needs. */
static void write_zsh_text(const char *text) {
    for (; *text != '\0'; text++) {
        if (*text == '\'') {
            printf("'\\''");
        } else {
            printf("%s%c", strchr("[]:\\", *text) != NULL ? "\\" : "", *text);
        }
    }
}

static void write_zsh_command(const char *word, const command *named) {
    printf("        '%s:", word);
    write_zsh_text(named->summary);
    printf("'\n");
}

static void write_zsh_value(const option_spec *spec) {
    putchar(':');
    write_zsh_text(spec->value->expected);
    if (names_a_file(spec) || names_a_folder(spec)) {
        printf(":_files%s", names_a_folder(spec) ? " -/" : "");
    } else {
        printf(":(");
        write_choices(spec);
        putchar(')');
    }
}

static void write_zsh_option(const command_option *option) {
    const option_spec *spec = option_named(option->name);
    bool has_value = spec->value->placeholder != NULL;
    message name = message_of("--%s%s", spec->name, has_value ? "=" : "");
    if (spec->letter != 0) {
        printf("        '(-%c --%s)'{-%c%s,%s}'[", spec->letter, spec->name, spec->letter,
               has_value ? "+" : "", name.text);
    } else {
        printf("        '%s[", name.text);
    }
    write_zsh_text(option->help);
    putchar(']');
    if (has_value) {
        write_zsh_value(spec);
    }
    printf("'\n");
}

static void write_zsh_arguments(const command *chosen) {
    printf("    %s) reply=(\n", pattern_for(chosen).text);
    each_listed_option(chosen, write_zsh_option);
    if (chosen != NULL && chosen->max_operands > 0) {
        printf("        '*:file:_files'\n");
    }
    printf("    ) ;;\n");
}

void write_zsh_tables(void) {
    printf("#compdef seen\n\n_seen_commands() {\n    case $1 in\n");
    write_next_words("reply=(\n", write_zsh_command, "    )");
    printf("_seen_arguments() {\n    case $1 in\n");
    for (size_t i = 0; i < command_count; i++) {
        write_zsh_arguments(command_table[i]);
    }
    write_zsh_arguments(NULL);
    printf("    esac\n}\n\n");
}
