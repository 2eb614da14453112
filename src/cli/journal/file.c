/* This file creates and deletes a journal's file and the link to it, which file.h describes.
 *
 * Several runs may share a folder. Each of them removes the folder whenever it is empty, and
 * deletes any journal that is empty and unlocked. So a file that is being created can vanish before
 * it is locked. The functions here report that as ENOENT, and the attempt is then repeated. */
#include "journal/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    TRIES_PER_FOLDER = 20
};

int journal_folder(const settings *given, size_t index, bool create, char path[PATH_MAX]) {
    char parent[PATH_MAX] = "/dev/shm";
    if ((index < SPILL_FOLDERS && !spill_folder(given, index, parent)) ||
        snprintf(path, PATH_MAX, "%s" JOURNAL_FOLDER_PREFIX "%u", parent, geteuid()) >= PATH_MAX) {
        return ENOTDIR;
    }
    struct stat folder;
    if ((create && mkdir(path, S_IRWXU) != 0 && errno != EEXIST) || lstat(path, &folder) != 0) {
        return errno;
    }
    /* In /tmp, any user could have made a folder or a link with this name. */
    return S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() ? 0 : EACCES;
}

message journal_address(const cli_filter *target) {
    char path[PATH_MAX];
    bool is_file =
        !cli_filter_place_is(target, SEEN_PLACE_REDIS) && realpath(target->address, path) != NULL;
    message address;
    seen_show_address(is_file ? path : target->address, address.text, sizeof address.text);
    return address;
}

/* Removes a file, and its folder unless other runs have files there. It shortens `path`. */
static void remove_with_folder(char *path) {
    unlink(path);
    *strrchr(path, '/') = '\0';
    rmdir(path);
}

static bool write_header(int fd, const cli_filter *target) {
    const settings *given = target->settings;
    journal_header header;
    memset(&header, 0, sizeof header);
    memcpy(header.magic, JOURNAL_MAGIC, sizeof JOURNAL_MAGIC);
    header.filter_id = target->info.id;
    header.line_end = given->line_end;
    (void)snprintf(header.command, sizeof header.command, "%s", given->command);
    (void)snprintf(header.address.text, MESSAGE_SIZE, "%s", journal_address(target).text);
    return write(fd, &header, sizeof header) == sizeof header;
}

/* Turns the new, empty file `fd` into a journal. Returns an errno, or 0. */
static int lock_and_map(journal_file *self, const cli_filter *target, int fd) {
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        return errno == EWOULDBLOCK ? ENOENT : errno; /* another run is about to delete the file */
    }
    struct stat file;
    if (fstat(fd, &file) != 0 || file.st_nlink == 0) {
        return ENOENT;
    }
    if (!write_header(fd, target)) {
        return ENOSPC;
    }
    void *mapping = mmap(NULL, JOURNAL_MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) {
        return errno;
    }
    self->header = mapping;
    self->fd = fd;
    self->size = sizeof(journal_header);
    return 0;
}

/* This is one attempt to create something in a folder of journals. It returns an errno, or 0. */
typedef int (*create_fn)(journal_file *self, const cli_filter *target, const char *folder);

static int create_file_in(journal_file *self, const cli_filter *target, const char *folder) {
    if (snprintf(self->path, sizeof self->path, "%s/XXXXXX", folder) >= PATH_MAX) {
        return ENAMETOOLONG;
    }
    int fd = mkostemp(self->path, O_CLOEXEC);
    if (fd < 0) {
        return errno;
    }
    int error = lock_and_map(self, target, fd);
    if (error != 0) {
        remove_with_folder(self->path);
        close(fd);
    }
    return error;
}

static int create_link_in(journal_file *self, const cli_filter *target, const char *folder) {
    (void)target;
    const char *slash_and_name = strrchr(self->path, '/');
    if (snprintf(self->link, sizeof self->link, "%s%s.link", folder, slash_and_name) >= PATH_MAX) {
        return ENAMETOOLONG;
    }
    return symlink(self->path, self->link) == 0 ? 0 : errno;
}

/* Tries `create` in each folder from the index `first` on. Returns the index of the folder where it
 * succeeded, or JOURNAL_FOLDERS. */
static size_t create_in_first_folder(journal_file *self, const cli_filter *target, size_t first,
                                     create_fn create) {
    for (size_t index = first; index < JOURNAL_FOLDERS; index++) {
        int error = ENOENT;
        for (int tries = 0; error == ENOENT && tries < TRIES_PER_FOLDER; tries++) {
            char folder[PATH_MAX];
            error = journal_folder(target->settings, index, true, folder);
            if (error == 0) {
                error = create(self, target, folder);
            }
        }
        if (error == 0) {
            return index;
        }
    }
    return JOURNAL_FOLDERS;
}

bool journal_file_create(journal_file *self, const cli_filter *target) {
    size_t index = create_in_first_folder(self, target, self->next_folder, create_file_in);
    if (index == JOURNAL_FOLDERS) {
        self->next_folder = JOURNAL_FOLDERS;
        return false;
    }
    self->next_folder = index + 1;
    /* Every run searches the temporary folders, so a file that lies there needs no link. */
    bool has_link = index < FIRST_TEMPORARY_FOLDER &&
                    create_in_first_folder(self, target, FIRST_TEMPORARY_FOLDER, create_link_in) <
                        JOURNAL_FOLDERS;
    if (!has_link) {
        self->link[0] = '\0';
    }
    return true;
}

void journal_file_delete(journal_file *self) {
    if (self->header == NULL) {
        return;
    }
    if (self->link[0] != '\0') {
        remove_with_folder(self->link);
    }
    remove_with_folder(self->path);
    munmap(self->header, JOURNAL_MAPPED_SIZE);
    close(self->fd);
    self->header = NULL;
}
