/* queue list, retry, remove and empty: the commands that work on the entries of a queue. Each
 * chooses its entries by their states, by their keys, or by both. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/filter.h"
#include "base/json.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "input/hashes.h"

/* ---- Choosing entries ---- */

typedef struct selection selection;

/* Works on the selected entries of `key`, or on all of them if that is NULL, and adds their number
 * to `count`. */
typedef seen_status (*entries_fn)(selection *self, const seen_item *key);

struct selection {
    cli_filter target;
    uint32_t states;
    entries_fn work;
    uint64_t count;
};

static seen_item item_of(const char *text) {
    return (seen_item){text, strlen(text)};
}

static bool has_keys(const settings *given) {
    return given->operand_count > 1;
}

/* The keys are checked first, so that a mistake in one of them changes nothing. */
static exit_status check_keys(const cli_filter *target) {
    const settings *given = target->settings;
    for (size_t i = 1; i < given->operand_count; i++) {
        if (target->info.type == SEEN_TYPE_INFOHASH && !is_infohash(item_of(given->operands[i]))) {
            say("'%s' is not an infohash or a magnet link", redacted(given->operands[i]).text);
            return EXIT_USAGE;
        }
    }
    return EXIT_DONE;
}

/* Opens the filter, with `flags`. `default_states` apply if --state was not given. */
static exit_status selection_open(selection *self, const settings *given, uint32_t flags,
                                  uint32_t default_states) {
    self->target = cli_filter_at(given, given->operands[0], flags);
    self->states = given->states != 0 ? given->states : default_states;
    exit_status result = cli_filter_require(&self->target);
    return result == EXIT_DONE ? check_keys(&self->target) : result;
}

static seen_status work_through_outage(selection *self, const seen_item *key) {
    seen_status status = SEEN_OK;
    do {
        status = UNSUSPENDED(self->work(self, key));
    } while (outage_should_retry(&self->target.outage, self->target.settings, status));
    return status;
}

static int keep_state(void *state, const seen_entry *entry) {
    *(uint32_t *)state = entry->state;
    return 0;
}

/* Says that `key` has no entry, or that its entry is in a state which was not selected. */
static seen_status say_why_passed_over(const selection *self, const char *key) {
    seen_item item = item_of(key);
    uint32_t state = 0;
    seen_status status = UNSUSPENDED(
        seen_list_entries(self->target.filter, SEEN_ANY_STATE, &item, 1, keep_state, &state));
    if (status == SEEN_OK && state == 0) {
        say("'%s' has no entry", redacted(key).text);
    } else if (status == SEEN_OK) {
        say("'%s' is %s, so it was passed over", redacted(key).text, state_name(state));
    }
    return status;
}

/* Does the work. Each key gets a call of its own, since a key has many spellings in a filter of
 * infohashes, and only a count can tell whether it had an entry. */
static exit_status selection_run(selection *self) {
    const settings *given = self->target.settings;
    seen_status status = has_keys(given) ? SEEN_OK : work_through_outage(self, NULL);
    exit_status result = EXIT_DONE;
    for (size_t i = 1; i < given->operand_count && status == SEEN_OK; i++) {
        seen_item key = item_of(given->operands[i]);
        uint64_t count_before = self->count;
        status = work_through_outage(self, &key);
        if (status == SEEN_OK && self->count == count_before) {
            status = say_why_passed_over(self, given->operands[i]);
            result = EXIT_IMPERFECT;
        }
    }
    if (status == SEEN_ERR_CANCELLED) {
        return EXIT_FAILED; /* a write has failed, which main() reports */
    }
    return status == SEEN_OK ? result : say_failure(status);
}

/* ---- seen queue list ---- */

/* A program may offer an infohash as its 20 bytes, which are then also the default payload. */
typedef struct raw_hash {
    bool is_known; /* false in a filter of text */
    uint8_t bytes[RAW_INFOHASH_SIZE];
    char hex[2 * RAW_INFOHASH_SIZE + 1];
} raw_hash;

static raw_hash raw_hash_of(const seen_entry *entry, uint32_t type) {
    raw_hash hash = {0};
    if (type == SEEN_TYPE_INFOHASH && entry->item.size == RAW_INFOHASH_SIZE) {
        memcpy(hash.bytes, entry->item.data, RAW_INFOHASH_SIZE);
        hash.is_known = true;
    } else if (type == SEEN_TYPE_INFOHASH) {
        hash.is_known =
            seen_parse_infohash(entry->item.data, entry->item.size, hash.bytes) == SEEN_OK;
    }
    for (size_t i = 0; hash.is_known && i < RAW_INFOHASH_SIZE; i++) {
        (void)snprintf(hash.hex + 2 * i, 3, "%02x", hash.bytes[i]);
    }
    return hash;
}

static bool is_same(seen_item one, seen_item other) {
    return one.size == other.size && (one.size == 0 || memcmp(one.data, other.data, one.size) == 0);
}

