/* One worker of a crawler. Run any number on one filter, and only one fetches each torrent.
 * It claims a torrent, fetches it, and records it only if that worked.
 *
 *     seen create crawl.seen --type infohash --capacity 100M
 *     build/examples/worker crawl.seen < examples/infohashes.txt
 *
 * Standard input stands in for the DHT, and printing for the fetch. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <seen.h>

enum {
    BATCH = 100,
    LEASE_MS = 5 * 60 * 1000, /* time enough to fetch a batch; claiming again would extend it */
    COOLDOWN_MS = 60 * 1000,
    INFOHASH_SIZE = 20
};

/* Waits for a whole batch, or the end. A real crawler passes on whatever has arrived so far. */
static size_t discover(uint8_t infohashes[BATCH][INFOHASH_SIZE]) {
    char *line = NULL;
    size_t room = 0;
    size_t count = 0;
    while (count < BATCH && getline(&line, &room, stdin) >= 0) {
        if (seen_parse_infohash(line, strcspn(line, "\r\n"), infohashes[count]) == SEEN_OK) {
            count++;
        } else {
            (void)fprintf(stderr, "skipped a line: %s\n", seen_last_error());
        }
    }
    free(line);
    return count;
}

/* A real fetch fails about two times in three. This one fails if it cannot print. */
static bool fetch(const uint8_t infohash[INFOHASH_SIZE]) {
    printf("fetch ");
    for (size_t i = 0; i < INFOHASH_SIZE; i++) {
        printf("%02x", infohash[i]);
    }
    printf("\n");
    return fflush(stdout) == 0;
}

/* A success is recorded for good. A failure is free again after the cooldown. */
static seen_status settle(seen_filter *filter, const seen_item *item, bool fetched) {
    seen_answer answer = SEEN_SKIPPED;
    return fetched ? seen_add(filter, item, 1, &answer)
                   : seen_release(filter, item, 1, NULL, COOLDOWN_MS, &answer);
}

/* If this worker dies or gives up, its leases run out and others fetch those torrents. */
static seen_status crawl(seen_filter *filter) {
    uint8_t infohashes[BATCH][INFOHASH_SIZE];
    seen_item items[BATCH];
    seen_answer answers[BATCH];
    seen_status status = SEEN_OK;
    for (size_t count = 0; status == SEEN_OK && (count = discover(infohashes)) > 0;) {
        for (size_t i = 0; i < count; i++) {
            items[i] = (seen_item){infohashes[i], INFOHASH_SIZE};
        }
        status = seen_claim(filter, items, count, NULL, LEASE_MS, answers);
        for (size_t i = 0; i < count && status == SEEN_OK; i++) {
            if (answers[i] == SEEN_NEW) {
                status = settle(filter, &items[i], fetch(infohashes[i]));
            }
        }
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fprintf(stderr, "usage: crawler ADDRESS < INFOHASHES\n");
        return EXIT_FAILURE;
    }
    /* No SEEN_CREATE: if the filter has vanished, a worker should stop, not fetch it all again. */
    seen_options options = {.size = sizeof options, .type = SEEN_TYPE_INFOHASH};
    seen_filter *filter = NULL;
    seen_status status = seen_open(argv[1], &options, &filter);
    if (status == SEEN_OK) {
        status = crawl(filter);
    }
    if (status != SEEN_OK) {
        (void)fprintf(stderr, "crawler: %s\n", seen_last_error());
    }
    seen_close(filter);
    return status == SEEN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
