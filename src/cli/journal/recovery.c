/* This file recovers the journals that killed runs left behind.
 *
 * It looks at every file in this user's folders of journals, and follows the links there. A file is
 * an orphan if it can be locked, since its writer is then dead. An orphan's lines go to spill
 * files, and the orphan is deleted. An orphan with lines is left alone unless it is from the same
 * command and the same filter as this run. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/message.h"
#include "journal/journal.h"

/* ---- Reading a header ---- */

#define LEGACY_MAGIC "seen-n1"

/* Releases 1.0 and 1.1 wrote a file, which their docs call a note, for each large batch of `dedup`
 * or `claim`. It has this header, then a table's header row, and then the lines. */
typedef struct legacy_header {
    char magic[sizeof LEGACY_MAGIC];
    uint64_t unprinted_size; /* this many bytes at the end of the lines were not printed */
    uint64_t lines_size;
    uint64_t filter_id;
    message address;
    uint32_t heading_size;
    char line_end;
    bool is_from_claim;
} legacy_header;

/* Describes a file of release 1.0 or 1.1 as a journal whose sections lie in that same file. */
static void convert_legacy_header(const legacy_header *legacy, journal_header *header) {
    *header = (journal_header){
        .filter_id = legacy->filter_id, .line_end = legacy->line_end, .address = legacy->address};
    (void)snprintf(header->command, sizeof header->command,
                   legacy->is_from_claim ? "claim" : "dedup");
    uint32_t lines_start = (uint32_t)sizeof *legacy + legacy->heading_size;
    uint32_t end = lines_start + (uint32_t)legacy->lines_size;
    if (legacy->unprinted_size > 0) {
        header->sections[JOURNAL_HEADING] = (journal_range){sizeof *legacy, lines_start};
        header->sections[JOURNAL_SENT] =
            (journal_range){end - (uint32_t)legacy->unprinted_size, end};
    }
}

/* Returns false for a file of an unknown format. A file whose writer died before it wrote a header
 * reads as a journal with no lines. */
static bool read_header(int fd, journal_header *header) {
    union {
        journal_header current;
        legacy_header legacy;
    } found;
    memset(&found, 0, sizeof found);
    if (pread(fd, &found, sizeof found, 0) < 0) {
        return false;
    }
    if (memcmp(found.legacy.magic, LEGACY_MAGIC, sizeof LEGACY_MAGIC) == 0) {
        convert_legacy_header(&found.legacy, header);
    } else if (memcmp(found.current.magic, JOURNAL_MAGIC, sizeof JOURNAL_MAGIC) == 0 ||
               found.current.magic[0] == '\0') {
        memcpy(header, &found.current, sizeof *header);
    } else {
        return false;
    }
    header->address.text[MESSAGE_SIZE - 1] = '\0';
    header->command[sizeof header->command - 1] = '\0';
    return true;
}

static bool has_lines(const journal_header *header) {
    for (journal_section section = JOURNAL_HEADING + 1; section < JOURNAL_SECTIONS; section++) {
        journal_range range = header->sections[section];
        if (range.start != range.end) {
            return true;
        }
    }
    return header->omitted_lines > 0;
}

static bool prints_new_lines(const char *command) {
    return strcmp(command, "dedup") == 0 || strcmp(command, "claim") == 0;
}

/* The command must match because several commands may share a filter, and the user of each has a
 * different use for saved lines. The id recognises a filter under another address, and the address
 * recognises a filter that has been replaced since. */
static bool is_for_this_run(const journal_header *header, const cli_filter *target) {
    const char *command = target->settings->command;
    bool same_command = strcmp(header->command, command) == 0 ||
                        (prints_new_lines(header->command) && prints_new_lines(command));
    bool same_id = header->filter_id != 0 && header->filter_id == target->info.id;
    return same_command &&
           (same_id || strcmp(header->address.text, journal_address(target).text) == 0);
}

/* Reads the header, and returns whether this run should recover the file if it is an orphan. */
static bool read_header_if_wanted(int fd, journal_header *header, const cli_filter *target) {
    return read_header(fd, header) && (!has_lines(header) || is_for_this_run(header, target));
}

/* ---- Recovering one file ---- */

static void report_killed_run(const journal_header *header) {
    message address = printable(header->address.text);
    if (prints_new_lines(header->command)) {
        say("an earlier run on %s was killed, and may have %s lines that it never delivered",
            address.text, strcmp(header->command, "claim") == 0 ? "claimed" : "recorded");
    } else {
        say("an earlier run on %s was killed before it had dealt with the lines that it took from "
            "a pipe",
            address.text);
    }
    if (header->omitted_lines > 0) {
        say("its last batch, of at least %s, was too large to keep; feed it the same input again",
            format_counted(header->omitted_lines, "line").text);
    }
}

static bool sections_fit(const journal_header *header, size_t file_size) {
    for (journal_section section = 0; section < JOURNAL_SECTIONS; section++) {
        journal_range range = header->sections[section];
        if (range.start > range.end || (range.start < range.end && range.end > file_size)) {
            return false;
        }
    }
    return true;
}

static spill_kind spill_kind_for(const journal_header *header, journal_section section) {
    if (section == JOURNAL_IN_PIPE) {
        return SPILL_UNDELIVERED;
    }
    if (strcmp(header->command, "run") == 0) {
        return SPILL_UNFINISHED;
    }
    return section == JOURNAL_UNSENT ? SPILL_SKIPPED : SPILL_UNANSWERED;
}

