#include "pipeline/recovery.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pipeline/note.h"
#include "pipeline/rescue.h"

/* False, with errno, if they cannot be read. */
static bool save_lines(const settings *given, int fd, const note_header *header, uint64_t size) {
    if (header->left > header->lines_size || header->lines_size > size ||
        size - header->lines_size != sizeof *header + header->heading_size) {
        errno = EBADMSG;
        return false;
    }
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) {
        return false;
    }
    settings as_then = *given;
    as_then.line_end = header->line_end;
    heading over = {{bytes + sizeof *header, header->heading_size}, header->heading_size > 0};
    rescue saved = rescue_for(&as_then, "unanswered", "of unknown outcome from that run");
    saved.heading = &over;
    rescue_save(&saved, bytes + size - header->left, header->left);
    rescue_close(&saved);
    munmap(bytes, size);
    return true;
}

/* The id finds a filter under another address, and the address one that was replaced since. A note
 * that was not even begun is anyone's to remove. */
static bool read_own_header(int fd, note_header *header, const store *target) {
    if (pread(fd, header, sizeof *header, 0) != sizeof *header) {
        header->left = 0;
        return true;
    }
    header->address.text[MESSAGE_SIZE - 1] = '\0';
    return memcmp(header->magic, NOTE_MAGIC, sizeof NOTE_MAGIC) == 0 &&
           ((header->filter_id != 0 && header->filter_id == target->info.id) ||
            strcmp(header->address.text, shown(target->address).text) == 0);
}

/* Another filter's note is never locked, lest the run that it is for take it for a live one. The
 * header is read again under the lock, since its writer may have moved on. */
static bool recover_note(const store *target, const char *path) {
    int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    note_header header;
    struct stat file;
    bool is_orphan = read_own_header(fd, &header, target) && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
                     fstat(fd, &file) == 0 && file.st_nlink > 0 &&
                     read_own_header(fd, &header, target);
    bool has_lines = is_orphan && header.left > 0;
    if (has_lines) {
        say("an earlier run on %s was killed, and may have %s lines that it never printed",
            header.address.text, header.leases ? "claimed" : "recorded");
    }
    if (has_lines && !save_lines(target->settings, fd, &header, (uint64_t)file.st_size)) {
        say("cannot read them from %s: %s; take what it holds, and delete it", path,
            errno == EBADMSG ? "it is damaged" : strerror(errno));
    } else if (is_orphan) {
        unlink(path);
    }
    close(fd);
    return has_lines;
}

bool recover_notes(const store *target) {
    bool reported = false;
    for (size_t index = 0; index < RESCUE_FOLDERS; index++) {
        char folder[PATH_MAX];
        DIR *notes =
            note_folder(target->settings, index, false, folder) == 0 ? opendir(folder) : NULL;
        if (notes == NULL) {
            continue;
        }
        for (struct dirent *each; (each = readdir(notes)) != NULL;) {
            char path[PATH_MAX];
            reported |= each->d_name[0] != '.' &&
                        snprintf(path, sizeof path, "%s/%s", folder, each->d_name) < PATH_MAX &&
                        recover_note(target, path);
        }
        closedir(notes);
        rmdir(folder); /* unless it has other notes */
    }
    return reported;
}
