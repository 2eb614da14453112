/* Implements a store's table and its log on the simulated servers; see remote.h. */
#include "remote.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "scheduler.h"
#include "truth.h"
#include "util/error.h"

enum {
    MAX_LATE_RECORDS = 64,
    CLOCK_MAX_AGE_MS = 10000
};

hazards odds;

typedef struct remote {
    sn_store store;
    client *client;
} remote;

/* ---- Records that arrive after their sender has given up on them ---- */

static struct late_record {
    int handle;
    uint64_t restarts;
    seen_item bytes;
} late_records[MAX_LATE_RECORDS];
static size_t late_count;

static void deliver(size_t index) {
    struct late_record record = late_records[index];
    late_records[index] = late_records[--late_count];
    if (record.restarts == masters[0].restarts) {
        trace("a record of handle %d arrives late", record.handle);
        tally("records that arrive late");
        (void)server_append(record.handle, record.bytes);
    }
}

void deliver_late_records(void) {
    while (late_count > 0) {
        deliver(0);
    }
}

/* ---- Exchanges ---- */

/* The steps of a checkpoint, with the names under which their hazards are counted. */
typedef struct step {
    const char *stalls;
    const char *deaths;
    uint64_t risk; /* how many times more likely its hazards are than those of other commands */
} step;

#define STEP(name, risk) (&(const step){"stalls before " name, "deaths before " name, risk})

/* Some commands to one master, which are sent again until their replies come or the call fails. */
typedef struct exchange {
    client *client;
    unsigned master;
    const step *step; /* NULL outside a checkpoint */
    bool gives_up_soon;
    sn_connection_use connection; /* of the present attempt */
    uint64_t restarts;            /* the master's, at that time */
    bool in_doubt;                /* an earlier attempt may have run */
    bool is_done;
    seen_status status;
} exchange;

static exchange exchange_with(sn_store *store, unsigned number, const step *of_checkpoint) {
    return (exchange){.client = ((remote *)store)->client, .master = number, .step = of_checkpoint};
}

static bool happens(const exchange *self, uint64_t chance) {
    return one_in(self->step != NULL ? sn_divide_up(chance, self->step->risk) : chance);
}

/* Lets time pass, and returns false if the connection has broken meanwhile. */
static bool stays_up(exchange *self) {
    client *sender = self->client;
    if (odds.before_command != NULL) {
        odds.before_command();
    }
    if (late_count > 0 && one_in(odds.late_arrival)) {
        deliver(below(late_count));
    }
    bool stalls = happens(self, odds.stall);
    if (stalls) {
        tally(self->step != NULL ? self->step->stalls : "other stalls");
    }
    uint64_t restarts = masters[0].restarts;
    yield_for(stalls ? below(UINT64_C(16) << below(10)) : below(odds.latency_ms + 1));
    if (self->step != NULL && masters[0].restarts != restarts) {
        tally("checkpoints that stall across a rollback");
    }
    if (!sender->is_dead && happens(self, odds.death)) {
        trace("handle %d is killed", sender->handle);
        tally(self->step != NULL ? self->step->deaths : "other deaths");
        sender->is_dead = true;
    }
    if (happens(self, odds.outage)) {
        trace("handle %d is cut off", sender->handle);
        sender->cut_off_until = moment() + below(UINT64_C(16) << below(10)) * MILLISECOND;
    }
    if (!sender->is_dead && moment() > sender->cut_off_until &&
        self->restarts == masters[self->master].restarts && !happens(self, odds.disconnect)) {
        return true;
    }
    sender->connections[self->master].opened_in = 0;
    return false;
}

/* Returns whether to make an attempt, and opens a connection for it if need be. */
static bool should_attempt(exchange *self) {
    client *sender = self->client;
    if (self->is_done) {
        return false;
    }
    if (sender->is_dead || moment() < sender->cut_off_until ||
        (self->in_doubt && (self->gives_up_soon || (odds.stall != 0 && one_in(4))))) {
        yield_for(below(20));
        self->status = sn_fail(SEEN_ERR_UNAVAILABLE, "the connection has broken");
        return false;
    }
    if (sender->connections[self->master].opened_in == 0) {
        sender->connections[self->master].opened_in = ++sender->epoch;
        sender->connections[self->master].restarts = masters[self->master].restarts;
    }
    self->connection = (sn_connection_use){
        (uint16_t)self->master, sender->connections[self->master].opened_in, sender->epoch};
    self->restarts = sender->connections[self->master].restarts;
    return true;
}

