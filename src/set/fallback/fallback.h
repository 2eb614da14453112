/* A set in front of its fallbacks: older filters whose items count as seen too. A fallback is only
 * ever read.
 *
 * A caller may *give* a fallback when it opens a filter. Its first write then *stores* that
 * fallback's address with the filter. From then on every handle uses that fallback or fails, until
 * it is removed. Since another worker may store a fallback at any time, this set stands in front of
 * every filter in a file or in Redis. While there is no fallback, it only passes the calls on.
 *
 *   fallback.c  answers for items
 *   list.c      finds and opens all of a filter's fallbacks
 *   record.c    reads and writes the stored address
 *   doctor.c    reports on the stored fallback */
#ifndef SEEN_SET_FALLBACK_FALLBACK_H
#define SEEN_SET_FALLBACK_FALLBACK_H

#include "set/fallback/record.h"

/* Gives a set that stands in front of `own`, and closes `own` when it is closed. If `own` can have
 * no fallback, the result is `own` itself. `given` is NULL, or the fallback that the caller gave,
 * which must outlive the set. With `promotes`, items that only a fallback knows are added to `own`
 * as they are met. This does no I/O. */
seen_status sn_with_fallbacks(sn_set *own, sn_set *given, bool promotes, sn_set **set);

/* Gives the record as a set from sn_with_fallbacks last read it, even if the filter is lost now. */
void sn_fallback_last_read(sn_set *set, sn_fallback *record);

/* Gives what the fallbacks of such a set add to its error rate. This counts their bits. For a Java
 * filter the result is a lower bound, and for RedisBloom's it is NaN. */
seen_status sn_fallback_error_rate(sn_set *set, double *rate);

/* For doctor: names the stored fallback of `own`, and opens it if it is beside the filter. */
seen_status sn_fallback_doctor(sn_set *own, const sn_reporter *reporter);

#endif
