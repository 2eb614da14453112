#include "input/records/delimiter.h"

enum {
    TABS,
    COMMAS,
    SEMICOLONS,
    BARS,
    CANDIDATES
};

static bool cuts_cleanly(const reading *way) {
    return way->survey.cells > 1 && !way->tears_quotes;
}

static const reading *likelier(const reading *way, const reading *other) {
    if (way->fits != other->fits) {
        return way->fits ? way : other;
    }
    if (cuts_cleanly(way) != cuts_cleanly(other)) {
        return cuts_cleanly(way) ? way : other;
    }
    return other->survey.cells > way->survey.cells ? other : way;
}

static const char *rivals_among(const reading *ways) {
    /* A lone quote is torn by every delimiter, and so speaks for none. */
    bool lone_quote =
        ways[COMMAS].tears_quotes && ways[SEMICOLONS].tears_quotes && ways[BARS].tears_quotes;
    bool cuts[CANDIDATES];
    for (size_t i = 0; i < CANDIDATES; i++) {
        cuts[i] = lone_quote ? ways[i].survey.cells > 1 : cuts_cleanly(&ways[i]);
    }
    if (cuts[COMMAS] && cuts[SEMICOLONS]) {
        return "commas and semicolons";
    }
    if (cuts[BARS] && cuts[COMMAS]) {
        return "commas and bars";
    }
    return cuts[BARS] && cuts[SEMICOLONS] ? "semicolons and bars" : NULL;
}

delimiter_choice choose_delimiter(seen_item lines, dialect form, const columns *wanted,
                                  bool hashes) {
    if (form.delimiter != 0) {
        reading only = read_as(lines, form, wanted, hashes);
        return (delimiter_choice){only, NULL, only.survey.quotes == QUOTE_OPEN};
    }
    reading ways[CANDIDATES];
    bool unfinished = false;
    for (size_t i = 0; i < CANDIDATES; i++) {
        form.delimiter = "\t,;|"[i];
        ways[i] = read_as(lines, form, wanted, hashes);
        unfinished = unfinished || ways[i].survey.quotes == QUOTE_OPEN;
    }
    const reading *best = likelier(&ways[COMMAS], &ways[SEMICOLONS]);
    /* Bars often list things within a cell, so their number counts for nothing. */
    if (!(cuts_cleanly(best) && best->fits == ways[BARS].fits)) {
        best = likelier(best, &ways[BARS]);
    }
    /* A tab is seldom part of a cell's text, so one outweighs any number of the others. */
    const reading *tabs = &ways[TABS];
    bool tabbed = tabs->survey.cells > 1 && (cuts_cleanly(tabs) || !cuts_cleanly(best));
    if (tabbed && (tabs->fits || !best->fits)) {
        bool open =
            cuts_cleanly(tabs) && tabs->fits ? tabs->survey.quotes == QUOTE_OPEN : unfinished;
        return (delimiter_choice){*tabs, NULL, open};
    }
    return (delimiter_choice){*best, rivals_among(ways), unfinished};
}
