/* Sizes a layer in three steps, and estimates what a layer holds.
 *
 *   1. Choose the shape, which is the size of a block and the number of its lanes.
 *   2. Find the fewest blocks of that shape that keep the error rate at the capacity.
 *   3. Cut those blocks into shards that waste little of Redis's memory.
 *
 * Two filters can be merged only if their geometries are equal. So the same parameters must give
 * the same geometry on every machine and in every release. */
#include "core/sizing.h"

#include <math.h>

#include "core/bytes.h"

/* An allowance is the factor by which a shape may need more bits than a classic filter. A higher
 * allowance admits smaller blocks and fewer lanes, which are faster. At an error rate of 1e-4, this
 * allowance admits 128 bytes and 10 lanes, and the total excess after rounding stays within 15%. */
static const double shape_allowance = 1.11;
/* A layer that is added by growth accepts more lanes, to save memory. */
static const double compact_allowance = 1.09;
/* If that layer is small, it accepts larger blocks too: it loses more to rounding, and it stays in
 * the CPU's cache. */
static const double small_allowance = 1.05;
/* The real rate of a layer with few blocks strays from the expected rate. The layer is sized for
 * this many standard deviations above the expected rate. */
static const double deviations = 4;

enum {
    SMALL_LAYER = 400000,          /* below this capacity, small_allowance applies */
    SINGLE_SHARD_LIMIT = 64 << 10, /* a layer of up to this many bytes is one shard */
    SMALLEST_SHARD_CLASS = 32 << 10,
    SPREAD = 12, /* a larger layer aims at this many shards or more, to spread over a Cluster */
    STRING_OVERHEAD = 10 /* the bytes that Redis adds to a string: a header and a NUL */
};

/* ---- The error rate of a block ---- */

/* Unlike pow(), this uses only multiplication, so it rounds alike with every C library. */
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

/* Returns the mean and the standard deviation of one block's false-positive rate, when blocks hold
 * `load` items on average. The number of items in a block has a Poisson distribution, so this is a
 * weighted sum over every number that is within 12 standard deviations of `load`. */
