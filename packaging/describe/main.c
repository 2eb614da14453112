/* The entry point of seen_describe, whose one argument says what to write. */
#include <stdio.h>
#include <string.h>

#include "describe.h"

int main(int argc, char **argv) {
    const char *format = argc == 2 ? argv[1] : "";
    if (strcmp(format, "man") == 0) {
        write_man_page();
    } else if (strcmp(format, "bash") == 0) {
        write_bash_tables();
    } else if (strcmp(format, "zsh") == 0) {
        write_zsh_tables();
    } else {
        say("usage: seen --help | seen_describe man|bash|zsh");
        return EXIT_USAGE;
    }
    return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_DONE : EXIT_FAILED;
}
