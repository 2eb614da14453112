/* libseen: a Bloom filter that many threads, processes and hosts share.
 *
 * One string addresses a filter: a path, ":memory:", or a Redis URL with the filter's name as its
 * fragment, such as "redis://host:6379#crawl". Parameters are stored with the filter.
 *
 * Threads   Any number may use one handle at once. Only seen_close needs it to itself.
 * fork      In the child an inherited handle refuses every call but seen_close. Open a new one.
 * Lifetimes No pointer that you pass is kept after the call returns.
 * Errors    Calls return a status, and seen_last_error names the cause. The library never prints,
 *           exits, aborts or changes a signal's disposition.
 * Structs   Those that start with `size` may gain fields at their end. Set it to their sizeof, and
 *           leave zero in any field for its default.
 */
#ifndef SEEN_H
#define SEEN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define SEEN_API __attribute__((visibility("default")))
#else
#define SEEN_API
#endif

/* The library's version, such as "1.0.0". */
SEEN_API const char *seen_version(void);

/* ---- Errors ---- */

typedef enum seen_status {
    SEEN_OK = 0,
    SEEN_ERR_ARGUMENT = 1,     /* a bad address, option or argument */
    SEEN_ERR_NOT_FOUND = 2,    /* no filter at this address */
    SEEN_ERR_EXISTS = 3,       /* something is there, and replacing it was not asked for */
    SEEN_ERR_MISMATCH = 4,     /* an option or another filter contradicts the stored parameters */
    SEEN_ERR_LOST = 5,         /* part of the filter is gone, or it was dropped or replaced */
    SEEN_ERR_FORMAT = 6,       /* not a filter, a damaged one, or one of a newer format */
    SEEN_ERR_UNAVAILABLE = 7,  /* no usable answer in time; the one error that waiting may cure */
    SEEN_ERR_DENIED = 8,       /* a password, certificate, ACL or file permission was refused */
    SEEN_ERR_FULL = 9,         /* the disk, the server's memory or max_size has no room */
    SEEN_ERR_UNSUPPORTED = 10, /* this server, proxy or layout cannot do that */
    SEEN_ERR_IO = 11,          /* any other failure of the system or the server */
    SEEN_ERR_MEMORY = 12,      /* this process is out of memory */
    SEEN_ERR_CANCELLED = 13    /* a progress callback asked to stop */
} seen_status;

/* Why this thread's last failed call failed: one line, free of passwords and control characters.
 * It stays valid until the thread's next call. */
SEEN_API const char *seen_last_error(void);

/* ---- Opening ---- */

typedef struct seen_filter seen_filter;

typedef enum seen_type {
    SEEN_TYPE_DEFAULT = 0, /* the stored type; text for a new filter */
    SEEN_TYPE_TEXT = 1,    /* any bytes */
    SEEN_TYPE_INFOHASH = 2 /* 20 raw bytes, or any spelling that seen_parse_infohash takes */
} seen_type;

enum {
    SEEN_CREATE = 1,    /* create the filter if it is missing */
    SEEN_READ_ONLY = 2, /* only check and inspect; needs no write permission */
    SEEN_GROW = 4       /* add layers as it fills; implied by a window, and by no capacity */
};

typedef struct seen_options {
    uint32_t size; /* sizeof(seen_options) */
    uint32_t flags;

    /* Stored at creation. One that is set must match an existing filter, and so must SEEN_GROW. */
    uint64_t capacity;  /* 1 to 10^12 items, or items per window; default 10^6, growing */
    double error_rate;  /* 0.5 to 10^-9; default 0.0001 */
    uint64_t window_ms; /* 1 s or more; an item is new again after 1 to 1.5 windows */
    uint64_t max_size;  /* the bytes that growth may reach; default no bound */
    uint32_t type;      /* a seen_type */

    /* For this handle alone. */
    uint32_t timeout_ms;    /* the longest wait for a lock, or for a server's next answer; 10 s */
    uint64_t wait_replicas; /* acknowledge an add only once this many Redis replicas have it */
    const char *password;   /* for a URL with none; default $SEEN_PASSWORD, then $REDISCLI_AUTH */
    const char *fallback;   /* the address of an older filter, whose items count as seen */
} seen_options;

