/* Lets the Python tests call the library in a process of its own, which they can limit and kill,
 * and which runs under the build's sanitizers. support/library.py is the other end.
 *
 * A request is a line of tab-separated fields: a verb, then NAME=VALUE pairs, with items in hex.
 * A reply is any number of lines of data, then "status", its number and its message. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/upkeep.h"
#include "set/stored/stored.h"

#include "driver.h"

enum {
    MAX_FIELDS = 16,
    NUMBERED_ITEM_ROOM = 32
};

seen_filter *filter;
static char *fields[MAX_FIELDS];
static size_t field_count;
static _Atomic uint64_t clock_ms; /* for windows; 0 leaves the store's own clock */

char *text(const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < field_count; i++) {
        if (strncmp(fields[i], name, length) == 0 && fields[i][length] == '=') {
            return fields[i] + length + 1;
        }
    }
    return NULL;
}

uint64_t number(const char *name) {
    const char *value = text(name);
    return value ? strtoull(value, NULL, 10) : 0;
}

static seen_options read_options(void) {
    const char *error_rate = text("error_rate");
    return (seen_options){
        .size = sizeof(seen_options),
        .flags = (number("create") ? SEEN_CREATE : 0) | (number("grow") ? SEEN_GROW : 0) |
                 (number("read_only") ? SEEN_READ_ONLY : 0) |
                 (number("fail_fast") ? SEEN_FAIL_FAST : 0) |
                 (number("mirrored") ? SEEN_MIRRORED : 0),
        .capacity = number("capacity"),
        .error_rate = error_rate ? strtod(error_rate, NULL) : 0,
        .window_ms = number("window_ms"),
        .max_size = number("max_size"),
        .expansion = number("expansion"),
        .type = (uint32_t)number("type"),
        .timeout_ms = (uint32_t)number("timeout_ms"),
        .wait_replicas = number("wait_replicas"),
        .password = text("password"),
        .fallback = text("fallback"),
    };
}

seen_item next_item(char **cursor) {
    char *hex = strsep(cursor, ",");
    size_t size = hex ? strlen(hex) / 2 : 0;
    for (size_t i = 0; i < size; i++) {
        char pair[] = {hex[2 * i], hex[2 * i + 1], '\0'};
        hex[i] = (char)strtoul(pair, NULL, 16);
    }
    return (seen_item){hex, size};
}

/* Makes the item that support/library.py calls "item-N". */
static seen_item numbered_item(uint64_t index, char room[NUMBERED_ITEM_ROOM]) {
    return (seen_item){room, (size_t)snprintf(room, NUMBERED_ITEM_ROOM, "item-%" PRIu64, index)};
}

seen_status answer_batch(batch_fn call) {
    size_t count = number("count");
    char *cursor = text("items");
    bool is_numbered = cursor == NULL;
    uint64_t first = number("first");
    char *texts = malloc(is_numbered ? count * NUMBERED_ITEM_ROOM + 1 : 1);
    seen_item *items = calloc(count + 1, sizeof *items);
    seen_answer *answers = malloc(count + 1);
    if (!texts || !items || !answers) {
        abort();
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = is_numbered ? numbered_item(first + i, texts + i * NUMBERED_ITEM_ROOM)
                               : next_item(&cursor);
        answers[i] = '?' - '0'; /* shows an answer that the call left unset */
    }
    seen_status status = call(filter, items, count, answers);
    for (size_t i = 0; i < count; i++) {
        answers[i] += '0';
    }
    (void)fwrite(answers, 1, count, stdout);
    putchar('\n');
    free(texts);
    free(items);
    free(answers);
    return status;
}

