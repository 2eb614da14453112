/* libseen: a Bloom filter that many threads, processes and hosts share.
 *
 * One string addresses a filter: a path, ":memory:", or a Redis URL with the filter's name as its
 * fragment, such as "redis://host:6379#crawl". Parameters are stored with the filter.
 *
 * Threads   Any number may use one handle or place at once. Only closing it needs it alone.
 *           Give each a stack of 256 KiB or more. A mirrored filter's handle starts a thread of its
 *           own at its first call on items.
 * fork      In the child an inherited handle or place can only be closed. Open a new one.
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

/* The bytes that this process may still take, by its host, its cgroup and its ulimits: what a
 * mirror must fit in, and a guide to the size of batches. */
SEEN_API uint64_t seen_spare_memory(void);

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
    SEEN_CREATE = 1,    /* create the filter if it is missing, as ":memory:" always is */
    SEEN_READ_ONLY = 2, /* only check and inspect; needs no write permission */
    /* Expect growth, and leave more of the error rate for it; implied by a window, and by no
     * capacity. Any other filter is smaller within its capacity, and larger far beyond it. */
    SEEN_GROW = 4,
    /* For the place: a server that has timed out is not waited for again. Its items are skipped at
     * once, but for a brief try now and then, and the other servers' items get their answers. */
    SEEN_FAIL_FAST = 8,
    /* Stored at creation. The filter keeps fingerprints of its items, and not Bloom bits. Each
     * handle has them all in its own memory, and the store only puts the changes in order. That is
     * smaller and several times as fast, needs no capacity, and allows seen_forget. */
    SEEN_MIRRORED = 16,
    /* For the place: an item that an add, a claim or even a check finds in the fallback is recorded
     * in the filter too. Its answer is SEEN_OLD, whether or not that write succeeds. */
    SEEN_PROMOTE = 32
};

/* For wait_replicas: every replica that is known to be up, and at least one. */
#define SEEN_ALL_REPLICAS UINT64_MAX

#define SEEN_MAX_CAPACITY 1000000000000
#define SEEN_MIN_ERROR_RATE 1e-9
#define SEEN_MAX_ERROR_RATE 0.5
#define SEEN_MAX_EXPANSION 32768

typedef struct seen_options {
    uint32_t size; /* sizeof(seen_options) */
    uint32_t flags;

    /* Stored at creation. One that is set must match an existing filter, and so must the flags. */
    uint64_t capacity;  /* 1 to 10^12 items, or items per window; default 10^6, growing */
    double error_rate;  /* 0.5 to 10^-9; default 0.0001 */
    uint64_t window_ms; /* 1 s or more; an item is new again after 1 to 1.5 windows */
    uint64_t max_size;  /* the bytes that growth may reach, and then adds fail; no bound */
    uint32_t type;      /* a seen_type */

    /* For the place, and so for each filter that is opened in it. */
    uint32_t timeout_ms;    /* the longest wait for a lock, or for a server's next answer; 10 s */
    uint64_t wait_replicas; /* acknowledge an add only once this many Redis replicas have it */
    const char *password;   /* for a URL with none; default $SEEN_PASSWORD, then $REDISCLI_AUTH */
    const char *fallback;   /* an older filter, whose items count as seen; see Fallbacks below */

    /* Stored at creation, and implies SEEN_GROW: each layer takes so many times the items of the
     * last. By default the steps are smaller, which takes the least memory. */
    uint64_t expansion;
} seen_options;

/* Opens the filter at `address`, in a place of its own. `options` may be NULL. Many callers may
 * create one filter at once. With SEEN_CREATE it checks every shard, and a filter that is partly
 * lost is an error. */
SEEN_API seen_status seen_open(const char *address, const seen_options *options,
                               seen_filter **filter);

/* Frees the handle, which may be NULL. Every acknowledged add is already in the store. A mirrored
 * filter's handle first does its share of the checkpoints that are due. */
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

