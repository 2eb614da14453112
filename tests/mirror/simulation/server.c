/* Keeps the simulated server's contents, its snapshot and its delayed appends. */
#include "server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler.h"

enum {
    MAX_DELAYED = 64
};

contents server;
uint64_t restarts;
static contents snapshot;
static struct {
    uint64_t segment;
    string record;
} delayed[MAX_DELAYED];
static size_t delayed_count;

void string_append(string *to, const uint8_t *bytes, size_t size) {
    if (size == 0) {
        return;
    }
    uint8_t *longer = realloc(to->bytes, to->size + size);
    if (longer == NULL) {
        abort();
    }
    memcpy(longer + to->size, bytes, size);
    *to = (string){longer, to->size + size};
}

void string_delete(string *doomed) {
    free(doomed->bytes);
    *doomed = (string){0};
}

/* Gives a string that shares its bytes with another string a copy of them. */
static void own_copy(string *shared) {
    string original = *shared;
    *shared = (string){0};
    string_append(shared, original.bytes, original.size);
}

static void each_string(contents *all, void (*visit)(string *)) {
    for (size_t i = 0; i < LAYERS; i++) {
        visit(&all->layers[i].blocks);
    }
    for (size_t i = 0; i < SEGMENTS; i++) {
        visit(&all->segments[i]);
    }
}

static void copy(contents *to, const contents *from) {
    each_string(to, string_delete);
    *to = *from;
    each_string(to, own_copy);
}

void server_save(void) {
    trace("SAVE");
    copy(&snapshot, &server);
}

void server_roll_back(void) {
    trace("ROLL BACK");
    while (server_run_delayed()) {
    }
    copy(&server, &snapshot);
    restarts++;
}

void server_reset(const sn_root *root) {
    each_string(&server, string_delete);
    server = (contents){.root = *root};
}

void server_delay(uint64_t segment, const uint8_t *record, size_t size) {
    if (delayed_count < MAX_DELAYED) {
        delayed[delayed_count].segment = segment;
        delayed[delayed_count].record = (string){0};
        string_append(&delayed[delayed_count++].record, record, size);
    }
}

bool server_run_delayed(void) {
    if (delayed_count == 0) {
        return false;
    }
    string *record = &delayed[0].record;
    trace("a delayed append to %" PRIu64, delayed[0].segment);
    string_append(&server.segments[delayed[0].segment], record->bytes, record->size);
    string_delete(record);
    memmove(delayed, delayed + 1, --delayed_count * sizeof *delayed);
    return true;
}