/* Opens the filter at `address`. `options` may be NULL. Many callers may create one filter at once.
 * With SEEN_CREATE it checks every shard, and a filter that is partly lost is an error. */
SEEN_API seen_status seen_open(const char *address, const seen_options *options,
                               seen_filter **filter);

/* Frees the handle, which may be NULL. Every acknowledged add is already in the store. */
SEEN_API void seen_close(seen_filter *filter);

/* ---- Items ---- */

typedef struct seen_item {
    const void *data;
    size_t size;
} seen_item;

/* One answer for each item. The calls below fill in every answer even when they fail, and the
 * answers given still hold. Later versions add no values to an existing call. */
typedef uint8_t seen_answer;
enum {
    SEEN_SKIPPED = 0, /* the call failed before it changed this item: ask again */
    SEEN_NEW = 1,     /* not met before; from an add or a claim, it is yours alone */
    SEEN_OLD = 2,     /* met before, or a false positive */
    SEEN_INVALID = 3, /* no infohash, or for the Java layout no UTF-8; the call still succeeds */
    SEEN_UNKNOWN = 4, /* a reply was lost: a later SEEN_OLD may be this very add */
    SEEN_BUSY = 5,    /* leases: not yours, because another holds it or it is cooling down */
    SEEN_YOURS = 6    /* leases: it was yours, and is now extended or released */
};

/* Records the items, answering as if one by one. Also ends their leases.
 * Large batches are much faster on Redis; one needs about 48 bytes an item, which the
 * handle keeps until a much smaller one. */
SEEN_API seen_status seen_add(seen_filter *filter, const seen_item *items, size_t count,
                              seen_answer *answers);

/* Answers as seen_add would, and records nothing. */
SEEN_API seen_status seen_check(seen_filter *filter, const seen_item *items, size_t count,
                                seen_answer *answers);

/* The same, for one item. */
SEEN_API seen_status seen_add_one(seen_filter *filter, const void *data, size_t size,
                                  seen_answer *answer);
SEEN_API seen_status seen_check_one(seen_filter *filter, const void *data, size_t size,
                                    seen_answer *answer);

/* Reads 40 or 64 hex digits, 32 base32 digits, a btih or btmh URN, or a magnet link. On
 * SEEN_ERR_ARGUMENT, seen_last_error gives the reason. */
SEEN_API seen_status seen_parse_infohash(const char *text, size_t size, uint8_t infohash[20]);

/* ---- Leases: claim an item, do the work, and add it only on success ---- */

/* Leases the unseen items that no one else holds, for `lease_ms`, and answers SEEN_NEW for those.
 * Claiming again extends: that answers SEEN_YOURS on the handle that made the claim, and SEEN_NEW,
 * once, on another handle with the same `owner`. A NULL `owner` is a name unique to the handle. */
SEEN_API seen_status seen_claim(seen_filter *filter, const seen_item *items, size_t count,
                                const char *owner, uint64_t lease_ms, seen_answer *answers);

/* Hands back the items that `owner` holds (SEEN_YOURS), and leaves the rest (SEEN_BUSY). No one can
 * claim a released item for `cooldown_ms`. */
SEEN_API seen_status seen_release(seen_filter *filter, const seen_item *items, size_t count,
                                  const char *owner, uint64_t cooldown_ms, seen_answer *answers);

/* ---- Inspection ---- */

typedef enum seen_detail {
    SEEN_DETAIL_CACHED = 0, /* what the handle knows: no I/O, so fit to call after each batch */
    SEEN_DETAIL_COUNTS = 1, /* also `items` and `path`: reads each shard's header */
    SEEN_DETAIL_FILL = 2    /* also `fill` and `current_error_rate`: counts every bit */
} seen_detail;

enum {
    SEEN_INFO_GROWS = 1,        /* it adds layers as it fills */
    SEEN_INFO_CREATED = 2,      /* opening this handle created it */
    SEEN_INFO_OVER_CAPACITY = 4 /* it holds more than its capacity, so the error rate is higher */
};

