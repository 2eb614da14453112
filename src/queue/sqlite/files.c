/* Names, creates and deletes the files of a queue's database.
 *
 * To close any ordinary descriptor of a file drops all the locks that SQLite holds on that file in
 * this process. So the files are opened here only before they have their names, or with O_PATH. */
#include "queue/sqlite/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/error.h"
#include "util/permissions.h"

#define INFIX ".queue-"

static const char *const suffixes[SN_FILE_ROLES] = {[SN_MAIN_FILE] = "",
                                                    [SN_WAL_FILE] = "-wal",
                                                    [SN_SHM_FILE] = "-shm",
                                                    [SN_DRAFT_FILE] = "-new",
                                                    [SN_DAMAGED_FILE] = "-damaged"};

/* Returns the path with its links resolved. If that fails, it returns a copy of the path. The
 * caller frees the result. */
static char *absolute_path(const char *path) {
    char *real = realpath(path, NULL);
    return real != NULL ? real : strdup(path);
}

seen_status sn_files_locate(sn_database_files *files, const sn_location *location, uint64_t id) {
    files->filter = absolute_path(location->name);
    for (size_t role = 0; role < SN_FILE_ROLES; role++) {
        /* A path that SQLite could take for a URI gets a prefix. */
        if (files->filter == NULL ||
            asprintf(&files->paths[role], "%s%s" INFIX "%016" PRIx64 "%s",
                     files->filter[0] == '/' ? "" : "./", files->filter, id, suffixes[role]) < 0) {
            files->paths[role] = NULL;
            return sn_out_of_memory();
        }
    }
    return SEEN_OK;
}

void sn_files_free(sn_database_files *files) {
    free(files->filter);
    for (size_t role = 0; role < SN_FILE_ROLES; role++) {
        free(files->paths[role]);
    }
}

bool sn_file_is_missing(const sn_database_files *files, sn_file_role role) {
    struct stat file;
    return stat(files->paths[role], &file) == 0 ? role == SN_MAIN_FILE && file.st_size == 0
                                                : errno == ENOENT || errno == ENAMETOOLONG;
}

uint64_t sn_file_size(const sn_database_files *files, sn_file_role role) {
    struct stat file;
    return stat(files->paths[role], &file) == 0 ? (uint64_t)file.st_size : 0;
}

/* ---- Permissions ---- */

/* Other users may write the folder, and could put a link there to a file that is none of ours. So
 * this leaves links alone, and works through a descriptor. Without /proc it can only go by name. */
static void follow_filter(const sn_database_files *files, sn_file_role role) {
    int fd = open(files->paths[role], O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        return;
    }
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 1) {
        char self[40];
        (void)snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
        sn_copy_permissions(files->filter, access(self, F_OK) == 0 ? self : files->paths[role]);
    }
    (void)close(fd);
}

void sn_files_follow_filter(const sn_database_files *files) {
    for (sn_file_role role = SN_MAIN_FILE; role < SN_DRAFT_FILE; role++) {
        follow_filter(files, role);
    }
}

/* ---- Creating ---- */

/* The draft starts private. But a filter that is being copied has no file yet, and will get the
 * permissions of any new file, so then the draft gets those too. */
static seen_status begin_draft(const sn_database_files *files, sn_file_role role) {
    const char *draft = files->paths[SN_DRAFT_FILE];
    (void)unlink(draft); /* a process may have been killed while it had one */
    mode_t mode = access(files->filter, F_OK) == 0 ? 0600 : 0666;
    int fd = open(draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (fd < 0) {
        return sn_fail_errno(errno, "create", files->paths[role]);
    }
    (void)close(fd);
    return SEEN_OK;
}

/* Gives the draft its permissions and its name, unless another program has just made that file. */
static seen_status publish_draft(const sn_database_files *files, sn_file_role role) {
    const char *draft = files->paths[SN_DRAFT_FILE];
    follow_filter(files, SN_DRAFT_FILE);
    /* NFS has hard links but no RENAME_NOREPLACE, and FAT is the other way round. */
    bool is_there =
        renameat2(AT_FDCWD, draft, AT_FDCWD, files->paths[role], RENAME_NOREPLACE) == 0 ||
        link(draft, files->paths[role]) == 0 || errno == EEXIST;
    return is_there ? SEEN_OK : sn_fail_errno(errno, "create", files->paths[role]);
}

/* Makes the new files' names last through a power cut. */
static void sync_folder(const sn_database_files *files) {
    char *path = strdup(files->filter);
    int folder = path != NULL ? open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        (void)fsync(folder);
        (void)close(folder);
    }
    free(path);
}

