#include "queue/redis/list.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/redis/parcels.h"
#include "util/error.h"

typedef struct page {
    sn_row_kind kind;
    char cursor[24];
} page;

static void write_page(const sn_script_call *call, sn_writer *writer) {
    const page *next = call->context;
    sn_write_number(writer, next->kind);
    sn_write_bytes(writer, next->cursor, strlen(next->cursor));
}

static seen_status take_rows(const sn_reply *reply, page *next, sn_row_fn each_row, void *context) {
    if (reply->type != SN_ARRAY || reply->size == 0 || reply[1].type != SN_STRING) {
        return sn_reply_malformed();
    }
    (void)snprintf(next->cursor, sizeof next->cursor, "%s", reply[1].text);
    for (const sn_reply *each = reply + 2; each <= reply + reply->size; each++) {
        const uint8_t *bytes = (uint8_t *)each->text;
        double time = each->type == SN_STRING && each->size >= SN_ROW_HEAD
                          ? sn_double_of_bits(sn_get(bytes + 1, 8))
                          : -1;
        if (!(time >= 0 && time < 1e18) || bytes[0] > SN_ROW_TALLY) {
            return sn_reply_malformed();
        }
        SN_TRY(each_row(context, &(sn_row){(sn_row_kind)bytes[0],
                                           (uint64_t)time,
                                           {sn_get(bytes + 9, 8), sn_get(bytes + 17, 8)},
                                           {bytes + SN_ROW_HEAD, each->size - SN_ROW_HEAD}}));
    }
    return SEEN_OK;
}

seen_status sn_list_rows(sn_shelf *shelf, sn_row_kind kind, bool all, sn_row_fn each_row,
                         void *context) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_of(shelf), false, &partitions));
    for (uint32_t partition = 0; partition < partitions; partition++) {
        page next = {kind, "0"};
        bool enough;
        do {
            sn_script_call call = {.shelf = sn_redis_of(shelf),
                                   .script = SN_SCRIPT_LIST,
                                   .partition = partition,
                                   .argument_count = 2,
                                   .write_arguments = write_page,
                                   .context = &next};
            seen_status status = sn_run_scripts(&call, 1);
            status = status == SEEN_OK ? take_rows(call.reply, &next, each_row, context) : status;
            enough = status == SEEN_OK && !all && call.reply->size > 1;
            free(call.reply);
            SN_TRY(status);
        } while (strcmp(next.cursor, "0") != 0 && !enough);
    }
    return SEEN_OK;
}

seen_status sn_put_rows(sn_shelf *shelf, const sn_row *rows, size_t count) {
    uint32_t partitions;
    SN_TRY(sn_find_partitions(sn_redis_of(shelf), true, &partitions));
    sn_delivery all;
    sn_script_call model = {
        .shelf = sn_redis_of(shelf), .script = SN_SCRIPT_PUT, .write_arguments = sn_write_rows};
    seen_status status = sn_pack(&all, model, rows, sizeof *rows, offsetof(sn_row, hash), count);
    return sn_finish_delivery(&all,
                              status == SEEN_OK ? sn_run_scripts(all.calls, all.count) : status);
}
