#include "core/sizing.h"

#include <math.h>

#include "core/bytes.h"

/* A shape may cost this much over the classic optimum. Smaller blocks and fewer lanes are faster:
 * at 1e-4 this admits 128 bytes and 10 lanes, and rounding stays within a total of 15%. */
static const double shape_allowance = 1.11;
/* Layers that a filter grows by are worth more lanes. Small ones, which lose more to rounding and
 * stay in the CPU's cache, are worth larger blocks too. */
static const double compact_allowance = 1.09;
static const double small_allowance = 1.05;
/* A filter of few blocks strays from the expected rate; allow this many standard deviations. */
static const double deviations = 4;

enum {
    SMALL_LAYER = 400000,
    SINGLE_SHARD_LIMIT = 64 << 10,
    SMALLEST_SHARD_CLASS = 32 << 10,
    SPREAD = 12, /* the fewest shards of a larger layer, so that it spreads over a Cluster */
    STRING_OVERHEAD = 10 /* Redis's header and terminator */
};

static double power(double base, uint64_t exponent) {
    double result = 1;
    for (; exponent != 0; exponent >>= 1) {
        result *= (exponent & 1) ? base : 1;
        base *= base;
    }
    return result;
}

typedef struct block_rate {
    double mean;
    double deviation;
} block_rate;

/* The false-positive rate of one block, whose number of items is Poisson with mean `load`. */
static block_rate rate_of_block(const sn_geometry *shape, double load) {
    double width = sn_lane_width(shape);
    double reach = 12 * sqrt(load);
    uint64_t first = load > reach ? (uint64_t)(load - reach) : 0;
    uint64_t last = (uint64_t)(load + reach) + 40;
    double one_clear = power(1 - 1 / width, first);
    double two_clear = power(1 - 2 / width, first);
    double weight = 1;
    double total = 0;
    double mean = 0;
    double square = 0;
    for (uint64_t items = first; items <= last; items++) {
        double fill_squared = 1 - 2 * one_clear + (one_clear + (width - 1) * two_clear) / width;
        total += weight;
        mean += weight * power(1 - one_clear, shape->lanes);
        square += weight * power(fill_squared, shape->lanes);
        weight *= load / (double)(items + 1);
        one_clear *= 1 - 1 / width;
        two_clear *= 1 - 2 / width;
    }
    mean /= total;
    return (block_rate){mean, sqrt(fmax(square / total - mean * mean, 0))};
}

double sn_classic_bits(double error_rate) {
    return -log(error_rate) / (M_LN2 * M_LN2);
}

static sn_geometry choose_shape(double error_rate, double allowance) {
    double bits_per_item = allowance * sn_classic_bits(error_rate);
    sn_geometry shape = {0};
    for (shape.block_size = SN_MIN_BLOCK; shape.block_size <= SN_MAX_BLOCK; shape.block_size *= 2) {
        for (shape.lanes = 1; shape.lanes <= SN_MAX_LANES; shape.lanes++) {
            double load = shape.block_size * 8 / bits_per_item;
            if (rate_of_block(&shape, load).mean <= SN_RATE_MARGIN * error_rate) {
                return shape;
            }
        }
    }
    return (sn_geometry){.block_size = SN_MAX_BLOCK, .lanes = SN_MAX_LANES};
}

static bool is_enough(const sn_geometry *shape, uint64_t blocks, uint64_t capacity, double target) {
    block_rate rate = rate_of_block(shape, (double)capacity / (double)blocks);
    return rate.mean + deviations * rate.deviation / sqrt((double)blocks) <= target;
}

static uint64_t blocks_needed(const sn_geometry *shape, uint64_t capacity, double error_rate) {
    double target = SN_RATE_MARGIN * error_rate;
    uint64_t too_few = capacity / ((uint64_t)shape->block_size * 8); /* one bit an item */
    uint64_t enough = too_few + 1;
    while (!is_enough(shape, enough, capacity, target)) {
        too_few = enough;
        enough *= 2;
    }
    while (enough - too_few > 1) {
        uint64_t middle = too_few + (enough - too_few) / 2;
        *(is_enough(shape, middle, capacity, target) ? &enough : &too_few) = middle;
    }
    return enough;
}

/* Allocators hand out four sizes for each doubling; this is the next one down. */
static uint64_t previous_class(uint64_t size) {
    return size - ((uint64_t)1 << (61 - __builtin_clzll(size - 1)));
}

