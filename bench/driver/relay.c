/* A link with a delay, and no limit to its bandwidth. */
#include "driver.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

typedef struct chunk {
    uint64_t due_ns;
    ssize_t size; /* 0 or less for the last */
    char bytes[64 << 10];
} chunk;

/* One direction of one connection. One thread reads it, and tells another through a pipe. */
typedef struct flow {
    int from;
    int to;
    uint64_t delay_ns;
    int waiting[2];
} flow;

static void *take_in(void *context) {
    const flow *self = context;
    for (bool open = true; open;) {
        chunk *next = malloc(sizeof *next);
        if (next == NULL) {
            die("the relay", "out of memory");
        }
        next->size = read(self->from, next->bytes, sizeof next->bytes);
        next->due_ns = now_ns() + self->delay_ns;
        open = next->size > 0;
        (void)!write(self->waiting[1], &next, sizeof(chunk *));
    }
    return NULL; // NOLINT(clang-analyzer-unix.Malloc): the other thread frees each
}

static void *pass_on(void *context) {
    const flow *self = context;
    chunk *next = NULL;
    while (read(self->waiting[0], &next, sizeof(chunk *)) > 0 && next->size > 0) {
        struct timespec due = {(time_t)(next->due_ns / 1000000000),
                               (long)(next->due_ns % 1000000000)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        (void)send(self->to, next->bytes, (size_t)next->size, MSG_NOSIGNAL);
        free(next);
    }
    shutdown(self->to, SHUT_WR);
    return NULL;
}

/* A relay serves a few connections and is then killed, so it frees none. */
static void start_flow(int from, int to, uint64_t delay_ns) {
    flow *self = allocate(1, sizeof *self);
    *self = (flow){.from = from, .to = to, .delay_ns = delay_ns};
    pthread_t thread;
    if (setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        pipe(self->waiting) != 0 || pthread_create(&thread, NULL, take_in, self) != 0 ||
        pthread_create(&thread, NULL, pass_on, self) != 0) {
        die("the relay", strerror(errno));
    }
}

void relay(uint16_t port, uint16_t target, uint64_t delay_us) {
    prctl(PR_SET_TIMERSLACK, 1);
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bool sound = bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                 listen(listener, SOMAXCONN) == 0;
    address.sin_port = htons(target);
    while (sound) {
        int client = accept(listener, NULL, NULL);
        int server = socket(AF_INET, SOCK_STREAM, 0);
        sound = client >= 0 && connect(server, (struct sockaddr *)&address, sizeof address) == 0;
        if (sound) {
            start_flow(client, server, 0);
            start_flow(server, client, delay_us * 1000);
        }
    }
    die("the relay", strerror(errno));
}
