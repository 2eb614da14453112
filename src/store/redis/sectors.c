/* The sectors of a mirrored filter's checkpoint in Redis. Each sector is a stream in a slot of its
 * own. A version of it is a run of entries: its bytes, cut into *pieces*, and then a *trailer* with
 * their size and their checksum. The 128 bits of an entry's ID are:
 *
 *   | term: 32 | number of the log's entry: 64 | number of the piece: 32 |
 *
 * The trailer has the highest number that a piece can have. Redis refuses an ID that is not above
 * all the earlier ones, so a slow writer cannot disturb a newer version. A trailer is written only
 * once all the pieces are known to be there, so a version that has none is passed over. */
#include "store/redis/sectors.h"

#include <stdlib.h>

#include "place/probes.h"
#include "store/redis/records.h"
#include "store/redis/streams.h"

/* ---- Pieces ---- */

#define TRAILER UINT32_MAX

enum {
    /* With what Redis adds, a piece of this size just fits an allocation of 64 KiB. Redis copies an
     * argument of under 32 KiB once more, and pieces of 16 KiB cost it a fifth more time. */
    PIECE_SIZE = 65472,
    /* Redis allocates 4 KiB for the end of a stream, however little is there. So the last piece is
     * cut to fill that block together with the trailer. */
    LAST_PIECE_SIZE = 3960,
    TRAILER_SIZE = 16,
    /* The client keeps many exchanges in flight only if each weighs under 256 KiB. */
    PIECES_PER_EXCHANGE = 3
};

#define MAX_SECTOR_SIZE (UINT64_C(1) << 40)

static uint64_t last_piece_at(const sn_sector *sector) {
    return sector->size - sn_min(sector->size, LAST_PIECE_SIZE);
}

static uint32_t count_pieces(const sn_sector *sector) {
    return (uint32_t)((last_piece_at(sector) + PIECE_SIZE - 1) / PIECE_SIZE + 1);
}

/* Where the piece starts in the sector's bytes. A piece ends where the next one would start. */
static uint64_t piece_at(const sn_sector *sector, uint32_t piece) {
    return piece >= count_pieces(sector)
               ? sector->size
               : sn_min((uint64_t)piece * PIECE_SIZE, last_piece_at(sector));
}

static sn_stream_id id_of(sn_version version, uint32_t piece) {
    return (sn_stream_id){(uint64_t)version.term << 32 | version.entry >> 32,
                          version.entry << 32 | piece};
}

static sn_version version_of(sn_stream_id id) {
    return (sn_version){(uint32_t)(id.high >> 32), id.high << 32 | id.low >> 32};
}

static sn_version version_before(sn_version version) {
    return (sn_version){version.term - (version.entry == 0), version.entry - 1};
}

/* ---- Finding ---- */

typedef struct search {
    sn_exchange exchange;
    const sn_redis *redis;
    sn_key key;
    sn_sector *sector;
    sn_stream_id up_to;
} search;

static void encode_search(sn_exchange *exchange, sn_writer *writer) {
    const search *finding = (search *)exchange;
    sn_write(writer, "XREVRANGE %b %s - COUNT 1", finding->key.text, finding->key.size,
             sn_stream_id_format(finding->up_to).text);
}

static seen_status decode_search(sn_exchange *exchange, const sn_reply *range) {
    search *finding = (search *)exchange;
    SN_TRY(sn_stream_expect(finding->redis, &finding->key, "XREVRANGE", range, SN_ARRAY));
    if (range->size == 0) {
        return SEEN_OK;
    }
    sn_stream_entry entry;
    SN_TRY(sn_stream_decode_entry(finding->redis, &finding->key, range, 0, &entry));
    sn_version version = version_of(entry.id);
    if (sn_version_is_before(version_of(finding->up_to), version)) {
        return sn_reply_malformed();
    }
    if (version.term == 0 && version.entry == 0) {
        return sn_stream_damaged(finding->redis, &finding->key);
    }
    uint64_t size = entry.size == TRAILER_SIZE ? sn_get(entry.bytes, 8) : 0;
    if ((uint32_t)entry.id.low != TRAILER || size == 0 || size > MAX_SECTOR_SIZE) {
        /* This version is unfinished or damaged. A change of stage makes the search go on, just
         * before it. */
        finding->up_to = id_of(version_before(version), TRAILER);
        exchange->stage ^= 1;
        return SEEN_OK;
    }
    sn_sector *sector = finding->sector;
    sector->version = version;
    sector->size = size;
    sector->checksum = sn_get(entry.bytes + 8, 8);
    sector->done = true;
    return SEEN_OK;
}

