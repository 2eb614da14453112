/* This target checks that a session gives the same replies however its input is cut into pieces,
 * and that the replies are whole RESP. The first byte chooses the size of the pieces, and the
 * settings. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "commands/session.h"

/* Stands in for the store. Each answer depends on its item alone, so it does not matter which
 * requests share an operation. */
static void answer_operation(operation *asked) {
    const seen_item *items = asked->batch.items.data;
    seen_answer *answers = asked->batch.answers.data;
    size_t count = item_batch_count(&asked->batch);
    /* The items that choose entries of the queue get no answers. */
    size_t answered = asked->arguments.action->has_items ? asked->batch.items.size : 0;
    assert(answered == count * sizeof *items);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *bytes = items[i].data;
        answers[i] = items[i].size > 0 ? bytes[items[i].size - 1] % (SEEN_YOURS + 1) : SEEN_NEW;
    }
    seen_item key = asked->arguments.key;
    seen_status status = key.size > 0 ? *(const uint8_t *)key.data % 4 : SEEN_OK;
    outcome_fail(&asked->outcome, status, "ERR stand-in");
}

/* Appends a piece, and moves the input to memory of its exact size, so that ASan catches any stale
 * pointer. */
static void receive(input *received, const uint8_t *data, size_t size) {
    size_t kept = received->bytes.size - received->used;
    buffer moved = {.data = malloc(kept + size), .size = kept + size, .capacity = kept + size};
    assert(moved.data != NULL);
    if (kept > 0) {
        memcpy(moved.data, (char *)received->bytes.data + received->used, kept);
    }
    memcpy((char *)moved.data + kept, data, size);
    buffer_free(&received->bytes);
    *received = (input){.bytes = moved};
}

static void save_nothing(const void *context, const char *kind, const char *meaning,
                         const char *text, size_t size) {
    (void)context;
    (void)kind;
    (void)meaning;
    (void)text;
    (void)size;
}

/* Feeds the data to a new session in pieces of `piece` bytes, and returns all its replies. */
static buffer converse(const serve_config *config, const uint8_t *data, size_t size, size_t piece) {
    statistics counts = {0};
    uv_loop_t loop = {0}; /* only its clock is read */
    kept_wins kept;
    kept_start(&kept, config, &loop);
    session conversation;
    session_start(&conversation, config, &loop, &counts, &kept);
    session_need need = NEED_INPUT;
    for (size_t at = 0; at < size && need == NEED_INPUT; at += piece) {
        session_trim(&conversation);
        receive(&conversation.received, data + at, size - at < piece ? size - at : piece);
        while ((need = session_advance(&conversation, SIZE_MAX)) == NEED_OPERATION) {
            answer_operation(&conversation.operation);
            session_finish_operation(&conversation);
        }
    }
    buffer said = {0};
    buffer_swap(&said, &conversation.out.bytes);
    win_lists_free(&conversation.wins);
    session_free(&conversation);
    kept_stop(&kept);
    return said;
}

/* Asserts that the bytes are whole replies. `owed` counts the elements that arrays and maps still
 * lack. */
static void check_framing(const char *at, size_t size) {
    const char *end = at + size;
    long owed = 0;
    while (at < end) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        assert(line_end != NULL && memchr(at, '\r', (size_t)(end - at)) == line_end - 1);
        assert(*at != '\0' && strchr("+-:$*%#_", *at) != NULL);
        char type = *at;
        long number = strchr("$*%", type) != NULL ? strtol(at + 1, NULL, 10) : 0;
        at = line_end + 1;
        owed -= owed > 0;
        if (type == '$' && number >= 0) {
            assert(end - at >= number + 2 && memcmp(at + number, "\r\n", 2) == 0);
            at += number + 2;
        } else if (type != '$') {
            owed += type == '%' ? 2 * number : number;
        }
    }
    assert(owed == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) {
        return 0;
    }
    serve_config config = {.password = (data[0] & 0x80) != 0 ? "p" : NULL,
                           .max_request = (data[0] & 0x40) != 0 ? 100 : 1 << 20,
                           .allow_drop = (data[0] & 0x20) != 0,
                           .save_lines = save_nothing};
    buffer sent = {0};
    buffer_append(&sent, data + 1, size - 1);
    buffer_append(&sent, "\n", 1); /* a seed is a line without its end */
    buffer whole = converse(&config, sent.data, size, size);
    buffer pieced = converse(&config, sent.data, size, (data[0] & 0x1f) + 1U);
    buffer_free(&sent);
    assert(word_equals((seen_item){whole.data, whole.size}, (seen_item){pieced.data, pieced.size}));
    if (whole.size > 0) {
        check_framing(whole.data, whole.size);
    }
    buffer_free(&whole);
    buffer_free(&pieced);
    return 0;
}