/* Returns true each time that the commands reach the master. The caller then runs them, and calls
 * this again. Once it returns false, the exchange has its status. */
static bool arrives(exchange *self) {
    if (self->connection.used_in != 0) {
        self->is_done = stays_up(self);
        self->in_doubt = true;
    }
    while (should_attempt(self)) {
        if (stays_up(self)) {
            return true;
        }
        self->in_doubt = true;
    }
    return false;
}

/* ---- The log and the manifest ---- */

static seen_status begin_log(sn_store *store, const sn_log_start *start, bool replace) {
    (void)store;
    (void)replace;
    server_begin(start);
    return SEEN_OK;
}

/* One attempt at a round trip. Returns false if the connection breaks. */
static bool append_and_read(exchange *self, sn_log_round_trip *trip) {
    int handle = self->client->handle;
    bool appends =
        trip->record != NULL && !self->in_doubt && sn_same_server(trip->server, self->connection);
    seen_item record = {trip->record, trip->record_size};
    trip->outcome = appends ? SN_APPEND_IN_DOUBT : trip->outcome;
    if (!stays_up(self)) {
        if (appends && late_count < MAX_LATE_RECORDS && !one_in(3)) {
            record.data = keep_for_run(record.data, record.size);
            late_records[late_count++] = (struct late_record){handle, self->restarts, record};
        }
        return false;
    }
    trip->number = appends ? server_append(handle, record) : 0;
    bool is_up = !appends || stays_up(self);
    if (is_up) {
        server_read_log(trip->from, trip->most, trip->page);
        trip->marks = stored_marks;
        if (trip->page->count > 0 && trip->page->entries[0].number > trip->from) {
            tally("reads from before the log's start");
        }
        trace("handle %d reads %zu entries from %" PRIu64, handle, trip->page->count, trip->from);
        is_up = stays_up(self);
    }
    if (appends && !is_up) {
        trace("handle %d loses the reply", handle);
        tally("lost replies");
    }
    trip->outcome = appends && is_up ? SN_APPENDED : trip->outcome;
    return is_up;
}

static seen_status make_round_trip(sn_store *store, sn_log_round_trip *trip) {
    exchange self = exchange_with(store, 0, NULL);
    self.gives_up_soon = trip->optional;
    trip->outcome = SN_NOT_APPENDED;
    while (should_attempt(&self)) {
        self.is_done = append_and_read(&self, trip);
        self.in_doubt = true;
    }
    SN_TRY(self.status);
    trip->answered_by = self.connection;
    trip->server_changed = !sn_same_server(trip->server, self.connection);
    return SEEN_OK;
}

static seen_status read_states(sn_store *store, bool newest, uint32_t most, sn_log_page *page) {
    exchange self = exchange_with(store, 0, NULL);
    while (arrives(&self)) {
        server_read_states(newest, most, page);
    }
    return self.status;
}

static seen_status add_state(sn_store *store, sn_log_server server, uint64_t number,
                             seen_item state) {
    exchange self = exchange_with(store, 0, STEP("adding a state", 4));
    while (arrives(&self)) {
        if (sn_same_server(server, self.connection)) {
            server_add_state(number, state);
        }
    }
    return self.status;
}

static seen_status trim(sn_store *store, sn_log_server server, uint64_t number) {
    bool is_skipped = false;
    for (int stream = 0; stream < 2 && !is_skipped; stream++) {
        exchange self = exchange_with(store, 0, STEP("trimming", 16));
        while (arrives(&self)) {
            is_skipped = !sn_same_server(server, self.connection);
            if (!is_skipped) {
                (stream == 0 ? server_trim_manifest : server_trim_log)(number);
            }
        }
        SN_TRY(self.status);
    }
    return SEEN_OK;
}

