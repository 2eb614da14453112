/* Which path a group takes. */
#include "place/probes.h"
#include "store/redis/batch/path.h"
#include "store/redis/limits.h"
#include "util/system.h"

/* Bytes on the wire. The plain path also costs more server time for each than the bulk path does,
 * so when a whole shard is fewer bytes, it is less time too. */
enum {
    READ_FRAMING = 90,
    BULK_FRAMING = 600
};

static bool bulk_is_cheaper(const sn_redis *redis, const sn_layer *layer, const sn_group *group,
                            bool write) {
    const sn_geometry *geometry = &layer->geometry;
    uint64_t read = group->read ? 0 : geometry->block_size + READ_FRAMING;
    uint64_t new_share = group->read ? 256 : redis->new_share;
    /* About a quarter of a new item's bits are set already, over a filter's life. */
    uint64_t set = write ? new_share * geometry->lanes * SN_BYTES_PER_BIT * 3 / 4 / 256 : 0;
    return group->count * (read + set) > sn_shard_size(geometry) * (write ? 2 : 1) + BULK_FRAMING;
}

const sn_path_ops *sn_choose_path(sn_redis *redis, const sn_layer *layer, const sn_group *group,
                                  bool write) {
    if (group->refused) {
        return &sn_plain_path;
    }
    sn_path path = redis->place->address.path;
    const sn_traits *traits =
        sn_traits_at(redis->place, sn_shard_slot(redis->id, layer, group->shard));
    if (path == SN_PATH_MODULE || (path == SN_PATH_AUTO && traits->module)) {
        return &sn_module_path;
    }
    if (path == SN_PATH_PLAIN ||
        (path == SN_PATH_AUTO && !bulk_is_cheaper(redis, layer, group, write))) {
        return &sn_plain_path;
    }
    sn_probe_load(redis->place);
    bool offered = !write || (traits->transactions && sn_steady_ms() >= traits->bulk_refused_until);
    bool fits = offered && (path == SN_PATH_BULK || !traits->short_of_memory) &&
                sn_carries_shards(redis, layer, group->shard);
    return fits ? &sn_bulk_path : &sn_plain_path;
}
