/* How many more items a filter has room for. */
#ifndef SEEN_SET_NATIVE_ROOM_H
#define SEEN_SET_NATIVE_ROOM_H

#include "place/advice.h"
#include "set/native/state.h"
#include "util/error.h"

typedef struct sn_room {
    uint64_t max_items;
    uint64_t step_bytes; /* of the next layer; 0 if none is allowed */
    sn_failure refusal;  /* why the next layer cannot be made, if it cannot */
    bool must_step;      /* the present generation has no layer yet */
} sn_room;

/* `info` is the filter's, with its counts. It asks the store whether the next layer would fit. */
sn_room sn_measure_room(sn_native *filter, const seen_info *info);

/* For doctor. `last_is_full`: some new items would need another layer. */
void sn_report_room(sn_native *filter, const seen_info *info, bool last_is_full,
                    const sn_reporter *reporter);

#endif