/* Makes the items of a mirrored filter new again, for every worker by the time it returns, which
 * takes 100 ms. It answers as seen_check would have just before. Any other item that has the same
 * fingerprint is forgotten too, which happens about as often as a false positive.
 *
 * Bloom bits cannot be forgotten. An item that they have, in the filter's base or in its fallback,
 * stays seen and gets SEEN_BUSY. The call then fails with SEEN_ERR_UNSUPPORTED, once the other
 * items are forgotten. For a filter that is not mirrored, it fails so even with no items. */
SEEN_API seen_status seen_forget(seen_filter *filter, const seen_item *items, size_t count,
                                 seen_answer *answers);

/* Reads 40 or 64 hex digits, perhaps as 0x.., \x.. or X'..'; base32; base64; a btih or btmh URN; or
 * a magnet link. On SEEN_ERR_ARGUMENT, seen_last_error gives the reason. */
SEEN_API seen_status seen_parse_infohash(const char *text, size_t size, uint8_t infohash[20]);

/* ---- Leases: claim an item, do the work, and add it only on success ---- */

/* Leases the unseen items that no one else holds, for `lease_ms`, and answers SEEN_NEW for those.
 * Claiming again extends: that answers SEEN_YOURS on the handle that made the claim, and SEEN_NEW,
 * once, on another handle with the same `owner`. A NULL `owner` is a name unique to the handle.
 * An item whose task is running in the queue is SEEN_BUSY, and the queue holds back a claimed item.
 */
SEEN_API seen_status seen_claim(seen_filter *filter, const seen_item *items, size_t count,
                                const char *owner, uint64_t lease_ms, seen_answer *answers);

/* Hands back the items that `owner` holds (SEEN_YOURS), and leaves the rest (SEEN_BUSY). No one can
 * claim a released item for `cooldown_ms`. */
SEEN_API seen_status seen_release(seen_filter *filter, const seen_item *items, size_t count,
                                  const char *owner, uint64_t cooldown_ms, seen_answer *answers);

/* ---- The queue: offer an unseen item, and it is handed out until it is done or given up ---- */

#define SEEN_MAX_PAYLOAD 262144 /* bytes, and as many for the item */
#define SEEN_MAX_ATTEMPTS 10000
#define SEEN_NO_BOUND UINT64_MAX /* for max_waiting */

typedef enum seen_order {
    /* The highest priority comes first, and then what has been due for longest. A full queue
     * refuses new items. This is the default. */
    SEEN_OLDEST = 1,
    /* What was offered lately and often comes first. A full queue drops its coldest waiting entry,
     * and an entry that was given up rests for a day before an offer starts it afresh. */
    SEEN_HOTTEST = 2
} seen_order;

enum {
    SEEN_FORCE = 1,   /* for seen_offer: queue the item even if it is seen, resting or running */
    SEEN_GIVE_UP = 2, /* for seen_fail: make no further attempt */
    /* For seen_offer: leave an entry that the item has already as it is, even one that was given
     * up. So the first offer's payload and priority hold, and no sighting is counted. */
    SEEN_IF_ABSENT = 4
};

/* The options of a call on the queue. NULL stands for all zeros. */
typedef struct seen_terms {
    uint32_t size; /* sizeof(seen_terms) */

    /* These five are the queue's policy. A field that is zero leaves the call to the value that is
     * stored with the queue. Only seen_set_queue_policy reads `order`. */
    uint32_t attempts;   /* after which an entry is given up; default 5 */
    uint64_t backoff_ms; /* after the first failure; it doubles, and gains up to a quarter; 1 min */
    uint64_t lease_ms;   /* after which a task that was not extended is handed out again; 5 min */
    uint64_t max_waiting; /* the unfinished entries that the queue may hold; default 10^6 */
    uint32_t order;       /* a seen_order */

    uint32_t flags;
    /* For seen_offer. Higher comes first, and an entry keeps the highest that it was offered with.
     * Under SEEN_HOTTEST, each step counts as much as twice the sightings. */
    int32_t priority;
    /* For seen_offer: a new entry is due only after this time. For seen_fail: the entry is due
     * again after this time, instead of after the back-off. */
    uint64_t delay_ms;
    const char *reason; /* for seen_fail; the entry keeps its first 255 bytes */
    /* For seen_take: names the worker whose death would end these tasks. 0 is the calling process.
     * Only a program that takes tasks on behalf of others needs to set it. */
    uint64_t worker;
} seen_terms;

