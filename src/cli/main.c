/* The seen command.
 *
 *   args/      the options, their parsing, and --help
 *   commands/  one file for each family of commands
 *   input/     files as people save them, cut into batches of keys
 *   pipeline/  batches through the filter, and lines out
 *   run/       a job for each line of the input or the queue, under a lease
 *   base/      what all of those share
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "args/help.h"
#include "args/parse.h"
#include "args/password.h"
#include "base/signals.h"

/* Were a standard descriptor closed, the filter's file could get its number, and our output with
 * it. The stand-in is open the wrong way round, so that using it still fails. */
static bool occupy_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd) {
            return false;
        }
    }
    return true;
}

static exit_status run(int argc, char **argv) {
    const command *chosen = NULL;
    settings given;
    if (!parse_command_line(argc, argv, &chosen, &given)) {
        return EXIT_USAGE;
    }
    if (given.version) {
        printf("seen %s\n", seen_version());
        return EXIT_DONE;
    }
    if (given.help) {
        print_help(chosen);
        return EXIT_DONE;
    }
    password room;
    return load_password(given.password_file, &room, &given.filter.password) ? chosen->run(&given)
                                                                             : EXIT_FAILED;
}

int main(int argc, char **argv) {
    if (!occupy_standard_descriptors()) {
        return EXIT_FAILED;
    }
    fault_watch();
    suspend_watch();
    exit_status status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        say("cannot write to standard output: %s", strerror(errno));
        status = EXIT_FAILED;
    }
    return (int)status;
}
