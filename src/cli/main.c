/* The entry point of the seen command. The rest of the command is in these folders.
 *
 *   args/      parses the command line, and prints --help
 *   commands/  defines the commands, with a file for each family of them
 *   input/     reads files as people save them, and cuts them into batches of keys
 *   journal/   keeps lines on disk, so that none is lost when the command fails or is killed
 *   pipeline/  puts batches through the filter, and prints lines
 *   run/       starts a job for each line of the input or of the queue, under a lease
 *   base/      has what the other folders share: messages, signals and the open filter
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "args/command.h"
#include "args/options.h"
#include "base/signals.h"

/* Opens /dev/null on each standard descriptor that is closed. Otherwise the filter's file could get
 * that descriptor, and the command would print into the filter. /dev/null is opened in the wrong
 * direction, so that using the descriptor still fails. */
static bool occupy_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd) {
            return false;
        }
    }
    return true;
}

static exit_status run_command_line(int argc, char **argv) {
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
    password buffer;
    if (!load_password(given.password_file, &buffer, &given.filter.password)) {
        return EXIT_FAILED;
    }
    return chosen->run(&given);
}

int main(int argc, char **argv) {
    if (!occupy_standard_descriptors()) {
        return EXIT_FAILED;
    }
    fault_watch();
    suspend_watch();
    exit_status status = run_command_line(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        say("cannot write to standard output: %s", strerror(errno));
        status = EXIT_FAILED;
    }
    return (int)status;
}
