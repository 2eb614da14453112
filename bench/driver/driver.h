/* The benchmark's driver: it feeds the same items to seen or to a peer, and times the calls. */
#ifndef SEEN_BENCH_DRIVER_H
#define SEEN_BENCH_DRIVER_H

#include <seen.h>

#include <stdbool.h>

enum {
    ITEM_SIZE = 40, /* an infohash in hex */
    MOST_THREADS = 64
};

typedef enum operation {
    OP_ADD,
    OP_CHECK,
    OP_CLAIM,
    OP_COUNT
} operation;

/* Handles one batch, and returns how many of its items were new. */
typedef size_t (*batch_fn)(void *handle, const seen_item *items, size_t count);

typedef struct footprint {
    uint64_t bytes;
    uint32_t layers;
} footprint;

/* One way to remember items. Its functions end the process when they fail. */
typedef struct subject {
    const char *name;
    void *(*open)(const char *address, const seen_options *options);
    void (*close)(void *handle);
    batch_fn operations[OP_COUNT];
    footprint (*measure)(void *handle); /* NULL where the server knows better */
    bool shared;                        /* threads may use one handle at once */
} subject;

extern const subject libseen_subject, libbloom_subject, touch_subject, redisbloom_subject,
    hash_subject, bits_subject, bitfield_subject, mariadb_subject;

/* Items are numbered. A stream counts up from `first`, but for the given share of its places,
 * which hold one of the items numbered below `known`. With `zipf` they repeat an earlier place of
 * the stream instead, by a Zipf law over its age, and only the ages beyond its start are those
 * known. */
typedef struct stream {
    uint64_t first;
    uint64_t known;
    uint64_t repeat_percent;
    bool zipf;
} stream;

bool is_repeat(const stream *source, uint64_t place);
void write_item(const stream *source, uint64_t place, char text[ITEM_SIZE]);

/* A run takes the `count` places from `begin` on, or ends with the first batch past `limit_ms`. */
typedef struct run {
    batch_fn call;
    stream source;
    uint64_t begin;
    uint64_t count;
    uint64_t batch;
    uint64_t limit_ms;
    /* Unless `item_ns` is 0, the first item waits until `due_ns`, and each other so much longer. */
    uint64_t due_ns;
    uint64_t item_ns;
} run;

typedef struct timing {
    uint64_t items;
    uint64_t fresh;        /* of those, how many were truly new */
    uint64_t reported_new; /* and how many the subject called new */
    uint64_t started_ns;   /* by a clock that all processes share */
    uint64_t elapsed_ns;
    uint64_t longest_ns; /* of one batch, or of as many small ones as hold 100 items */
} timing;

/* Each thread has one of `handles`, and takes an equal share of the run. This calls `when_ready`
 * once the items are made, and starts the clock when that returns. */
timing time_run(const run *plan, void *const *handles, size_t threads, void (*when_ready)(void));

/* A network between two loopback ports. */
typedef struct route {
    uint16_t port;
    uint16_t target;
    uint64_t delay_us;         /* by which each reply is held back */
    uint64_t bytes_per_second; /* in each direction, for all connections together; 0 for no limit */
    const char *meter;         /* a file of 8 bytes, which counts the bytes of the replies */
} route;

/* Passes connections on from `port` to `target`. */
_Noreturn void relay(const route *way);

uint64_t now_ns(void);
void sleep_until(uint64_t due_ns);

_Noreturn void die(const char *what, const char *why);

/* Zeroed memory, or the end of the process. */
void *allocate(size_t count, size_t size);

#endif
