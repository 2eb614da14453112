/* Makes random calls through the public library, and logs them to its standard output.
 *
 *     worker BOARD ADDRESS NUMBER SEED LARGEST_BATCH FLAGS TIMEOUT_MS WAIT_REPLICAS [OFFERS]
 *
 * The board is a file that the test and all workers map, and a lane is a series of items; see
 * history.h. All workers take items from the front of a lane, and advance the front only
 * afterwards, so they race. A worker that starts after the board says stop is the auditor. One that
 * is given OFFERS is a visitor, which only offers so many items and leaves.
 */
#include "worker.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    LARGEST_CLAIM = 200,
    LARGEST_TRICKLE = 10,
    LARGEST_RECRAWL = 100,
    FORGET_PAUSE_MS = 600 /* at most; without it, workers would do little but wait for forgets */
};

board *shared;
seen_filter *filter;
static uint8_t number;
static uint64_t random_state, rollbacks;
static seen_counters counted; /* after the last call */
static uint32_t *numbers;
static seen_item *items;
static seen_answer *answers;
static bool is_mirrored;
/* The call on items that is under way, or NULL. The library's background thread reads it. */
static const call *current;
static pthread_mutex_t current_mutex = PTHREAD_MUTEX_INITIALIZER;

void require(bool holds, const char *what) {
    if (!holds) {
        (void)fprintf(stderr, "worker %d cannot %s: %s\n", number, what, seen_last_error());
        exit(1);
    }
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 * NS_PER_MS + (uint64_t)time.tv_nsec;
}

uint32_t below(uint64_t bound) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((random_state >> 32) * bound >> 32);
}

static uint32_t least(uint64_t a, uint64_t b) {
    return (uint32_t)(a < b ? a : b);
}

void rest(void) {
    nanosleep(&(struct timespec){.tv_nsec = 4L * NS_PER_MS}, NULL);
}

/* A random size up to `largest`, for which each order of magnitude is about as likely. */
static uint32_t batch_size(uint32_t largest) {
    uint32_t magnitudes = 32 - (uint32_t)__builtin_clz(largest);
    return 1 + below((largest >> below(magnitudes)));
}

static seen_status ask_library(const call *c) {
    switch (c->verb) {
    case ADD:
        return seen_add(filter, items, c->count, answers);
    case CHECK:
        return seen_check(filter, items, c->count, answers);
    case FORGET:
        return seen_forget(filter, items, c->count, answers);
    case CLAIM:
        return seen_claim(filter, items, c->count, NULL, c->lease_ms, answers);
    case OFFER:
        return seen_offer(filter, items, NULL, c->count, &terms, answers);
    default:
        return seen_release(filter, items, c->count, NULL, 0, answers);
    }
}

void log_call(const call *c, const seen_answer *given) {
    size_t size = logged_size(c) - sizeof *c;
    require(fwrite(c, sizeof *c, 1, stdout) && fwrite(given, 1, size, stdout) == size, "log");
    shared->operations += c->count;
}

call begin_call(verb what) {
    return (call){.start = now(), .worker = number, .verb = (uint8_t)what};
}

static void note_queue_reports(call *c) {
    seen_counters before = counted;
    counted.size = sizeof counted;
    require(seen_get_counters(filter, &counted) == SEEN_OK, "read the counters");
    c->queue_rollbacks = (uint16_t)(counted.queue_rollbacks - before.queue_rollbacks);
    c->offers_repeated =
        (uint16_t)least(counted.offers_repeated - before.offers_repeated, UINT16_MAX);
    c->offers_lost = (uint32_t)(counted.offers_lost - before.offers_lost);
}

