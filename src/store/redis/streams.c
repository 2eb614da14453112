/* The commands on streams that log.c and sectors.c share, and their replies. Redis 6.2 has them
 * all, and each has one key, so they work while a slot migrates. */
#include "store/redis/streams.h"

sn_stream_id_text sn_stream_id_format(sn_stream_id id) {
    sn_stream_id_text formatted;
    char *at = sn_decimal(formatted.text, id.high);
    *at++ = '-';
    *sn_decimal(at, id.low) = '\0';
    return formatted;
}

/* ---- Commands ---- */

void sn_write_stream_add(sn_writer *writer, const sn_key *key, bool may_create, sn_stream_id id,
                         const void *bytes, size_t size) {
    sn_write(writer, may_create ? "XADD %b %s v %b" : "XADD %b NOMKSTREAM %s v %b", key->text,
             key->size, sn_stream_id_format(id).text, bytes, size);
}

void sn_write_stream_probe(sn_writer *writer, const sn_key *key) {
    sn_write(writer, "XRANGE %b - -", key->text, key->size);
}

/* ---- Replies ---- */

seen_status sn_stream_damaged(const sn_redis *redis, const sn_key *key) {
    return sn_fail(SEEN_ERR_FORMAT,
                   "%s is damaged: the stream %s has an entry that seen did not write",
                   redis->store.location->display, key->text);
}

seen_status sn_stream_expect(const sn_redis *redis, const sn_key *key, const char *command,
                             const sn_reply *reply, sn_reply_type type) {
    if (sn_reply_is_error(reply, "WRONGTYPE")) {
        return sn_fail(SEEN_ERR_FORMAT, "%s is damaged: the key %s is not a stream",
                       redis->store.location->display, key->text);
    }
    seen_status status = sn_reply_expect(reply, type);
    if (status == SEEN_ERR_DENIED || status == SEEN_ERR_IO) {
        status = sn_reply_is_error(reply, "ERR unknown command") ? SEEN_ERR_UNSUPPORTED : status;
        return sn_fail(status, "a mirrored filter needs the command %s, as Redis 6.2 has it: %s",
                       command, seen_last_error());
    }
    return status;
}

seen_status sn_stream_decode_add(const sn_redis *redis, const sn_key *key, const sn_reply *reply,
                                 sn_stream_added *added) {
    if (reply->type == SN_NIL) {
        *added = SN_STREAM_MISSING;
        return SEEN_OK;
    }
    if (sn_reply_is_error(reply, "ERR The ID specified in XADD")) {
        *added = SN_STREAM_NOT_NEWER;
        return SEEN_OK;
    }
    *added = SN_STREAM_ADDED;
    return sn_stream_expect(redis, key, "XADD", reply, SN_STRING);
}

/* Reads the digits at `text`, and returns their end, or NULL if they are no 64-bit number. */
static const char *parse_number(const char *text, uint64_t *number) {
    const char *at = text;
    uint64_t value = 0;
    for (; *at >= '0' && *at <= '9'; at++) {
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *at - '0', &value)) {
            return NULL;
        }
    }
    *number = value;
    return at > text ? at : NULL;
}

bool sn_stream_decode_id(const sn_reply *reply, sn_stream_id *id) {
    const char *dash = reply->type == SN_STRING ? parse_number(reply->text, &id->high) : NULL;
    return dash != NULL && *dash == '-' &&
           parse_number(dash + 1, &id->low) == reply->text + reply->size;
}

/* An entry is [ID, [FIELD, VALUE]], which makes five values. Each is looked at only once the array
 * before it has shown that it exists. */
seen_status sn_stream_decode_entry(const sn_redis *redis, const sn_key *key, const sn_reply *range,
                                   size_t index, sn_stream_entry *entry) {
    const sn_reply *values = range + 1 + 5 * index;
    if (values[0].type != SN_ARRAY || values[0].size != 2 ||
        !sn_stream_decode_id(&values[1], &entry->id) || values[2].type != SN_ARRAY) {
        return sn_reply_malformed();
    }
    if (values[2].size != 2 || values[3].type != SN_STRING || strcmp(values[3].text, "v") != 0 ||
        values[4].type != SN_STRING) {
        return sn_stream_damaged(redis, key);
    }
    entry->bytes = (const uint8_t *)values[4].text;
    entry->size = values[4].size;
    return SEEN_OK;
}

/* ---- Trimming ---- */

/* XTRIM takes a LIMIT only in its rough form, which deletes whole blocks of entries. So that form
 * is repeated until little is left, and the exact form may then delete the rest. The exchange
 * repeats a command by going back and forth between the first two stages. */
enum {
    STAGE_ROUGH,
    STAGE_ROUGH_AGAIN,
    STAGE_EXACT
};

static void encode_trim(sn_exchange *exchange, sn_writer *writer) {
    sn_stream_trim *trim = (sn_stream_trim *)exchange;
    const sn_key *key = &trim->key;
    sn_stream_id_text id = sn_stream_id_format(trim->keep_from);
    trim->skipped = trim->server != NULL && !sn_same_server(*trim->server, exchange->connection);
    if (trim->skipped) {
        sn_write_stream_probe(writer, key);
    } else if (exchange->stage == STAGE_EXACT) {
        sn_write(writer, "XTRIM %b MINID %s", key->text, key->size, id.text);
    } else {
        sn_write(writer, "XTRIM %b MINID ~ %s LIMIT %u", key->text, key->size, id.text,
                 (uint64_t)trim->step);
    }
}

static seen_status decode_trim(sn_exchange *exchange, const sn_reply *reply) {
    const sn_stream_trim *trim = (sn_stream_trim *)exchange;
    if (trim->skipped) {
        return SEEN_OK;
    }
    SN_TRY(sn_stream_expect(trim->redis, &trim->key, "XTRIM", reply, SN_INTEGER));
    if (exchange->stage != STAGE_EXACT && reply->integer >= trim->step / 2) {
        exchange->stage = exchange->stage == STAGE_ROUGH ? STAGE_ROUGH_AGAIN : STAGE_ROUGH;
    } else if (trim->is_exact) {
        exchange->stage = STAGE_EXACT;
    }
    return SEEN_OK;
}

void sn_stream_trim_start(sn_stream_trim *trim, sn_exchanges *exchanges) {
    static const sn_exchange_ops operations = {encode_trim, decode_trim};
    trim->exchange = (sn_exchange){.ops = &operations, .slot = trim->key.slot};
    sn_exchanges_push(exchanges, &trim->exchange);
}