/* Stores those fields of the policy that are not zero. Every worker goes by them from its next
 * call. A change of order ranks the waiting entries anew, and a lower bound drops nothing yet. */
SEEN_API seen_status seen_set_queue_policy(seen_filter *filter, const seen_terms *policy);

/* Gives the stored policy, as this handle's last call on the queue found it. It does no I/O, so it
 * can follow each seen_take or seen_extend, to learn how long the leases last. */
SEEN_API seen_status seen_get_queue_policy(seen_filter *filter, seen_terms *policy);

/* Queues the unseen items, and never waits for room. `payloads` has one for each; NULL means the
 * items themselves. An entry keeps its last four distinct payloads, as far as they fit in 512 KiB.
 * Answers SEEN_NEW for a new entry, SEEN_BUSY if there was one, SEEN_OLD for a seen item, and
 * SEEN_INVALID also for one that is too long. A full queue is SEEN_ERR_FULL, and the items that it
 * refused are SEEN_SKIPPED.
 *
 * The handle keeps its recent offers, and makes them again if it finds that Redis has been rolled
 * back; seen_counters tells of that. An offer of no items looks for a rollback at once. */
SEEN_API seen_status seen_offer(seen_filter *filter, const seen_item *items,
                                const seen_item *payloads, size_t count, const seen_terms *terms,
                                seen_answer *answers);

/* One attempt at an entry. The calls that end it need only `item` and `token`. */
typedef struct seen_task {
    seen_item item;    /* as it was offered with this payload; both are followed by a NUL */
    seen_item payload; /* the newest that has not been tried, or else the newest */
    uint64_t token;    /* proves that the task is yours */
    uint32_t attempt;  /* from 1 */
    uint32_t sightings;
} seen_task;

/* Takes up to `most` entries that are due, in the queue's order on each server, and never waits for
 * one. `*tasks` is one block, to be freed with free(); it may hold tasks even if the call fails.
 * It has fewer tasks rather than much more than 8 MiB of items and payloads.
 *
 * A lease that runs out counts no attempt, since another task may have killed the worker. After the
 * second time, the entry is handed out only as a worker's sole task, and then it does count. So a
 * worker may get nothing, although entries are due, until it has ended the tasks that it holds. */
SEEN_API seen_status seen_take(seen_filter *filter, size_t most, const seen_terms *terms,
                               seen_task **tasks, size_t *count);

/* Each answers SEEN_YOURS, or SEEN_BUSY if the task's lease has passed on. seen_extend renews the
 * lease, seen_fail counts the attempt, and seen_put_back makes the entry due without counting it.
 * To fail a task a second time changes nothing, and answers as the first time. */
SEEN_API seen_status seen_extend(seen_filter *filter, const seen_task *tasks, size_t count,
                                 const seen_terms *terms, seen_answer *answers);
SEEN_API seen_status seen_fail(seen_filter *filter, const seen_task *tasks, size_t count,
                               const seen_terms *terms, seen_answer *answers);
SEEN_API seen_status seen_put_back(seen_filter *filter, const seen_task *tasks, size_t count,
                                   seen_answer *answers);

/* Adds the items, answering as seen_add does, and removes their entries, whoever holds them. Where
 * the filter has no room, it answers SEEN_YOURS: the queue keeps the item as done, and a later
 * seen_take records it. An entry that was forced after the task was taken stays. */
SEEN_API seen_status seen_done(seen_filter *filter, const seen_task *tasks, size_t count,
                               seen_answer *answers);

