/* This file keeps the record of known filters on the local disk; see known.h. */
#include "filters/known.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "filters/operation.h"

/* ---- The names of files and folders. They must stay the same from release to release. ---- */

enum {
    HASH_BYTES = 16
};

typedef struct file_name {
    char text[2 * HASH_BYTES + 1];
} file_name;

/* Returns the first half of the SHA-256 digest of `bytes`, in hex. */
static file_name hashed_name(seen_item bytes) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    file_name name;
    SHA256(bytes.data, bytes.size, digest);
    for (size_t i = 0; i < HASH_BYTES; i++) {
        (void)snprintf(name.text + 2 * i, sizeof "00", "%02x", digest[i]);
    }
    return name;
}

static void remove_suffix(char *text, const char *suffix) {
    size_t size = strlen(text);
    if (size >= strlen(suffix) && strcmp(text + size - strlen(suffix), suffix) == 0) {
        text[size - strlen(suffix)] = '\0';
    }
}

/* Cuts a final "/N" off a URL, and returns the database number N. Returns 0 if there is none. */
static unsigned long cut_database(char *url) {
    char *slash = strrchr(url, '/');
    if (slash == NULL || slash[1 + strspn(slash + 1, "0123456789")] != '\0') {
        return 0;
    }
    *slash = '\0';
    return strtoul(slash + 1, NULL, 10);
}

/* Returns the name of the store's folder. A Redis is identified by its hosts and its database
 * alone, so that a new password, TLS or another option does not make it a different store. A folder
 * of filters is identified by its address, which is its real path. */
static file_name name_for_store(const serve_config *config) {
    if ((config->place_info.flags & SEEN_PLACE_REDIS) == 0) {
        return hashed_name((seen_item){config->address, strlen(config->address)});
    }
    char url[PATH_MAX];
    seen_show_address(config->address, url, sizeof url); /* drops the credentials and options */
    unsigned long database = cut_database(url);
    remove_suffix(url, ":6379");
    const char *option = strstr(config->address, "?db=");
    if (option == NULL) {
        option = strstr(config->address, "&db=");
    }
    if (option != NULL) {
        database = strtoul(option + strlen("?db="), NULL, 10);
    }
    const char *after_scheme = url + strcspn(url, ":");
    char identity[PATH_MAX + 32];
    int size = snprintf(identity, sizeof identity, "%s %lu", after_scheme, database);
    return hashed_name((seen_item){identity, (size_t)size});
}

/* ---- The store's folder ---- */

/* Creates the folder and its missing parents. A failure shows when the folder is opened. */
static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    (void)mkdir(path, 0700);
}

/* In /var/tmp anyone could have created the folder first, so it must belong to this user. */
static bool is_ours_to_write(int folder) {
    struct stat status;
    return fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
           faccessat(folder, ".", W_OK, 0) == 0;
}

/* Tries to create and open the store's folder under `base` and `subfolder`. `base` may be NULL. If
 * it is a list with colons, as systemd's $STATE_DIRECTORY may be, its first path is used. */
static bool open_under(known_filters *self, const char *base, const char *subfolder) {
    if (base == NULL || *base != '/') {
        return false;
    }
    int size =
        snprintf(self->path, sizeof self->path, "%.*s%s/seen-serve-%u/%s", (int)strcspn(base, ":"),
                 base, subfolder, geteuid(), name_for_store(self->config).text);
    if (size >= (int)sizeof self->path) {
        return false;
    }
    make_folders(self->path);
    self->folder = open(self->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (self->folder >= 0 && !is_ours_to_write(self->folder)) {
        known_close(self);
    }
    return self->folder >= 0;
}

/* Opens the folder under $XDG_STATE_HOME if that is set, or else in the first place that works. */
static bool open_folder(known_filters *self) {
    const char *chosen = getenv("XDG_STATE_HOME");
    if (chosen != NULL && *chosen == '/') {
        return open_under(self, chosen, "");
    }
    return open_under(self, getenv("STATE_DIRECTORY"), "") ||
           open_under(self, getenv("HOME"), "/.local/state") || open_under(self, "/var/tmp", "");
}

bool known_open(known_filters *self, const serve_config *config) {
    *self = (known_filters){.config = config, .folder = -1};
    /* The server never creates a key of a foreign layout, so a missing key is an error anyway. */
    if ((config->place_info.flags & SEEN_PLACE_FOREIGN) != 0) {
        return true;
    }
    if (open_folder(self) || config->no_create) {
        return true;
    }
    config->log("cannot remember filters in %s, so a restart could put an empty filter in the "
                "place of a lost one; set XDG_STATE_HOME to a folder that this user may write",
                self->path);
    return false;
}

void known_close(known_filters *self) {
    if (self->folder >= 0) {
        close(self->folder);
        self->folder = -1;
    }
}

/* ---- The filters' files ---- */

/* Pushes the key that the file `name` holds. A file that a crash left unfinished does not match its
 * name, and is skipped; known_contains still finds it, since that goes by the name alone. */
static void push_key_from_file(const known_filters *self, const char *name, buffer *keys) {
    char bytes[MAX_KEY];
    int file = openat(self->folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) {
        return;
    }
    ssize_t size = read(file, bytes, sizeof bytes);
    close(file);
    seen_item key = {bytes, (size_t)size};
    if (size > 0 && strcmp(hashed_name(key).text, name) == 0) {
        names_push(keys, &key, 1);
    }
}

void known_list(const known_filters *self, buffer *keys) {
    DIR *folder = self->folder >= 0 ? opendir(self->path) : NULL;
    if (folder == NULL) {
        return;
    }
    for (const struct dirent *each = readdir(folder); each != NULL; each = readdir(folder)) {
        push_key_from_file(self, each->d_name, keys);
    }
    closedir(folder);
}

bool known_contains(const known_filters *self, seen_item key) {
    return self->folder >= 0 && faccessat(self->folder, hashed_name(key).text, F_OK, 0) == 0;
}

static void log_errno(const known_filters *self, const char *attempted, seen_item key) {
    int error = errno;
    self->config->log("cannot %s the filter %s in %s: %s", attempted, key_to_print(key).text,
                      self->path, strerror(error));
}

void known_add(const known_filters *self, seen_item key) {
    if (self->folder < 0 || known_contains(self, key)) {
        return;
    }
    int file = openat(self->folder, hashed_name(key).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || write(file, key.data, key.size) < 0 || fsync(file) != 0 ||
        fsync(self->folder) != 0) {
        log_errno(self, "remember", key);
    }
    if (file >= 0) {
        close(file);
    }
}

void known_remove(const known_filters *self, seen_item key) {
    if (known_contains(self, key) &&
        (unlinkat(self->folder, hashed_name(key).text, 0) != 0 || fsync(self->folder) != 0)) {
        log_errno(self, "forget", key);
    }
}
