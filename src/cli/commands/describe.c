/* plan and info: the commands that show the figures of a filter. Both get a seen_info from the
 * library, and print it either as rows of text or as JSON. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/filter.h"
#include "base/json.h"
#include "base/signals.h"
#include "commands/commands.h"

enum {
    BAR_WIDTH = 20
};

/* The layers that seen_inspect has reported. */
typedef struct layer_list {
    seen_info *layers;
    size_t count;
    bool out_of_memory;
} layer_list;

static void keep_layer(void *context, const seen_info *layer) {
    layer_list *list = context;
    seen_info *layers = realloc(list->layers, (list->count + 1) * sizeof *layers);
    if (layers == NULL) {
        list->out_of_memory = true;
        return;
    }
    layers[list->count++] = *layer;
    list->layers = layers;
}

static double bits_per_item(const seen_info *info) {
    return 8 * (double)stored_bytes(info) / (double)info->items;
}

static double share_used(const seen_info *info) {
    return info->capacity > 0 ? (double)info->items / (double)info->capacity : 0;
}

/* ---- As text ---- */

static void print_row(const char *label, const char *value) {
    printf("%-20s%s\n", label, value);
}

/* `store` says where the filter is, as in "Redis". */
static void print_size(const seen_info *info, const char *store) {
    if (!is_mirrored(info)) {
        print_row("size", message_of("%s in %s", format_size(info->bytes).text,
                                     format_counted(info->shards, "shard").text)
                              .text);
        return;
    }
    print_row(
        "size",
        message_of("%s in %s, with its log", format_size(stored_bytes(info)).text, store).text);
    print_row(
        "mirrored",
        message_of("each worker takes %s of memory", format_size(info->worker_bytes).text).text);
}

/* Prints the rows that `seen info` and `seen plan` share. */
static void print_parameters(const seen_info *info) {
    print_row("type", type_name(info->type));
    if (needs_no_capacity(info)) {
        print_row("capacity", "not fixed: it takes memory as it fills");
    } else {
        print_row("capacity", message_of("%s%s, %s", format_counted(info->capacity, "item").text,
                                         info->window_ms != 0 ? " per window" : "",
                                         (info->flags & SEEN_INFO_GROWS) != 0 ? "growing" : "fixed")
                                  .text);
    }
    if (info->expansion != 0 && !is_mirrored(info)) {
        print_row("expansion", format_count(info->expansion).text);
    }
    print_row("error rate",
              isnan(info->error_rate) ? "unknown" : format_rate(info->error_rate).text);
    if (info->window_ms != 0) {
        print_row("window", format_duration(info->window_ms).text);
    }
    if (info->max_size != 0) {
        print_row("max size", format_size(info->max_size).text);
    }
}

/* Prints when the filter will next grow, or when it is full if it cannot grow. */
static void print_next_step(const seen_info *info) {
    message when = format_counted(info->next_step_items, "item");
    if (info->next_step_bytes != 0) {
        print_row("next step", message_of("%s more, at about %s",
                                          format_size(info->next_step_bytes).text, when.text)
                                   .text);
    } else if (info->next_step_items != 0) {
        print_row("next step", message_of("none: it is full at about %s", when.text).text);
    }
}

/* Returns a bar that shows how full the layer is, or nothing if the output is not a terminal. */
static message usage_bar(const seen_info *layer) {
    message bar = {{0}};
    if (isatty(STDOUT_FILENO)) {
        int used = (int)lround(fmin(share_used(layer), 1) * BAR_WIDTH);
        bar = message_of("[%.*s%.*s] ", used, "####################", BAR_WIDTH - used,
                         "....................");
    }
    return bar;
}

/* Returns ", until DATE" for a layer of a filter with a window, and otherwise nothing. */
static message expiry(const seen_info *layer) {
    message text = {{0}};
    time_t when = (time_t)(layer->expires_ms / 1000);
    struct tm parts;
    if (layer->expires_ms != 0 && gmtime_r(&when, &parts) != NULL) {
        (void)strftime(text.text, sizeof text.text, ", until %Y-%m-%d %H:%M:%S UTC", &parts);
    }
    return text;
}