typedef struct seen_queue_info {
    uint32_t size;    /* sizeof(seen_queue_info) */
    uint64_t waiting; /* due, or with a lease that has run out */
    uint64_t delayed;
    uint64_t running;
    uint64_t given_up;   /* how often an entry has been, since the last clear */
    uint64_t unrecorded; /* done, and waiting for room in the filter */
    /* How long the oldest waiting entry has been due. Under SEEN_HOTTEST, that is the coldest. */
    uint64_t oldest_ms;

    /* What all workers together have done since the last clear. */
    uint64_t offered; /* offers that made an entry, or found one */
    uint64_t refused; /* offers that found the queue full */
    uint64_t dropped; /* entries that made way for hotter ones */
    uint64_t done;
    uint64_t failed; /* attempts */

    uint64_t idle_ms; /* since a worker last asked for a task, or else since the queue was made */
    uint64_t bytes;   /* of Redis's memory, or of disk; 0 if unknown */
} seen_queue_info;

/* `each_page`, which may be NULL, gets a payload of each of the last 10,000 entries that were given
 * up, oldest first. A nonzero return cancels. */
typedef int (*seen_page_fn)(void *context, const seen_item *items, size_t count);
SEEN_API seen_status seen_inspect_queue(seen_filter *filter, seen_queue_info *info,
                                        seen_page_fn each_page, void *context);

/* The states of an entry, as seen_queue_info counts them. Each is a bit. */
enum {
    SEEN_WAITING = 1,
    SEEN_DELAYED = 2,
    SEEN_RUNNING = 4,
    SEEN_GIVEN_UP = 8,
    SEEN_UNRECORDED = 16,
    SEEN_ANY_STATE = 31
};

typedef struct seen_entry {
    seen_item item;
    const seen_item *payloads; /* newest first */
    size_t payload_count;      /* 1 to 4 */
    const char *reason;        /* of the last failure, or else empty; it may hold any bytes */
    uint64_t time_ms; /* the Unix time when it is due, its lease ends, or it was given up or done */
    uint32_t state;
    uint32_t attempts; /* with the attempt that is running */
    uint32_t sightings;
    int32_t priority;
} seen_entry;

/* The next three work on the entries that are in one of `states`. If `items` is not NULL, they work
 * only on the entries of those items. Workers may carry on meanwhile, and an entry that changes its
 * state then may be missed, or be met twice. */

/* Gives the entries state by state, and those that wait in the order in which each server would
 * hand them out. An entry is valid only during the callback. A nonzero return cancels. */
typedef int (*seen_entry_fn)(void *context, const seen_entry *entry);
SEEN_API seen_status seen_list_entries(seen_filter *filter, uint32_t states, const seen_item *items,
                                       size_t count, seen_entry_fn each_entry, void *context);

/* Makes the delayed and the given-up entries among them due now. A given-up entry gets all its
 * attempts again. `changed`, which may be NULL, gets their number, even if the call fails. */
SEEN_API seen_status seen_retry_entries(seen_filter *filter, uint32_t states,
                                        const seen_item *items, size_t count, uint64_t *changed);

/* Deletes the entries without recording their items. `changed` is as above. */
SEEN_API seen_status seen_remove_entries(seen_filter *filter, uint32_t states,
                                         const seen_item *items, size_t count, uint64_t *changed);

/* ---- Inspection ---- */

typedef enum seen_detail {
    SEEN_DETAIL_CACHED = 0, /* what the handle knows: no I/O, so fit to call after each batch */
    SEEN_DETAIL_COUNTS = 1, /* also `items`, `path` and an estimate of the load: reads headers */
    SEEN_DETAIL_FILL = 2    /* measures `fill` and `current_error_rate`: counts every bit */
} seen_detail;