void end_call(call *c, seen_status status) {
    c->status = (uint8_t)status;
    c->end = now();
    require(c->status == SEEN_OK || c->status == SEEN_ERR_UNAVAILABLE || c->status == SEEN_ERR_IO ||
                c->status == SEEN_ERR_LOST,
            "go on");
    seen_info info = {.size = sizeof info};
    require(seen_inspect(filter, SEEN_DETAIL_CACHED, &info, NULL, NULL) == SEEN_OK, "inspect");
    require(!(info.flags & SEEN_INFO_ROLLED_BACK) == !info.rollbacks, "trust the rollback flag");
    c->rollbacks = (uint8_t)least(info.rollbacks - rollbacks, UINT8_MAX);
    rollbacks = info.rollbacks;
    c->mirrored = is_mirrored = (info.flags & SEEN_INFO_MIRRORED) != 0;
    c->settles = (info.flags & SEEN_INFO_SETTLES) != 0;
    note_queue_reports(c);
    if (c->status != SEEN_OK) {
        shared->failures[number]++;
        rest();
    }
}

static void log_leaving(void) {
    call c = begin_call(LEAVE);
    c.end = c.start;
    log_call(&c, &(seen_answer){0});
    require(fflush(stdout) == 0, "log");
}

static void set_current(const call *c) {
    pthread_mutex_lock(&current_mutex);
    current = c;
    pthread_mutex_unlock(&current_mutex);
}

bool is_trap_at(trap_point step) {
    return shared->trap != 0 && shared->trap_step == step;
}

/* A call that is killed may have changed any of its items. */
static void log_as_unknown(call c) {
    seen_answer *unknown = malloc(logged_size(&c));
    require(unknown != NULL, "log");
    memset(unknown, SEEN_UNKNOWN, logged_size(&c));
    c.end = now();
    c.status = SEEN_ERR_UNAVAILABLE;
    c.settles = 0;
    forget_reports(&c);
    log_call(&c, unknown);
    free(unknown);
}

/* The trap waits for an add or a forget, during which the main thread logs nothing. */
void spring_trap(trap_point step) {
    pthread_mutex_lock(&current_mutex);
    bool is_due =
        is_trap_at(step) && current != NULL && (current->verb == ADD || current->verb == FORGET);
    int signal = is_due ? (int)atomic_exchange(&shared->trap, 0) : 0;
    if (signal == SIGKILL) {
        log_as_unknown(*current);
        log_leaving();
    }
    if (signal != 0) {
        shared->trapped = number + 1U;
        require(raise(signal) == 0, "signal itself");
    }
    pthread_mutex_unlock(&current_mutex);
}

/* Makes the call once, and logs it. Returns whether it succeeded. */
static bool attempt(call *c) {
    for (uint32_t i = 0; i < c->count; i++) {
        numbers[i] = item_of(c, i);
        items[i] = (seen_item){&numbers[i], sizeof *numbers};
        answers[i] = UINT8_MAX;
    }
    c->start = now();
    set_current(c);
    seen_status status = ask_library(c);
    set_current(NULL);
    end_call(c, status);
    log_call(c, answers);
    return c->status == SEEN_OK;
}

/* Makes the call. An add with unknown answers is repeated while the handle settles, since a mirror
 * may yet learn what the add won. In the lane RECRAWLED any such call is repeated, since the
 * checker must otherwise allow for it for ever. */
static bool perform(verb what, call c) {
    c.worker = number;
    c.verb = (uint8_t)what;
    bool done = attempt(&c);
    bool doubt = !done && memchr(answers, SEEN_UNKNOWN, c.count) != NULL;
    while (doubt && !done && (c.first % LANES == RECRAWLED || (what == ADD && c.settles))) {
        done = attempt(&c);
    }
    return done;
}

/* A call on `count` items of the lane, which are `step` apart and start at position `first`. */
static call span(uint32_t lane, uint64_t first, uint32_t step, uint32_t count) {
    return (call){.first = (uint32_t)first * LANES + lane, .stride = step * LANES, .count = count};
}

/* Advances the lane's front to `from + count`, unless it is there already. */
static void move_front(uint32_t lane, uint64_t from, uint32_t count) {
    uint64_t to = from + count;
    while (from < to && !atomic_compare_exchange_weak(&shared->fronts[lane], &from, to)) {
    }
}

/* ---- What a worker may do next ---- */

static void add_at_the_front(uint32_t largest) {
    uint64_t front = shared->fronts[PLAIN];
    uint32_t count = batch_size(largest);
    perform(ADD, span(PLAIN, front, 1, count));
    move_front(PLAIN, front, count);
}

