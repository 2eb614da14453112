/* The native methods of the Java class seen.Native, which JNI_OnLoad registers.
 *
 * Arrays are copied rather than pinned, because a call may wait for a server, and a pinned array
 * would block the garbage collector. Once an exception is pending, the helpers here do nothing and
 * return NULL, so a method can make several JNI calls and check for failure once. */
#include <jni.h>
#include <seen.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

/* ---- Converting between Java and C ---- */

static seen_filter *filter_of(jlong pointer) {
    return (seen_filter *)(intptr_t)pointer; // NOLINT(performance-no-int-to-ptr)
}

static bool has_thrown(JNIEnv *env) {
    return (*env)->ExceptionCheck(env);
}

static jbyteArray new_bytes(JNIEnv *env, const void *data, size_t size) {
    jbyteArray array = has_thrown(env) ? NULL : (*env)->NewByteArray(env, (jsize)size);
    if (array != NULL) {
        (*env)->SetByteArrayRegion(env, array, 0, (jsize)size, data);
    }
    return array;
}

static jlongArray new_longs(JNIEnv *env, const uint64_t *values, size_t size) {
    jsize count = (jsize)(size / sizeof *values);
    jlongArray array = has_thrown(env) ? NULL : (*env)->NewLongArray(env, count);
    if (array != NULL) {
        (*env)->SetLongArrayRegion(env, array, 0, count, (const jlong *)values);
    }
    return array;
}

/* Throws the exception for `status` by calling Native.fail, unless the status is SEEN_OK. The
 * message is passed as bytes, because JNI's strings are not true UTF-8. */