enum {
    SEEN_INFO_GROWS = 1,   /* it was made to grow, as by SEEN_GROW */
    SEEN_INFO_CREATED = 2, /* opening this handle created it */
    /* It was filled past its capacity without growing, so its error rate is higher: a Java key, or
     * a fixed filter that release 1.1 or earlier wrote, or that a merge was forced into. */
    SEEN_INFO_OVER_CAPACITY = 4,
    SEEN_INFO_ROLLED_BACK = 8, /* this handle has met items that the store has since forgotten */
    SEEN_INFO_MIRRORED = 16,   /* each handle that answers for items takes `worker_bytes` */
    /* An item that this handle has answered with SEEN_UNKNOWN gets its true answer when asked
     * again. */
    SEEN_INFO_SETTLES = 32,
    SEEN_INFO_FALLBACK = 64 /* this handle's last call on items used a fallback, given or stored */
};

typedef struct seen_info {
    uint32_t size; /* sizeof(seen_info) */
    uint32_t flags;
    uint64_t capacity;
    double error_rate;
    uint64_t window_ms;
    uint64_t max_size;
    uint32_t type;
    uint32_t layers; /* in a mirrored filter, each table of fingerprints counts as one */
    uint64_t shards;
    uint64_t bytes; /* of all shards, or of the fingerprints as they are stored */
    uint64_t items; /* an estimate after a merge, or past capacity */
    double fill;    /* the share of bits that are set, or of the tables' room that is taken */
    /* For the Java layout a lower bound. For RedisBloom's, rates and `fill` may be NaN: unknown. */
    double current_error_rate;
    uint64_t expires_ms; /* one layer of a windowed filter: the Unix time when it is forgotten */
    /* How batches reach the bits: "file", "memory", "plain", "bulk", "module", "mixed", "mirror",
     * "java" or "redisbloom". */
    const char *path; /* static */
    uint64_t id; /* differs once the filter is replaced; 0 for a plan, and for a foreign layout */
    /* How often this handle has found the store gone back, as to an older snapshot or a replica
     * that lagged. It goes on working. The forgotten items are new again, unless it is mirrored and
     * may write: then it has put them back. */
    uint64_t rollbacks;
    uint64_t expansion;
    /* With more than SEEN_DETAIL_CACHED, and in a plan: at about so many items it adds a layer of
     * so many bytes. The bytes are 0 where it has no room to grow. Both are 0 for a mirrored
     * filter, which takes memory as it fills. */
    uint64_t next_step_items;
    uint64_t next_step_bytes;
    uint64_t log_bytes; /* what a mirrored filter takes in its store beside `bytes`; likewise */
    uint64_t promoted;  /* this handle's answers of SEEN_OLD that only the fallback knew */
    /* With more than SEEN_DETAIL_CACHED: at about so many items it cannot grow, for its max_size
     * or for want of room in its store. 0 if no bound is in sight. */
    uint64_t max_items;
    const char *name;      /* on its server, or its file's path; it lasts as long as the handle */
    uint64_t worker_bytes; /* about the memory that a whole mirror takes; 0 if not mirrored */
} seen_info;

/* Describes one live layer, oldest first. Its capacity and error rate are the layer's own. */
typedef void (*seen_layer_fn)(void *context, const seen_info *layer);

/* Describes the filter. `each_layer` may be NULL, and is not called for RedisBloom's layout. */
SEEN_API seen_status seen_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                                  seen_layer_fn each_layer, void *context);

/* Describes the filter that `options` would create, as it would be at its capacity. */
SEEN_API seen_status seen_plan(const seen_options *options, seen_info *info);

/* The same once it has taken `items`, or so many in each window. SEEN_ERR_FULL if max_size would
 * not let it. */
SEEN_API seen_status seen_plan_items(const seen_options *options, uint64_t items, seen_info *info);

typedef enum seen_severity {
    SEEN_FINE = 0,
    SEEN_RISK = 1,  /* nothing is lost yet, or it could not be checked */
    SEEN_BROKEN = 2 /* the filter does not work until this is mended */
} seen_severity;

