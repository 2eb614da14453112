#include "store/file/lifecycle.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/file/checksum.h"
#include "store/file/directory.h"
#include "util/error.h"

void sn_file_detach(sn_file_store *file) {
    sn_mapping_close(&file->mapping);
    if (file->temporary_path != NULL) {
        (void)unlink(file->temporary_path);
        free(file->temporary_path);
        file->temporary_path = NULL;
    }
    file->staged = false;
}

static seen_status read_root(sn_file_store *file, sn_root *root) {
    const char *name = file->mapping.name;
    struct stat kind;
    if (fstat(file->mapping.fd, &kind) != 0 || !S_ISREG(kind.st_mode)) {
        file->store.foreign = true;
        return sn_fail(SEEN_ERR_FORMAT, "%s is not a seen filter: it is not a regular file", name);
    }
    ssize_t size = pread(file->mapping.fd, file->root, SN_ROOT_SIZE, 0);
    if (size < 0) {
        return sn_fail_errno(errno, "read", name);
    }
    if (size == 0) {
        file->store.foreign = true;
        return sn_fail(SEEN_ERR_FORMAT,
                       "%s is empty, so it is truncated or not a seen filter: delete it to start "
                       "afresh",
                       name);
    }
    return sn_store_decode_root(&file->store, file->root, (size_t)size, root);
}

static seen_status explain_missing(const sn_store *store) {
    struct stat link;
    if (lstat(store->location->name, &link) == 0 && S_ISLNK(link.st_mode)) {
        return sn_fail(SEEN_ERR_NOT_FOUND,
                       "there is no filter at %s: it is a symbolic link to a file that is missing; "
                       "restore that file, or remove the link",
                       store->location->display);
    }
    return sn_store_missing(store);
}

seen_status sn_file_open(sn_store *store, sn_root *root) {
    sn_file_store *file = sn_file_of(store);
    sn_file_detach(file);
    if (store->location->place->address.kind == SN_ADDRESS_MEMORY) {
        return sn_store_missing(store);
    }
    /* O_NONBLOCK, or a FIFO named by mistake would hang. */
    int flags = O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (file->mapping.writable ? O_RDWR : O_RDONLY);
    file->mapping.fd = open(store->location->name, flags);
    if (file->mapping.fd < 0) {
        return errno == ENOENT ? explain_missing(store)
                               : sn_fail_errno(errno, "open", file->mapping.name);
    }
    SN_TRY(read_root(file, root));
    file->id = root->id;
    file->has_window = root->window_ms != 0;
    SN_TRY(sn_mapping_name(&file->mapping, store->location->name));
    SN_TRY(sn_file_enter(file, false));
    seen_status status = sn_file_check_extents(file);
    return sn_file_leave(file, status == SEEN_OK ? sn_file_verify_on_opening(file) : status);
}

/* Follows links, so that they go on pointing at the filter. */
static seen_status resolve(const sn_file_store *file, char path[PATH_MAX]) {
    const char *given = file->store.location->name;
    if (realpath(given, path) == NULL && snprintf(path, PATH_MAX, "%s", given) >= PATH_MAX) {
        return sn_fail_errno(ENAMETOOLONG, "use", file->mapping.name);
    }
    return SEEN_OK;
}

static seen_status choose_temporary_path(sn_file_store *file, const char *path) {
    size_t size = strlen(path) + 32;
    file->temporary_path = malloc(size);
    if (file->temporary_path == NULL) {
        return sn_out_of_memory();
    }
    (void)snprintf(file->temporary_path, size, "%s.%016" PRIx64 ".tmp", path, file->id);
    return SEEN_OK;
}

