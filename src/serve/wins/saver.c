/* This file turns lists of wins into lines, and has the configuration's `save_lines` write them. A
 * save makes separate files for each filter and for each state of a win. */
#include "wins/saver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/request.h"

enum {
    /* Each save makes new files, so that the operator may move the old files away. Saves are
     * therefore spaced out, unless URGENT_MEMORY is waiting. */
    SAVE_PERIOD_MS = 10000,
    URGENT_MEMORY = 16 << 20,
    MAX_FILE_SIZE = 64 << 20,
    INFOHASH_SIZE = 20
};

/* ---- Writing the files ---- */

/* For each state of a win, the word in its file's name, and what the log says of the file. */
static const struct {
    const char *name;
    const char *meaning;
} file_kinds[WIN_CLOSED] = {
    [WIN_UNDELIVERED] = {"undelivered", "new items that no client was told of"},
    [WIN_UNKNOWN] = {"unanswered", "items that got no answer, and may be recorded"},
    [WIN_UNCONFIRMED] = {"unconfirmed", "new items whose replies may not have been read"},
};

/* Holds the text of one filter's files, with a plain file and a hex file for each state. */
typedef struct filter_files {
    const serve_config *config;
    printable_key key;
    buffer plain[WIN_CLOSED];
    buffer hex[WIN_CLOSED];
} filter_files;

static buffer *text_of(filter_files *self, win_state state, bool is_hex_file) {
    return is_hex_file ? &self->hex[state] : &self->plain[state];
}

/* Writes one of the files, unless it is empty, and frees its text. */
static void write_file(filter_files *self, win_state state, bool is_hex_file) {
    buffer *text = text_of(self, state, is_hex_file);
    char kind[32];
    char meaning[sizeof self->key + 128];
    (void)snprintf(kind, sizeof kind, "%s%s", file_kinds[state].name, is_hex_file ? "-hex" : "");
    (void)snprintf(meaning, sizeof meaning, "of %s (%s%s)", self->key.text,
                   file_kinds[state].meaning, is_hex_file ? ", in hex" : "");
    if (text->size > 0) {
        self->config->save_lines(self->config->context, kind, meaning, text->data, text->size);
    }
    if (text->failed) {
        self->config->log("out of memory: some lines %s are not saved", meaning);
    }
    buffer_free(text);
}

static bool can_be_a_line(const win *one) {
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
    if (as_hex) {
        for (size_t i = 0; i < one->size; i++) {
            unsigned char byte = (unsigned char)one->item[i];
            line[2 * i] = digits[byte >> 4];
            line[2 * i + 1] = digits[byte & 15];
        }
    } else {
        memcpy(line, one->item, size);
    }
    line[size] = '\n';
}

/* Appends a line for each win that is not closed. Hex is an ordinary spelling of a raw infohash, so
 * that goes in the plain file. Any other item that cannot be a line goes in the hex file, since in
 * the plain file its hex would be taken for the item itself. */
static void append_list(filter_files *self, win_list *list) {
    for (const win *each = win_list_first(list); each != NULL; each = win_list_next(list, each)) {
        if (each->state == WIN_CLOSED) {
            continue;
        }
        bool is_raw_infohash =
            list->filter.type == SEEN_TYPE_INFOHASH && each->size == INFOHASH_SIZE;
        bool is_hex_file = !is_raw_infohash && !can_be_a_line(each);
        buffer *text = text_of(self, each->state, is_hex_file);
        append_line(text, each, is_raw_infohash || is_hex_file);
        if (text->size >= MAX_FILE_SIZE) {
            write_file(self, each->state, is_hex_file);
        }
    }
}

/* Saves the list `first` together with the later lists that have the same key. It sets their
 * `open_count` to 0, so that they are not saved again. */
static void save_filter(const serve_config *config, win_list *first) {
    filter_files files = {.config = config, .key = key_to_print(first->key)};
    for (win_list *each = first; each != NULL; each = TAILQ_NEXT(each, link)) {
        if (word_equals(each->key, first->key)) {
            append_list(&files, each);
            each->open_count = 0;
        }
    }
    for (win_state state = 0; state < WIN_CLOSED; state++) {
        write_file(&files, state, false);
        write_file(&files, state, true);
    }
}

static void save_and_free(const serve_config *config, win_lists *lists) {
    win_list *each = NULL;
    TAILQ_FOREACH(each, lists, link) {
        if (each->open_count > 0) {
            save_filter(config, each);
        }
    }
    win_lists_free(lists);
}

/* ---- Deciding when to write ---- */

static void write_in_background(uv_work_t *work) {
    saver *self = work->data;
    save_and_free(self->config, &self->writing);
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
    if (list->verb == SEEN_VERB_ADD) {
        TAILQ_INSERT_TAIL(&self->waiting, list, link);
        self->waiting_memory += list->memory;
    } else {
        free(list);
    }
}

void saver_tick(saver *self) {
    uint64_t now = uv_now(self->loop);
    bool is_due = now >= self->next_save_at || self->waiting_memory >= URGENT_MEMORY;
    if (is_due && !self->is_writing && !TAILQ_EMPTY(&self->waiting)) {
        TAILQ_CONCAT(&self->writing, &self->waiting, link);
        self->waiting_memory = 0;
        self->next_save_at = now + SAVE_PERIOD_MS;
        self->is_writing = true;
        (void)uv_queue_work(self->loop, &self->work, write_in_background, on_written);
    }
}

void saver_stop(saver *self) {
    save_and_free(self->config, &self->waiting);
}
