/* Keeps the streams as lists whose entries never change, so that a snapshot is a plain copy. */
#include "server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler.h"
#include "truth.h"

enum {
    MAX_REFUSALS = 10,
    RUN_BYTES = 64 << 20
};

typedef struct entry {
    uint64_t number;
    seen_item bytes;
} entry;

/* The part of an array of entries that the log, or the manifest, has. */
typedef struct range {
    size_t first;
    size_t end;
} range;

typedef struct version {
    sn_sector sector; /* its `done` says that it has a trailer */
    const struct version *older;
} version;

typedef struct sector_stream {
    const version *newest;
    sn_version last_added; /* Redis remembers this even once it has been deleted */
    int refusals;          /* since then, of versions in the same term */
} sector_stream;

typedef struct holdings {
    range log;
    range manifest;
    sector_stream sectors[SN_SECTORS];
} holdings;

master masters[MASTERS];
sn_marks stored_marks;
static entry records[MAX_ENTRIES], states[MAX_ENTRIES];
static holdings present, saved;
static unsigned first_master, end_master;
static size_t kept_bytes;

void *keep_for_run(const void *bytes, size_t size) {
    static _Alignas(8) uint8_t memory[RUN_BYTES];
    uint8_t *copy = memory + kept_bytes;
    kept_bytes += (size + 7) / 8 * 8;
    if (kept_bytes > RUN_BYTES) {
        abort();
    }
    return memcpy(copy, bytes, size);
}

void server_reset(unsigned first, unsigned end) {
    memset(masters, 0, sizeof masters);
    stored_marks = (sn_marks){0};
    present = (holdings){0};
    first_master = first;
    end_master = end;
    kept_bytes = 0;
}

unsigned master_of(uint32_t sector) {
    return first_master + sector / 7 % (end_master - first_master);
}

static void copy_holdings(holdings *to, const holdings *from, unsigned number) {
    if (number == 0) {
        to->log = from->log;
        to->manifest = from->manifest;
    }
    for (uint32_t sector = 0; sector < SN_SECTORS; sector++) {
        if (master_of(sector) == number) {
            to->sectors[sector] = from->sectors[sector];
        }
    }
}

void server_save(unsigned number) {
    copy_holdings(&saved, &present, number);
}

void server_roll_back(unsigned number) {
    copy_holdings(&present, &saved, number);
}

/* ---- The log and the manifest ---- */

static void push(entry *entries, range *part, uint64_t number, seen_item bytes) {
    if (part->end == MAX_ENTRIES) {
        abort();
    }
    entries[part->end++] = (entry){number, {keep_for_run(bytes.data, bytes.size), bytes.size}};
}

static void read_entries(const entry *entries, range part, uint32_t most, sn_log_page *page) {
    sn_log_page_empty(page);
    for (size_t i = part.first; i < part.end && page->count < most; i++) {
        (void)sn_log_page_push(page, entries[i].number, entries[i].bytes.data,
                               entries[i].bytes.size);
    }
}

static void trim(const entry *entries, range *part, uint64_t number) {
    while (part->first < part->end && entries[part->first].number < number) {
        part->first++;
    }
}

void server_begin(const sn_log_start *start) {
    push(states, &present.manifest, start->number, start->state);
    push(records, &present.log, start->number, start->record);
}

/* A rollback of the log's own master must not leave the log naming a version that it has taken. */
static void check_named_versions(const sn_position before[SN_GROUPS]) {
    for (uint32_t sector = 0; sector < SN_SECTORS; sector++) {
        sn_position named = true_state.saved[sector % SN_GROUPS];
        const version *found = present.sectors[sector].newest;
        if (named.entry == before[sector % SN_GROUPS].entry || master_of(sector) != 0) {
            continue;
        }
        while (found != NULL && !found->sector.done) {
            found = found->older;
        }
        if (found == NULL || sn_version_is_before(found->sector.version, sn_version_at(named))) {
            violation("the log names a version that sector %u lacks", sector);
        }
    }
}

