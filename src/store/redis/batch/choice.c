/* Which path a group takes. */
#include "store/redis/batch/sheet.h"
#include "util/system.h"

/* Bytes on the wire. The plain path also costs more server time for each than the bulk path does,
 * so when a whole shard is fewer bytes, it is less time too. */
enum {
    LOOK_FRAMING = 90,
    BULK_FRAMING = 600
};

/* How long to leave alone what a server refused. */
enum {
    REFUSAL_MS = 2000
};

static bool bulk_is_cheaper(const sn_redis *redis, const sn_layer *layer, size_t count, bool write,
                            bool looked) {
    const sn_geometry *geometry = &layer->geometry;
    uint64_t look = looked ? 0 : geometry->block_size + LOOK_FRAMING;
    uint64_t new_share = looked ? 256 : redis->new_share;
    /* About a quarter of a new item's bits are set already, over a filter's life. */
    uint64_t set = write ? new_share * geometry->lanes * SN_BYTES_PER_BIT * 3 / 4 / 256 : 0;
    return count * (look + set) > sn_shard_size(geometry) * (write ? 2 : 1) + BULK_FRAMING;
}

const sn_path_ops *sn_choose_path(sn_redis *redis, const sn_layer *layer, uint32_t shard,
                                  size_t count, bool write, bool looked) {
    sn_path path = redis->store.address->path;
    const sn_traits *traits = sn_traits_at(redis, sn_shard_slot(redis->id, layer, shard));
    if (path == SN_PATH_MODULE || (path == SN_PATH_AUTO && traits->module)) {
        return &sn_module_path;
    }
    if (path == SN_PATH_PLAIN ||
        (path == SN_PATH_AUTO && !bulk_is_cheaper(redis, layer, count, write, looked))) {
        return &sn_plain_path;
    }
    sn_probe_load(redis);
    bool offered = !write || (traits->transactions && sn_steady_ms() >= traits->bulk_refused_until);
    return offered && (path == SN_PATH_BULK || !traits->short_of_memory) ? &sn_bulk_path
                                                                         : &sn_plain_path;
}

void sn_path_refused(sn_redis *redis, const sn_task *task) {
    sn_traits *traits = sn_traits_at(redis, task->shard.job.slot);
    if (task->group->path == &sn_module_path) {
        traits->module = false;
        traits->module_refused_until = sn_steady_ms() + REFUSAL_MS;
    } else if (task->shard.job.doubt) {
        /* It may be the size that the server will not take, and each try costs unknown outcomes. */
        traits->transactions = false;
        traits->bulk_refused_until = sn_steady_ms() + 300 * REFUSAL_MS;
    } else if (task->forbidden) {
        traits->bulk_refused_until = sn_steady_ms() + 15 * REFUSAL_MS;
    }
}
