#include "wins/saver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "filters/keys.h"
#include "protocol/request.h"

enum {
    /* Each save makes new files, so that the operator may move them. Saves are therefore spaced
     * out, unless much is waiting. */
    SAVE_PERIOD_MS = 10000,
    MUCH_WAITING = 16 << 20,
    LARGEST_FILE = 64 << 20,
    INFOHASH_SIZE = 20
};

static const struct {
    const char *name;
    const char *meaning;
} kinds[WIN_CLOSED] = {
    [WIN_UNDELIVERED] = {"undelivered", "new items that no client was told of"},
    [WIN_UNKNOWN] = {"unanswered", "items that got no answer, and may be recorded"},
    [WIN_PERHAPS_READ] = {"unconfirmed", "new items whose replies may not have been read"},
};

/* The text for one filter's files: for each state, the plain lines and those in hex. */
typedef struct filter_text {
    const serve_config *config;
    key_name key;
    buffer lines[WIN_CLOSED][2];
} filter_text;

static void write_file(filter_text *self, win_state state, bool in_hex) {
    buffer *text = &self->lines[state][in_hex];
    char kind[32];
    char meaning[sizeof self->key + 128];
    (void)snprintf(kind, sizeof kind, "%s%s", kinds[state].name, in_hex ? "-hex" : "");
    (void)snprintf(meaning, sizeof meaning, "of %s (%s%s)", self->key.text, kinds[state].meaning,
                   in_hex ? ", in hex" : "");
    if (text->size > 0) {
        self->config->save_lines(self->config->context, kind, meaning, text->data, text->size);
    }
    if (text->failed) {
        self->config->log("out of memory: some lines %s are not saved", meaning);
    }
    buffer_free(text);
}

static bool is_line(const win *one) {
    return one->size > 0 && memchr(one->item, '\n', one->size) == NULL &&
           memchr(one->item, '\r', one->size) == NULL && memchr(one->item, '\0', one->size) == NULL;
}

static void append_line(buffer *text, const win *one, bool as_hex) {
    static const char digits[] = "0123456789abcdef";
    size_t size = as_hex ? 2 * (size_t)one->size : one->size;
    char *line = buffer_extend(text, size + 1);
    if (line == NULL) {
        return;
    }
    for (size_t i = 0; as_hex && i < one->size; i++) {
        line[2 * i] = digits[(unsigned char)one->item[i] >> 4];
        line[2 * i + 1] = digits[one->item[i] & 15];
    }
    if (!as_hex) {
        memcpy(line, one->item, size);
    }
    line[size] = '\n';
}

/* Hex is an ordinary spelling of a raw infohash. Any other item that cannot be a line goes to a
 * file of its own, or its hex would be taken for the item. */
static void append_list(filter_text *self, win_list *list) {
    for (const win *each = NULL; (each = win_list_next(list, each)) != NULL;) {
        if (each->state == WIN_CLOSED) {
            continue;
        }
        bool is_raw = list->filter.type == SEEN_TYPE_INFOHASH && each->size == INFOHASH_SIZE;
        bool in_hex_file = !is_raw && !is_line(each);
        buffer *text = &self->lines[each->state][in_hex_file];
        append_line(text, each, is_raw || in_hex_file);
        if (text->size >= LARGEST_FILE) {
            write_file(self, each->state, in_hex_file);
        }
    }
}

/* Saves `first` and the later lists that have its key, and marks them as having no open wins. */
static void save_filter(const serve_config *config, win_list *first) {
    filter_text text = {.config = config, .key = name_of_key(first->key)};
    for (win_list *each = first; each != NULL; each = TAILQ_NEXT(each, link)) {
        if (word_equals(each->key, first->key)) {
            append_list(&text, each);
            each->open_count = 0;
        }
    }
    for (win_state state = 0; state < WIN_CLOSED; state++) {
        write_file(&text, state, false);
        write_file(&text, state, true);
    }
}

static void save_all(const serve_config *config, win_lists *lists) {
    win_list *each = NULL;
    TAILQ_FOREACH(each, lists, link) {
        if (each->open_count > 0) {
            save_filter(config, each);
        }
    }
    win_lists_free(lists);
}

static void write_in_background(uv_work_t *work) {
    saver *self = work->data;
    save_all(self->config, &self->writing);
}

static void on_written(uv_work_t *work, int error) {
    (void)error;
    saver *self = work->data;
    self->is_writing = false;
}

void saver_start(saver *self, const serve_config *config, uv_loop_t *loop) {
    *self = (saver){.config = config, .loop = loop, .work.data = self};
    TAILQ_INIT(&self->waiting);
    TAILQ_INIT(&self->writing);
}

void saver_add(saver *self, win_list *list) {
    if (list->verb == VERB_ADD) {
        TAILQ_INSERT_TAIL(&self->waiting, list, link);
        self->waiting_memory += list->memory;
    } else {
        free(list);
    }
}

void saver_sweep(saver *self) {
    uint64_t now = uv_now(self->loop);
    bool is_due = now >= self->next_save_at || self->waiting_memory >= MUCH_WAITING;
    if (is_due && !self->is_writing && !TAILQ_EMPTY(&self->waiting)) {
        TAILQ_CONCAT(&self->writing, &self->waiting, link);
        self->waiting_memory = 0;
        self->next_save_at = now + SAVE_PERIOD_MS;
        self->is_writing = true;
        (void)uv_queue_work(self->loop, &self->work, write_in_background, on_written);
    }
}

void saver_stop(saver *self) {
    save_all(self->config, &self->waiting);
}