/* A mirrored filter has tables of fingerprints, and perhaps Bloom layers as its base. */
static const char *name_of_layer(const seen_info *filter, const seen_info *layer) {
    if (!is_mirrored(filter)) {
        return "layer";
    }
    return strcmp(layer->path, "mirror") == 0 ? "table" : "Bloom base";
}

static void print_info(const cli_filter *source, const seen_info *info, const layer_list *list) {
    bool over = (info->flags & SEEN_INFO_OVER_CAPACITY) != 0;
    print_row("address", redacted(source->address).text);
    print_row("path", info->path);
    print_parameters(info);
    print_size(info, cli_filter_place_is(source, SEEN_PLACE_REDIS) ? "Redis" : "the file");
    print_row(
        "items",
        message_of("%s%s", format_count(info->items).text, over ? ", over capacity" : "").text);
    if (!isnan(info->fill)) {
        const char *meaning =
            is_mirrored(info) ? "of its tables' room is taken" : "of the bits are set";
        print_row("fill", message_of("%.1f%% %s", 100 * info->fill, meaning).text);
        print_row("present error rate", present_rate(info).text);
    }
    print_next_step(info);
    for (size_t i = 0; i < list->count; i++) {
        const seen_info *layer = &list->layers[i];
        message usage = message_of("%s%.0f%% of %s, %s%s", usage_bar(layer).text,
                                   100 * share_used(layer), format_count(layer->capacity).text,
                                   format_size(layer->bytes).text, expiry(layer).text);
        print_row(message_of("%s %zu", name_of_layer(info, layer), i).text, usage.text);
    }
}

/* `has_items` says that the plan is for a number of items, as with --items. */
static void print_plan(const seen_info *info, bool has_items) {
    print_parameters(info);
    print_size(info, "Redis or a file");
    print_row("bits per item", message_of("%.1f", bits_per_item(info)).text);
    if (has_items || is_mirrored(info)) {
        message layers = message_of(" in %s", format_counted(info->layers, "layer").text);
        print_row("items", message_of("%s%s", format_count(info->items).text,
                                      is_mirrored(info) ? "" : layers.text)
                               .text);
        print_row("present error rate", format_rate(info->current_error_rate).text);
        print_next_step(info);
    }
}

/* A mirrored filter with no count has no one size, so this prints its size at several counts. It
 * stops at the first that the options do not allow. */
static void print_sizes_by_count(const seen_options *options) {
    seen_info info = {.size = sizeof info};
    for (uint64_t millions = 10;
         millions <= 1000 && seen_plan_items(options, millions * 1000000, &info) == SEEN_OK;
         millions *= 10) {
        print_row(message_of("at %sM items", format_count(millions).text).text,
                  message_of("%s stored, %.1f bits per item, and %s in each worker",
                             format_size(stored_bytes(&info)).text, bits_per_item(&info),
                             format_size(info.worker_bytes).text)
                      .text);
    }
}

/* ---- As JSON ---- */

/* Writes the members that both a filter and each of its layers have. */
static void write_json_dimensions(json *out, const seen_info *info) {
    json_integer(out, "capacity", info->capacity);
    json_real(out, "error_rate", info->error_rate);
    json_integer(out, "bytes", info->bytes);
    json_integer(out, "shards", info->shards);
}

static void write_json_parameters(json *out, const seen_info *info) {
    json_string(out, "type", type_name(info->type));
    write_json_dimensions(out, info);
    json_bool(out, "grows", (info->flags & SEEN_INFO_GROWS) != 0);
    json_integer_or_null(out, "window_ms", info->window_ms);
    json_integer_or_null(out, "max_size", info->max_size);
    json_bool(out, "mirrored", is_mirrored(info));
    json_integer(out, "stored_bytes", stored_bytes(info));
    json_integer_or_null(out, "worker_bytes", info->worker_bytes);
    json_integer_or_null(out, "log_bytes", info->log_bytes);
    json_integer_or_null(out, "expansion", info->expansion);
    json_integer_or_null(out, "next_step_items", info->next_step_items);
    json_integer_or_null(out, "next_step_bytes", info->next_step_bytes);
}

static void write_json_contents(json *out, const seen_info *info) {
    json_integer(out, "items", info->items);
    json_real(out, "fill", info->fill);
    json_real(out, "current_error_rate", info->current_error_rate);
    if (rate_is_lower_bound(info)) {
        json_bool(out, "current_error_rate_is_lower_bound", true);
    }
}

