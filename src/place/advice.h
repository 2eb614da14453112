/* The settings of a place that could lose data, and what to change. */
#ifndef SEEN_PLACE_ADVICE_H
#define SEEN_PLACE_ADVICE_H

#include "place/place.h"

typedef struct sn_reporter {
    seen_finding_fn report;
    void *context;
} sn_reporter;

void sn_report(const sn_reporter *reporter, seen_severity severity, const char *topic,
               const char *format, ...) __attribute__((format(printf, 4, 5)));

seen_status sn_advise(const sn_location *location, const sn_reporter *reporter);

#endif