/* Spills the lines of an orphan, with the line end and the header row that the killed run had.
 * Returns false, and sets errno, if the file cannot be read. */
static bool spill_sections(const settings *given, int fd, const journal_header *header,
                           size_t file_size) {
    static const char *const descriptions[SPILL_KINDS] = {
        [SPILL_UNDELIVERED] =
            "that may have been in its output pipe (lost only if the reader was killed too)",
        [SPILL_UNANSWERED] = "of unknown outcome from that run",
        [SPILL_SKIPPED] = "that it had read and not sent (feed them again)",
        [SPILL_UNFINISHED] = "left unfinished by that run"};
    if (!sections_fit(header, file_size)) {
        errno = EBADMSG;
        return false;
    }
    char *bytes = mmap(NULL, file_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) {
        return false;
    }
    settings killed_settings = *given;
    killed_settings.line_end = header->line_end;
    journal_range range = header->sections[JOURNAL_HEADING];
    heading killed_heading = {.row = {bytes + range.start, range.end - range.start},
                              .version = range.end > range.start ? 1 : 0};
    journal recovered;
    journal_init(&recovered, &killed_settings, &killed_heading, descriptions);
    for (journal_section section = JOURNAL_HEADING + 1; section < JOURNAL_SECTIONS; section++) {
        range = header->sections[section];
        journal_spill(&recovered, spill_kind_for(header, section), bytes + range.start,
                      range.end - range.start);
    }
    journal_close(&recovered);
    munmap(bytes, file_size);
    return true;
}

/* Returns whether the file is an orphan for this run to recover. It is then locked, and `header`
 * and `file` describe it.
 *
 * A file that is meant for another run is never locked, even briefly, or that run could take its
 * writer for alive. The header is read again under the lock, because the writer may have changed it
 * before dying. A file with no links has just been recovered by another run. */
static bool lock_orphan(int fd, const cli_filter *target, journal_header *header,
                        struct stat *file) {
    return read_header_if_wanted(fd, header, target) && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
           fstat(fd, file) == 0 && file->st_nlink > 0 && file->st_uid == geteuid() &&
           read_header_if_wanted(fd, header, target);
}

/* Recovers and deletes the file at `path` if it is an orphan for this run. A damaged file is
 * reported and kept. Returns whether any lines were reported, as the functions that call it also
 * do. */
static bool recover_file(const cli_filter *target, const char *path) {
    int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    journal_header header;
    struct stat file;
    bool is_orphan = lock_orphan(fd, target, &header, &file);
    bool reports = is_orphan && has_lines(&header);
    if (reports) {
        report_killed_run(&header);
    }
    if (reports && !spill_sections(target->settings, fd, &header, (size_t)file.st_size)) {
        say("cannot read them from %s: %s; take what it holds, and delete it", path,
            errno == EBADMSG ? "it is damaged" : strerror(errno));
    } else if (is_orphan) {
        unlink(path);
    }
    close(fd);
    return reports;
}

/* ---- Searching the folders ---- */

/* Recovers the file at `path`, to which `link` leads, and deletes the link once the file has gone.
 * A link that leads outside any folder of journals is another program's, and is left alone. */
static bool recover_linked_file(const cli_filter *target, const char *link, char *path) {
    if (strstr(path, JOURNAL_FOLDER_PREFIX) == NULL) {
        return false;
    }
    bool reported = recover_file(target, path);
    if (access(path, F_OK) != 0 && errno == ENOENT) {
        unlink(link);
        *strrchr(path, '/') = '\0';
        rmdir(path); /* fails if other runs have files there */
    }
    return reported;
}

static bool recover_file_or_link(const cli_filter *target, const char *folder, int folder_fd,
                                 const char *name) {
    char path[PATH_MAX];
    if (name[0] == '.' || snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) {
        return false;
    }
    char linked_path[PATH_MAX] = "";
    if (readlinkat(folder_fd, name, linked_path, sizeof linked_path - 1) > 0) {
        return recover_linked_file(target, path, linked_path);
    }
    return recover_file(target, path);
}

/* Opens a folder, and checks its owner once it is open. In /tmp, another run may just have removed
 * the folder, and another user may have put in its place a folder of links to this user's files. */
static DIR *open_own_folder(const char *path) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        return NULL;
    }
    struct stat folder;
    DIR *listing = fstat(fd, &folder) == 0 && folder.st_uid == geteuid() ? fdopendir(fd) : NULL;
    if (listing == NULL) {
        close(fd);
    }
    return listing;
}

static bool recover_folder(const cli_filter *target, const char *folder) {
    DIR *listing = open_own_folder(folder);
    if (listing == NULL) {
        return false;
    }
    bool reported = false;
    for (struct dirent *file = readdir(listing); file != NULL; file = readdir(listing)) {
        reported |= recover_file_or_link(target, folder, dirfd(listing), file->d_name);
    }
    closedir(listing);
    rmdir(folder); /* fails if other runs have files there */
    return reported;
}

bool journal_recover(const cli_filter *target) {
    bool reported = false;
    for (size_t index = 0; index < JOURNAL_FOLDERS; index++) {
        char folder[PATH_MAX];
        if (journal_folder(target->settings, index, false, folder) == 0) {
            reported |= recover_folder(target, folder);
        }
    }
    return reported;
}
