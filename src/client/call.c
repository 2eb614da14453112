/* Jobs of one command whose reply the caller keeps. */
#include <stdlib.h>

#include "client/client.h"
#include "util/error.h"

static void encode(sn_job *job, sn_writer *writer) {
    const sn_writer *request = &((sn_call *)job)->request;
    if (request->failed) {
        writer->failed = true;
        return;
    }
    char *arguments;
    sn_write_command(writer, strtoul(request->bytes + 1, &arguments, 10));
    arguments += 2;
    sn_write_encoded(writer, arguments, request->size - (size_t)(arguments - request->bytes));
}

static seen_status decode(sn_job *job, const sn_reply *reply) {
    sn_call *call = (sn_call *)job;
    free(call->reply);
    call->reply = sn_reply_copy(reply);
    return call->reply != NULL ? SEEN_OK : sn_out_of_memory();
}

static const sn_job_ops operations = {encode, decode};

void sn_call_init(sn_call *call, uint16_t slot) {
    *call = (sn_call){.job = {.ops = &operations, .slot = slot}};
}

void sn_call_init_on_node(sn_call *call, uint16_t node) {
    sn_call_init(call, node);
    call->job.to_node = true;
}

void sn_call_free(sn_call *call) {
    sn_writer_free(&call->request);
    free(call->reply);
    call->reply = NULL;
}

seen_status sn_client_call(sn_client *client, sn_job job, sn_reply **reply, const char *format,
                           ...) {
    sn_call call = {.job = job};
    call.job.ops = &operations;
    va_list arguments;
    va_start(arguments, format);
    sn_write_list(&call.request, format, arguments);
    va_end(arguments);
    seen_status status = sn_client_run(client, (sn_jobs){&call.job, &call.job});
    *reply = NULL;
    if (status == SEEN_OK) {
        *reply = call.reply;
        call.reply = NULL;
    }
    sn_call_free(&call);
    return status;
}
