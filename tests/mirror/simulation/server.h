/* What one Redis would hold of a mirrored filter, and a snapshot to roll that back to. */
#ifndef SIMULATION_SERVER_H
#define SIMULATION_SERVER_H

#include "store/log.h"

enum {
    LAYERS = 256,
    SEGMENTS = 1024
};

/* The value of a key. The key is missing while the size is 0. */
typedef struct string {
    uint8_t *bytes;
    size_t size;
} string;

enum {
    MOST_SHARDS = 5
};

typedef struct stored_layer {
    sn_layer layer;
    uint64_t counts[MOST_SHARDS];
    string blocks; /* of all its shards */
} stored_layer;

typedef struct contents {
    sn_root root;
    sn_marks marks;
    uint8_t turn;
    uint64_t checkpointed[SN_SECTORS];
    stored_layer layers[LAYERS];
    string segments[SEGMENTS];
} contents;

extern contents server;
extern uint64_t restarts;

void server_reset(const sn_root *root);
void server_save(void);
/* Goes back to the last save, and breaks every connection. */
void server_roll_back(void);

void string_append(string *to, const uint8_t *bytes, size_t size);
void string_delete(string *doomed);

/* Holds back an append whose sender has given up on it, so that it arrives later. */
void server_delay(uint64_t segment, const uint8_t *record, size_t size);
/* Runs the oldest delayed append. Returns false if there is none. */
bool server_run_delayed(void);

#endif
