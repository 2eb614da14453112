#include "store/store.h"

#include <inttypes.h>
#include <stdarg.h>

#include "util/error.h"

seen_status sn_store_decode_root(sn_store *store, const uint8_t *bytes, size_t size,
                                 sn_root *root) {
    switch (sn_root_decode(bytes, size, root)) {
    case SN_DECODED:
        return SEEN_OK;
    case SN_FOREIGN:
        store->foreign = true;
        return sn_fail(SEEN_ERR_FORMAT, "%s is not a seen filter", store->address->display);
    case SN_NEWER:
        store->foreign = true;
        return sn_fail(SEEN_ERR_FORMAT, "%s has a newer format than version %d: upgrade seen",
                       store->address->display, SN_FORMAT_VERSION);
    default:
        return sn_store_damaged(store, size < SN_ROOT_SIZE ? "it is truncated"
                                                           : "its parameters do not decode");
    }
}

seen_status sn_store_lost_shard(const sn_store *store, const sn_layer *layer, uint32_t shard,
                                const char *problem) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost data: shard %" PRIu32 " of layer %" PRIu64
                   " %s; restore a backup, or see `seen doctor`",
                   store->address->display, shard, layer->number, problem);
}

seen_status sn_store_damaged(const sn_store *store, const char *what) {
    return sn_fail(SEEN_ERR_FORMAT, "%s is damaged: %s", store->address->display, what);
}

seen_status sn_store_missing(const sn_store *store) {
    return sn_fail(SEEN_ERR_NOT_FOUND, "there is no filter at %s", store->address->display);
}

seen_status sn_store_exists(const sn_store *store) {
    return sn_fail(SEEN_ERR_EXISTS, "%s already exists", store->address->display);
}

seen_status sn_store_replaced(const sn_store *store) {
    return sn_fail(SEEN_ERR_LOST, "%s was replaced by another filter since it was opened",
                   store->address->display);
}

void sn_report(const sn_reporter *reporter, seen_severity severity, const char *topic,
               const char *format, ...) {
    char message[SN_MESSAGE_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    sn_format_message(message, format, arguments);
    va_end(arguments);
    if (reporter->report != NULL) {
        reporter->report(reporter->context, severity, topic, message);
    }
}
