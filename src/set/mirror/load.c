/* Loads sectors in steps. Each step finds a version of each of its sectors, and reads them all at
 * once, so that a long link stays full. The log is read between the steps, or the mirror would fall
 * behind it.
 *
 * The version to load is the one that the log names. Another worker may replace that at any time,
 * and in a Cluster its master may have been rolled back. The newest version will then do, if it is
 * newer, or if the log has named it before. */
#include "set/mirror/load.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/log.h"
#include "util/system.h"

enum {
    /* A step is sized to take about this long. */
    STEP_MS = 200,
    MIN_STEP_BYTES = 1 << 20,
    FIRST_STEP_BYTES = 4 << 20,
    MAX_TRIES = 16 /* for one sector, which is replaced each time before it can be read */
};

/* What the steps so far have learned of one sector. */
typedef struct history {
    sn_version ceiling; /* the versions above this are of no use */
    sn_version failed;  /* the version that the last try could not load, or all zeros for none */
    bool named_is_unreadable;
    int tries;
} history;

typedef struct loader {
    sn_mirror *mirror;
    sn_load *load;
    history histories[SN_SECTORS];
    sn_sector step[SN_SECTORS];
    size_t count; /* of the sectors in this step */
    uint8_t *buffer;
} loader;

seen_status sn_lost_sector(const sn_mirror *mirror, unsigned sector) {
    return sn_fail(
        SEEN_ERR_LOST,
        "%s has lost data: sector %u of its checkpoint is missing, damaged or older than "
        "its log; restore a backup, or let `seen doctor --repair` go on without it",
        sn_mirror_name(mirror), sector);
}

/* ---- One step ---- */

static bool is_same_version(sn_version a, sn_version b) {
    return a.term == b.term && a.entry == b.entry;
}

static sn_version named_version(const loader *self, const sn_sector *sector) {
    return sn_version_at(self->mirror->state.saved[sector->index % SN_GROUPS]);
}

/* Finds the version of each sector that the log names, or else the newest that is not damaged. */
static seen_status find_versions(loader *self) {
    sn_mirror *mirror = self->mirror;
    for (sn_sector *sector = self->step; sector != self->step + self->count; sector++) {
        const history *past = &self->histories[sector->index];
        sn_version named = named_version(self, sector);
        bool skips_named = past->named_is_unreadable || sn_version_is_before(past->ceiling, named);
        sector->version = skips_named ? past->ceiling : named;
    }
    SN_TRY(mirror->log->find_sectors(mirror->store, self->step, self->count, false));
    size_t others = 0; /* they move to the front */
    for (size_t i = 0; i < self->count; i++) {
        sn_sector sector = self->step[i];
        if (!sector.done || !is_same_version(sector.version, named_version(self, &sector))) {
            sector.version = self->histories[sector.index].ceiling;
            self->step[i] = self->step[others];
            self->step[others++] = sector;
        }
    }
    return others > 0 ? mirror->log->find_sectors(mirror->store, self->step, others, false)
                      : SEEN_OK;
}

static seen_status install(loader *self, unsigned sector, seen_item bytes) {
    sn_mirror *mirror = self->mirror;
    sn_begin_change(mirror);
    seen_status status = sn_contents_load(mirror->contents, sector, bytes, self->load->adopted);
    mirror->changes++;
    if (status != SEEN_OK && status != SEEN_ERR_FORMAT) {
        sn_discard_contents(mirror);
    }
    sn_end_change(mirror);
    return status;
}

/* For a sector that has no version which would do. A search can miss a version that is just being
 * replaced, and a rollback of the log may be the cause. So the sector is lost only if that happens
 * again, after the log has been verified. */
static seen_status handle_missing(loader *self, unsigned sector) {
    history *past = &self->histories[sector];
    self->mirror->must_verify = true;
    if (past->tries++ < 2) {
        return SEEN_OK;
    }
    if (!self->load->may_be_lost[sector]) {
        return sn_lost_sector(self->mirror, sector);
    }
    self->load->was_lost[sector] = true;
    return install(self, sector, (seen_item){0});
}

static void pass_over(loader *self, const sn_sector *sector) {
    self->histories[sector->index].ceiling =
        (sn_version){sector->version.term, sector->version.entry - 1};
}

/* For a version that could not be loaded. It has been replaced meanwhile, unless the next try finds
 * it again. Then it is damaged. */