static void print_info(const seen_info *info) {
    printf("{\"flags\":%u,\"capacity\":%" PRIu64 ",\"error_rate\":%.17g,\"layers\":%u,"
           "\"shards\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"items\":%" PRIu64 ",\"fill\":%.17g,"
           "\"rollbacks\":%" PRIu64 ",\"next_step_items\":%" PRIu64 ",\"next_step_bytes\":%" PRIu64
           ",\"worker_bytes\":%" PRIu64 ",\"log_bytes\":%" PRIu64 ",\"max_items\":%" PRIu64 ","
           "\"current_error_rate\":%.17g,\"expires_ms\":%" PRIu64 ",\"path\":\"%s\"}\n",
           info->flags, info->capacity, info->error_rate, info->layers, info->shards, info->bytes,
           info->items, info->fill, info->rollbacks, info->next_step_items, info->next_step_bytes,
           info->worker_bytes, info->log_bytes, info->max_items, info->current_error_rate,
           info->expires_ms, info->path ? info->path : "");
}

static void print_finding(void *context, seen_severity severity, const char *topic,
                          const char *message) {
    (void)context;
    printf("%d\t%s\t%s\n", severity, topic, message);
}

static seen_status do_open(void) {
    seen_options options = read_options();
    seen_close(filter);
    filter = NULL;
    return seen_open(text("address"), &options, &filter);
}

static seen_status do_drop(void) {
    seen_options options = read_options();
    return seen_drop(text("address"), &options);
}

static seen_status do_plan(void) {
    seen_options options = read_options();
    seen_info info = {.size = sizeof info};
    seen_status status = text("items") ? seen_plan_items(&options, number("items"), &info)
                                       : seen_plan(&options, &info);
    print_info(&info);
    return status;
}

static seen_status do_inspect(void) {
    seen_info info = {.size = sizeof info};
    seen_status status = seen_inspect(filter, (seen_detail)number("detail"), &info, NULL, NULL);
    print_info(&info);
    return status;
}

static seen_status do_add(void) {
    return answer_batch(seen_add);
}

static seen_status do_check(void) {
    return answer_batch(seen_check);
}

static seen_status do_forget(void) {
    return answer_batch(seen_forget);
}

static seen_status do_clear(void) {
    return seen_clear(filter);
}

static seen_status do_doctor(void) {
    return seen_doctor(filter, (int)number("repair"), print_finding, NULL);
}

static seen_status claim(seen_filter *from, const seen_item *items, size_t count,
                         seen_answer *answers) {
    return seen_claim(from, items, count, text("owner"), number("lease_ms"), answers);
}

static seen_status release(seen_filter *to, const seen_item *items, size_t count,
                           seen_answer *answers) {
    return seen_release(to, items, count, text("owner"), number("cooldown_ms"), answers);
}

static seen_status do_claim(void) {
    return answer_batch(claim);
}

static seen_status do_release(void) {
    return answer_batch(release);
}

static void print_layer(void *context, const seen_info *layer) {
    (void)context;
    print_info(layer);
}

static seen_status do_layers(void) {
    seen_info info = {.size = sizeof info};
    return seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, print_layer, NULL);
}

static uint64_t read_clock(void) {
    return clock_ms;
}

static void set_clock(seen_filter *handle) {
    if (handle != NULL && handle->own->stored != NULL) {
        handle->own->stored->test_clock = clock_ms != 0 ? read_clock : NULL;
    }
}

static seen_status do_clock(void) {
    clock_ms = number("now");
    return SEEN_OK;
}

/* The test answers each report with one byte, and may meddle first. */
static int ask_to_go_on(void *context, uint64_t done, uint64_t total) {
    (void)context;
    printf("progress\t%" PRIu64 "\t%" PRIu64 "\n", done, total);
    (void)fflush(stdout);
    return getchar() != 'y';
}

static seen_status do_copy(void) {
    seen_options options = read_options();
    return seen_copy(filter, text("to"), &options, (int)number("overwrite"), ask_to_go_on, NULL);
}

static seen_status do_merge(void) {
    seen_options options = {.size = sizeof options, .flags = SEEN_READ_ONLY};
    seen_filter *from = NULL;
    seen_status status = seen_open(text("source"), &options, &from);
    set_clock(from);
    if (status == SEEN_OK) {
        status = seen_merge(from, filter, (int)number("force"), ask_to_go_on, NULL);
    }
    seen_close(from);
    return status;
}

