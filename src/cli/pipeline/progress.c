#include "pipeline/progress.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"

enum {
    FIRST_DRAW_MS = 500,
    REDRAW_MS = 200
};

progress progress_start(const settings *given, bool prints) {
    bool watched = !given->quiet && isatty(STDERR_FILENO);
    const char *terminal = getenv("TERM");
    bool typed = given->operand_count == 1 && isatty(STDIN_FILENO);
    /* A line that redraws itself would garble data on the same screen. */
    bool draws = watched && !typed && !(prints && isatty(STDOUT_FILENO)) &&
                 (terminal == NULL || strcmp(terminal, "dumb") != 0);
    uint64_t now = clock_ms();
    return (progress){.began_ms = now,
                      .next_draw_ms = draws ? now + FIRST_DRAW_MS : UINT64_MAX,
                      .sums_up = watched || given->stats};
}

answer_set progress_count(progress *self, const batch *lines) {
    const seen_answer *answers = lines->answers;
    uint32_t fresh = 0;
    uint32_t old = 0;
    for (size_t i = 0; i < lines->count; i++) {
        fresh += answers[i] == SEEN_NEW;
        old += answers[i] == SEEN_OLD;
    }
    self->fresh += fresh;
    self->old += old;

    answer_set present =
        (fresh > 0 ? ANSWER_BIT(SEEN_NEW) : 0) | (old > 0 ? ANSWER_BIT(SEEN_OLD) : 0);
    for (size_t i = 0; fresh + old < lines->count && i < lines->count; i++) {
        present |= ANSWER_BIT(answers[i]);
    }
    return present;
}

void progress_draw(progress *self, const source *input) {
    uint64_t now = clock_ms();
    if (now < self->next_draw_ms) {
        return;
    }
    self->next_draw_ms = now + REDRAW_MS;
    uint64_t total = self->fresh + self->old;
    phrase share = {{0}};
    if (input->regular && input->size > 0) {
        share = phrase_of("%u%%, ", (unsigned)MIN(100, 100 * input->done / input->size));
    }
    say_in_passing(phrase_of("seen: %s%s, %s new, %s lines/s", share.text,
                             format_counted(total, "line").text, format_count(self->fresh).text,
                             format_count(total * 1000 / (now - self->began_ms)).text)
                       .text);
}

void progress_finish(const progress *self, uint64_t rejected) {
    if (!self->sums_up) {
        return;
    }
    phrase bad = {{0}};
    if (rejected > 0) {
        bad = phrase_of(", %s rejected", format_count(rejected).text);
    }
    say("%s in %.1f s: %s new, %s seen before%s",
        format_counted(self->fresh + self->old + rejected, "line").text,
        (double)(clock_ms() - self->began_ms) / 1000, format_count(self->fresh).text,
        format_count(self->old).text, bad.text);
}