typedef struct seen_info {
    uint32_t size; /* sizeof(seen_info) */
    uint32_t flags;
    uint64_t capacity;
    double error_rate;
    uint64_t window_ms;
    uint64_t max_size;
    uint32_t type;
    uint32_t layers;
    uint64_t shards;
    uint64_t bytes; /* of all shards */
    uint64_t items; /* an estimate after a merge, or past capacity */
    double fill;    /* the share of bits that are set */
    double current_error_rate;
    uint64_t expires_ms; /* one layer of a windowed filter: the Unix time when it is forgotten */
    /* How batches reach the bits: "file", "memory", "plain", "bulk", "module", "mixed" or "java".
     */
    const char *path; /* static */
    uint64_t id; /* differs once the filter is replaced; 0 for a plan, and for the Java layout */
} seen_info;

/* Describes one live layer, oldest first. Its capacity and error rate are the layer's own. */
typedef void (*seen_layer_fn)(void *context, const seen_info *layer);

/* Describes the filter. `each_layer` may be NULL. */
SEEN_API seen_status seen_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                                  seen_layer_fn each_layer, void *context);

/* Describes the filter that `options` would create, as it would be at its capacity. */
SEEN_API seen_status seen_plan(const seen_options *options, seen_info *info);

typedef enum seen_severity {
    SEEN_FINE = 0,
    SEEN_RISK = 1,  /* nothing is lost yet, or it could not be checked */
    SEEN_BROKEN = 2 /* the filter does not work until this is mended */
} seen_severity;

/* `topic` is a fixed word, such as "shards" or "eviction"; `message` says what to change. */
typedef void (*seen_finding_fn)(void *context, seen_severity severity, const char *topic,
                                const char *message);

/* Checks every shard, and the settings that could lose data. With `repair`, puts lost shards back
 * as empty ones, whose items are then new again. Findings are not failures of the call. */
SEEN_API seen_status seen_doctor(seen_filter *filter, int repair, seen_finding_fn report,
                                 void *context);

/* Calls `each_name`, in order, for the filters on a Redis server or Cluster. */
typedef void (*seen_name_fn)(void *context, const char *name);
SEEN_API seen_status seen_list(const char *address, const seen_options *options,
                               seen_name_fn each_name, void *context);

/* Reads the fields of a Redis hash, or the members of a set or sorted set, a page at a time and
 * without blocking its server: the way to import one. The key is the URL's fragment. An item may
 * come twice. A nonzero return from `each_page` cancels. */
typedef int (*seen_page_fn)(void *context, const seen_item *items, size_t count);
SEEN_API seen_status seen_scan(const char *address, const seen_options *options,
                               seen_page_fn each_page, void *context);

/* ---- Whole filters ---- */

/* Forgets every item, while workers carry on. The guarantees cover adds begun after it returns. */
SEEN_API seen_status seen_clear(seen_filter *filter);

/* Deletes the filter, or what is left of it. Never deletes a file or key that is not a filter's. */
SEEN_API seen_status seen_drop(const char *address, const seen_options *options);

/* Reports long work, and may be NULL. `total` is 0 if unknown. A nonzero return cancels. */
typedef int (*seen_progress_fn)(void *context, uint64_t done, uint64_t total);

/* Copies `from`, with all that was acknowledged before the call, to the address `to`, which opens
 * only once the copy is whole and verified. An existing filter stays unless `overwrite` is set.
 * `options` apply to `to`; a max_size there replaces the source's. Progress is in bytes. */
SEEN_API seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options,
                               int overwrite, seen_progress_fn progress, void *context);

/* Adds all of `from` to `into`, which workers may be writing. Their parameters must be equal. One
 * that would overfill a layer is SEEN_ERR_FULL, and changes nothing, unless `force` is set. */
SEEN_API seen_status seen_merge(seen_filter *from, seen_filter *into, int force,
                                seen_progress_fn progress, void *context);

#ifdef __cplusplus
}
#endif

#endif