static void throw_if_failed(JNIEnv *env, jclass native, seen_status status,
                            const seen_error *error) {
    if (status == SEEN_OK) {
        return;
    }
    jbyteArray message = new_bytes(env, error->message, strlen(error->message));
    jmethodID fail =
        message != NULL ? (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V") : NULL;
    if (fail != NULL) {
        (*env)->CallStaticVoidMethod(env, native, fail, (jint)status, message);
    }
}

/* get_bytes and get_longs return NULL for a null array. release_bytes and release_longs undo them,
 * without copying anything back. */
static jbyte *get_bytes(JNIEnv *env, jbyteArray array) {
    return array != NULL && !has_thrown(env) ? (*env)->GetByteArrayElements(env, array, NULL)
                                             : NULL;
}

static jlong *get_longs(JNIEnv *env, jlongArray array) {
    return array != NULL && !has_thrown(env) ? (*env)->GetLongArrayElements(env, array, NULL)
                                             : NULL;
}

static void release_bytes(JNIEnv *env, jbyteArray array, const void *elements) {
    if (elements != NULL) {
        (*env)->ReleaseByteArrayElements(env, array, (jbyte *)elements, JNI_ABORT);
    }
}

static void release_longs(JNIEnv *env, jlongArray array, const void *elements) {
    if (elements != NULL) {
        (*env)->ReleaseLongArrayElements(env, array, (jlong *)elements, JNI_ABORT);
    }
}

static jobjectArray new_objects(JNIEnv *env, size_t count) {
    jclass object = has_thrown(env) ? NULL : (*env)->FindClass(env, "java/lang/Object");
    jobjectArray array =
        object != NULL ? (*env)->NewObjectArray(env, (jsize)count, object, NULL) : NULL;
    if (object != NULL) {
        (*env)->DeleteLocalRef(env, object);
    }
    return array;
}

static void set_element(JNIEnv *env, jobjectArray array, size_t index, jobject value) {
    if (value != NULL && !has_thrown(env)) {
        (*env)->SetObjectArrayElement(env, array, (jsize)index, value);
        (*env)->DeleteLocalRef(env, value);
    }
}

/* Reads the numbers of a Terms, which are in the order of seen_terms. Null gives all zeros. */
static seen_terms read_terms(JNIEnv *env, jlongArray array) {
    jlong values[8] = {0};
    if (array != NULL) {
        (*env)->GetLongArrayRegion(env, array, 0, 8, values);
    }
    return (seen_terms){.size = sizeof(seen_terms),
                        .attempts = (uint32_t)values[0],
                        .backoff_ms = (uint64_t)values[1],
                        .lease_ms = (uint64_t)values[2],
                        .max_waiting = (uint64_t)values[3],
                        .order = (uint32_t)values[4],
                        .flags = (uint32_t)values[5],
                        .priority = (int32_t)values[6],
                        .delay_ms = (uint64_t)values[7]};
}

/* ---- The methods ---- */

static jlong open_filter(JNIEnv *env, jclass native, jbyteArray address, jint flags, jlong capacity,
                         jdouble error_rate, jlong window_ms, jlong max_size, jint type,
                         jint timeout_ms, jlong wait_replicas, jbyteArray password,
                         jbyteArray fallback, jintArray masters) {
    seen_options options = {.size = sizeof options,
                            .flags = (uint32_t)flags,
                            .capacity = (uint64_t)capacity,
                            .error_rate = error_rate,
                            .window_ms = (uint64_t)window_ms,
                            .max_size = (uint64_t)max_size,
                            .type = (uint32_t)type,
                            .timeout_ms = (uint32_t)timeout_ms,
                            .wait_replicas = (uint64_t)wait_replicas};
    options.password = (const char *)get_bytes(env, password);
    options.fallback = (const char *)get_bytes(env, fallback);
    const char *text = (const char *)get_bytes(env, address);
    seen_filter *filter = NULL;
    seen_error error;
    if (!has_thrown(env)) {
        uint32_t count;
        seen_status status = library_open(text, &options, &filter, &count, &error);
        (*env)->SetIntArrayRegion(env, masters, 0, 1, &(jint){(jint)count});
        throw_if_failed(env, native, status, &error);
    }
    release_bytes(env, address, text);
    release_bytes(env, password, options.password);
    release_bytes(env, fallback, options.fallback);
    return (jlong)(intptr_t)filter;
}

static void close_filter(JNIEnv *env, jclass native, jlong filter) {
    (void)env;
    (void)native;
    library_close(filter_of(filter));
}

static void ask(JNIEnv *env, jclass native, jlong filter, jint verb, jbyteArray items,
                jlongArray offsets, jbyteArray payloads, jlongArray payload_offsets,
                jlongArray tokens, jlongArray given_terms, jbyteArray reason, jbyteArray owner,
                jlong duration_ms, jbyteArray answers) {
    seen_terms terms = read_terms(env, given_terms);
    seen_batch batch = {.size = sizeof batch,
                        .verb = (uint32_t)verb,
                        .count = (size_t)(*env)->GetArrayLength(env, answers),
                        .terms = &terms,
                        .duration_ms = (uint64_t)duration_ms};
    batch.tokens = (const uint64_t *)get_longs(env, tokens);
    batch.items = get_bytes(env, items);
    batch.offsets = (const uint64_t *)get_longs(env, offsets);
    batch.payloads = get_bytes(env, payloads);
    batch.payload_offsets = (const uint64_t *)get_longs(env, payload_offsets);
    batch.owner = (const char *)get_bytes(env, owner);
    terms.reason = (const char *)get_bytes(env, reason);
    jbyte *answer_bytes = get_bytes(env, answers);
    if (answer_bytes != NULL) {
        seen_error error;
        seen_status status =
            library_ask(filter_of(filter), &batch, (seen_answer *)answer_bytes, &error);
        (*env)->ReleaseByteArrayElements(env, answers, answer_bytes, 0);
        throw_if_failed(env, native, status, &error);
    }
    release_longs(env, tokens, batch.tokens);
    release_bytes(env, items, batch.items);
    release_longs(env, offsets, batch.offsets);
    release_bytes(env, payloads, batch.payloads);
    release_longs(env, payload_offsets, batch.payload_offsets);
    release_bytes(env, owner, batch.owner);
    release_bytes(env, reason, terms.reason);
}

/* Returns three elements for each task: its item, its payload, and {token, attempt, sightings,
 * lease_ms}. */
static jobjectArray take(JNIEnv *env, jclass native, jlong filter, jint most,
                         jlongArray given_terms) {
    seen_terms terms = read_terms(env, given_terms);
    taken_tasks taken;
    seen_error error;
    throw_if_failed(env, native,
                    library_take(filter_of(filter), (size_t)most, &terms, &taken, &error), &error);
    jobjectArray parts = new_objects(env, 3 * taken.count);
    for (size_t i = 0; parts != NULL && i < taken.count; i++) {
        const seen_task *task = &taken.tasks[i];
        uint64_t numbers[] = {task->token, task->attempt, task->sightings, taken.lease_ms};
        set_element(env, parts, 3 * i, new_bytes(env, task->item.data, task->item.size));
        set_element(env, parts, 3 * i + 1, new_bytes(env, task->payload.data, task->payload.size));
        set_element(env, parts, 3 * i + 2, new_longs(env, numbers, sizeof numbers));
    }
    free(taken.tasks);
    return parts;
}

static void set_queue_policy(JNIEnv *env, jclass native, jlong filter, jlongArray given) {
    seen_terms policy = read_terms(env, given);
    seen_error error;
    throw_if_failed(env, native, library_set_queue_policy(filter_of(filter), &policy, &error),
                    &error);
}

static jlongArray get_queue_policy(JNIEnv *env, jclass native, jlong filter) {
    seen_terms policy = {.size = sizeof policy};
    seen_error error;
    throw_if_failed(env, native, library_get_queue_policy(filter_of(filter), &policy, &error),
                    &error);
    uint64_t numbers[] = {policy.attempts, policy.backoff_ms, policy.lease_ms, policy.max_waiting,
                          policy.order};
    return new_longs(env, numbers, sizeof numbers);
}

static void check_offers(JNIEnv *env, jclass native, jlong filter, jlongArray totals) {
    seen_counters counters = {.size = sizeof counters};
    seen_error error;
    seen_status status = library_check_offers(filter_of(filter), &counters, &error);
    uint64_t numbers[] = {counters.queue_rollbacks, counters.offers_repeated, counters.offers_lost,
                          counters.given_up_for_deaths};
    (*env)->SetLongArrayRegion(env, totals, 0, 4, (const jlong *)numbers);
    throw_if_failed(env, native, status, &error);
}

/* `items` and `offsets` may be null. release_selection undoes this. */
static selection get_selection(JNIEnv *env, jint states, jbyteArray items, jlongArray offsets) {
    selection chosen = {.states = (uint32_t)states};
    chosen.count = offsets != NULL ? (size_t)(*env)->GetArrayLength(env, offsets) - 1 : 0;
    chosen.items = get_bytes(env, items);
    chosen.offsets = (const uint64_t *)get_longs(env, offsets);
    return chosen;
}

static void release_selection(JNIEnv *env, jbyteArray items, jlongArray offsets,
                              const selection *chosen) {
    release_bytes(env, items, chosen->items);
    release_longs(env, offsets, chosen->offsets);
}

/* Returns an entry's {time_ms, state, attempts, sightings, priority}, its item, its reason, and
 * then each of its payloads. */
static jobjectArray new_entry(JNIEnv *env, const seen_entry *entry) {
    jobjectArray parts = new_objects(env, 3 + entry->payload_count);
    uint64_t numbers[] = {entry->time_ms, entry->state, entry->attempts, entry->sightings,
                          (uint64_t)entry->priority};
    set_element(env, parts, 0, new_longs(env, numbers, sizeof numbers));
    set_element(env, parts, 1, new_bytes(env, entry->item.data, entry->item.size));
    set_element(env, parts, 2, new_bytes(env, entry->reason, strlen(entry->reason)));
    for (size_t i = 0; i < entry->payload_count; i++) {
        set_element(env, parts, 3 + i,
                    new_bytes(env, entry->payloads[i].data, entry->payloads[i].size));
    }
    return parts;
}

static jobjectArray list_entries(JNIEnv *env, jclass native, jlong filter, jint states,
                                 jbyteArray items, jlongArray offsets, jint limit) {
    selection chosen = get_selection(env, states, items, offsets);
    entry_list list = {0};
    if (!has_thrown(env)) {
        seen_error error;
        seen_status status =
            library_list_entries(filter_of(filter), &chosen, (size_t)limit, &list, &error);
        throw_if_failed(env, native, status, &error);
    }
    release_selection(env, items, offsets, &chosen);
    jobjectArray entries = new_objects(env, list.count);
    for (size_t i = 0; i < list.count && !has_thrown(env); i++) {
        set_element(env, entries, i, new_entry(env, list.entries[i]));
    }
    entry_list_free(&list);
    return entries;
}

static void change_entries(JNIEnv *env, jclass native, jlong filter, jint states, jbyteArray items,
                           jlongArray offsets, jboolean remove, jlongArray count) {
    selection chosen = get_selection(env, states, items, offsets);
    if (!has_thrown(env)) {
        uint64_t changed;
        seen_error error;
        seen_status status =
            library_change_entries(filter_of(filter), &chosen, remove, &changed, &error);
        (*env)->SetLongArrayRegion(env, count, 0, 1, &(jlong){(jlong)changed});
        throw_if_failed(env, native, status, &error);
    }
    release_selection(env, items, offsets, &chosen);
}

/* The Java side reads the numbers of this method and of inspect_queue by their position. */
static jlongArray inspect(JNIEnv *env, jclass native, jlong filter, jint detail) {
    seen_info info = {.size = sizeof info};
    seen_error error;
    uint64_t repeats;
    throw_if_failed(
        env, native,
        library_inspect(filter_of(filter), (seen_detail)detail, &info, &repeats, &error), &error);
    uint64_t rate;
    memcpy(&rate, &info.error_rate, sizeof rate);
    uint64_t numbers[] = {info.flags,     info.type,        info.capacity, rate,
                          info.window_ms, info.max_size,    info.items,    info.bytes,
                          info.layers,    info.rollbacks,   repeats,       info.promoted,
                          info.log_bytes, info.worker_bytes};
    return new_longs(env, numbers, sizeof numbers);
}

static jlongArray inspect_queue(JNIEnv *env, jclass native, jlong filter) {
    seen_queue_info info = {.size = sizeof info};
    seen_error error;
    throw_if_failed(env, native, library_inspect_queue(filter_of(filter), &info, &error), &error);
    uint64_t numbers[] = {info.waiting,    info.delayed,   info.running, info.given_up,
                          info.unrecorded, info.oldest_ms, info.offered, info.refused,
                          info.dropped,    info.done,      info.failed,  info.idle_ms,
                          info.bytes};
    return new_longs(env, numbers, sizeof numbers);
}

static jbyteArray parse_infohash(JNIEnv *env, jclass native, jbyteArray item) {
    (void)native;
    size_t size = (size_t)(*env)->GetArrayLength(env, item);
    const char *text = (const char *)get_bytes(env, item);
    uint8_t infohash[20];
    bool parsed = text != NULL && seen_parse_infohash(text, size, infohash) == SEEN_OK;
    release_bytes(env, item, text);
    return parsed ? new_bytes(env, infohash, sizeof infohash) : NULL;
}

static jbyteArray show_address(JNIEnv *env, jclass native, jbyteArray address) {
    (void)native;
    char shown[512];
    const char *text = (const char *)get_bytes(env, address);
    seen_show_address(text, shown, sizeof shown);
    release_bytes(env, address, text);
    return new_bytes(env, shown, strlen(shown));
}

JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM *machine, void *reserved) {
    (void)reserved;
    static const JNINativeMethod methods[] = {
        {"open", "([BIJDJJIIJ[B[B[I)J", open_filter},
        {"close", "(J)V", close_filter},
        {"ask", "(JI[B[J[B[J[J[J[B[BJ[B)V", ask},
        {"take", "(JI[J)[Ljava/lang/Object;", take},
        {"setQueuePolicy", "(J[J)V", set_queue_policy},
        {"getQueuePolicy", "(J)[J", get_queue_policy},
        {"checkOffers", "(J[J)V", check_offers},
        {"listEntries", "(JI[B[JI)[Ljava/lang/Object;", list_entries},
        {"changeEntries", "(JI[B[JZ[J)V", change_entries},
        {"inspect", "(JI)[J", inspect},
        {"inspectQueue", "(J)[J", inspect_queue},
        {"parseInfohash", "([B)[B", parse_infohash},
        {"showAddress", "([B)[B", show_address}};
    JNIEnv *env;
    if ((*machine)->GetEnv(machine, (void **)&env, JNI_VERSION_10) != JNI_OK) {
        return JNI_ERR;
    }
    jclass native = (*env)->FindClass(env, "seen/Native");
    return native != NULL && (*env)->RegisterNatives(env, native, methods,
                                                     sizeof methods / sizeof *methods) == JNI_OK
               ? JNI_VERSION_10
               : JNI_ERR;
}