/* `searches` is zeroed, and has room for one search for each sector. */
static seen_status run_searches(sn_redis *redis, search *searches, sn_sector *sectors, size_t count,
                                bool optional) {
    static const sn_exchange_ops operations = {encode_search, decode_search};
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        search *finding = &searches[i];
        sectors[i].done = false;
        finding->redis = redis;
        finding->sector = &sectors[i];
        finding->up_to = id_of(sectors[i].version, TRAILER);
        sn_sector_key(redis, redis->id, sectors[i].index, &finding->key);
        finding->exchange = (sn_exchange){.ops = &operations, .slot = finding->key.slot};
        sn_exchanges_push(&exchanges, &finding->exchange);
    }
    return optional ? sn_client_try(redis->client, exchanges)
                    : sn_client_run(redis->client, exchanges);
}

seen_status sn_redis_find_sectors(sn_store *store, sn_sector *sectors, size_t count,
                                  bool optional) {
    search *searches = calloc(count + 1, sizeof *searches);
    if (searches == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = run_searches(sn_redis_of(store), searches, sectors, count, optional);
    free(searches);
    return status;
}

/* ---- Transfers, which read or write pieces ---- */

/* What the transfers of one sector share. They clear the sector's `done` if anything is amiss. */
typedef struct sector_stream {
    const sn_redis *redis;
    sn_key key;
    sn_sector *sector;
    sn_connection_use server; /* that a write's first piece went to */
} sector_stream;

typedef struct transfer {
    sn_exchange exchange;
    sector_stream *stream;
    uint32_t first; /* the number of a piece, or TRAILER */
    uint32_t count;
    bool skipped; /* the present attempt at a write has only a probe */
} transfer;

/* Returns NULL if memory runs out. The caller frees the array. */
static sector_stream *new_streams(const sn_redis *redis, sn_sector *sectors, size_t count) {
    sector_stream *streams = calloc(count + 1, sizeof *streams);
    for (size_t i = 0; i < count; i++) {
        sectors[i].done = streams != NULL;
        if (streams != NULL) {
            streams[i].redis = redis;
            streams[i].sector = &sectors[i];
            sn_sector_key(redis, redis->id, sectors[i].index, &streams[i].key);
        }
    }
    return streams;
}

/* Which entries of each version a run of transfers is about. */
typedef enum extent {
    READ_ALL_PIECES,
    WRITE_FIRST_PIECE,
    WRITE_OTHER_PIECES,
    WRITE_TRAILER
} extent;

static void start_transfer(transfer *part, const sn_exchange_ops *operations, bool writes) {
    const sector_stream *stream = part->stream;
    uint32_t bytes = part->first == TRAILER ? TRAILER_SIZE : part->count * PIECE_SIZE;
    part->exchange = (sn_exchange){.ops = operations, .slot = stream->key.slot, .weight = bytes};
    if (writes) {
        part->exchange.durable = true;
        part->exchange.replicated = bytes;
        part->exchange.replicas =
            sn_capabilities_at(stream->redis->place, stream->key.slot)->replicas;
    }
}

/* Runs the transfers of `which` entries, for each sector that is still `done`. */
static seen_status run_transfers(sn_redis *redis, sector_stream *streams, size_t count,
                                 extent which, const sn_exchange_ops *operations) {
    size_t most = 1;
    for (size_t i = 0; i < count; i++) {
        most += count_pieces(streams[i].sector) / PIECES_PER_EXCHANGE + 1;
    }
    transfer *transfers = calloc(most, sizeof *transfers);
    seen_status status = transfers != NULL ? SEEN_OK : sn_out_of_memory();
    sn_exchanges exchanges = {0};
    transfer *part = transfers;
    for (size_t i = 0; transfers != NULL && i < count; i++) {
        uint64_t first = which == WRITE_TRAILER ? TRAILER : which == WRITE_OTHER_PIECES;
        bool is_single = which == WRITE_FIRST_PIECE || which == WRITE_TRAILER;
        uint64_t end = is_single ? first + 1 : count_pieces(streams[i].sector);
        for (; streams[i].sector->done && first < end; first += PIECES_PER_EXCHANGE, part++) {
            part->stream = &streams[i];
            part->first = (uint32_t)first;
            part->count = (uint32_t)sn_min(end - first, PIECES_PER_EXCHANGE);
            start_transfer(part, operations, which != READ_ALL_PIECES);
            sn_exchanges_push(&exchanges, &part->exchange);
        }
    }
    if (exchanges.first != NULL) {
        status = sn_client_run(redis->client, exchanges);
    }
    for (size_t i = 0; status != SEEN_OK && i < count; i++) {
        streams[i].sector->done = false;
    }
    free(transfers);
    return status;
}

/* ---- Reading ---- */

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    const transfer *part = (transfer *)exchange;
    const sn_key *key = &part->stream->key;
    sn_version version = part->stream->sector->version;
    sn_write(writer, "XRANGE %b %s %s", key->text, key->size,
             sn_stream_id_format(id_of(version, part->first)).text,
             sn_stream_id_format(id_of(version, part->first + part->count - 1)).text);
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *range) {
    const transfer *part = (transfer *)exchange;
    const sector_stream *stream = part->stream;
    sn_sector *sector = stream->sector;
    SN_TRY(sn_stream_expect(stream->redis, &stream->key, "XRANGE", range, SN_ARRAY));
    if (range->size != part->count) {
        sector->done = false;
        return SEEN_OK;
    }
    for (uint32_t i = 0; i < part->count; i++) {
        sn_stream_entry entry;
        SN_TRY(sn_stream_decode_entry(stream->redis, &stream->key, range, i, &entry));
        uint64_t at = piece_at(sector, part->first + i);
        if (entry.size != piece_at(sector, part->first + i + 1) - at) {
            sector->done = false;
            return SEEN_OK;
        }
        memcpy(sector->bytes + at, entry.bytes, entry.size);
    }
    return SEEN_OK;
}