static block_rate rate_of_block(const sn_geometry *shape, double load) {
    double width = sn_lane_width(shape);
    double reach = 12 * sqrt(load);
    uint64_t first = load > reach ? (uint64_t)(load - reach) : 0;
    uint64_t last = (uint64_t)(load + reach) + 40;
    /* The chances that one given bit of a lane is still clear, and that two given bits are. */
    double one_clear = power(1 - 1 / width, first);
    double two_clear = power(1 - 2 / width, first);
    double weight = 1; /* the Poisson probability of `items`, up to a factor that `total` removes */
    double total = 0;
    double mean = 0;
    double square = 0;
    for (uint64_t items = first; items <= last; items++) {
        /* The expected square of the share of a lane's bits that are set. */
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

/* ---- Choosing a geometry ---- */

double sn_classic_bits(double error_rate) {
    return -log(error_rate) / (M_LN2 * M_LN2);
}

/* Returns the smallest block, and then the fewest lanes, that reach `error_rate` within
 * `allowance`. */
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

/* Returns whether `blocks` blocks hold `capacity` items at an error rate of at most `target`. */
static bool is_enough(const sn_geometry *shape, uint64_t blocks, uint64_t capacity, double target) {
    block_rate rate = rate_of_block(shape, (double)capacity / (double)blocks);
    return rate.mean + deviations * rate.deviation / sqrt((double)blocks) <= target;
}

/* Finds the fewest blocks that are enough, by doubling and then by bisection. */
static uint64_t blocks_needed(const sn_geometry *shape, uint64_t capacity, double error_rate) {
    double target = SN_RATE_MARGIN * error_rate;
    uint64_t too_few = capacity / ((uint64_t)shape->block_size * 8); /* one bit for each item */
    uint64_t enough = too_few + 1;
    while (!is_enough(shape, enough, capacity, target)) {
        too_few = enough;
        enough *= 2;
    }
    while (enough - too_few > 1) {
        uint64_t middle = too_few + (enough - too_few) / 2;
        if (is_enough(shape, middle, capacity, target)) {
            enough = middle;
        } else {
            too_few = middle;
        }
    }
    return enough;
}

/* Redis's allocator rounds each string up to a size class, and has four classes for each doubling.
 * Returns the class below the class `size`. */
static uint64_t previous_class(uint64_t size) {
    return size - ((uint64_t)1 << (61 - __builtin_clzll(size - 1)));
}

/* Sets the number of shards and their blocks, so that there are at least `blocks` blocks in all.
 * Each shard just fills a size class. It takes the largest class that wastes at most 0.5%, or else
 * the best of eight classes. */
static void cut_into_shards(sn_geometry *geometry, uint64_t blocks) {
    uint64_t bytes = blocks * geometry->block_size;
    uint64_t size_class = SN_MAX_SHARD;
    while (size_class > sn_max(bytes / SPREAD, SMALLEST_SHARD_CLASS)) {
        size_class = previous_class(size_class);
    }
    uint64_t best = UINT64_MAX; /* the least memory for the whole layer so far */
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

static sn_geometry size_with_allowance(uint64_t capacity, double error_rate, double allowance) {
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
    return size_with_allowance(capacity, error_rate, shape_allowance);
}

sn_geometry sn_size_compact_layer(uint64_t *capacity, double error_rate) {
    sn_geometry geometry = size_with_allowance(
        *capacity, error_rate, *capacity < SMALL_LAYER ? small_allowance : compact_allowance);
    uint64_t blocks = (uint64_t)geometry.shards * geometry.blocks;
    /* A bisection raises the capacity for as long as the blocks are enough. */
    for (uint64_t more = *capacity / 8; more > *capacity / 4096; more /= 2) {
        bool holds = is_enough(&geometry, blocks, *capacity + more, SN_RATE_MARGIN * error_rate);
        *capacity = sn_min(*capacity + (holds ? more : 0), SEEN_MAX_CAPACITY);
    }
    return geometry;
}

/* ---- Estimating from what a layer holds ---- */

static double total_blocks(const sn_geometry *geometry) {
    return (double)geometry->shards * geometry->blocks;
}

/* Returns the bits of one lane, summed over all blocks. Each item sets one of those bits. */
static double bits_in_each_lane(const sn_geometry *geometry) {
    return total_blocks(geometry) * sn_lane_width(geometry);
}

double sn_error_rate(const sn_geometry *geometry, double items) {
    /* At this load every bit is set. A higher load would only make the sum longer. */
    double saturated = 64.0 * sn_lane_width(geometry);
    return rate_of_block(geometry, fmin(items / total_blocks(geometry), saturated)).mean;
}

double sn_items_from_bits(const sn_geometry *geometry, uint64_t set_bits) {
    double bits = bits_in_each_lane(geometry) * geometry->lanes;
    double clear = fmax(bits - (double)set_bits, 0.5); /* a full layer must not give infinity */
    return log(bits / clear) * bits_in_each_lane(geometry);
}

double sn_fill_from_items(const sn_geometry *geometry, double items) {
    return -expm1(-items / bits_in_each_lane(geometry));
}

/* An item raises the count unless it is a false positive, so each step of the count took
 * 1 / (1 - rate) items. This integrates that in STEPS steps. Below a rate of 1% the difference is
 * ignored. */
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
    /* The rate rises about as the number of items to the power of `lanes`, so its average while the
     * layer filled is the final rate / (lanes + 1). Five standard deviations allow for chance. */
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
    /* Scale the sample up to the whole layer, with a margin of five standard deviations. */
    double bound = (items + 5 * sqrt(items * (1 - share)) + 25 * (1 - share)) / share;
    /* A repair may have emptied some shards, which lowers the sum but makes no room in the other
     * shards. So if chance cannot explain how far the fullest shard is ahead, every shard counts as
     * nearly that full. */
    double fullest = (double)sample->fullest;
    double if_all_as_full = (fullest - 7 * sqrt(fullest) - 7) * shards;
    return (uint64_t)fmin(fmax(bound, if_all_as_full), (double)unknown);
}
