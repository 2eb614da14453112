#include "pipeline/recovery.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "pipeline/journal.h"

#define NOTE_MAGIC "seen-n1"

/* Releases 1.0 and 1.1 wrote a note for each large batch: this header, a table's heading, and the
 * lines. */
typedef struct note_header {
    char magic[sizeof NOTE_MAGIC];
    uint64_t left; /* the bytes at the end of the lines that were not printed */
    uint64_t lines_size;
    uint64_t filter_id;
    message address;
    uint32_t heading_size;
    char line_end;
    bool leases;
} note_header;

static void convert_note(const note_header *note, journal_header *header) {
    *header = (journal_header){
        .filter_id = note->filter_id, .line_end = note->line_end, .address = note->address};
    (void)snprintf(header->command, sizeof header->command, note->leases ? "claim" : "dedup");
    uint32_t lines_start = (uint32_t)sizeof *note + note->heading_size;
    uint32_t end = lines_start + (uint32_t)note->lines_size;
    if (note->left > 0) {
        header->sections[JOURNAL_HEADING] = (journal_range){sizeof *note, lines_start};
        header->sections[JOURNAL_SENT] = (journal_range){end - (uint32_t)note->left, end};
    }
}

/* False for a file of an unknown format. One whose writer died before it had a header reads as a
 * journal with no lines. */
static bool read_header(int fd, journal_header *header) {
    union {
        journal_header journal;
        note_header note;
    } found;
    memset(&found, 0, sizeof found);
    if (pread(fd, &found, sizeof found, 0) < 0) {
        return false;
    }
    if (memcmp(found.note.magic, NOTE_MAGIC, sizeof NOTE_MAGIC) == 0) {
        convert_note(&found.note, header);
    } else if (memcmp(found.journal.magic, JOURNAL_MAGIC, sizeof JOURNAL_MAGIC) == 0 ||
               found.journal.magic[0] == '\0') {
        memcpy(header, &found.journal, sizeof *header);
    } else {
        return false;
    }
    header->address.text[MESSAGE_SIZE - 1] = '\0';
    header->command[sizeof header->command - 1] = '\0';
    return true;
}

static bool has_lines(const journal_header *header) {
    for (journal_section each = JOURNAL_HEADING + 1; each < JOURNAL_SECTIONS; each++) {
        journal_range range = header->sections[each];
        if (range.start != range.end) {
            return true;
        }
    }
    return header->omitted > 0;
}

static bool prints_new_lines(const char *command) {
    return strcmp(command, "dedup") == 0 || strcmp(command, "claim") == 0;
}

/* The id finds a filter under another address, and the address one that was replaced since. The
 * command matters because several may share a filter, and each has its own use for saved lines. */
static bool is_for_this_run(const journal_header *header, const cli_filter *target) {
    const char *command = target->settings->command;
    return (strcmp(header->command, command) == 0 ||
            (prints_new_lines(header->command) && prints_new_lines(command))) &&
           ((header->filter_id != 0 && header->filter_id == target->info.id) ||
            strcmp(header->address.text, journal_address(target).text) == 0);
}

static bool may_take(int fd, journal_header *header, const cli_filter *target) {
    return read_header(fd, header) && (!has_lines(header) || is_for_this_run(header, target));
}

/* False, with errno, if they cannot be read. */
static bool save_lines(const settings *given, int fd, const journal_header *header, size_t size) {
    for (journal_section each = 0; each < JOURNAL_SECTIONS; each++) {
        journal_range range = header->sections[each];
        if (range.start > range.end || (range.start < range.end && range.end > size)) {
            errno = EBADMSG;
            return false;
        }
    }
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) {
        return false;
    }
    settings as_then = *given;
    as_then.line_end = header->line_end;
    journal_range range = header->sections[JOURNAL_HEADING];
    heading over = {{bytes + range.start, range.end - range.start}, range.end > range.start};
    bool runs_jobs = strcmp(header->command, "run") == 0;
    rescue sent = runs_jobs
                      ? rescue_for(&as_then, "unfinished", "left unfinished by that run")
                      : rescue_for(&as_then, "unanswered", "of unknown outcome from that run");
    rescue unsent =
        rescue_for(&as_then, "skipped", "that it had read and not sent (feed them again)");
    rescue in_pipe = rescue_for(
        &as_then, "undelivered",
        "that may have been in its output pipe (lost only if the reader was killed too)");
    rescue *files[JOURNAL_SECTIONS] = {[JOURNAL_IN_PIPE] = &in_pipe,
                                       [JOURNAL_POSTPONED] = &sent,
                                       [JOURNAL_SENT] = &sent,
                                       [JOURNAL_UNSENT] = runs_jobs ? &sent : &unsent};
    in_pipe.heading = sent.heading = unsent.heading = &over;
    for (journal_section each = JOURNAL_HEADING + 1; each < JOURNAL_SECTIONS; each++) {
        range = header->sections[each];
        rescue_save(files[each], bytes + range.start, range.end - range.start);
    }
    rescue_close(&in_pipe);
    rescue_close(&sent);
    rescue_close(&unsent);
    munmap(bytes, size);
    return true;
}