static void print_name(void *context, const char *name) {
    (void)context;
    puts(name);
}

static seen_status do_list(void) {
    return seen_list(text("address"), NULL, print_name, NULL);
}

/* ---- Mirrored filters ---- */

static seen_status do_load(void) {
    return seen_load(filter, ask_to_go_on, NULL);
}

static seen_status do_save(void) {
    return seen_save_mirror(filter, text("to"));
}

/* These are set before a filter is opened. Zero leaves the library as it is. */
static uint64_t log_length;
static bool has_no_thread;

static seen_status do_tune(void) {
    log_length = number("log_length");
    has_no_thread = number("no_thread");
    return SEEN_OK;
}

/* The linker sends the library's calls of two functions here. */
sn_log_policy __real_sn_log_policy_for(uint64_t bytes);
sn_log_policy __wrap_sn_log_policy_for(uint64_t bytes);
seen_status __real_sn_upkeep_start(sn_mirror *mirror);
seen_status __wrap_sn_upkeep_start(sn_mirror *mirror);

sn_log_policy __wrap_sn_log_policy_for(uint64_t bytes) {
    sn_log_policy policy = __real_sn_log_policy_for(bytes);
    if (log_length != 0) {
        policy.length = log_length;
        /* A thread trims at any moment, so it must still leave a stalled worker its entries. */
        policy.recent_length = has_no_thread ? 0 : policy.recent_length;
    }
    return policy;
}

seen_status __wrap_sn_upkeep_start(sn_mirror *mirror) {
    return has_no_thread ? SEEN_OK : __real_sn_upkeep_start(mirror);
}

/* Does one round of the background thread's work, as if each job's time had come. */
static seen_status do_round(void) {
    sn_mirror *mirror = sn_mirror_of(filter->own);
    mirror->upkeep.next_poll_at = mirror->upkeep.next_turn_at = mirror->upkeep.next_audit_at = 0;
    mirror->read_at = 1;
    (void)sn_upkeep_round(mirror);
    return SEEN_OK;
}

/* Takes the turns that are due, up to `most`. */
static seen_status do_checkpoint(void) {
    sn_turn_result last;
    return sn_take_turns(sn_mirror_of(filter->own), number("most"), &last);
}

/* ---- Requests ---- */

static const verb filter_verbs[] = {
    {"open", do_open},
    {"drop", do_drop},
    {"plan", do_plan},
    {"inspect", do_inspect},
    {"add", do_add},
    {"check", do_check},
    {"clear", do_clear},
    {"doctor", do_doctor},
    {"claim", do_claim},
    {"release", do_release},
    {"layers", do_layers},
    {"clock", do_clock},
    {"copy", do_copy},
    {"merge", do_merge},
    {"list", do_list},
    {"forget", do_forget},
    {"load", do_load},
    {"save", do_save},
    {"tune", do_tune},
    {"round", do_round},
    {"checkpoint", do_checkpoint},
    {NULL, NULL},
};

static const verb *find_verb(const verb *table, const char *name) {
    while (table->name != NULL && strcmp(table->name, name) != 0) {
        table++;
    }
    return table->name != NULL ? table : NULL;
}

static seen_status serve(char *line) {
    const char *name = strsep(&line, "\t\n");
    for (field_count = 0; line && field_count < MAX_FIELDS; field_count++) {
        fields[field_count] = strsep(&line, "\t\n");
    }
    const verb *found = find_verb(filter_verbs, name);
    found = found != NULL ? found : find_verb(queue_verbs, name);
    if (found == NULL) {
        abort();
    }
    set_clock(filter);
    return found->run();
}

int main(void) {
    /* A file size limit then acts as a full disk.
     * SIGPIPE stays fatal: the library must avoid it. */
    (void)signal(SIGXFSZ, SIG_IGN);
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0) {
        seen_status status = serve(line);
        printf("status\t%d\t%s\n", status, status == SEEN_OK ? "" : seen_last_error());
        (void)fflush(stdout);
    }
    free(line);
    seen_close(filter);
    return 0;
}