/* Each shard just fills an allocator class: the largest that wastes next to nothing. */
static void cut_into_shards(sn_geometry *geometry, uint64_t blocks) {
    uint64_t bytes = blocks * geometry->block_size;
    uint64_t size_class = SN_MAX_SHARD;
    while (size_class > sn_max(bytes / SPREAD, SMALLEST_SHARD_CLASS)) {
        size_class = previous_class(size_class);
    }
    uint64_t best = UINT64_MAX;
    for (int tries = 0; tries < 8 && best > bytes + bytes / 200; tries++) {
        uint64_t each = (size_class - STRING_OVERHEAD - SN_HEADER_SIZE) / geometry->block_size;
        uint64_t shards = sn_divide_up(blocks, each);
        if (shards * size_class < best) {
            best = shards * size_class;
            geometry->shards = (uint32_t)shards;
            geometry->blocks = (uint32_t)each;
        }
        size_class = previous_class(size_class);
    }
}

static sn_geometry size_within(uint64_t capacity, double error_rate, double allowance) {
    sn_geometry geometry = choose_shape(error_rate, allowance);
    uint64_t blocks = blocks_needed(&geometry, capacity, error_rate);
    if (blocks * geometry.block_size <= SINGLE_SHARD_LIMIT) {
        geometry.shards = 1;
        geometry.blocks = (uint32_t)blocks;
    } else {
        cut_into_shards(&geometry, blocks);
    }
    return geometry;
}

sn_geometry sn_size_layer(uint64_t capacity, double error_rate) {
    return size_within(capacity, error_rate, shape_allowance);
}

sn_geometry sn_size_compact_layer(uint64_t *capacity, double error_rate) {
    sn_geometry geometry = size_within(
        *capacity, error_rate, *capacity < SMALL_LAYER ? small_allowance : compact_allowance);
    uint64_t blocks = (uint64_t)geometry.shards * geometry.blocks;
    for (uint64_t more = *capacity / 8; more > *capacity / 4096; more /= 2) {
        bool holds = is_enough(&geometry, blocks, *capacity + more, SN_RATE_MARGIN * error_rate);
        *capacity = sn_min(*capacity + (holds ? more : 0), SEEN_MAX_CAPACITY);
    }
    return geometry;
}

static double total_blocks(const sn_geometry *geometry) {
    return (double)geometry->shards * geometry->blocks;
}

static double bits_in_each_lane(const sn_geometry *geometry) {
    return total_blocks(geometry) * sn_lane_width(geometry);
}

double sn_error_rate(const sn_geometry *geometry, double items) {
    double saturated = 64.0 * sn_lane_width(geometry);
    return rate_of_block(geometry, fmin(items / total_blocks(geometry), saturated)).mean;
}

double sn_items_from_bits(const sn_geometry *geometry, uint64_t set_bits) {
    double bits = bits_in_each_lane(geometry) * geometry->lanes;
    double clear = fmax(bits - (double)set_bits, 0.5);
    return log(bits / clear) * bits_in_each_lane(geometry);
}

double sn_fill_from_items(const sn_geometry *geometry, double items) {
    return -expm1(-items / bits_in_each_lane(geometry));
}

double sn_items_from_count(const sn_geometry *geometry, uint64_t count) {
    enum {
        STEPS = 16
    };
    if (sn_error_rate(geometry, (double)count) < 0.01) {
        return (double)count;
    }
    double step = (double)count / STEPS;
    double items = 0;
    for (int i = 0; i < STEPS; i++) {
        items += step / fmax(1 - sn_error_rate(geometry, items + step / 2), 0.01);
    }
    return items;
}

uint64_t sn_count_at_capacity(const sn_geometry *geometry, uint64_t capacity) {
    double items = (double)capacity;
    double missed = items * sn_error_rate(geometry, items) / (geometry->lanes + 1);
    return capacity - (uint64_t)fmax(missed - 5 * sqrt(missed), 0);
}

uint64_t sn_count_at_most(const sn_count_sample *sample, uint32_t shards) {
    const uint64_t unknown = UINT64_MAX / 2;
    if (sample->shards == 0) {
        return unknown;
    }
    double share = (double)sample->shards / shards;
    double items = (double)sample->items;
    double bound = (items + 5 * sqrt(items * (1 - share)) + 25 * (1 - share)) / share;
    /* A shard that a repair has emptied leaves no more room in the others. So where chance cannot
     * explain how far the fullest shard is ahead, all count as nearly that full. */
    double fullest = (double)sample->fullest;
    double evened = (fullest - 7 * sqrt(fullest) - 7) * shards;
    return (uint64_t)fmin(fmax(bound, evened), (double)unknown);
}