static void add_copies_of_one(uint32_t largest) {
    perform(ADD, span(PLAIN, shared->fronts[PLAIN], 0, batch_size(least(largest, 20))));
}

static void look_around_the_front(uint32_t largest) {
    uint32_t lane = below(LANES);
    uint64_t front = shared->fronts[lane];
    uint32_t count = batch_size(largest);
    perform(CHECK, span(lane, front - least(front, count - count / 4), 1, count));
}

/* Adds, checks or claims items that were used earlier. */
static void revisit(uint32_t largest) {
    uint32_t lane = below(2) ? PLAIN : LEASED;
    uint64_t front = shared->fronts[lane] + 1;
    uint32_t count = least(batch_size(largest), front);
    uint32_t step = 1 + below(front / count);
    call c = span(lane, below(front - (count - 1) * step), step, count);
    c.lease_ms = 20;
    if (lane == LEASED && count <= LARGEST_CLAIM) {
        perform(CLAIM, c);
    } else {
        perform(below(2) ? ADD : CHECK, c);
    }
}

/* Claims items and perhaps extends their leases. Then it adds, releases or abandons them. */
static void work_under_a_lease(uint32_t largest) {
    uint64_t front = shared->fronts[LEASED];
    call c = span(LEASED, front + below(LARGEST_CLAIM / 4), 1,
                  batch_size(least(largest, LARGEST_CLAIM)));
    c.lease_ms = below(4) ? 3000 : 20;
    do {
        perform(CLAIM, c);
    } while (below(4) == 0);
    uint32_t outcome = below(4);
    if (outcome == 0) {
        perform(RELEASE, c);
    } else if (outcome > 1) {
        perform(ADD, c);
        move_front(LEASED, front, c.count);
    }
}

/* A quarter of the offers repeat earlier items, whatever has become of them. */
static void offer(uint32_t largest) {
    uint64_t front = shared->fronts[QUEUED];
    uint32_t count = batch_size(least(largest, LARGEST_TAKE));
    if (below(4) == 0) {
        perform(OFFER, span(QUEUED, below(front), 1, count));
    } else {
        perform(OFFER, span(QUEUED, front, 1, count));
        move_front(QUEUED, front, count);
    }
}

static void offer_and_work(uint32_t largest) {
    offer(largest);
    do {
        work_on_tasks();
    } while (below(2) == 0);
}

/* Claims items whose tasks are running, or are about to be. Then it releases or abandons them. */
static void claim_among_the_tasks(uint32_t largest) {
    uint64_t last = shared->last_task / LANES;
    call c = span(QUEUED, last - least(last, below(LARGEST_TAKE)), 1,
                  batch_size(least(largest, LARGEST_TAKE)));
    c.lease_ms = 20;
    bool must_ask_again = true;
    while (must_ask_again) {
        must_ask_again = perform(CLAIM, c) ? below(4) == 0 : below(2) == 0;
    }
    if (below(4) != 0) {
        perform(RELEASE, c);
    }
}

/* Offers items that few others will, so that another's offer does not hide the loss of one. */
static bool offer_new_items(uint32_t count) {
    return perform(OFFER, span(QUEUED, atomic_fetch_add(&shared->fronts[QUEUED], count), 1, count));
}

/* Items of the lane RECRAWLED. Most are near its front, where all workers meet. The others are left
 * alone for long, so that it shows if one comes back. */
static call span_to_recrawl(uint32_t largest) {
    uint64_t front = shared->fronts[RECRAWLED];
    uint32_t back = below(below(4) ? least(front, LARGEST_RECRAWL) : front);
    return span(RECRAWLED, front - back, 1, 1 + below(least(largest, LARGEST_RECRAWL)));
}

static void recrawl(uint32_t largest) {
    call c = span_to_recrawl(largest);
    perform(below(2) ? ADD : CHECK, c);
    move_front(RECRAWLED, shared->fronts[RECRAWLED], below(1 + c.count / 8));
}

