/* What programs built against the first release rely on. It compiles only while that holds.
 * A struct that starts with `size` may gain fields at its end; nothing else here may change. */
#include <seen.h>

/* C99 has no static assertion, but no array has a negative size. */
#define PIN(expression, value) extern char pinned[(expression) == (value) ? 1 : -1]
#define FIELD(type, field, offset, size)                                                           \
    PIN(offsetof(type, field), offset);                                                            \
    PIN(sizeof(((type *)0)->field), size)

#if UINTPTR_MAX == UINT64_MAX
PIN(sizeof(seen_options), 72);
FIELD(seen_options, size, 0, 4);
FIELD(seen_options, flags, 4, 4);
FIELD(seen_options, capacity, 8, 8);
FIELD(seen_options, error_rate, 16, 8);
FIELD(seen_options, window_ms, 24, 8);
FIELD(seen_options, max_size, 32, 8);
FIELD(seen_options, type, 40, 4);
FIELD(seen_options, timeout_ms, 44, 4);
FIELD(seen_options, wait_replicas, 48, 8);
FIELD(seen_options, password, 56, 8);
FIELD(seen_options, fallback, 64, 8);

PIN(sizeof(seen_item), 16);
FIELD(seen_item, data, 0, 8);
FIELD(seen_item, size, 8, 8);

PIN(sizeof(seen_info), 112);
FIELD(seen_info, size, 0, 4);
FIELD(seen_info, flags, 4, 4);
FIELD(seen_info, capacity, 8, 8);
FIELD(seen_info, error_rate, 16, 8);
FIELD(seen_info, window_ms, 24, 8);
FIELD(seen_info, max_size, 32, 8);
FIELD(seen_info, type, 40, 4);
FIELD(seen_info, layers, 44, 4);
FIELD(seen_info, shards, 48, 8);
FIELD(seen_info, bytes, 56, 8);
FIELD(seen_info, items, 64, 8);
FIELD(seen_info, fill, 72, 8);
FIELD(seen_info, current_error_rate, 80, 8);
FIELD(seen_info, expires_ms, 88, 8);
FIELD(seen_info, path, 96, 8);
FIELD(seen_info, id, 104, 8);
#endif

PIN(sizeof(seen_answer), 1);
PIN(SEEN_OK, 0);
PIN(SEEN_ERR_ARGUMENT, 1);
PIN(SEEN_ERR_NOT_FOUND, 2);
PIN(SEEN_ERR_EXISTS, 3);
PIN(SEEN_ERR_MISMATCH, 4);
PIN(SEEN_ERR_LOST, 5);
PIN(SEEN_ERR_FORMAT, 6);
PIN(SEEN_ERR_UNAVAILABLE, 7);
PIN(SEEN_ERR_DENIED, 8);
PIN(SEEN_ERR_FULL, 9);
PIN(SEEN_ERR_UNSUPPORTED, 10);
PIN(SEEN_ERR_IO, 11);
PIN(SEEN_ERR_MEMORY, 12);
PIN(SEEN_ERR_CANCELLED, 13);
PIN(SEEN_TYPE_DEFAULT, 0);
PIN(SEEN_TYPE_TEXT, 1);
PIN(SEEN_TYPE_INFOHASH, 2);
PIN(SEEN_CREATE, 1);
PIN(SEEN_READ_ONLY, 2);
PIN(SEEN_GROW, 4);
PIN(SEEN_SKIPPED, 0);
PIN(SEEN_NEW, 1);
PIN(SEEN_OLD, 2);
PIN(SEEN_INVALID, 3);
PIN(SEEN_UNKNOWN, 4);
PIN(SEEN_BUSY, 5);
PIN(SEEN_YOURS, 6);
PIN(SEEN_DETAIL_CACHED, 0);
PIN(SEEN_DETAIL_COUNTS, 1);
PIN(SEEN_DETAIL_FILL, 2);
PIN(SEEN_INFO_GROWS, 1);
PIN(SEEN_INFO_CREATED, 2);
PIN(SEEN_INFO_OVER_CAPACITY, 4);
PIN(SEEN_FINE, 0);
PIN(SEEN_RISK, 1);
PIN(SEEN_BROKEN, 2);