static seen_status handle_unreadable(loader *self, const sn_sector *sector) {
    history *past = &self->histories[sector->index];
    if (is_same_version(past->failed, sector->version)) {
        /* A trim may have left only the end of the named version, so newer ones come first. */
        if (!past->named_is_unreadable &&
            is_same_version(sector->version, named_version(self, sector))) {
            past->named_is_unreadable = true;
        } else {
            pass_over(self, sector);
        }
    }
    past->failed = sector->version;
    return past->tries++ < MAX_TRIES
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNAVAILABLE, "%s changes faster than this worker can load it",
                         sn_mirror_name(self->mirror));
}

/* A sector that has been rolled back may have a version from a log that was itself rolled back
 * earlier. That lacks changes of the present log, however high its number is. */
static bool may_be_of_lost_log(const loader *self, const sn_sector *sector) {
    return sn_version_is_before(sector->version, named_version(self, sector)) &&
           !sn_was_named(self->mirror->contents, sector);
}

/* Keeps in the step only the sectors that have a version to read, and gives each its room. */
static seen_status keep_readable(loader *self) {
    size_t kept = 0;
    uint64_t size = 0;
    for (size_t i = 0; i < self->count; i++) {
        sn_sector sector = self->step[i];
        bool suffices =
            sector.done && sn_version_suffices(sector.version, self->mirror->contents->start);
        if (suffices && may_be_of_lost_log(self, &sector)) {
            pass_over(self, &sector);
        } else if (suffices || (sector.done && self->load->may_be_lost[sector.index])) {
            self->step[kept++] = sector;
            size += sn_min(sector.size, UINT64_MAX / SN_SECTORS);
        } else {
            SN_TRY(handle_missing(self, sector.index));
        }
    }
    self->count = kept;
    sn_scratch_give(&self->mirror->load_space, self->buffer);
    self->buffer = sn_scratch_take(&self->mirror->load_space, size, 1);
    if (self->buffer == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0, at = 0; i < kept; at += self->step[i++].size) {
        self->step[i].bytes = self->buffer + at;
    }
    return SEEN_OK;
}

/* The log's start is never later than a version that the log names. If the contents' start is, then
 * the trim that they relied on has been rolled back, though their position has not. */
static seen_status check_start(sn_mirror *mirror) {
    const sn_log_state *state = &mirror->state;
    return state->saved[sn_oldest_group(state)].entry < mirror->contents->start.entry
               ? sn_log_leave(mirror, SN_SUSPECT)
               : SEEN_OK;
}

static seen_status take_step(loader *self) {
    sn_mirror *mirror = self->mirror;
    sn_load *load = self->load;
    SN_TRY(check_start(mirror));
    SN_TRY(find_versions(self));
    SN_TRY(keep_readable(self));
    SN_TRY(self->count > 0 ? mirror->log->read_sectors(mirror->store, self->step, self->count)
                           : SEEN_OK);
    for (const sn_sector *sector = self->step; sector != self->step + self->count; sector++) {
        if (sn_version_is_before(load->newest, sector->version)) {
            load->newest = sector->version;
        }
        seen_status status = SEEN_ERR_FORMAT;
        if (sector->done && sn_checksum(sector->bytes, sector->size) == sector->checksum) {
            status = install(self, sector->index, (seen_item){sector->bytes, sector->size});
        }
        SN_TRY(status == SEEN_ERR_FORMAT ? handle_unreadable(self, sector) : status);
        load->was_lost[sector->index] =
            status == SEEN_OK && !sn_version_suffices(sector->version, mirror->contents->start);
    }
    return SEEN_OK;
}

static bool has_unnamed_version(const loader *self) {
    bool has = false;
    for (const sn_sector *sector = self->step; sector != self->step + self->count; sector++) {
        has |= sector->done && sn_version_is_before(named_version(self, sector), sector->version);
    }
    return has;
}

/* A version that the log does not name is a stray, unless its record has only not been read yet. */
static seen_status read_log_after_step(loader *self) {
    SN_TRY(sn_log_read(self->mirror));
    if (has_unnamed_version(self)) {
        sn_begin_change(self->mirror);
        self->mirror->contents->has_stray = self->mirror->contents->must_recount = true;
        sn_end_change(self->mirror);
    }
    return SEEN_OK;
}

/* ---- From step to step ---- */

static size_t count_unloaded(const sn_contents *contents, const bool wanted[SN_SECTORS]) {
    size_t count = 0;
    for (size_t sector = 0; sector < SN_SECTORS; sector++) {
        count += wanted[sector] && !contents->is_loaded[sector];
    }
    return count;
}

static uint64_t step_size(const sn_mirror *mirror) {
    return mirror->load_bytes != 0 ? mirror->load_bytes : FIRST_STEP_BYTES;
}

/* Sectors differ little in size, so that of one stands for all. */
static uint64_t sector_size(const sn_mirror *mirror) {
    return sn_tables_size(&mirror->state.tables, 0) / SN_SECTORS + 1;
}

