/* A link with a delay, and perhaps a limit to its bandwidth. It loses nothing, and has room for
 * 512 MiB on their way, so no TCP window slows it. */
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    BACKLOG_NS = 2000000 /* of bytes that may wait for the link, so that it never runs dry */
};

/* One direction of the link, which all connections share. */
typedef struct lane {
    uint64_t delay_ns;
    uint64_t bytes_per_second;
    _Atomic uint64_t busy_until_ns;
    _Atomic uint64_t *carried; /* a count of bytes, or NULL */
} lane;

typedef struct chunk {
    uint64_t due_ns;
    ssize_t size; /* 0 or less for the last */
    char bytes[64 << 10];
} chunk;

/* One direction of one connection. One thread reads it, and tells another through a pipe. */
typedef struct flow {
    int from;
    int to;
    lane *way;
    int waiting[2];
} flow;

/* Returns the time when the lane will have sent `size` more bytes. */
static uint64_t book(lane *way, uint64_t size) {
    uint64_t length_ns = way->bytes_per_second == 0 ? 0 : size * 1000000000 / way->bytes_per_second;
    uint64_t now = now_ns();
    uint64_t busy = atomic_load(&way->busy_until_ns);
    while (!atomic_compare_exchange_weak(&way->busy_until_ns, &busy, MAX(busy, now) + length_ns)) {
    }
    return MAX(busy, now) + length_ns;
}

static void *take_in(void *context) {
    const flow *self = context;
    for (bool open = true; open;) {
        chunk *next = malloc(sizeof *next);
        if (next == NULL) {
            die("the relay", "out of memory");
        }
        next->size = read(self->from, next->bytes, sizeof next->bytes);
        open = next->size > 0;
        uint64_t sent_ns = book(self->way, open ? (uint64_t)next->size : 0);
        next->due_ns = sent_ns + self->way->delay_ns;
        (void)!write(self->waiting[1], &next, sizeof(chunk *));
        sleep_until(sent_ns - BACKLOG_NS);
    }
    return NULL; // NOLINT(clang-analyzer-unix.Malloc): the other thread frees each
}

static void *pass_on(void *context) {
    const flow *self = context;
    chunk *next = NULL;
    while (read(self->waiting[0], &next, sizeof(chunk *)) > 0 && next->size > 0) {
        sleep_until(next->due_ns);
        if (self->way->carried != NULL) {
            *self->way->carried += (uint64_t)next->size;
        }
        (void)send(self->to, next->bytes, (size_t)next->size, MSG_NOSIGNAL);
        free(next);
    }
    shutdown(self->to, SHUT_WR);
    return NULL;
}

/* A relay serves a few connections and is then killed, so it frees none. */
static void start_flow(int from, int to, lane *way) {
    flow *self = allocate(1, sizeof *self);
    *self = (flow){.from = from, .to = to, .way = way};
    pthread_t thread;
    if (setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        pipe(self->waiting) != 0 || pthread_create(&thread, NULL, take_in, self) != 0 ||
        pthread_create(&thread, NULL, pass_on, self) != 0) {
        die("the relay", strerror(errno));
    }
}

static void *map_meter(const char *path) {
    int fd = open(path, O_RDWR | O_CLOEXEC);
    void *meter = fd < 0 ? MAP_FAILED
                         : mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (meter == MAP_FAILED) {
        die(path, strerror(errno));
    }
    close(fd);
    return meter;
}

void relay(const route *way) {
    lane requests = {.bytes_per_second = way->bytes_per_second};
    lane replies = {.delay_ns = way->delay_us * 1000,
                    .bytes_per_second = way->bytes_per_second,
                    .carried = map_meter(way->meter)};
    prctl(PR_SET_TIMERSLACK, 1);
    struct sockaddr_in address = {AF_INET, htons(way->port), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bool sound = bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                 listen(listener, SOMAXCONN) == 0;
    address.sin_port = htons(way->target);
    while (sound) {
        int client = accept(listener, NULL, NULL);
        int server = socket(AF_INET, SOCK_STREAM, 0);
        sound = client >= 0 && connect(server, (struct sockaddr *)&address, sizeof address) == 0;
        if (sound) {
            start_flow(client, server, &requests);
            start_flow(server, client, &replies);
        }
    }
    die("the relay", strerror(errno));
}