static void say_killed(const journal_header *header) {
    message address = printable(header->address.text);
    if (prints_new_lines(header->command)) {
        say("an earlier run on %s was killed, and may have %s lines that it never delivered",
            address.text, strcmp(header->command, "claim") == 0 ? "claimed" : "recorded");
    } else {
        say("an earlier run on %s was killed before it had dealt with the lines that it took from "
            "a pipe",
            address.text);
    }
    if (header->omitted > 0) {
        say("its last batch, of at least %s, was too large to keep; feed it the same input again",
            format_counted(header->omitted, "line").text);
    }
}

/* Another run's lines are never locked, or that run could take their writer for alive. The header
 * is read again under the lock, since the writer may have moved on before it died. */
static bool recover_journal(const cli_filter *target, const char *path) {
    int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    journal_header header;
    struct stat file;
    bool is_orphan = may_take(fd, &header, target) && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
                     fstat(fd, &file) == 0 && file.st_nlink > 0 && file.st_uid == geteuid() &&
                     may_take(fd, &header, target);
    bool reports = is_orphan && has_lines(&header);
    if (reports) {
        say_killed(&header);
    }
    if (reports && !save_lines(target->settings, fd, &header, (size_t)file.st_size)) {
        say("cannot read them from %s: %s; take what it holds, and delete it", path,
            errno == EBADMSG ? "it is damaged" : strerror(errno));
    } else if (is_orphan) {
        unlink(path);
    }
    close(fd);
    return reports;
}

/* A link is deleted once its journal has gone. One that leads out of a journals' folder is not
 * ours, and is left alone. */
static bool recover_linked(const cli_filter *target, const char *link, char *path) {
    char *name = strrchr(path, '/');
    if (strstr(path, "/.seen-notes-") == NULL) {
        return false;
    }
    bool reported = recover_journal(target, path);
    if (access(path, F_OK) != 0 && errno == ENOENT) {
        unlink(link);
        *name = '\0';
        rmdir(path); /* unless other runs use it */
    }
    return reported;
}

static bool recover_entry(const cli_filter *target, const char *folder, int folder_fd,
                          const char *name) {
    char path[PATH_MAX];
    if (name[0] == '.' || snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) {
        return false;
    }
    char linked[PATH_MAX] = "";
    return readlinkat(folder_fd, name, linked, sizeof linked - 1) > 0
               ? recover_linked(target, path, linked)
               : recover_journal(target, path);
}

/* The owner is checked again once the folder is open. In /tmp, another run may just have removed
 * it, and another user put in its place one whose links lead to this user's other files. */
static DIR *open_own_folder(const char *path) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        return NULL;
    }
    struct stat folder;
    DIR *entries = fstat(fd, &folder) == 0 && folder.st_uid == geteuid() ? fdopendir(fd) : NULL;
    if (entries == NULL) {
        close(fd);
    }
    return entries;
}

bool recover_journals(const cli_filter *target) {
    bool reported = false;
    for (size_t index = 0; index < JOURNAL_FOLDERS; index++) {
        char folder[PATH_MAX];
        DIR *entries = journal_folder(target->settings, index, false, folder) == 0
                           ? open_own_folder(folder)
                           : NULL;
        if (entries == NULL) {
            continue;
        }
        for (struct dirent *each; (each = readdir(entries)) != NULL;) {
            reported |= recover_entry(target, folder, dirfd(entries), each->d_name);
        }
        closedir(entries);
        rmdir(folder); /* unless other runs use it */
    }
    return reported;
}
