/* This file counts answers, and words the line of progress and the summary. */
#include "pipeline/progress.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/message.h"
#include "base/screen.h"

enum {
    FIRST_DRAW_MS = 500,
    REDRAW_MS = 200
};

static uint64_t total_of(const tally *answers) {
    return answers->fresh + answers->old + answers->busy + answers->yours;
}

progress progress_start(const settings *given, bool prints) {
    bool is_watched = !given->quiet && isatty(STDERR_FILENO);
    /* A line that redraws itself would garble lines typed or printed on the same screen. */
    bool input_is_typed = given->operand_count == 1 && given->from == NULL && isatty(STDIN_FILENO);
    bool shares_screen = input_is_typed || (prints && isatty(STDOUT_FILENO));
    bool draws = is_watched && screen_can_redraw(STDERR_FILENO) && !shares_screen;
    uint64_t now = clock_ms();
    return (progress){.began_ms = now,
                      .next_draw_ms = draws ? now + FIRST_DRAW_MS : UINT64_MAX,
                      .sums_up = is_watched || given->stats};
}

/* Nearly every batch has only new and seen lines. The first loop counts those with no branch, so
 * that it can be vectorised, and the second loop runs only if there are other answers. */
answer_set progress_count(progress *self, const batch *lines) {
    const seen_answer *answers = lines->answers;
    uint32_t fresh = 0;
    uint32_t old = 0;
    for (size_t i = 0; i < lines->count; i++) {
        fresh += answers[i] == SEEN_NEW;
        old += answers[i] == SEEN_OLD;
    }
    self->answers.fresh += fresh;
    self->answers.old += old;

    answer_set present =
        (fresh > 0 ? ANSWER_BIT(SEEN_NEW) : 0) | (old > 0 ? ANSWER_BIT(SEEN_OLD) : 0);
    if (fresh + old == lines->count) {
        return present;
    }
    for (size_t i = 0; i < lines->count; i++) {
        present |= ANSWER_BIT(answers[i]);
        self->answers.busy += answers[i] == SEEN_BUSY;
        self->answers.yours += answers[i] == SEEN_YOURS;
    }
    return present;
}

bool progress_is_due(progress *self) {
    uint64_t now = clock_ms();
    if (now < self->next_draw_ms) {
        return false;
    }
    self->next_draw_ms = now + REDRAW_MS;
    return true;
}

void progress_draw(progress *self, const source *input, tally_fn sum_up) {
    if (!progress_is_due(self)) {
        return;
    }
    uint64_t total = total_of(&self->answers);
    message share = {{0}};
    if (input->regular && input->size > 0) {
        share = message_of("%u%%, ", (unsigned)MIN(100, 100 * input->done / input->size));
    }
    message counts = sum_up != NULL ? sum_up(&self->answers)
                                    : message_of("%s new", format_count(self->answers.fresh).text);
    say_progress(message_of("seen: %s%s, %s, %s lines/s", share.text,
                            format_counted(total, "line").text, counts.text,
                            format_count(total * 1000 / (clock_ms() - self->began_ms)).text)
                     .text);
}

void progress_draw_scan(progress *self, uint64_t members_read) {
    if (progress_is_due(self)) {
        say_progress(message_of("seen: %s read, %s recorded, %s new",
                                format_counted(members_read, "member").text,
                                format_count(total_of(&self->answers)).text,
                                format_count(self->answers.fresh).text)
                         .text);
    }
}

static message sum_up_new_and_seen(const tally *answers) {
    return message_of("%s new, %s seen before", format_count(answers->fresh).text,
                      format_count(answers->old).text);
}

void progress_finish(const progress *self, tally_fn sum_up, uint64_t rejected) {
    if (!self->sums_up) {
        return;
    }
    message counts = sum_up != NULL ? sum_up(&self->answers) : sum_up_new_and_seen(&self->answers);
    message rejections = {{0}};
    if (rejected > 0) {
        rejections = message_of(", %s rejected", format_count(rejected).text);
    }
    say("%s in %.1f s: %s%s", format_counted(total_of(&self->answers) + rejected, "line").text,
        (double)(clock_ms() - self->began_ms) / 1000, counts.text, rejections.text);
}
