#include "pipeline/note.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pipeline/rescue.h"

enum {
    CREATE_TRIES = 20
};

int note_folder(const settings *given, size_t index, bool create, char path[PATH_MAX]) {
    char parent[PATH_MAX];
    if (!rescue_folder(given, index, parent) ||
        snprintf(path, PATH_MAX, "%s/.seen-notes-%u", parent, geteuid()) >= PATH_MAX) {
        return ENOTDIR;
    }
    struct stat folder;
    if ((create && mkdir(path, S_IRWXU) != 0 && errno != EEXIST) || lstat(path, &folder) != 0) {
        return errno;
    }
    /* In /tmp, anyone could have made it. */
    return S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() ? 0 : EACCES;
}

/* Returns an errno. ENOENT: another worker has just tidied the folder or the file away. */
static int create_locked(note *self, const settings *given, size_t index) {
    char folder[PATH_MAX];
    int error = note_folder(given, index, true, folder);
    if (error != 0) {
        return error;
    }
    if (snprintf(self->path, sizeof self->path, "%s/XXXXXX", folder) >= PATH_MAX) {
        return ENAMETOOLONG;
    }
    int fd = mkostemp(self->path, O_CLOEXEC);
    if (fd < 0) {
        return errno;
    }
    struct stat file;
    error = ENOENT;
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        error = errno == EWOULDBLOCK ? ENOENT : errno;
    } else if (fstat(fd, &file) == 0 && file.st_nlink > 0) {
        self->file = fdopen(fd, "w");
        error = self->file != NULL ? 0 : ENOMEM;
    }
    if (error != 0) {
        unlink(self->path);
        close(fd);
    }
    return error;
}

/* ferror finds a failure later. */
static void put(void *file, const char *data, size_t size) {
    if (size > 0) {
        (void)fwrite(data, 1, size, file);
    }
}

static uint64_t size_of(const batch *lines) {
    uint64_t size = 0;
    for (size_t i = 0; i < lines->count; i++) {
        size += lines->rows[i].size;
    }
    return size;
}

static bool set_left(note *self, uint64_t left) {
    self->left = left;
    return pwrite(fileno(self->file), &left, sizeof left, offsetof(note_header, left)) ==
           sizeof left;
}

static bool fill(note *self, const note_header *header, const batch *lines, const heading *over) {
    put(self->file, (const char *)header, sizeof *header);
    put(self->file, over->row.text, header->heading_size);
    batch_each_run(lines, ANY_ANSWER, put, self->file);
    return fflush(self->file) == 0 && !ferror(self->file) && set_left(self, header->lines_size);
}

bool note_write(note *self, const store *target, bool leases, const batch *lines,
                const heading *over) {
    note_header header = {.magic = NOTE_MAGIC,
                          .lines_size = size_of(lines),
                          .filter_id = target->info.id,
                          .heading_size = (uint32_t)over->row.size,
                          .line_end = lines->line_end,
                          .leases = leases};
    (void)snprintf(header.address.text, MESSAGE_SIZE, "%s", shown(target->address).text);
    for (size_t index = 0; index < RESCUE_FOLDERS; index++) {
        int error = ENOENT;
        for (int tries = 0; error == ENOENT && tries < CREATE_TRIES; tries++) {
            error = create_locked(self, target->settings, index);
        }
        if (error == 0 && fill(self, &header, lines, over)) {
            return true;
        }
        note_remove(self);
    }
    return false;
}

/* If this fails, the note only names more lines than it need. */
void note_advance(note *self, const batch *part) {
    if (self->file != NULL) {
        set_left(self, self->left - size_of(part));
    }
}

void note_remove(note *self) {
    if (self->file != NULL) {
        unlink(self->path);
        (void)fclose(self->file);
        self->file = NULL;
        *strrchr(self->path, '/') = '\0';
        rmdir(self->path); /* unless it has other notes */
    }
}