/* `topic` is a fixed word, such as "shards" or "eviction"; `message` says what to change. */
typedef void (*seen_finding_fn)(void *context, seen_severity severity, const char *topic,
                                const char *message);

/* Checks every shard, the queue, and the settings that could lose data. With `repair`, puts lost
 * shards back as empty ones, whose items are then new again, and rebuilds the queue from what is
 * left of it. Findings are not failures of the call. */
SEEN_API seen_status seen_doctor(seen_filter *filter, int repair, seen_finding_fn report,
                                 void *context);

/* Calls `each_name`, in order, for the filters on a Redis server or Cluster. */
typedef void (*seen_name_fn)(void *context, const char *name);
SEEN_API seen_status seen_list(const char *address, const seen_options *options,
                               seen_name_fn each_name, void *context);

/* Reads the fields of a Redis hash, or the members of a set or sorted set, a page at a time and
 * without blocking its server: the way to import one. The key is the URL's fragment. An item may
 * come twice. A nonzero return from `each_page` cancels. */
SEEN_API seen_status seen_scan(const char *address, const seen_options *options,
                               seen_page_fn each_page, void *context);

/* ---- Whole filters ---- */

/* Forgets every item, any growth and the queue's entries, while workers carry on. The guarantees
 * cover adds begun after it returns. */
SEEN_API seen_status seen_clear(seen_filter *filter);

/* Deletes the filter, or what is left of it. Never deletes a file or key that is not a filter's. */
SEEN_API seen_status seen_drop(const char *address, const seen_options *options);

/* Reports long work, and may be NULL. `total` is 0 if unknown. A nonzero return cancels. */
typedef int (*seen_progress_fn)(void *context, uint64_t done, uint64_t total);

/* Copies `from` and its queue, with all that was acknowledged before the call, to the address `to`,
 * which opens only once the copy is whole and verified. An existing filter stays unless `overwrite`
 * is set. `options` apply to `to`; a max_size there replaces the source's, and the copy is mirrored
 * with SEEN_MIRRORED, or if it is a file and `from` is mirrored. Progress is in bytes. */
SEEN_API seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options,
                               int overwrite, seen_progress_fn progress, void *context);

/* Adds all of `from` to `into`, which workers may be writing. Their parameters must be equal, but
 * fingerprints merge into a mirrored filter of any capacity and error rate. A merge that would
 * overfill a layer is SEEN_ERR_FULL, and changes nothing, unless `force` is set. */
SEEN_API seen_status seen_merge(seen_filter *from, seen_filter *into, int force,
                                seen_progress_fn progress, void *context);

/* Loads all of a mirrored filter now, and not each part when it is needed. Progress is in bytes.
 * For any other filter it does nothing. */
SEEN_API seen_status seen_load(seen_filter *filter, seen_progress_fn progress, void *context);

/* After SEEN_ERR_LOST: writes what the handle's mirror holds to the address `to`, as a filter that
 * seen_copy can restore. SEEN_ERR_NOT_FOUND unless the mirror is wholly loaded. */
SEEN_API seen_status seen_save_mirror(seen_filter *filter, const char *to);

/* ---- Fallbacks: older filters whose items count as seen ----
 *
 * Creating a filter with options.fallback, or the first add, claim or offer with it, stores that
 * address with the filter, without credentials. A handle that names no fallback then uses the
 * stored one if it is in the same folder, or on the same server or Cluster. If it is elsewhere,
 * calls on items fail with SEEN_ERR_MISMATCH until the handle is opened with it. A copy keeps the
 * stored fallback, and merging that fallback into the filter removes it. */

/* Copies the address of the stored fallback, cut to fit. It is empty if there is none.
 * Unless `error_rate` is NULL, it also counts the bits of the fallbacks that the handle uses, for
 * the rate that they add to the filter's, as seen_info gives it. */
SEEN_API seen_status seen_get_fallback(seen_filter *filter, char *address, size_t size,
                                       double *error_rate);

