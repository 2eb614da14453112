/* Chooses the width and the limit of each table; see sizing.h.
 *
 * A table takes about w - log2(n) + 2 bits for each item, and takes memory only as it fills. So a
 * table that is planned for 16 times too many items wastes only 4 bits for each. */
#include "set/mirror/sizing.h"

#include <math.h>

#include "core/bytes.h"
#include "core/schedule.h"

/* A filter that expects to grow plans its first table for this many items. At an error rate of
 * 0.0001, that is about the most that 46 bits allow. */
static const uint64_t items_with_no_count = 6000000000;

/* No table takes more than this share of the error rate that is left. The rest is for later tables,
 * and for the Bloom layers of a copy that is not mirrored. */
static const double first_share = 0.92;
static const double later_share = 0.5;

const sn_table_info *sn_find_table(const sn_tables *tables, uint64_t id) {
    for (size_t i = 0; i < tables->count; i++) {
        if (tables->each[i].id == id) {
            return &tables->each[i];
        }
    }
    return NULL;
}

const sn_table_info *sn_table_like(const sn_tables *tables, const sn_table_info *like) {
    for (size_t i = tables->count; i-- > 0;) {
        if (tables->each[i].generation == like->generation &&
            tables->each[i].width == like->width) {
            return &tables->each[i];
        }
    }
    return NULL;
}

/* ---- Sizes and error rates ---- */

double sn_table_error_rate(const sn_table_info *table) {
    return ldexp((double)table->items, -(int)table->width);
}

double sn_tables_error_rate(const sn_tables *tables, uint64_t generation) {
    double sum = 0;
    for (size_t i = 0; i < tables->count; i++) {
        if (tables->each[i].generation == generation) {
            sum += sn_table_error_rate(&tables->each[i]);
        }
    }
    return sum;
}

uint64_t sn_tables_size(const sn_tables *tables, uint64_t first_live) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < tables->count; i++) {
        if (tables->each[i].generation >= first_live) {
            bytes += sn_table_stored_size((unsigned)tables->each[i].width, tables->each[i].items);
        }
    }
    return bytes;
}

double sn_generation_budget(const sn_root *root) {
    return root->error_rate / (root->window_ms != 0 ? SN_LIVE_GENERATIONS : 1);
}

uint64_t sn_first_live(const sn_root *root, uint64_t now) {
    uint64_t generation = sn_generation_at(root, now);
    while (generation > 0 && now < sn_generation_expiry(root, generation - 1)) {
        generation--;
    }
    return generation;
}

/* ---- New tables ---- */

/* The error rate that the base and the other tables leave for `table`. A forced merge, or a base
 * that an earlier release overfilled, may have left none. The filter then still takes new items, at
 * a rate that adds little. */
static double error_rate_left(const sn_root *root, sn_usage usage, const sn_table_info *table) {
    double budget = sn_generation_budget(root);
    double left = budget - usage.base_error_rate + sn_table_error_rate(table) -
                  sn_tables_error_rate(usage.tables, table->generation);
    return left > 0 ? left : budget / 100;
}

static uint64_t items_within_rate(uint64_t width, double error_rate) {
    return (uint64_t)ldexp(error_rate, (int)width);
}

/* The most items, up to the table's limit, with which the filter stays within its max size. */
static uint64_t items_within_size(const sn_root *root, sn_usage usage, const sn_table_info *table) {
    if (root->max_size == 0) {
        return table->limit;
    }
    unsigned width = (unsigned)table->width;
    uint64_t others = usage.base_bytes + sn_tables_size(usage.tables, usage.first_live) -
                      sn_table_stored_size(width, table->items);
    uint64_t room = root->max_size - sn_min(others, root->max_size);
    uint64_t fits = 0;
    uint64_t too_many = sn_min(table->limit, 1000 * SEEN_MAX_CAPACITY) + 1;
    while (fits + 1 < too_many) {
        uint64_t middle = fits + (too_many - fits) / 2;
        *(sn_table_stored_size(width, middle) <= room ? &fits : &too_many) = middle;
    }
    return fits;
}

uint64_t sn_fitting_limit(const sn_root *root, sn_usage usage, const sn_table_info *table) {
    double error_rate = first_share * error_rate_left(root, usage, table);
    return sn_min(items_within_rate(table->width, error_rate),
                  items_within_size(root, usage, table));
}

static uint64_t items_in_generation(const sn_tables *tables, uint64_t generation) {
    uint64_t items = 0;
    for (size_t i = 0; i < tables->count; i++) {
        items += tables->each[i].generation == generation ? tables->each[i].items : 0;
    }
    return items;
}

/* How many items the first table of a generation is planned for. */
static double first_plan(const sn_root *root, sn_usage usage, uint64_t generation) {
    double capacity = (double)root->capacity;
    if (root->window_ms != 0) {
        /* A generation gets two fifths of a window's items, if they come at an even pace. */
        return fmax(capacity / 2, 2 * (double)items_in_generation(usage.tables, generation - 1));
    }
    if (!root->grows) {
        /* A base may have had the capacity already, and nothing says how many more will come. */
        return usage.base_bytes != 0 ? 4 * capacity : capacity;
    }
    double most = fmax(4 * capacity, (double)items_with_no_count);
    double least_bits = 2 - log2(root->error_rate); /* for each item */
    return root->max_size != 0 ? fmin(most, 8 * (double)root->max_size / least_bits) : most;
}

sn_table_info sn_next_table(const sn_root *root, sn_usage usage, uint64_t generation) {
    sn_table_info next = {.generation = generation, .width = SN_MIN_WIDTH};
    double held = (double)items_in_generation(usage.tables, generation);
    double planned = fmax(first_plan(root, usage, generation), 16 * held);
    double error_rate =
        (held > 0 ? later_share : first_share) * error_rate_left(root, usage, &next);
    while (next.width < SN_MAX_WIDTH && ldexp(error_rate, (int)next.width) < planned) {
        next.width++;
    }
    next.limit = items_within_rate(next.width, error_rate);
    next.limit = items_within_size(root, usage, &next);
    return next;
}

sn_table_info sn_first_table(const sn_root *root) {
    static const sn_tables none;
    return sn_next_table(root, (sn_usage){.tables = &none}, 0);
}

double sn_most_fingerprints(const sn_root *root) {
    return ldexp(first_share * sn_generation_budget(root), SN_MAX_WIDTH);
}

uint64_t sn_fill_tables(const sn_root *root, sn_tables *tables, sn_usage usage, uint64_t generation,
                        uint64_t items) {
    uint64_t placed = 0;
    while (placed < items) {
        const sn_table_info *open = sn_open_table(tables);
        if (open == NULL || open->generation < generation || sn_room_in(open) == 0) {
            sn_table_info next = sn_next_table(root, usage, generation);
            if (next.limit == 0 || tables->count == SN_MAX_TABLES) {
                break;
            }
            tables->each[tables->count++] = next;
        }
        sn_table_info *last = &tables->each[tables->count - 1];
        uint64_t taken = sn_min(sn_room_in(last), items - placed);
        last->items += taken;
        placed += taken;
    }
    return placed;
}

/* ---- The log ---- */

/* A checkpoint writes the whole filter once for each length of the log, so a longer log would spare
 * work, and a shorter log memory. A sector's key takes some 4 KiB in Redis however small it is, so
 * all of them would take more than a short log does. */
sn_log_policy sn_log_policy_for(uint64_t bytes) {
    return (sn_log_policy){
        .length = sn_max(bytes / 14, 1 << 20), .recent_length = 8 << 20, .recent_ms = 30000};
}