static seen_status make_file(const sn_database_files *files, sn_file_role role,
                             seen_status (*fill)(void *context, const char *path), void *context) {
    if (!sn_file_is_missing(files, role)) {
        return SEEN_OK;
    }
    seen_status status = begin_draft(files, role);
    if (status == SEEN_OK && role == SN_MAIN_FILE) {
        status = fill(context, files->paths[SN_DRAFT_FILE]);
    }
    status = status == SEEN_OK ? publish_draft(files, role) : status;
    (void)unlink(files->paths[SN_DRAFT_FILE]);
    return status;
}

seen_status sn_files_make(const sn_database_files *files,
                          seen_status (*fill)(void *context, const char *path), void *context) {
    /* SQLite would apply the log of a database that was deleted to the new database. */
    bool is_new = sn_file_is_missing(files, SN_MAIN_FILE);
    for (sn_file_role role = SN_MAIN_FILE; is_new && role < SN_DRAFT_FILE; role++) {
        if (unlink(files->paths[role]) != 0 && errno != ENOENT) {
            return sn_fail_errno(errno, "create", files->paths[role]);
        }
    }
    SN_TRY(make_file(files, SN_WAL_FILE, fill, context));
    SN_TRY(make_file(files, SN_SHM_FILE, fill, context));
    SN_TRY(make_file(files, SN_MAIN_FILE, fill, context));
    sync_folder(files);
    return SEEN_OK;
}

/* ---- Deleting ---- */

seen_status sn_files_set_aside(const sn_database_files *files) {
    return rename(files->paths[SN_MAIN_FILE], files->paths[SN_DAMAGED_FILE]) == 0
               ? SEEN_OK
               : sn_fail_errno(errno, "rename", files->paths[SN_MAIN_FILE]);
}

/* Whether the file `name` belongs to a queue of the filter file named `base`, and has an id that
 * `which` chooses. */
static bool should_delete(const char *name, const char *base, uint64_t id, sn_sweep which) {
    size_t size = strlen(base);
    if (strncmp(name, base, size) != 0 || strncmp(name + size, INFIX, strlen(INFIX)) != 0) {
        return false;
    }
    const char *digits = name + size + strlen(INFIX);
    bool is_ours = false;
    for (size_t role = 0; role < SN_FILE_ROLES; role++) {
        is_ours |=
            strspn(digits, "0123456789abcdef") == 16 && strcmp(digits + 16, suffixes[role]) == 0;
    }
    return is_ours &&
           (which == SN_SWEEP_ALL || (strtoull(digits, NULL, 16) == id) == (which == SN_SWEEP_OWN));
}

void sn_database_sweep(const sn_location *location, uint64_t id, sn_sweep which) {
    char *path = absolute_path(location->name);
    char *slash = path != NULL ? strrchr(path, '/') : NULL;
    char *folder = slash != NULL ? strndup(path, (size_t)(slash + 1 - path)) : strdup(".");
    DIR *listing = path != NULL && folder != NULL ? opendir(folder) : NULL;
    for (struct dirent *file;
         listing != NULL && (file = readdir(listing)) != NULL;) { // NOLINT(concurrency-mt-unsafe)
        if (should_delete(file->d_name, slash != NULL ? slash + 1 : path, id, which)) {
            (void)unlinkat(dirfd(listing), file->d_name, 0);
        }
    }
    if (listing != NULL) {
        (void)closedir(listing);
    }
    free(folder);
    free(path);
}