/* The items that only the stored fallback knows are then new again, except to handles that were
 * opened with it. The fallback itself stays as it is. */
SEEN_API seen_status seen_remove_fallback(seen_filter *filter);

/* ---- Places: a server, a Cluster or a folder, whose filters share its connections ---- */

typedef struct seen_place seen_place;

/* `address` is a Redis URL, a folder, or any filter's address. This only checks it and the options:
 * connections are made when a call needs them. */
SEEN_API seen_status seen_connect(const char *address, const seen_options *options,
                                  seen_place **place);

/* `place` may be NULL. Its open filters go on working, and the last of them frees it. */
SEEN_API void seen_disconnect(seen_place *place);

/* As seen_open and seen_drop. `name` is not percent-coded; NULL means the filter that the place's
 * own address names. In a folder, the filter is the file NAME.seen, escaped so that it lies there,
 * and a symbolic link is refused. In Redis, where the filter is missing and a RedisBloom filter
 * that is not its fallback has `name`, opening is SEEN_ERR_FORMAT and creates nothing. */
SEEN_API seen_status seen_open_in(seen_place *place, const char *name, size_t size,
                                  const seen_options *options, seen_filter **filter);
SEEN_API seen_status seen_drop_in(seen_place *place, const char *name, size_t size);

/* A read-only handle, to be closed, on the fallback of the filter `name`; NULL if it has none. The
 * name matters only if the fallback's address has layout=redisbloom and no #name. Each filter that
 * is opened by name then falls back on the one of that name, if there is one, and with a NULL name
 * this call only checks the server.
 * A fallback is kept open, so after this call has succeeded, no filter is "not found" for want of
 * one. A later call checks it, and if it was replaced, opens its successor for filters opened from
 * then. */
SEEN_API seen_status seen_open_fallback(seen_place *place, const char *name, size_t size,
                                        seen_filter **fallback);

enum {
    SEEN_PLACE_REDIS = 1,  /* its filters are on servers, and not in files */
    SEEN_PLACE_MEMORY = 2, /* a filter there ends with its handle */
    SEEN_PLACE_NAMED = 4,  /* its URL has a #name */
    SEEN_PLACE_FOREIGN = 8 /* its filters have another program's layout, such as layout=java */
};

typedef struct seen_place_info {
    uint32_t size; /* sizeof(seen_place_info) */
    uint32_t flags;
    uint32_t timeout_ms;
    uint32_t masters;  /* 0 unless asked for, and outside Redis */
    uint32_t replicas; /* the most that one master has; known only with wait_replicas */
} seen_place_info;

/* With more than SEEN_DETAIL_CACHED, it logs in and finds the masters, unless it has done so. */
SEEN_API seen_status seen_describe(seen_place *place, seen_detail detail, seen_place_info *info);

/* Fails unless every master answers now, or the folder is there; the fallback's too. */
SEEN_API seen_status seen_ping(seen_place *place);

/* Gives `each_page` the names of the place's filters, in order, as seen_open_in takes them. In a
 * folder, those are all the files that it could open. A nonzero return cancels. */
SEEN_API seen_status seen_list_in(seen_place *place, seen_page_fn each_page, void *context);

/* Copies `text`, cut to fit, without the credentials and options of a URL, even a malformed one. */
SEEN_API void seen_show_address(const char *text, char *shown, size_t size);

/* ---- For bindings: flat batches, and errors that belong to the call and not to its thread ---- */

/* After a failure, what seen_last_error would say. A pointer to one may be NULL. */
typedef struct seen_error {
    char message[512];
} seen_error;

/* Each stands for the call of that name. */
typedef enum seen_verb {
    SEEN_VERB_ADD = 1,
    SEEN_VERB_CHECK = 2,
    SEEN_VERB_CLAIM = 3,
    SEEN_VERB_RELEASE = 4,
    SEEN_VERB_OFFER = 5,
    SEEN_VERB_EXTEND = 6,
    SEEN_VERB_FAIL = 7,
    SEEN_VERB_PUT_BACK = 8,
    SEEN_VERB_DONE = 9,
    SEEN_VERB_FORGET = 10
} seen_verb;

