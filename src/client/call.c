/* Single commands whose reply the caller keeps. The command is written once into the call's own
 * buffer, and is copied from there to the connection for each attempt. */
#include <stdlib.h>

#include "client/client.h"
#include "util/error.h"

/* The stored command starts with "*COUNT\r\n". That line is not copied but written again by
 * sn_write_command, which also counts the command and puts ASKING before it if need be. */
static void encode_call(sn_exchange *exchange, sn_writer *writer) {
    const sn_writer *request = &((sn_call *)exchange)->request;
    if (request->failed) {
        writer->failed = true;
        return;
    }
    char *arguments;
    sn_write_command(writer, strtoul(request->bytes + 1, &arguments, 10));
    arguments += strlen("\r\n");
    sn_write_encoded(writer, arguments, request->size - (size_t)(arguments - request->bytes));
}

static seen_status keep_reply(sn_exchange *exchange, const sn_reply *reply) {
    sn_call *call = (sn_call *)exchange;
    free(call->reply);
    call->reply = sn_reply_copy(reply);
    return call->reply != NULL ? SEEN_OK : sn_out_of_memory();
}

static const sn_exchange_ops operations = {encode_call, keep_reply};

void sn_call_init(sn_call *call, uint16_t slot) {
    *call = (sn_call){.exchange = {.ops = &operations, .slot = slot}};
}

void sn_call_free(sn_call *call) {
    sn_writer_free(&call->request);
    free(call->reply);
    call->reply = NULL;
}

seen_status sn_client_call(sn_client *client, sn_exchange *exchange, sn_reply **reply,
                           const char *format, ...) {
    sn_call call = {.exchange = *exchange};
    call.exchange.ops = &operations;
    va_list arguments;
    va_start(arguments, format);
    sn_write_list(&call.request, format, arguments);
    va_end(arguments);
    seen_status status = sn_client_run(client, sn_one_exchange(&call.exchange));
    exchange->connection = call.exchange.connection;
    *reply = NULL;
    if (status == SEEN_OK) {
        *reply = call.reply;
        call.reply = NULL;
    }
    sn_call_free(&call);
    return status;
}
