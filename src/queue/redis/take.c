/* Runs take.lua on one partition after another, until a take has enough tasks. */
#include "queue/redis/take.h"

#include "core/bytes.h"
#include "queue/redis/changes.h"
#include "queue/redis/reading.h"
#include "util/error.h"

enum {
    /* The results of take.lua. */
    FLAGS = 0,
    GIVEN_UP = 1,
    NAMES = 2,
    FIRST_TASK = 3,

    /* The flags in a reply. */
    HAS_UNRECORDED = 1,
    HAS_SUSPECTS = 2,
    MAKE_ROOM = 4,

    TOKENS_OF_A_SCRIPT = 256
};

/* One take, as it goes through the partitions. */
typedef struct take_progress {
    sn_redis_backend *backend;
    sn_take *take;
    uint64_t next_token;
    sn_failure skip; /* why a partition was left out, since its slot is migrating */
} take_progress;

/* An entry that does not decode gives a task with no body. */
static sn_taken task_at(const sn_script_call *call, size_t index) {
    const uint8_t *names = (uint8_t *)call->results[NAMES].text;
    const sn_reply *bytes = &call->results[FIRST_TASK + index];
    sn_entry entry = {0};
    bool is_sound = sn_entry_decode((seen_item){bytes->text, bytes->size}, &entry);
    sn_taken task = sn_task_of(sn_name_decode(names + index * SN_NAME_SIZE), &entry);
    task.body = is_sound ? task.body : (seen_item){"", 0};
    return task;
}

static size_t count_tasks(const sn_script_call *call) {
    return call->result_count - FIRST_TASK;
}

/* Remembers the tasks as offers. A rollback may undo their entries, and the worker that offered
 * them may be gone by then. */
static bool accept_tasks(sn_script_call *call) {
    if (!sn_results_are(call, "iis") || count_tasks(call) > call->amount ||
        call->results[NAMES].size != count_tasks(call) * SN_NAME_SIZE) {
        return false;
    }
    sn_change offers[SN_SCRIPT_BATCH];
    size_t count = 0;
    for (size_t i = 0; i < count_tasks(call); i++) {
        if (call->results[FIRST_TASK + i].type != SN_STRING) {
            return false;
        }
        sn_taken task = task_at(call, i);
        offers[count] = (sn_change){
            .hash = task.hash, .body = task.body, .forced = task.forced, .priority = task.priority};
        count += task.body.size > 0;
    }
    sn_recent_remember(call->backend, call->partition, call->expected, call->tally, offers, count);
    return true;
}

static seen_status pass_on(const sn_script_call *call, sn_take *take) {
    int64_t flags = call->results[FLAGS].integer;
    take->has_unrecorded |= (flags & HAS_UNRECORDED) != 0;
    call->backend->partitions[call->partition].has_suspects = (flags & HAS_SUSPECTS) != 0;
    take->has_suspects |= (flags & HAS_SUSPECTS) != 0;
    take->must_make_room |= (flags & MAKE_ROOM) != 0;
    call->backend->base.given_up_for_deaths += (uint64_t)call->results[GIVEN_UP].integer;
    for (size_t i = 0; i < count_tasks(call); i++) {
        sn_taken task = task_at(call, i);
        SN_TRY(sn_give_task(take, &task));
    }
    return SEEN_OK;
}

/* Only the first partition asks workers to make room, or each would stop another worker. */
static const char *action_for(const take_progress *self, uint32_t partition) {
    if (self->take->mode != SN_VOLUNTEER || partition > 0) {
        return self->take->mode == SN_TAKE_ALONE ? "alone" : "take";
    }
    for (uint32_t i = 1; i < self->backend->partition_count; i++) {
        if (self->backend->partitions[i].has_suspects) {
            return "ask";
        }
    }
    return "volunteer";
}

/* Runs the script until there are enough tasks, or the partition gives fewer than it was asked for.
 */
static seen_status take_from(take_progress *self, uint32_t partition) {
    sn_take *take = self->take;
    for (bool has_more = true; has_more && take->most > 0;) {
        uint8_t argument[7 + 4];
        self->next_token += TOKENS_OF_A_SCRIPT;
        sn_put(argument, 7, self->next_token >> 8);
        sn_put(argument + 7, 4, SN_BYTES_OF_A_TAKE - take->bytes);
        sn_script_call call = {.backend = self->backend,
                               .script = SN_SCRIPT_TAKE,
                               .partition = partition,
                               .action = action_for(self, partition),
                               .terms = take->terms,
                               .amount = sn_min(take->most, SN_SCRIPT_BATCH),
                               .argument = {argument, sizeof argument},
                               .accept = accept_tasks,
                               .skips_migrating = true};
        seen_status status = sn_run_scripts(&call, 1);
        sn_failure_keep(&self->skip, status == SEEN_OK ? sn_expect_no_skips(&call, 1) : SEEN_OK);
        status = status == SEEN_OK && call.exchange.done ? pass_on(&call, take) : status;
        has_more = call.exchange.done && count_tasks(&call) == call.amount;
        sn_free_replies(&call, 1);
        SN_TRY(status);
    }
    return SEEN_OK;
}

/* Each take starts at the next partition. If that has too few tasks, one round trip counts all
 * partitions, and only those that have something are asked. A master that is down holds back only
 * the entries that it has. */
static seen_status take_from_all(take_progress *self, uint32_t partitions) {
    sn_take *take = self->take;
    uint32_t first = self->backend->turn++ % partitions;
    sn_failure outage = {0};
    sn_failure_keep(&outage, take_from(self, first));
    if (take->most == 0 || partitions == 1 ||
        (outage.status != SEEN_OK && outage.status != SEEN_ERR_UNAVAILABLE)) {
        return sn_failure_restore(&outage);
    }
    sn_partition_work work[SN_MAX_PARTITIONS] = {0};
    sn_failure_keep(&outage, sn_survey_partitions(self->backend, work));
    for (uint32_t i = 1; i < partitions && take->most > 0; i++) {
        uint32_t partition = (first + i) % partitions;
        take->has_unrecorded |= work[partition].has_unrecorded;
        if (take->mode == SN_TAKE_ALONE ? work[partition].has_suspects
                                        : work[partition].has_waiting) {
            SN_TRY(take_from(self, partition));
        }
    }
    return sn_failure_restore(&outage);
}

/* A partition that is migrating is an outage only for a take that has found nothing elsewhere. */
seen_status sn_redis_take(sn_backend *backend, sn_take *take) {
    take_progress self = {sn_redis_backend_of(backend), take, take->first_token, {0}};
    uint32_t partitions;
    SN_TRY(sn_find_partitions(self.backend, false, &partitions));
    if (partitions == 0) {
        return SEEN_OK;
    }
    size_t wanted = take->most;
    seen_status status = take_from_all(&self, partitions);
    if (status == SEEN_OK && take->most == wanted) {
        status = sn_failure_restore(&self.skip);
    }
    return sn_finish_writing(self.backend, status);
}