seen_status sn_redis_read_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    static const sn_exchange_ops operations = {encode_read, decode_read};
    sn_redis *redis = sn_redis_of(store);
    sector_stream *streams = new_streams(redis, sectors, count);
    if (streams == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = run_transfers(redis, streams, count, READ_ALL_PIECES, &operations);
    free(streams);
    return status;
}

/* ---- Writing ---- */

/* Only the first piece may create the stream, and the rest must follow it to the same server. A
 * version could otherwise get its trailer although a flush or a failover had taken some pieces. */
static void encode_write(sn_exchange *exchange, sn_writer *writer) {
    transfer *part = (transfer *)exchange;
    sector_stream *stream = part->stream;
    const sn_sector *sector = stream->sector;
    if (part->first == 0) {
        stream->server = exchange->connection;
    }
    part->skipped = !sector->done || exchange->in_doubt ||
                    !sn_same_server(stream->server, exchange->connection);
    if (part->skipped) {
        sn_write_stream_probe(writer, &stream->key);
    } else if (part->first == TRAILER) {
        uint8_t trailer[TRAILER_SIZE];
        sn_put(trailer, 8, sector->size);
        sn_put(trailer + 8, 8, sector->checksum);
        sn_write_stream_add(writer, &stream->key, false, id_of(sector->version, TRAILER), trailer,
                            sizeof trailer);
    } else {
        for (uint32_t piece = part->first; piece < part->first + part->count; piece++) {
            uint64_t at = piece_at(sector, piece);
            sn_write_stream_add(writer, &stream->key, piece == 0, id_of(sector->version, piece),
                                sector->bytes + at, piece_at(sector, piece + 1) - at);
        }
    }
}

static seen_status decode_write(sn_exchange *exchange, const sn_reply *replies) {
    const transfer *part = (transfer *)exchange;
    const sector_stream *stream = part->stream;
    stream->sector->done &= !part->skipped;
    for (uint32_t i = 0; !part->skipped && i < part->count; i++) {
        sn_stream_added added;
        SN_TRY(sn_stream_decode_add(stream->redis, &stream->key, &replies[i], &added));
        stream->sector->done &= added == SN_STREAM_ADDED;
    }
    return SEEN_OK;
}

