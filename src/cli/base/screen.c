/* Switches the terminal to its alternate screen and to single keys, and back again. */
#include "base/screen.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"

/* The first goes to the alternate screen and hides the cursor, and the second undoes both. */
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE "\033[?25h\033[?1049l"

static bool is_taken;
static bool reads_keys;
static struct termios usual_modes; /* valid if `reads_keys` */

bool screen_can_redraw(int fd) {
    const char *terminal = getenv("TERM");
    return isatty(fd) && (terminal == NULL || strcmp(terminal, "dumb") != 0);
}

void screen_enter(void) {
    /* A job in the background stops at tcdrain, so it never takes the shell's modes for its own. */
    reads_keys = tcdrain(STDIN_FILENO) == 0 && tcgetattr(STDIN_FILENO, &usual_modes) == 0;
    if (reads_keys) {
        /* Ctrl-Z and Ctrl-\ arrive as keys, since their signals would leave the screen taken. */
        struct termios modes = usual_modes;
        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VSUSP] = modes.c_cc[VQUIT] = _POSIX_VDISABLE;
        modes.c_cc[VMIN] = 1;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    printf(ENTER);
    is_taken = true;
}

void screen_leave(void) {
    if (is_taken) {
        printf(LEAVE);
        (void)fflush(stdout);
    }
    if (reads_keys) {
        tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
    }
    is_taken = reads_keys = false;
}

void screen_erase(void) {
    printf("\033[H\033[J");
}

bool screen_wait(uint64_t deadline_ms) {
    struct pollfd keys = {.fd = reads_keys ? STDIN_FILENO : -1, .events = POLLIN};
    if (poll(&keys, 1, clock_wait_until(deadline_ms)) <= 0) {
        return true;
    }
    cc_t key = 0;
    if (read(STDIN_FILENO, &key, 1) != 1) {
        return errno == EINTR; /* otherwise the terminal has gone */
    }
    if (key == usual_modes.c_cc[VSUSP]) {
        screen_leave();
        kill(0, SIGTSTP); /* to the whole job, as the terminal would send it */
        screen_enter();
    }
    return key != 'q' && key != usual_modes.c_cc[VQUIT];
}
