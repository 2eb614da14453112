/* Opens, creates, publishes and deletes the file.
 *
 * A new file starts with no name (O_TMPFILE), or with a temporary name where the system lacks that.
 * It gets its real name only once its directory is written, so a creator that is killed leaves
 * either no filter, or a filter that any worker can finish. A staged file, such as a copy, gets its
 * name only when it is complete and is published.
 *
 * Publishing also stores a checksum of the file, which holds until the first write clears it.
 * Verifying the checksum means reading the whole file. So a file that has passed is labelled: the
 * nanoseconds of its modification time are set to a hash of its checksum, inode, size and the rest
 * of that time. Any write or copy destroys the label. Only read-only lookups trust the label, since
 * a disk can go bad without changing it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/file/state.h"
#include "util/error.h"

/* ---- A copy's checksum ---- */

/* Covers all but the checksum's own word and the root, which has a checksum of its own. The result
 * is never 0, since 0 means that the file has no checksum. */
static uint64_t compute_checksum(const sn_mapping *mapping) {
    return (sn_checksum(mapping->bytes + SN_FILE_MARKS_AT, SN_MARKS_SIZE) ^
            sn_checksum(mapping->bytes + SN_FILE_LEASES_AT, mapping->size - SN_FILE_LEASES_AT)) |
           1;
}

static uint64_t stored_checksum(const sn_mapping *mapping) {
    return sn_get(mapping->bytes + SN_FILE_CHECKSUM_AT, 8);
}

/* The nanoseconds that the file's modification time has if it is labelled. */
static long verified_nanoseconds(const sn_mapping *mapping, const struct stat *file) {
    const uint64_t parts[] = {stored_checksum(mapping), file->st_ino, (uint64_t)file->st_size,
                              (uint64_t)file->st_mtim.tv_sec};
    return (long)(sn_checksum(parts, sizeof parts) % 1000000000);
}

/* This has no effect if the file is another user's, or if its file system keeps coarse times. */
static void label_as_verified(const sn_mapping *mapping) {
    struct stat file;
    if (fstat(mapping->fd, &file) == 0 &&
        file.st_mtim.tv_nsec != verified_nanoseconds(mapping, &file)) {
        (void)futimens(mapping->fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT},
                                                        {file.st_mtim.tv_sec,
                                                         verified_nanoseconds(mapping, &file)}});
    }
}

seen_status sn_file_verify_checksum(sn_file_store *file) {
    const sn_mapping *mapping = &file->mapping;
    if (file->checksum_is_due && stored_checksum(mapping) != 0) {
        if (stored_checksum(mapping) != compute_checksum(mapping)) {
            return sn_store_damaged(&file->store, "this copy does not match its checksum");
        }
        label_as_verified(mapping);
    }
    file->checksum_is_due = false;
    return SEEN_OK;
}

/* For a file that has just been opened. If it is labelled and open only for reading, the check is
 * put off until whole shards are read. */
static seen_status verify_unless_labelled(sn_file_store *file) {
    const sn_mapping *mapping = &file->mapping;
    struct stat times;
    file->checksum_is_due = true;
    bool trusted = !mapping->writable && fstat(mapping->fd, &times) == 0 &&
                   times.st_mtim.tv_nsec == verified_nanoseconds(mapping, &times);
    return trusted ? SEEN_OK : sn_file_verify_checksum(file);
}

/* ---- Opening ---- */

void sn_file_detach(sn_file_store *file) {
    sn_mapping_close(&file->mapping);
    if (file->temporary_path != NULL) {
        (void)unlink(file->temporary_path);
        free(file->temporary_path);
        file->temporary_path = NULL;
    }
    file->staged = false;
    file->has_appended = false;
    file->has_torn_tail = false;
}

/* Reads the root with pread, so that a file of another kind is never mapped or locked. */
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

/* Fails with SEEN_ERR_NOT_FOUND, and says so if the path is a dangling link. */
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
    /* Without O_NONBLOCK, opening a FIFO that was named by mistake would hang. */
    int flags = O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (file->mapping.writable ? O_RDWR : O_RDONLY);
    file->mapping.fd = open(store->location->name, flags);
    if (file->mapping.fd < 0) {
        return errno == ENOENT ? explain_missing(store)
                               : sn_fail_errno(errno, "open", file->mapping.name);
    }
    SN_TRY(read_root(file, root));
    file->id = root->id;
    file->has_window = root->window_ms != 0;
    file->is_mirrored = root->mirrored;
    SN_TRY(sn_mapping_watch(&file->mapping, store->location->name));
    SN_TRY(sn_file_lock(file, false));
    seen_status status = sn_file_check_extents(file);
    if (status == SEEN_OK) {
        status = verify_unless_labelled(file);
    }
    SN_TRY(sn_file_unlock(file, status));
    return root->mirrored ? sn_file_recover(file) : SEEN_OK;
}