/* A drop deletes the marks before the sectors. So if the marks are gone after a write, the write
 * may have made streams anew, which nobody else would delete. A stream with an older version is not
 * one of those, and stays, since the marks may only have been lost. */
static seen_status undo_if_dropped(sn_redis *redis, sector_stream *streams, size_t count) {
    sn_record marks;
    sn_marks_key(redis, redis->id, &marks.key);
    SN_TRY(sn_record_read(redis, &marks));
    if (marks.found) {
        return SEEN_OK;
    }
    for (size_t i = 0; i < count; i++) {
        streams[i].sector->done = false;
    }
    for (size_t i = 0; i < count; i++) {
        sn_sector older = *streams[i].sector;
        older.version = version_before(older.version);
        SN_TRY(sn_redis_find_sectors(&redis->store, &older, 1, false));
        if (!older.done) {
            SN_TRY(sn_keys_unlink(redis, &streams[i].key, 1));
        }
    }
    return sn_record_lost(redis, &marks.key);
}

/* The first piece goes alone. Of two workers that write the same version, only one then goes on,
 * where otherwise each could spoil the other's pieces. */
seen_status sn_redis_write_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    static const sn_exchange_ops operations = {encode_write, decode_write};
    sn_redis *redis = sn_redis_of(store);
    sector_stream *streams = new_streams(redis, sectors, count);
    if (streams == NULL) {
        return sn_out_of_memory();
    }
    sn_probe_load(redis->place); /* This finds the replicas that the write must not outrun. */
    seen_status status = SEEN_OK;
    for (extent which = WRITE_FIRST_PIECE; status == SEEN_OK && which <= WRITE_TRAILER; which++) {
        status = run_transfers(redis, streams, count, which, &operations);
    }
    if (status == SEEN_OK) {
        status = undo_if_dropped(redis, streams, count);
    }
    free(streams);
    return status;
}

/* ---- Deleting ---- */

/* On a server that has lost the new version, a trim would delete the sector's only version. So each
 * stream is searched first, and is trimmed only on the server that has shown the new version. */
static seen_status find_and_trim(sn_redis *redis, const sn_sector *sectors, size_t count,
                                 search *searches, sn_stream_trim *trims) {
    enum {
        STEP = 64 /* pieces, which are 4 MiB */
    };
    sn_sector found[SN_SECTORS];
    memcpy(found, sectors, count * sizeof *found);
    SN_TRY(run_searches(redis, searches, found, count, false));
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        if (found[i].done && !sn_version_is_before(found[i].version, sectors[i].version)) {
            trims[i] = (sn_stream_trim){.redis = redis,
                                        .key = searches[i].key,
                                        .keep_from = id_of(sectors[i].version, 0),
                                        .step = STEP,
                                        .server = &searches[i].exchange.connection};
            sn_stream_trim_start(&trims[i], &exchanges);
        }
    }
    return exchanges.first != NULL ? sn_client_run(redis->client, exchanges) : SEEN_OK;
}

seen_status sn_redis_delete_older(sn_store *store, const sn_sector *sectors, size_t count) {
    search *searches = calloc(count + 1, sizeof *searches);
    sn_stream_trim *trims = calloc(count + 1, sizeof *trims);
    seen_status status = searches != NULL && trims != NULL
                             ? find_and_trim(sn_redis_of(store), sectors, count, searches, trims)
                             : sn_out_of_memory();
    free(searches);
    free(trims);
    return status;
}

seen_status sn_delete_sectors(sn_redis *redis, uint64_t id) {
    sn_key *keys = calloc(SN_SECTORS, sizeof *keys);
    if (keys == NULL) {
        return sn_out_of_memory();
    }
    for (uint32_t sector = 0; sector < SN_SECTORS; sector++) {
        sn_sector_key(redis, id, sector, &keys[sector]);
    }
    seen_status status = sn_keys_unlink(redis, keys, SN_SECTORS);
    free(keys);
    return status;
}