static seen_status open_nameless(sn_file_store *file) {
    char path[PATH_MAX];
    char folder[PATH_MAX];
    SN_TRY(resolve(file, path));
    memcpy(folder, path, sizeof folder);
    if (access("/proc/self/fd", X_OK) == 0) {
        file->mapping.fd = open(dirname(folder), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    }
    if (file->mapping.fd < 0) {
        SN_TRY(choose_temporary_path(file, path));
        file->mapping.fd = open(file->temporary_path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    }
    return file->mapping.fd < 0 ? sn_fail_errno(errno, "create", file->mapping.name) : SEEN_OK;
}

static int link_to(const sn_file_store *file, const char *path) {
    char self[40];
    (void)snprintf(self, sizeof self, "/proc/self/fd/%d", file->mapping.fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

static int name_without_replacing(const sn_file_store *file, const char *path) {
    if (file->temporary_path == NULL) {
        return link_to(file, path);
    }
    /* NFS has only the first, and FAT only the second. */
    if (link(file->temporary_path, path) == 0) {
        return unlink(file->temporary_path);
    }
    return errno == EEXIST
               ? -1
               : renameat2(AT_FDCWD, file->temporary_path, AT_FDCWD, path, RENAME_NOREPLACE);
}

static void sync_folder(char *path) {
    int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        (void)fsync(folder);
        (void)close(folder);
    }
}

static seen_status give_name(sn_file_store *file, bool overwrite) {
    char path[PATH_MAX];
    SN_TRY(resolve(file, path));
    if (fsync(file->mapping.fd) != 0) {
        return sn_fail_errno(errno, "write", file->mapping.name);
    }
    /* The workers of the filter that it replaces must be able to open this one. */
    struct stat old;
    if (overwrite && stat(path, &old) == 0) {
        if (fchown(file->mapping.fd, old.st_uid, old.st_gid) != 0) {
            (void)!fchown(file->mapping.fd, (uid_t)-1, old.st_gid);
        }
        (void)fchmod(file->mapping.fd, old.st_mode & 0777);
    }
    int failed = 0;
    if (overwrite && file->temporary_path == NULL) {
        SN_TRY(choose_temporary_path(file, path));
        failed = link_to(file, file->temporary_path);
    }
    if (!failed) {
        failed =
            overwrite ? rename(file->temporary_path, path) : name_without_replacing(file, path);
    }
    if (failed) {
        return errno == EEXIST ? sn_store_exists(&file->store)
                               : sn_fail_errno(errno, "create", file->mapping.name);
    }
    sync_folder(path);
    free(file->temporary_path);
    file->temporary_path = NULL;
    file->staged = false;
    return SEEN_OK;
}

seen_status sn_file_create(sn_store *store, const sn_root *root, bool staged) {
    sn_file_store *file = sn_file_of(store);
    bool on_disk = store->location->place->address.kind == SN_ADDRESS_FILE;
    sn_file_detach(file);
    file->id = root->id;
    file->has_window = root->window_ms != 0;
    file->staged = true;
    if (on_disk) {
        SN_TRY(open_nameless(file));
    }
    SN_TRY(sn_mapping_reserve(&file->mapping, 0, SN_FILE_DIRECTORY_SIZE));
    sn_root_encode(root, file->root);
    sn_root_encode(root, file->mapping.bytes);
    sn_marks_encode(file->mapping.bytes + SN_FILE_MARKS_AT);
    if (!on_disk || staged) {
        return SEEN_OK;
    }
    SN_TRY(give_name(file, false));
    return sn_mapping_name(&file->mapping, store->location->name);
}

seen_status sn_file_publish(sn_store *store, bool overwrite) {
    sn_file_store *file = sn_file_of(store);
    if (store->location->place->address.kind == SN_ADDRESS_MEMORY) {
        return SEEN_OK;
    }
    sn_file_commit(file->mapping.bytes + SN_FILE_CHECKSUM_AT, sn_file_checksum(&file->mapping));
    SN_TRY(give_name(file, overwrite));
    sn_file_mark_verified(&file->mapping);
    return SEEN_OK;
}

seen_status sn_file_destroy(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    if (!file->staged) {
        char path[PATH_MAX];
        struct stat opened;
        struct stat named;
        SN_TRY(resolve(file, path));
        bool still_ours = fstat(file->mapping.fd, &opened) == 0 && stat(path, &named) == 0 &&
                          opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
        if (still_ours && unlink(path) != 0 && errno != ENOENT) {
            return sn_fail_errno(errno, "delete", file->mapping.name);
        }
    }
    sn_file_detach(file);
    return SEEN_OK;
}