/* A verb ignores the fields that its call does not take. */
typedef struct seen_batch {
    uint32_t size; /* sizeof(seen_batch) */
    uint32_t verb; /* a seen_verb */
    size_t count;
    const void *items;
    const uint64_t *offsets; /* count + 1 of them: item i ends where item i + 1 starts */
    const void *payloads;
    const uint64_t *payload_offsets; /* likewise; NULL means the items themselves */
    const uint64_t *tokens;          /* of the tasks, one for each item */
    const seen_terms *terms;
    const char *owner;
    uint64_t duration_ms; /* the lease of a claim, or the cooldown of a release */
} seen_batch;

/* Makes the verb's call. Unlike that, it fails for an item that is SEEN_INVALID: once the others
 * have their answers, with SEEN_ERR_ARGUMENT and the reason. */
SEEN_API seen_status seen_ask(seen_filter *filter, const seen_batch *batch, seen_answer *answers,
                              seen_error *error);

/* As the calls without _r. */
SEEN_API seen_status seen_open_r(const char *address, const seen_options *options,
                                 seen_filter **filter, seen_error *error);
SEEN_API seen_status seen_take_r(seen_filter *filter, size_t most, const seen_terms *terms,
                                 seen_task **tasks, size_t *count, seen_error *error);
SEEN_API seen_status seen_inspect_r(seen_filter *filter, seen_detail detail, seen_info *info,
                                    seen_error *error);
SEEN_API seen_status seen_inspect_queue_r(seen_filter *filter, seen_queue_info *info,
                                          seen_error *error);

/* ---- Counters: what the calls on items and tasks have done. They do no I/O ---- */

typedef struct seen_counters {
    uint32_t size; /* sizeof(seen_counters) */
    uint64_t calls;
    uint64_t failed_calls;
    uint64_t answers[16][8]; /* by seen_verb, and then by seen_answer */
    uint64_t tasks_taken;

    /* Element i has the calls that took up to 2^i microseconds, and more than half that; the last
     * has all the longer ones too. Where a thread makes over 100,000 small calls a second, a sample
     * stands for them, so the total may differ from `calls`. */
    uint64_t latency[26];
    uint64_t total_ns; /* of the same calls */

    /* Requests to Redis, by path. */
    uint64_t plain_requests;
    uint64_t bulk_requests;
    uint64_t module_requests;
    uint64_t log_requests;
    uint64_t retries;   /* requests that were sent again after a failure */
    uint64_t redirects; /* or to another master of the Cluster */
    uint64_t rollbacks;
    uint64_t fallback_hits; /* items that the filter lacked, and a fallback knew */

    /* How often Redis was found to have lost this handle's changes to the queue, how many entries
     * the handle then offered again, and how many of its lost offers it no longer knew. In a
     * Cluster, one rollback counts once for each partition of the queue that it affects. Beside a
     * file, the first handle to write after a power cut has undone changes counts one too. */
    uint64_t queue_rollbacks;
    uint64_t offers_repeated;
    uint64_t offers_lost;
    /* The entries that this handle's takes gave up, since their last attempt ended in a death. */
    uint64_t given_up_for_deaths;
} seen_counters;

/* Since the handle was opened. */
SEEN_API seen_status seen_get_counters(seen_filter *filter, seen_counters *counters);

/* The total of all the handles that have been opened in the place. `each_filter`, which may be
 * NULL, gets each one that is still open, and must not call the library. `name` is what was given
 * to seen_open_in. */
typedef void (*seen_counters_fn)(void *context, seen_item name, const seen_counters *counters);
SEEN_API seen_status seen_get_counters_in(seen_place *place, seen_counters *total,
                                          seen_counters_fn each_filter, void *context);

#ifdef __cplusplus
}
#endif

#endif
