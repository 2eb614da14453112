/* What programs that are built against the header rely on. It compiles only while that holds.
 * A struct that starts with `size` may gain fields at its end; nothing else here may change. */
#include <seen.h>

/* C99 has no static assertion, but no array has a negative size. */
#define PIN(expression, value) extern char pinned[(expression) == (value) ? 1 : -1]
#define FIELD(type, field, offset, size)                                                           \
    PIN(offsetof(type, field), offset);                                                            \
    PIN(sizeof(((type *)0)->field), size)

#if UINTPTR_MAX == UINT64_MAX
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
FIELD(seen_options, expansion, 72, 8);

PIN(sizeof(seen_item), 16);
FIELD(seen_item, data, 0, 8);
FIELD(seen_item, size, 8, 8);

FIELD(seen_terms, size, 0, 4);
FIELD(seen_terms, attempts, 4, 4);
FIELD(seen_terms, backoff_ms, 8, 8);
FIELD(seen_terms, lease_ms, 16, 8);
FIELD(seen_terms, max_waiting, 24, 8);
FIELD(seen_terms, order, 32, 4);
FIELD(seen_terms, flags, 36, 4);
FIELD(seen_terms, priority, 40, 4);
FIELD(seen_terms, delay_ms, 48, 8);
FIELD(seen_terms, reason, 56, 8);
FIELD(seen_terms, worker, 64, 8);

PIN(sizeof(seen_task), 48);
FIELD(seen_task, item, 0, 16);
FIELD(seen_task, payload, 16, 16);
FIELD(seen_task, token, 32, 8);
FIELD(seen_task, attempt, 40, 4);
FIELD(seen_task, sightings, 44, 4);

FIELD(seen_queue_info, size, 0, 4);
FIELD(seen_queue_info, waiting, 8, 8);
FIELD(seen_queue_info, delayed, 16, 8);
FIELD(seen_queue_info, running, 24, 8);
FIELD(seen_queue_info, given_up, 32, 8);
FIELD(seen_queue_info, unrecorded, 40, 8);
FIELD(seen_queue_info, oldest_ms, 48, 8);
FIELD(seen_queue_info, offered, 56, 8);
FIELD(seen_queue_info, refused, 64, 8);
FIELD(seen_queue_info, dropped, 72, 8);
FIELD(seen_queue_info, done, 80, 8);
FIELD(seen_queue_info, failed, 88, 8);
FIELD(seen_queue_info, idle_ms, 96, 8);
FIELD(seen_queue_info, bytes, 104, 8);

FIELD(seen_entry, item, 0, 16);
FIELD(seen_entry, payloads, 16, 8);
FIELD(seen_entry, payload_count, 24, 8);
FIELD(seen_entry, reason, 32, 8);
FIELD(seen_entry, time_ms, 40, 8);
FIELD(seen_entry, state, 48, 4);
FIELD(seen_entry, attempts, 52, 4);
FIELD(seen_entry, sightings, 56, 4);
FIELD(seen_entry, priority, 60, 4);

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
FIELD(seen_info, rollbacks, 112, 8);
FIELD(seen_info, expansion, 120, 8);
FIELD(seen_info, next_step_items, 128, 8);
FIELD(seen_info, next_step_bytes, 136, 8);
FIELD(seen_info, log_bytes, 144, 8);
FIELD(seen_info, promoted, 152, 8);
FIELD(seen_info, max_items, 160, 8);
FIELD(seen_info, name, 168, 8);
FIELD(seen_info, worker_bytes, 176, 8);

FIELD(seen_place_info, size, 0, 4);
FIELD(seen_place_info, flags, 4, 4);
FIELD(seen_place_info, timeout_ms, 8, 4);
FIELD(seen_place_info, masters, 12, 4);
FIELD(seen_place_info, replicas, 16, 4);

PIN(sizeof(seen_error), 512);

FIELD(seen_error, message, 0, 512);

