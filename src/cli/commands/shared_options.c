/* The groups of options that mean the same to several commands. An option that means something
 * different to each command, such as --on-error, is in a group beside that command instead. */
#include "commands/commands.h"

const option_group input_options = {
    .heading = "Input",
    .options = OPTIONS({"field", FIELD_HELP},
                       {"delimiter", "the character between columns, for --field (default: a tab, "
                                     "comma, semicolon or bar, as the file shows)"},
                       {"quote", "how columns are quoted: double (the default), backslash or none"},
                       {"json", JSON_INPUT_HELP}, {"trim", TRIM_HELP}, {"null", NULL_HELP}),
};

const option_group parameter_options = {
    .heading = "Parameters of a new filter",
    .options = OPTIONS(
        {"capacity",
         "the number of items to expect, such as 100M; the filter grows if more come (default 1M)"},
        {"error-rate", "the share of new items that may be mistaken for seen (default 0.0001)"},
        {"type",
         "what the items are: text (the default), or infohash for hex, base32 and magnet links"},
        {"grow", "expect far more items than the capacity: the filter starts larger, and stays "
                 "smaller as it grows"},
        {"window", "forget each item after this long, such as 30d"},
        {"max-size", "never grow past this size, such as 2GiB"},
        {"mirrored", "keep fingerprints, with a copy in each worker's memory: the filter takes "
                     "memory only as it "
                     "fills, needs no --capacity, can forget items, and is faster on Redis"}),
};

const option_group worker_filter_options = {
    .heading = "Using the filter",
    .options = OPTIONS(
        {"create", CREATE_HELP},
        {"fallback",
         "count the items of this older filter as seen too, and store that choice with the filter"},
        {"promote", "record in this filter the items that are found in the --fallback"},
        {"wait-replicas", "count a write as done only once this many replicas of Redis have it"}),
};

const option_group message_options = {
    .heading = "Messages",
    .options = OPTIONS({"stats", "end with a summary, even if standard error is not a terminal"},
                       {"quiet", "show no progress and no notices, only warnings and errors"}),
};

const option_group connection_options = {
    .heading = "Connection",
    .options =
        OPTIONS({"timeout", TIMEOUT_HELP},
                {"retry-for",
                 "keep trying for this long if the store is unavailable (default: fail at once)"},
                {"password-file", PASSWORD_HELP}),
};

const option_group waiting_connection_options = {
    .heading = "Connection and outages",
    .options = OPTIONS({"timeout", TIMEOUT_HELP},
                       {"retry-for", "keep trying for this long if the store is unavailable "
                                     "(default 2m, once the store has answered)"},
                       {"password-file", PASSWORD_HELP}),
};

const option_group general_options = {
    .heading = "Help",
    .options = OPTIONS(
        {"help",
         "show this help; 'seen --help' lists the forms of an address, and the exit statuses"},
        {"version", "show the version of seen"}),
};
