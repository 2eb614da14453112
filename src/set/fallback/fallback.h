/* A set in front of its fallbacks, whose items count as seen. A fallback is only read.
 *
 * The first write stores a given fallback with the filter. From then on every handle uses it or
 * fails, until it is removed. */
#ifndef SEEN_SET_FALLBACK_FALLBACK_H
#define SEEN_SET_FALLBACK_FALLBACK_H

#include "place/advice.h"
#include "set/fallback/stored.h"

/* Makes a set that owns `own.set`, or is that set itself where it can have no fallback. `given.set`
 * is NULL, or the fallback that the caller named, which must outlive the set. With `promotes`,
 * what only a fallback knows is recorded in the filter too. It does no I/O. */
seen_status sn_fall_back(sn_open_set own, sn_open_set given, bool promotes, sn_set **set);

/* The stored fallback, as the set last read it. That outlasts the loss of the filter. */
void sn_fallback_last_read(sn_set *set, sn_fallback *stored);

/* What the fallbacks that the set uses add to its error rate. It counts their bits. */
seen_status sn_fallback_error_rate(sn_set *set, double *rate);

/* For doctor: names the stored fallback, and tries to open it if it is beside the filter. */
seen_status sn_fallback_doctor(sn_open_set own, const sn_reporter *reporter);

#endif
