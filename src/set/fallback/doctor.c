/* Gives doctor's finding about a filter's stored fallback. */
#include "set/fallback/fallback.h"
#include "set/fallback/list.h"
#include "util/error.h"

/* Opens the stored fallbacks afresh, as a worker that was given none would, and measures them. */
static seen_status measure_stored_fallbacks(sn_set *own, double *rate) {
    sn_fallback_list *list;
    SN_TRY(sn_fallback_list_build(own, NULL, &list));
    seen_status status = sn_fallback_list_error_rate(list, rate);
    sn_fallback_list_release(list);
    return status;
}

seen_status sn_fallback_doctor(sn_set *own, const sn_reporter *reporter) {
    sn_fallback record;
    double rate = 0;
    seen_status status = sn_fallback_read_now(own, &record);
    if (status == SEEN_OK && !sn_has_fallback(&record)) {
        return SEEN_OK;
    }
    if (status == SEEN_OK) {
        status = measure_stored_fallbacks(own, &rate);
    }
    if (status == SEEN_ERR_UNAVAILABLE || status == SEEN_ERR_MEMORY) {
        return status;
    }
    if (status != SEEN_OK) {
        /* A mismatch only means that the fallback is elsewhere, so that workers must give it. */
        sn_report(reporter, status == SEEN_ERR_MISMATCH ? SEEN_FINE : SEEN_BROKEN, "fallback", "%s",
                  seen_last_error());
    } else if (rate > own->stored->root.error_rate) {
        sn_report(reporter, SEEN_RISK, "fallback",
                  "its workers fall back on %s, whose error rate of %.2g adds to the filter's "
                  "until `seen fallback --remove`",
                  record.address, rate);
    } else {
        sn_report(reporter, SEEN_FINE, "fallback", "its workers fall back on %s", record.address);
    }
    return SEEN_OK;
}