static size_t sectors_per_step(const sn_mirror *mirror) {
    return sn_max(step_size(mirror) / sector_size(mirror), 1);
}

static void choose_step(loader *self) {
    size_t most = sectors_per_step(self->mirror);
    self->count = 0;
    for (uint32_t sector = 0; sector < SN_SECTORS && self->count < most; sector++) {
        if (self->load->wanted[sector] && !self->mirror->contents->is_loaded[sector]) {
            self->step[self->count++] = (sn_sector){.index = sector};
        }
    }
}

/* The buffer for a step stays a small part of the mirror's memory. */
static void adapt_step_size(sn_mirror *mirror, uint64_t step_bytes, uint64_t took_ms) {
    uint64_t most = sn_max(sn_tables_size(&mirror->state.tables, 0) / 16, 12 << 20);
    if (took_ms > STEP_MS) {
        mirror->load_bytes = sn_max(step_size(mirror) * 3 / 4, MIN_STEP_BYTES);
    } else if (2 * step_bytes > step_size(mirror)) {
        mirror->load_bytes = sn_min(step_size(mirror) * 3 / 2, most);
    }
}

static seen_status check_memory_for(const sn_mirror *mirror, size_t sectors) {
    uint64_t bytes = sectors * sector_size(mirror);
    return bytes > FIRST_STEP_BYTES ? sn_check_memory(mirror, bytes + bytes / 4) : SEEN_OK;
}

static seen_status take_steps(loader *self) {
    sn_mirror *mirror = self->mirror;
    const sn_load *load = self->load;
    while (count_unloaded(mirror->contents, load->wanted) > 0) {
        uint64_t began = sn_steady_ms();
        choose_step(self);
        SN_TRY(take_step(self));
        uint64_t took_ms = sn_steady_ms() - began;
        adapt_step_size(mirror, self->count * sector_size(mirror), took_ms);
        bool goes_on = count_unloaded(mirror->contents, load->wanted) > 0;
        if (load->adopted == NULL && (goes_on || has_unnamed_version(self))) {
            SN_TRY(read_log_after_step(self));
        }
    }
    return SEEN_OK;
}

seen_status sn_load_sectors(sn_mirror *mirror, sn_load *load) {
    size_t count = count_unloaded(mirror->contents, load->wanted);
    if (count == 0) {
        return SEEN_OK;
    }
    SN_TRY(check_memory_for(mirror, count));
    loader *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    self->mirror = mirror;
    self->load = load;
    for (size_t sector = 0; sector < SN_SECTORS; sector++) {
        self->histories[sector].ceiling = SN_NEWEST_VERSION;
    }
    seen_status status = take_steps(self);
    sn_scratch_give(&mirror->load_space, self->buffer);
    if (mirror->contents == NULL || mirror->contents->loaded_count == SN_SECTORS) {
        sn_scratch_free(&mirror->load_space);
    }
    free(self);
    return status;
}

seen_status sn_load_group(sn_mirror *mirror, unsigned group) {
    sn_load load = {0};
    for (unsigned sector = group; sector < SN_SECTORS; sector += SN_GROUPS) {
        load.wanted[sector] = true;
    }
    return sn_load_sectors(mirror, &load);
}

static uint64_t unloaded_base_bytes(const sn_mirror *mirror) {
    return mirror->base != NULL ? sn_base_unloaded_bytes(mirror->base) : 0;
}

uint64_t sn_unloaded_bytes(const sn_mirror *mirror, bool with_base) {
    return (SN_SECTORS - mirror->contents->loaded_count) * sector_size(mirror) +
           (with_base ? unloaded_base_bytes(mirror) : 0);
}

seen_status sn_load_more(sn_mirror *mirror, bool with_base) {
    const sn_contents *contents = mirror->contents;
    if (contents->loaded_count == SN_SECTORS) {
        return with_base && mirror->base != NULL
                   ? sn_base_load_more(mirror->base, (uint64_t)4 * FIRST_STEP_BYTES)
                   : SEEN_OK;
    }
    SN_TRY(check_memory_for(mirror, SN_SECTORS - contents->loaded_count));
    sn_load load = {0};
    size_t left = sectors_per_step(mirror);
    for (size_t sector = 0; sector < SN_SECTORS && left > 0; sector++) {
        load.wanted[sector] = !contents->is_loaded[sector];
        left -= load.wanted[sector];
    }
    return sn_load_sectors(mirror, &load);
}

bool sn_is_loaded(const sn_mirror *mirror) {
    return mirror->contents != NULL && mirror->contents->loaded_count == SN_SECTORS &&
           unloaded_base_bytes(mirror) == 0;
}
