#include "queue/redis/redis.h"

#include <stdlib.h>

#include "place/names.h"
#include "queue/redis/change.h"
#include "queue/redis/count.h"
#include "queue/redis/list.h"
#include "queue/redis/parcels.h"
#include "queue/redis/take.h"
#include "util/error.h"
#include "util/system.h"

static seen_status empty_queue(sn_shelf *shelf) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_of(shelf), false, &partitions));
    sn_script_call calls[SN_MAX_PARTITIONS];
    for (uint32_t i = 0; i < partitions; i++) {
        calls[i] = (sn_script_call){
            .shelf = sn_redis_of(shelf), .script = SN_SCRIPT_EMPTY, .partition = i};
    }
    seen_status status = sn_run_scripts(calls, partitions);
    sn_free_replies(calls, partitions);
    return status;
}

static void close_shelf(sn_shelf *shelf) {
    free(shelf);
}

seen_status sn_redis_shelf_new(const sn_location *location, uint64_t id, sn_shelf **shelf) {
    static const sn_shelf_ops operations = {close_shelf,      sn_apply_slips, sn_take_due,
                                            sn_count_entries, sn_list_rows,   sn_put_rows,
                                            empty_queue};
    sn_redis_shelf *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->shelf = (sn_shelf){&operations, location, id};
    fresh->turn = (uint32_t)sn_steady_ms(); /* so that short-lived workers favour none */
    sn_escape_name(location->name, fresh->name);
    *shelf = &fresh->shelf;
    return SEEN_OK;
}