/* ---- Sectors ---- */

static bool has_any(unsigned number, const sn_sector *sectors, size_t count) {
    bool has = false;
    for (size_t i = 0; i < count; i++) {
        has |= master_of(sectors[i].index) == number;
    }
    return has;
}

/* A search that meets an unfinished version takes a further exchange. */
static seen_status find_sectors(sn_store *store, sn_sector *sectors, size_t count, bool optional) {
    (void)optional;
    bool has_ended[SN_SECTORS] = {0};
    for (size_t i = 0; i < count; i++) {
        sectors[i].done = false;
    }
    for (const bool *first; (first = memchr(has_ended, false, count)) != NULL;) {
        exchange self = exchange_with(store, master_of(sectors[first - has_ended].index), NULL);
        while (arrives(&self)) {
            for (size_t i = 0; i < count; i++) {
                if (!has_ended[i] && master_of(sectors[i].index) == self.master) {
                    has_ended[i] = server_find(&sectors[i]);
                }
            }
        }
        SN_TRY(self.status);
    }
    return SEEN_OK;
}

static seen_status read_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    uint64_t removal = true_state.last_removal.tag;
    yield_for(odds.stall != 0 && one_in(4) ? below(60) : 0); /* sectors may be large */
    for (unsigned number = 0; number < MASTERS; number++) {
        exchange self = exchange_with(store, number, NULL);
        while (has_any(number, sectors, count) && arrives(&self)) {
            for (sn_sector *sector = sectors; sector != sectors + count; sector++) {
                if (master_of(sector->index) == number) {
                    sector->done = server_read_pieces(sector);
                    trace("handle %d reads sector %u, version %u-%" PRIu64 ": %d",
                          self.client->handle, sector->index, sector->version.term,
                          sector->version.entry, sector->done);
                }
            }
        }
        SN_TRY(self.status);
    }
    tally(true_state.last_removal.tag != removal ? "loads that race with a forget" : "other loads");
    return SEEN_OK;
}

/* A trailer goes only to the server that took the pieces, and neither is ever sent twice. */
static seen_status write_part(exchange self, bool is_trailer, sn_log_server *server,
                              sn_sector *sectors, size_t count) {
    while (has_any(self.master, sectors, count) && arrives(&self)) {
        *server = is_trailer ? *server : self.connection;
        for (sn_sector *sector = sectors; sector != sectors + count; sector++) {
            if (master_of(sector->index) == self.master) {
                sector->done = sector->done && !self.in_doubt &&
                               sn_same_server(*server, self.connection) &&
                               (is_trailer ? server_write_trailer : server_write_pieces)(sector);
            }
        }
    }
    return self.status;
}

static seen_status write_sectors(sn_store *store, sn_sector *sectors, size_t count) {
    sn_log_server servers[MASTERS] = {0};
    for (size_t i = 0; i < count; i++) {
        sectors[i].done = true;
    }
    for (unsigned number = 0; number < MASTERS; number++) {
        SN_TRY(write_part(exchange_with(store, number, STEP("writing pieces", 4)), false,
                          &servers[number], sectors, count));
    }
    for (unsigned number = 0; number < MASTERS; number++) {
        SN_TRY(write_part(exchange_with(store, number, STEP("writing trailers", 4)), true,
                          &servers[number], sectors, count));
    }
    bool is_whole = true;
    for (size_t i = 0; i < count; i++) {
        is_whole &= sectors[i].done;
    }
    trace("group %u gets version %u-%" PRIu64 ": %d", sectors->index, sectors->version.term,
          sectors->version.entry, is_whole);
    tally(is_whole ? "groups written" : "groups refused");
    exchange marks = exchange_with(store, 0, STEP("naming a version", 4));
    while (arrives(&marks)) {
    }
    return marks.status;
}

