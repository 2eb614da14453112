/* Copies permissions by way of a POSIX access control list (ACL), in the form in which Linux keeps
 * it as an extended attribute. A plain mode is the same as a list of three entries. */
#include "util/permissions.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ATTRIBUTE "system.posix_acl_access"
#define NO_ID UINT32_MAX

enum {
    READ_WRITE = ACL_READ | ACL_WRITE,
    MAX_ENTRIES = 512, /* more than a block of ext4 holds */
    ADDED_ENTRIES = 3  /* for the model's owner, its group and a mask */
};

typedef struct posix_acl_xattr_entry acl_entry;

typedef struct acl {
    struct posix_acl_xattr_header header;
    acl_entry entries[MAX_ENTRIES + ADDED_ENTRIES];
    size_t count; /* not a part of the attribute */
} acl;

static bool is_before(const acl_entry *entry, unsigned tag, uint32_t id) {
    return le16toh(entry->e_tag) != tag ? le16toh(entry->e_tag) < tag : le32toh(entry->e_id) < id;
}

/* Returns the entry with this tag and id. If there is none, it adds one with no rights, in the
 * order that the kernel asks for. */
static acl_entry *entry_of(acl *list, unsigned tag, uint32_t id) {
    acl_entry *entry = list->entries;
    acl_entry *end = entry + list->count;
    while (entry < end && is_before(entry, tag, id)) {
        entry++;
    }
    if (entry == end || le16toh(entry->e_tag) != tag || le32toh(entry->e_id) != id) {
        memmove(entry + 1, entry, (size_t)(end - entry) * sizeof *entry);
        *entry = (acl_entry){htole16((uint16_t)tag), 0, htole32(id)};
        list->count++;
    }
    return entry;
}

static unsigned rights_of(acl *list, unsigned tag, uint32_t id) {
    return le16toh(entry_of(list, tag, id)->e_perm);
}

static void set_rights(acl *list, unsigned tag, uint32_t id, unsigned rights) {
    entry_of(list, tag, id)->e_perm = htole16((uint16_t)(rights & READ_WRITE));
}

/* Reads a file's list, or makes it from the file's mode. Each entry gets the rights that it has in
 * effect, so the list needs no mask. */
static void read_list(const char *path, mode_t mode, acl *list) {
    ssize_t size = getxattr(path, ATTRIBUTE, list, offsetof(acl, entries[MAX_ENTRIES]));
    size_t stored = size > 0 ? ((size_t)size - sizeof list->header) / sizeof(acl_entry) : 0;
    unsigned mask = mode >> 3 & READ_WRITE;
    list->header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
    list->count = 0;
    for (size_t i = 0; i < stored; i++) {
        if (le16toh(list->entries[i].e_tag) != ACL_MASK) {
            list->entries[list->count] = list->entries[i];
            list->entries[list->count++].e_perm &= htole16((uint16_t)mask);
        }
    }
    if (stored == 0) {
        set_rights(list, ACL_GROUP_OBJ, NO_ID, mask);
    }
    set_rights(list, ACL_USER_OBJ, NO_ID, mode >> 6);
    set_rights(list, ACL_OTHER, NO_ID, mode);
}

/* Turns the list of `model` into one that means the same for `file`, which may have another owner
 * or another group. */
static void adapt_list(acl *list, const struct stat *model, const struct stat *file) {
    if (file->st_uid != model->st_uid) {
        set_rights(list, ACL_USER, model->st_uid, rights_of(list, ACL_USER_OBJ, NO_ID));
        set_rights(list, ACL_USER_OBJ, NO_ID, READ_WRITE);
    }
    if (file->st_gid != model->st_gid) {
        unsigned rights = rights_of(list, ACL_GROUP_OBJ, NO_ID);
        set_rights(list, ACL_GROUP, model->st_gid,
                   rights | rights_of(list, ACL_GROUP, model->st_gid));
        set_rights(list, ACL_GROUP_OBJ, NO_ID, rights & rights_of(list, ACL_OTHER, NO_ID));
    }
    /* A list that names anyone must have a mask. */
    if (list->count > 3) {
        unsigned mask = 0;
        for (size_t i = 1; i < list->count - 1; i++) {
            mask |= le16toh(list->entries[i].e_perm);
        }
        set_rights(list, ACL_MASK, NO_ID, mask);
    }
}

void sn_copy_permissions(const char *model_path, const char *path) {
    struct stat model;
    struct stat file;
    if (stat(model_path, &model) != 0) {
        return;
    }
    if (chown(path, model.st_uid, model.st_gid) != 0) {
        (void)!chown(path, (uid_t)-1, model.st_gid);
    }
    if (stat(path, &file) != 0) {
        return;
    }
    acl list;
    read_list(model_path, model.st_mode, &list);
    adapt_list(&list, &model, &file);
    size_t size = sizeof list.header + list.count * sizeof(acl_entry);
    if (setxattr(path, ATTRIBUTE, &list, size, 0) != 0) {
        /* Not every file system has such lists. */
        (void)chmod(path, rights_of(&list, ACL_USER_OBJ, NO_ID) << 6 |
                              rights_of(&list, ACL_GROUP_OBJ, NO_ID) << 3 |
                              rights_of(&list, ACL_OTHER, NO_ID));
    }
}
