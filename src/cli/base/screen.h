/* The whole terminal, for a view that is drawn again and again. The view is on the terminal's
 * alternate screen, so what was there before comes back afterwards. */
#ifndef SEEN_CLI_BASE_SCREEN_H
#define SEEN_CLI_BASE_SCREEN_H

#include <stdbool.h>
#include <stdint.h>

/* Returns whether `fd` is a terminal that understands the escape sequences for redrawing. */
bool screen_can_redraw(int fd);

/* These take over the terminal of standard output, and give it back as it was. screen_leave does
 * nothing if the screen is not taken, and another thread may call it just before the process ends.
 */
void screen_enter(void);
void screen_leave(void);

/* Empties the screen, so that the next text is written at its top. */
void screen_erase(void);

/* Waits until `deadline_ms`, a stop signal or a key, and returns false if that key was "q". On
 * Ctrl-Z it gives the terminal back while the process is suspended, so draw the view again after
 * each call. If the screen is not taken, it reads no key. */
bool screen_wait(uint64_t deadline_ms);

#endif
