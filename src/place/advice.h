/* The part of `seen doctor` that concerns the place: settings of the servers or of the file system
 * that could lose a filter, and what to change. */
#ifndef SEEN_PLACE_ADVICE_H
#define SEEN_PLACE_ADVICE_H

#include "place/place.h"

/* The user's callback for findings. `report` may be NULL. */
typedef struct sn_reporter {
    seen_finding_fn report;
    void *context;
} sn_reporter;

/* Formats one finding, and passes it to the callback. */
void sn_report(const sn_reporter *reporter, seen_severity severity, const char *topic,
               const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Reports on each master, or on the file's disk. A risk is a finding and no failure: this fails
 * only if the masters cannot be asked. */
seen_status sn_advise(const sn_location *location, const sn_reporter *reporter);

#endif