FIELD(seen_batch, size, 0, 4);
FIELD(seen_batch, verb, 4, 4);
FIELD(seen_batch, count, 8, 8);
FIELD(seen_batch, items, 16, 8);
FIELD(seen_batch, offsets, 24, 8);
FIELD(seen_batch, payloads, 32, 8);
FIELD(seen_batch, payload_offsets, 40, 8);
FIELD(seen_batch, tokens, 48, 8);
FIELD(seen_batch, terms, 56, 8);
FIELD(seen_batch, owner, 64, 8);
FIELD(seen_batch, duration_ms, 72, 8);

FIELD(seen_counters, size, 0, 4);
FIELD(seen_counters, calls, 8, 8);
FIELD(seen_counters, failed_calls, 16, 8);
FIELD(seen_counters, answers, 24, 1024);
FIELD(seen_counters, tasks_taken, 1048, 8);
FIELD(seen_counters, latency, 1056, 208);
FIELD(seen_counters, total_ns, 1264, 8);
FIELD(seen_counters, plain_requests, 1272, 8);
FIELD(seen_counters, bulk_requests, 1280, 8);
FIELD(seen_counters, module_requests, 1288, 8);
FIELD(seen_counters, log_requests, 1296, 8);
FIELD(seen_counters, retries, 1304, 8);
FIELD(seen_counters, redirects, 1312, 8);
FIELD(seen_counters, rollbacks, 1320, 8);
FIELD(seen_counters, fallback_hits, 1328, 8);
FIELD(seen_counters, queue_rollbacks, 1336, 8);
FIELD(seen_counters, offers_repeated, 1344, 8);
FIELD(seen_counters, offers_lost, 1352, 8);
FIELD(seen_counters, given_up_for_deaths, 1360, 8);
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
PIN(SEEN_FAIL_FAST, 8);
PIN(SEEN_MIRRORED, 16);
PIN(SEEN_PROMOTE, 32);
PIN(SEEN_SKIPPED, 0);
PIN(SEEN_NEW, 1);
PIN(SEEN_OLD, 2);
PIN(SEEN_INVALID, 3);
PIN(SEEN_UNKNOWN, 4);
PIN(SEEN_BUSY, 5);
PIN(SEEN_YOURS, 6);
PIN(SEEN_OLDEST, 1);
PIN(SEEN_HOTTEST, 2);
PIN(SEEN_FORCE, 1);
PIN(SEEN_GIVE_UP, 2);
PIN(SEEN_IF_ABSENT, 4);
PIN(SEEN_WAITING, 1);
PIN(SEEN_DELAYED, 2);
PIN(SEEN_RUNNING, 4);
PIN(SEEN_GIVEN_UP, 8);
PIN(SEEN_UNRECORDED, 16);
PIN(SEEN_ANY_STATE, 31);
PIN(SEEN_DETAIL_CACHED, 0);
PIN(SEEN_DETAIL_COUNTS, 1);
PIN(SEEN_DETAIL_FILL, 2);
PIN(SEEN_INFO_GROWS, 1);
PIN(SEEN_INFO_CREATED, 2);
PIN(SEEN_INFO_OVER_CAPACITY, 4);
PIN(SEEN_INFO_ROLLED_BACK, 8);
PIN(SEEN_INFO_MIRRORED, 16);
PIN(SEEN_INFO_SETTLES, 32);
PIN(SEEN_INFO_FALLBACK, 64);
PIN(SEEN_FINE, 0);
PIN(SEEN_RISK, 1);
PIN(SEEN_BROKEN, 2);
PIN(SEEN_PLACE_REDIS, 1);
PIN(SEEN_PLACE_MEMORY, 2);
PIN(SEEN_PLACE_NAMED, 4);
PIN(SEEN_PLACE_FOREIGN, 8);
PIN(SEEN_VERB_ADD, 1);
PIN(SEEN_VERB_CHECK, 2);
PIN(SEEN_VERB_CLAIM, 3);
PIN(SEEN_VERB_RELEASE, 4);
PIN(SEEN_VERB_OFFER, 5);
PIN(SEEN_VERB_EXTEND, 6);
PIN(SEEN_VERB_FAIL, 7);
PIN(SEEN_VERB_PUT_BACK, 8);
PIN(SEEN_VERB_DONE, 9);
PIN(SEEN_VERB_FORGET, 10);