/* Returns a key or a payload as it is, or in hex if it is the entry's raw infohash. */
static seen_item readable(seen_item text, const raw_hash *hash) {
    bool is_raw = hash->is_known && is_same(text, (seen_item){hash->bytes, RAW_INFOHASH_SIZE});
    return is_raw ? item_of(hash->hex) : text;
}

static void print_detail(const char *label, seen_item text) {
    printf("    %-9s", label);
    print_escaped(text);
    putchar('\n');
}

/* A payload that only repeats the key is left out, unless the entry has others. */
static void print_text(const seen_entry *entry, const raw_hash *hash, bool is_first) {
    if (is_first) {
        printf("%-10s %8s %9s %8s  %-20s  %s\n", "STATE", "ATTEMPTS", "SIGHTINGS", "PRIORITY",
               "TIME", "KEY");
    }
    printf("%-10s %8" PRIu32 " %9" PRIu32 " %8" PRId32 "  %-20s  ", state_name(entry->state),
           entry->attempts, entry->sightings, entry->priority, format_time(entry->time_ms).text);
    print_escaped(readable(entry->item, hash));
    putchar('\n');
    for (size_t i = 0; i < entry->payload_count; i++) {
        if (entry->payload_count > 1 || !is_same(entry->payloads[i], entry->item)) {
            print_detail("payload", readable(entry->payloads[i], hash));
        }
    }
    if (entry->reason[0] != '\0') {
        print_detail("reason", item_of(entry->reason));
    }
}

/* JSON has no way to spell bytes that are not UTF-8, so such a key or payload also comes in hex. */
static void print_json(const seen_entry *entry, const raw_hash *hash) {
    json out = {0};
    json_open(&out, NULL, '{');
    if (!json_text(&out, "key", readable(entry->item, hash))) {
        json_hex(&out, "key_hex", entry->item);
    }
    json_string(&out, "state", state_name(entry->state));
    json_integer(&out, "attempts", entry->attempts);
    json_integer(&out, "sightings", entry->sightings);
    json_real(&out, "priority", entry->priority);
    json_integer(&out, "time_ms", entry->time_ms);
    bool is_exact = true;
    json_open(&out, "payloads", '[');
    for (size_t i = 0; i < entry->payload_count; i++) {
        is_exact = json_text(&out, NULL, readable(entry->payloads[i], hash)) && is_exact;
    }
    json_close(&out, ']');
    if (!is_exact) {
        json_open(&out, "payloads_hex", '[');
        for (size_t i = 0; i < entry->payload_count; i++) {
            json_hex(&out, NULL, entry->payloads[i]);
        }
        json_close(&out, ']');
    }
    json_text(&out, "reason", item_of(entry->reason));
    json_close(&out, '}');
}

/* A write to a pager may block for long, and Ctrl-Z must work meanwhile. */
static int print_entry(void *context, const seen_entry *entry) {
    selection *self = context;
    raw_hash hash = raw_hash_of(entry, self->target.info.type);
    suspend_allow();
    if (self->target.settings->json) {
        print_json(entry, &hash);
    } else {
        print_text(entry, &hash, self->count == 0);
    }
    suspend_defer();
    self->count++;
    return ferror(stdout);
}

static seen_status list_entries(selection *self, const seen_item *key) {
    return seen_list_entries(self->target.filter, self->states, key, key != NULL, print_entry,
                             self);
}

static exit_status run_queue_list(const settings *given) {
    selection chosen = {.work = list_entries};
    exit_status result = selection_open(&chosen, given, SEEN_READ_ONLY, SEEN_ANY_STATE);
    if (result == EXIT_DONE) {
        result = selection_run(&chosen);
    }
    cli_filter_close(&chosen.target);
    return result;
}

static const option_group list_options = {
    .heading = "Options",
    .options =
        OPTIONS({"state", "list only the entries in these states: waiting, delayed, running, "
                          "given-up or unrecorded"},
                {"json", "print one JSON object for each entry"}),
};

const command queue_list_command = {
    .name = "queue list",
    .operands = "ADDRESS [KEY...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .option_groups = GROUPS(&list_options, &connection_options),
    .run = run_queue_list,
    .summary = "show entries, with their attempts, payloads and last failure",
    .description =
        "Shows the entries of a queue, or only those of the keys that you name. The time\n"
        "of an entry is when it is due, when its lease ends, or when it was given up or\n"
        "done. The exit status is 3 if a key has no entry to show.\n",
    .examples = "  seen queue list 'redis://host#crawl' --state given-up\n"
                "  seen queue list pages.seen --json https://example.com/\n",
};

/* ---- seen queue retry, remove and empty ---- */

static seen_status retry_entries(selection *self, const seen_item *key) {
    uint64_t changed = 0;
    seen_status status =
        seen_retry_entries(self->target.filter, self->states, key, key != NULL, &changed);
    self->count += changed;
    return status;
}

static seen_status remove_entries(selection *self, const seen_item *key) {
    uint64_t changed = 0;
    seen_status status =
        seen_remove_entries(self->target.filter, self->states, key, key != NULL, &changed);
    self->count += changed;
    return status;
}