/* A sector is trimmed only on a server that has shown its new version. */
static seen_status delete_older(sn_store *store, const sn_sector *sectors, size_t count) {
    for (unsigned number = 0; number < MASTERS; number++) {
        bool is_there[SN_SECTORS] = {0};
        exchange search = exchange_with(store, number, NULL);
        while (has_any(number, sectors, count) && arrives(&search)) {
            for (size_t i = 0; i < count; i++) {
                sn_sector found = {.index = sectors[i].index, .version = sectors[i].version};
                is_there[i] = master_of(found.index) == number && server_find(&found) &&
                              found.done &&
                              !sn_version_is_before(found.version, sectors[i].version);
            }
        }
        SN_TRY(search.status);
        exchange self = exchange_with(store, number, STEP("deleting versions", 4));
        while (memchr(is_there, true, count) != NULL && arrives(&self)) {
            trace("master %u deletes group %u before version %u-%" PRIu64, number, sectors->index,
                  sectors->version.term, sectors->version.entry);
            for (size_t i = 0; i < count; i++) {
                if (is_there[i] && sn_same_server(search.connection, self.connection) &&
                    !one_in(odds.rough_trim)) {
                    server_delete_older(&sectors[i]);
                }
            }
        }
        SN_TRY(self.status);
    }
    return SEEN_OK;
}

/* ---- The rest of the store ---- */

static seen_status read_marks(sn_store *store, sn_marks *marks) {
    exchange self = exchange_with(store, 0, NULL);
    while (arrives(&self)) {
        *marks = stored_marks;
    }
    return self.status;
}

static seen_status raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    exchange self = exchange_with(store, 0, NULL);
    while (arrives(&self)) {
        stored_marks.at[mark] = sn_max(stored_marks.at[mark], value);
    }
    return self.status;
}

/* A handle asks for the time only now and then, so handles disagree after a change of master. */
static seen_status read_time(sn_store *store, uint64_t *now) {
    exchange self = exchange_with(store, 0, NULL);
    client *asker = self.client;
    if (asker->clock_read_at == 0 ||
        moment() > asker->clock_read_at + CLOCK_MAX_AGE_MS * MILLISECOND) {
        while (arrives(&self)) {
            asker->clock_lag_ms = masters[0].clock_lag_ms;
        }
        SN_TRY(self.status);
        asker->clock_read_at = moment();
    }
    *now = unix_time_at(moment()) - asker->clock_lag_ms;
    return SEEN_OK;
}

static seen_status end_leases(sn_store *store, const sn_lease_request *request) {
    (void)store;
    (void)request;
    return SEEN_OK;
}

static void close_store(sn_store *store) {
    free(store);
}

/* These two are all that a mirror asks of its place's client. */
sn_epoch epoch_of(const sn_client *any) __asm__("__wrap_sn_client_epoch");
const char *path_of(sn_place *place) __asm__("__wrap_sn_place_path");

const char *path_of(sn_place *place) {
    (void)place;
    return "simulated";
}

sn_epoch epoch_of(const sn_client *any) {
    return ((const client *)any)->epoch;
}

sn_stored *remote_open(client *through, const sn_root *root) {
    static const sn_log_ops log = {.begin = begin_log,
                                   .round_trip = make_round_trip,
                                   .read_states = read_states,
                                   .add_state = add_state,
                                   .trim = trim,
                                   .find_sectors = find_sectors,
                                   .read_sectors = read_sectors,
                                   .write_sectors = write_sectors,
                                   .delete_older = delete_older};
    static const sn_store_ops operations = {.close = close_store,
                                            .read_marks = read_marks,
                                            .raise_mark = raise_mark,
                                            .lease = end_leases,
                                            .now = read_time,
                                            .log = &log};
    static char name[] = "the filter";
    remote *store = calloc(1, sizeof *store);
    sn_stored *stored = calloc(1, sizeof *stored);
    if (store == NULL || stored == NULL) {
        abort();
    }
    through->place.client = (sn_client *)through;
    through->location = (sn_location){&through->place, name, false, name};
    store->store.ops = &operations;
    store->store.location = stored->location = &through->location;
    store->client = through;
    stored->store = &store->store;
    stored->root = *root;
    return stored;
}