uint64_t server_append(int handle, seen_item record) {
    sn_position named[SN_GROUPS];
    memcpy(named, true_state.saved, sizeof named);
    uint64_t number = records[present.log.end - 1].number + 1;
    push(records, &present.log, number, record);
    truth_apply(handle, record);
    if (memcmp(named, true_state.saved, sizeof named) != 0) {
        check_named_versions(named);
    }
    return number;
}

void server_read_log(uint64_t from, uint32_t most, sn_log_page *page) {
    range part = present.log;
    part.first = from > part.first + 1 ? from - 1 : part.first; /* entry 1 has the index 0 */
    read_entries(records, part, most, page);
}

void server_read_states(bool newest, uint32_t most, sn_log_page *page) {
    range part = present.manifest;
    part.first = newest && part.first < part.end ? part.end - 1 : part.first;
    read_entries(states, part, most, page);
}

void server_add_state(uint64_t number, seen_item state) {
    if (number > states[present.manifest.end - 1].number) {
        trace("the manifest gets state %" PRIu64, number);
        push(states, &present.manifest, number, state);
    }
}

void server_trim_manifest(uint64_t number) {
    trim(states, &present.manifest, number);
}

void server_trim_log(uint64_t number) {
    trace("the log is trimmed to %" PRIu64, number);
    tally("trims");
    trim(records, &present.log, number);
}

uint64_t server_log_bytes(void) {
    uint64_t bytes = 0;
    for (size_t i = present.log.first; i < present.log.end; i++) {
        bytes += records[i].bytes.size;
    }
    return bytes;
}

/* ---- Sectors ---- */

static bool is_same(sn_version a, sn_version b) {
    return a.term == b.term && a.entry == b.entry;
}

static const version *newest_up_to(const sn_sector *sector) {
    const version *found = present.sectors[sector->index].newest;
    while (found != NULL && sn_version_is_before(sector->version, found->sector.version)) {
        found = found->older;
    }
    return found;
}

bool server_write_pieces(const sn_sector *sector) {
    sector_stream *stream = &present.sectors[sector->index];
    if (!sn_version_is_before(stream->last_added, sector->version)) {
        stream->refusals += stream->last_added.term == sector->version.term;
        if (stream->refusals > MAX_REFUSALS) {
            violation("the workers cannot get past a version of sector %u", sector->index);
        }
        return false;
    }
    version fresh = {*sector, stream->newest};
    fresh.sector.bytes = keep_for_run(sector->bytes, sector->size);
    fresh.sector.done = false;
    *stream = (sector_stream){keep_for_run(&fresh, sizeof fresh), sector->version, 0};
    return true;
}

bool server_write_trailer(const sn_sector *sector) {
    sector_stream *stream = &present.sectors[sector->index];
    if (!is_same(stream->last_added, sector->version) || stream->newest == NULL) {
        return false;
    }
    version whole = *stream->newest;
    whole.sector.done = true;
    stream->newest = keep_for_run(&whole, sizeof whole);
    return true;
}

bool server_find(sn_sector *sector) {
    const version *found = newest_up_to(sector);
    if (found == NULL) {
        return true;
    }
    sector->version = found->sector.version;
    sector->size = found->sector.size;
    sector->checksum = found->sector.checksum;
    sector->done = found->sector.done;
    sector->version.entry -= !sector->done;
    return sector->done;
}

bool server_read_pieces(sn_sector *sector) {
    const version *found = newest_up_to(sector);
    if (found == NULL || !is_same(found->sector.version, sector->version) ||
        found->sector.size != sector->size) {
        return false;
    }
    memcpy(sector->bytes, found->sector.bytes, sector->size);
    return true;
}

void server_delete_older(const sn_sector *sector) {
    const version **link = &present.sectors[sector->index].newest;
    while (*link != NULL && !sn_version_is_before((*link)->sector.version, sector->version)) {
        version *copy = keep_for_run(*link, sizeof **link);
        *link = copy;
        link = &copy->older;
    }
    *link = NULL;
}