/* Returns the names of `states`, as in "waiting and delayed". */
static message list_states(uint32_t states) {
    message names = {{0}};
    for (uint32_t state = SEEN_WAITING; state <= states; state <<= 1) {
        if ((states & state) != 0) {
            const char *separator = states < 2 * state ? " and " : ", ";
            names = message_of("%s%s%s", names.text, names.text[0] != '\0' ? separator : "",
                               state_name(state));
        }
    }
    return names;
}

/* A removal asks first, unless the user has named each entry. */
static bool may_remove(const selection *self) {
    const settings *given = self->target.settings;
    message action = message_of("remove the %s entries of %s", list_states(self->states).text,
                                redacted(self->target.address).text);
    return given->yes || has_keys(given) || user_confirms(action.text, "leave their items unseen");
}

/* Says how many entries were changed even after a failure, which may have come part of the way. */
static exit_status change_entries(const settings *given, entries_fn work, uint32_t default_states) {
    bool removes = work == remove_entries;
    selection chosen = {.work = work};
    exit_status result = selection_open(&chosen, given, 0, default_states);
    if (result == EXIT_DONE && removes && !may_remove(&chosen)) {
        result = EXIT_USAGE;
    }
    if (result == EXIT_DONE) {
        result = selection_run(&chosen);
        if (!given->quiet || result == EXIT_FAILED) {
            say(removes ? "removed %s" : "made %s due", format_entries(chosen.count).text);
        }
    }
    cli_filter_close(&chosen.target);
    return result;
}

static exit_status run_queue_retry(const settings *given) {
    const uint32_t can_be_retried = SEEN_DELAYED | SEEN_GIVEN_UP;
    if ((given->states & ~can_be_retried) != 0) {
        say("only the %s entries can be retried", list_states(can_be_retried).text);
        return EXIT_USAGE;
    }
    return change_entries(given, retry_entries, has_keys(given) ? can_be_retried : SEEN_GIVEN_UP);
}

#define QUIET_HELP "do not say how many entries were changed"

static const option_group retry_options = {
    .heading = "Options",
    .options = OPTIONS({"state", "retry the entries in these states: delayed or given-up (default: "
                                 "given-up, or either for a key that you name)"},
                       {"quiet", QUIET_HELP}),
};

const command queue_retry_command = {
    .name = "queue retry",
    .operands = "ADDRESS [KEY...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .option_groups = GROUPS(&retry_options, &connection_options),
    .run = run_queue_retry,
    .summary = "make given-up or delayed entries due now",
    .description = "Makes the given-up entries of a queue due now, with all their attempts again.\n"
                   "If you name keys, it does so only for those, and it also ends their delays.\n"
                   "The exit status is 3 if a key has no entry to retry.\n",
    .examples = "  seen queue retry 'redis://host#crawl'\n"
                "  seen queue retry pages.seen --state delayed\n",
};

static exit_status run_queue_remove(const settings *given) {
    if (!has_keys(given) && given->states == 0) {
        say("name the keys to remove, or give --state; 'seen queue empty' removes all entries");
        return EXIT_USAGE;
    }
    return change_entries(given, remove_entries, SEEN_ANY_STATE);
}

static const option_group remove_options = {
    .heading = "Options",
    .options = OPTIONS({"state", "remove the entries in these states: waiting, delayed, running, "
                                 "given-up or unrecorded"},
                       {"yes", "remove whole states without asking; this is required if standard "
                               "input is not a terminal"},
                       {"quiet", QUIET_HELP}),
};

const command queue_remove_command = {
    .name = "queue remove",
    .operands = "ADDRESS [KEY...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .option_groups = GROUPS(&remove_options, &connection_options),
    .run = run_queue_remove,
    .summary = "remove entries, by key or by state",
    .description =
        "Removes the entries of the keys that you name. With --state and no keys, it\n"
        "removes all the entries in those states, and asks you first. The items are not\n"
        "recorded, so they can be offered again. The exit status is 3 if a key has no\n"
        "entry to remove.\n",
    .examples = "  seen queue remove pages.seen https://example.com/trap\n"
                "  seen queue remove 'redis://host#crawl' --state given-up --yes\n",
};

/* An unrecorded entry is the only record that its item is done, so it stays. */
static exit_status run_queue_empty(const settings *given) {
    return change_entries(given, remove_entries, SEEN_ANY_STATE & ~SEEN_UNRECORDED);
}

static const option_group empty_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"yes",
         "empty the queue without asking; this is required if standard input is not a terminal"},
        {"quiet", QUIET_HELP}),
};

const command queue_empty_command = {
    .name = "queue empty",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&empty_options, &connection_options),
    .run = run_queue_empty,
    .summary = "remove all unfinished entries, and keep the filter",
    .description =
        "Removes the waiting, delayed, running and given-up entries of a queue. It keeps\n"
        "the filter, the queue's policy, and the entries that are done but not yet\n"
        "recorded. It asks you first.\n",
    .examples = "  seen queue empty pages.seen\n"
                "  seen queue empty --yes 'redis://host#crawl'\n",
};