/* ---- Creating and publishing ---- */

/* Gives the location's path with symbolic links followed, or as it is if no file is there.
 * Replacing or deleting a filter thus acts on the file, and leaves the links to it alone. */
static seen_status resolve_path(const sn_file_store *file, char path[PATH_MAX]) {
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

/* Opens an empty file in the location's folder, with no name if possible. Naming such a file later
 * needs /proc. */
static seen_status open_new_file(sn_file_store *file) {
    char path[PATH_MAX];
    char folder[PATH_MAX];
    SN_TRY(resolve_path(file, path));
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

/* Gives a name to a file that has none. It returns 0, or -1 with errno set. */
static int link_unnamed_file(const sn_file_store *file, const char *path) {
    char self[40];
    (void)snprintf(self, sizeof self, "/proc/self/fd/%d", file->mapping.fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

/* Gives the new file its real name. It returns 0, or -1 with errno set, to EEXIST if the name is
 * taken. */
static int name_without_replacing(const sn_file_store *file, const char *path) {
    if (file->temporary_path == NULL) {
        return link_unnamed_file(file, path);
    }
    /* NFS has hard links but no RENAME_NOREPLACE, and FAT is the other way round. */
    if (link(file->temporary_path, path) == 0) {
        return unlink(file->temporary_path);
    }
    return errno == EEXIST
               ? -1
               : renameat2(AT_FDCWD, file->temporary_path, AT_FDCWD, path, RENAME_NOREPLACE);
}

/* Makes the file's new name last through a power cut. This overwrites `path`. */
static void sync_folder(char *path) {
    int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        (void)fsync(folder);
        (void)close(folder);
    }
}

/* Gives the new file the owner, group and mode of any file at `path`, as far as this user may. The
 * workers of the filter that it replaces must be able to open it. */
static void inherit_permissions(int fd, const char *path) {
    struct stat old;
    if (stat(path, &old) != 0) {
        return;
    }
    if (fchown(fd, old.st_uid, old.st_gid) != 0) {
        (void)!fchown(fd, (uid_t)-1, old.st_gid);
    }
    (void)fchmod(fd, old.st_mode & 0777);
}

/* Writes the new file to disk, and then gives it its real name in one atomic step. */
static seen_status move_to_location(sn_file_store *file, bool overwrite) {
    char path[PATH_MAX];
    SN_TRY(resolve_path(file, path));
    if (fsync(file->mapping.fd) != 0) {
        return sn_fail_errno(errno, "write", file->mapping.name);
    }
    bool named;
    if (overwrite) {
        inherit_permissions(file->mapping.fd, path);
        /* Only rename replaces a file atomically, and it needs a name to start from. */
        bool is_unnamed = file->temporary_path == NULL;
        if (is_unnamed) {
            SN_TRY(choose_temporary_path(file, path));
        }
        named = (!is_unnamed || link_unnamed_file(file, file->temporary_path) == 0) &&
                rename(file->temporary_path, path) == 0;
    } else {
        named = name_without_replacing(file, path) == 0;
    }
    if (!named) {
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
    file->is_mirrored = root->mirrored;
    file->staged = true;
    if (on_disk) {
        SN_TRY(open_new_file(file));
    }
    SN_TRY(sn_mapping_reserve(&file->mapping, 0, SN_FILE_DIRECTORY_SIZE));
    sn_root_encode(root, file->root);
    sn_root_encode(root, file->mapping.bytes);
    sn_marks_encode(file->mapping.bytes + SN_FILE_MARKS_AT);
    if (!on_disk || staged) {
        return SEEN_OK;
    }
    SN_TRY(move_to_location(file, false));
    return sn_mapping_watch(&file->mapping, store->location->name);
}

seen_status sn_file_publish(sn_store *store, bool overwrite) {
    sn_file_store *file = sn_file_of(store);
    if (store->location->place->address.kind == SN_ADDRESS_MEMORY) {
        return SEEN_OK;
    }
    sn_file_commit(file->mapping.bytes + SN_FILE_CHECKSUM_AT, compute_checksum(&file->mapping));
    SN_TRY(move_to_location(file, overwrite));
    label_as_verified(&file->mapping);
    file->has_appended = false; /* all is synced, and a further write would clear the checksum */
    return SEEN_OK;
}

/* ---- Deleting ---- */

/* If another file has taken this file's place at the path, that file is left alone. */
seen_status sn_file_destroy(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    if (!file->staged) {
        char path[PATH_MAX];
        struct stat opened;
        struct stat named;
        SN_TRY(resolve_path(file, path));
        bool still_ours = fstat(file->mapping.fd, &opened) == 0 && stat(path, &named) == 0 &&
                          opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
        if (still_ours && unlink(path) != 0 && errno != ENOENT) {
            return sn_fail_errno(errno, "delete", file->mapping.name);
        }
    }
    sn_file_detach(file);
    return SEEN_OK;
}