static void write_json_info(const char *address, const seen_info *info, const layer_list *list) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_string(&out, "address", redacted(address).text);
    json_string(&out, "path", info->path);
    write_json_parameters(&out, info);
    write_json_contents(&out, info);
    json_bool(&out, "over_capacity", (info->flags & SEEN_INFO_OVER_CAPACITY) != 0);
    json_open(&out, "layers", '[');
    for (size_t i = 0; i < list->count; i++) {
        json_open(&out, NULL, '{');
        write_json_dimensions(&out, &list->layers[i]);
        write_json_contents(&out, &list->layers[i]);
        json_integer_or_null(&out, "expires_ms", list->layers[i].expires_ms);
        json_close(&out, '}');
    }
    json_close(&out, ']');
    json_close(&out, '}');
}

static void write_json_plan(const seen_info *info, bool has_items) {
    json out = {0};
    json_open(&out, NULL, '{');
    write_json_parameters(&out, info);
    json_real(&out, "bits_per_item", bits_per_item(info));
    if (has_items) {
        write_json_contents(&out, info);
    }
    json_close(&out, '}');
}

/* ---- seen info ---- */

static exit_status show_info(const cli_filter *source) {
    seen_info info = {.size = sizeof info};
    layer_list list = {0};
    exit_status result = EXIT_DONE;
    seen_status status =
        UNSUSPENDED(seen_inspect(source->filter, SEEN_DETAIL_FILL, &info, keep_layer, &list));
    if (status != SEEN_OK) {
        result = say_failure(status);
    } else if (list.out_of_memory) {
        say("out of memory");
        result = EXIT_FAILED;
    } else if (source->settings->json) {
        write_json_info(source->address, &info, &list);
    } else {
        print_info(source, &info, &list);
        message fallback = cli_filter_stored_fallback(source);
        if (fallback.text[0] != '\0') {
            print_row("fallback", fallback.text);
        }
    }
    free(list.layers);
    return result;
}

static exit_status run_info(const settings *given) {
    cli_filter source = cli_filter_at(given, given->operands[0], SEEN_READ_ONLY);
    exit_status result = cli_filter_require(&source);
    if (result == EXIT_DONE) {
        result = show_info(&source);
    }
    cli_filter_close(&source);
    return result;
}

static const option_group info_options = {
    .heading = "Options",
    .options = OPTIONS({"json", "print the figures as one JSON object"}),
};

const command info_command = {
    .name = "info",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&info_options, &connection_options),
    .run = run_info,
    .summary = "show a filter's parameters, fill and present error rate",
    .description = "Shows a filter's parameters, size, items, present error rate and layers.\n",
    .examples = "  seen info crawl.seen\n"
                "  seen info --json 'redis://host#crawl' | jq .current_error_rate\n",
};

/* ---- seen plan ---- */

static exit_status run_plan(const settings *given) {
    seen_info info = {.size = sizeof info};
    seen_status status = given->items != 0 ? seen_plan_items(&given->filter, given->items, &info)
                                           : seen_plan(&given->filter, &info);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (given->json) {
        write_json_plan(&info, given->items != 0);
    } else {
        print_plan(&info, given->items != 0);
        if (is_mirrored(&info) && given->items == 0 && given->filter.capacity == 0) {
            print_sizes_by_count(&given->filter);
        }
    }
    return EXIT_DONE;
}

static const option_group plan_options = {
    .heading = "Options",
    .options =
        OPTIONS({"items", "show the filter as it would be after this many items, such as 25M"},
                {"json", "print the figures as one JSON object"}),
};

const command plan_command = {
    .name = "plan",
    .operands = "",
    .option_groups = GROUPS(&parameter_options, &plan_options),
    .run = run_plan,
    .summary = "show what a filter would cost, and create nothing",
    .description =
        "Shows the size that a filter with these parameters would have, at its capacity\n"
        "or after --items. With --mirrored it also shows the memory of each worker. It\n"
        "creates nothing.\n",
    .examples = "  seen plan --capacity 100M\n"
                "  seen plan --items 25M\n"
                "  seen plan --mirrored --items 500M\n"
                "  seen plan --capacity 1e9 --error-rate 0.1% --json\n",
};