static void forget_if_due(void) {
    static uint64_t due_at;
    if (is_mirrored && now() >= due_at) {
        shared->forgets += perform(FORGET, span_to_recrawl(LARGEST_RECRAWL));
        due_at = now() + (uint64_t)below(FORGET_PAUSE_MS) * NS_PER_MS;
    }
}

static void (*const actions[])(uint32_t largest) = {add_at_the_front,
                                                    add_at_the_front,
                                                    add_at_the_front,
                                                    add_copies_of_one,
                                                    look_around_the_front,
                                                    revisit,
                                                    revisit,
                                                    revisit,
                                                    work_under_a_lease,
                                                    work_under_a_lease,
                                                    offer_and_work,
                                                    offer_and_work,
                                                    claim_among_the_tasks,
                                                    recrawl,
                                                    recrawl};

/* If the test has called the roll, this adds new items, claims, offers, and looks for a rollback of
 * the queue with an empty offer. It answers once all four have succeeded, so an answer shows that
 * the worker has recovered from a fault. */
static void answer_roll_call(uint32_t count) {
    uint64_t asked = shared->roll_call;
    if (shared->answered[number] == asked) {
        return;
    }
    call claim = span(LEASED, shared->fronts[LEASED] + LARGEST_CLAIM, 1, 1);
    claim.lease_ms = 20;
    uint64_t front = atomic_fetch_add(&shared->fronts[FRESH], count);
    if (perform(ADD, span(FRESH, front, 1, count)) && perform(CLAIM, claim) &&
        offer_new_items((uint32_t)shared->roll_call_offers) && offer_new_items(0)) {
        shared->answered[number] = asked;
    }
}

static void work(uint32_t largest) {
    while (!shared->stop) {
        answer_roll_call(least(WIDE, largest));
        forget_if_due();
        bool trickle = shared->operations >= shared->allowed;
        if (trickle) {
            rest();
        }
        actions[below(sizeof actions / sizeof *actions)](trickle ? LARGEST_TRICKLE : largest);
    }
}

/* Checks every item, so that no loss goes unread. */
static void audit(uint32_t largest) {
    drain_queue();
    shared->fronts[QUEUED] += LARGEST_TAKE; /* calls in these lanes may reach past the front */
    shared->fronts[RECRAWLED] += LARGEST_RECRAWL;
    for (uint32_t lane = 0; lane < LANES; lane++) {
        for (uint64_t at = 0; at < shared->fronts[lane]; at += largest) {
            call c = span(lane, at, 1, least(largest, shared->fronts[lane] - at));
            require(perform(CHECK, c), "audit");
        }
    }
}

int main(int argc, char **argv) {
    require(argc == 9 || argc == 10, "read its arguments");
    number = (uint8_t)strtoul(argv[3], NULL, 10);
    random_state = (strtoull(argv[4], NULL, 10) * MAX_WORKERS + number) * 0x9e3779b97f4a7c15U;
    uint32_t largest = (uint32_t)strtoul(argv[5], NULL, 10);
    seen_options options = {.size = sizeof options,
                            .flags = (uint32_t)strtoul(argv[6], NULL, 10),
                            .timeout_ms = (uint32_t)strtoul(argv[7], NULL, 10),
                            .wait_replicas = strtoull(argv[8], NULL, 10)};
    int file = open(argv[1], O_RDWR);
    require(file >= 0, "open the board");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    size_t room = (size_t)largest + WIDE + 8;
    numbers = calloc(room, sizeof *numbers);
    items = calloc(room, sizeof *items);
    answers = calloc(room, sizeof *answers);
    require(shared != MAP_FAILED && numbers && items && answers, "start");

    seen_status status;
    do { /* a busy machine can outlast the short time-out */
        status = seen_open(argv[2], &options, &filter);
    } while (status == SEEN_ERR_UNAVAILABLE);
    require(status == SEEN_OK, "open");
    if (argc == 10) {
        require(offer_new_items(least(strtoul(argv[9], NULL, 10), WIDE)), "offer");
    } else {
        (shared->stop ? audit : work)(largest);
    }
    seen_close(filter);
    log_leaving();
    return 0;
}
