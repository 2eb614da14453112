#include "filters/met.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "filters/keys.h"
#include "protocol/names.h"

enum {
    NAME_BYTES = 16
};

typedef struct file_name {
    char text[2 * NAME_BYTES + 1];
} file_name;

static file_name name_for(seen_item bytes) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    file_name name;
    SHA256(bytes.data, bytes.size, digest);
    for (size_t i = 0; i < NAME_BYTES; i++) {
        (void)snprintf(name.text + 2 * i, sizeof "00", "%02x", digest[i]);
    }
    return name;
}

static void remove_ending(char *text, const char *ending) {
    size_t size = strlen(text);
    if (size >= strlen(ending) && strcmp(text + size - strlen(ending), ending) == 0) {
        text[size - strlen(ending)] = '\0';
    }
}

/* Cuts a final "/N" off the address, and returns N, or 0. */
static unsigned long cut_database(char *address) {
    char *slash = strrchr(address, '/');
    if (slash == NULL || slash[1 + strspn(slash + 1, "0123456789")] != '\0') {
        return 0;
    }
    *slash = '\0';
    return strtoul(slash + 1, NULL, 10);
}

/* A Redis is known by its hosts and its database, so that a new password, TLS or another option
 * does not make it a new store. A folder's address is its real path. */
static file_name name_for_store(const serve_config *config) {
    if ((config->place_info.flags & SEEN_PLACE_REDIS) == 0) {
        return name_for((seen_item){config->address, strlen(config->address)});
    }
    char shown[PATH_MAX];
    seen_show_address(config->address, shown, sizeof shown);
    unsigned long database = cut_database(shown);
    remove_ending(shown, ":6379");
    const char *option = strstr(config->address, "?db=");
    option = option != NULL ? option : strstr(config->address, "&db=");
    if (option != NULL) {
        database = strtoul(option + strlen("?db="), NULL, 10);
    }
    char store[PATH_MAX + 32];
    int size = snprintf(store, sizeof store, "%s %lu", shown + strcspn(shown, ":"), database);
    return name_for((seen_item){store, (size_t)size});
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    (void)mkdir(path, 0700);
}

/* `base` may be NULL, or a list with colons, as systemd's is. In /var/tmp anyone could have made
 * the folder first, so it must be this user's. */
static bool open_in(met_filters *self, const char *base, const char *below) {
    if (base == NULL || *base != '/' ||
        snprintf(self->path, sizeof self->path, "%.*s%s/seen-serve-%u/%s", (int)strcspn(base, ":"),
                 base, below, geteuid(),
                 name_for_store(self->config).text) >= (int)sizeof self->path) {
        return false;
    }
    make_folders(self->path);
    struct stat folder;
    self->folder = open(self->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (self->folder >= 0 && (fstat(self->folder, &folder) != 0 || folder.st_uid != geteuid() ||
                              faccessat(self->folder, ".", W_OK, 0) != 0)) {
        met_close(self);
    }
    return self->folder >= 0;
}

bool met_open(met_filters *self, const serve_config *config) {
    *self = (met_filters){.config = config, .folder = -1};
    if ((config->place_info.flags & SEEN_PLACE_FOREIGN) != 0) {
        return true; /* such keys are never created, so a missing one is an error anyway */
    }
    const char *chosen = getenv("XDG_STATE_HOME");
    bool is_open = chosen != NULL && *chosen == '/'
                       ? open_in(self, chosen, "")
                       : open_in(self, getenv("STATE_DIRECTORY"), "") ||
                             open_in(self, getenv("HOME"), "/.local/state") ||
                             open_in(self, "/var/tmp", "");
    if (!is_open && !config->no_create) {
        config->log("cannot remember filters in %s, so a restart could put an empty filter in the "
                    "place of a lost one; set XDG_STATE_HOME to a folder that this user may write",
                    self->path);
    }
    return is_open || config->no_create;
}

void met_close(met_filters *self) {
    if (self->folder >= 0) {
        close(self->folder);
        self->folder = -1;
    }
}

/* A file that a crash left unfinished does not match its name. met_contains still finds it. */
static void append_key(const met_filters *self, const char *name, buffer *keys) {
    char bytes[MAX_KEY];
    int file = openat(self->folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) {
        return;
    }
    ssize_t size = read(file, bytes, sizeof bytes);
    close(file);
    seen_item key = {bytes, (size_t)size};
    if (size > 0 && strcmp(name_for(key).text, name) == 0) {
        names_append(keys, &key, 1);
    }
}

void met_list(const met_filters *self, buffer *keys) {
    DIR *folder = self->folder >= 0 ? opendir(self->path) : NULL;
    if (folder == NULL) {
        return;
    }
    for (const struct dirent *each = NULL; (each = readdir(folder)) != NULL;) {
        append_key(self, each->d_name, keys);
    }
    closedir(folder);
}

bool met_contains(const met_filters *self, seen_item key) {
    return self->folder >= 0 && faccessat(self->folder, name_for(key).text, F_OK, 0) == 0;
}

static void log_failure(const met_filters *self, const char *action, seen_item key) {
    int error = errno;
    self->config->log("cannot %s the filter %s in %s: %s", action, name_of_key(key).text,
                      self->path, strerror(error));
}

void met_add(const met_filters *self, seen_item key) {
    if (self->folder < 0 || met_contains(self, key)) {
        return;
    }
    int file = openat(self->folder, name_for(key).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || write(file, key.data, key.size) < 0 || fsync(file) != 0 ||
        fsync(self->folder) != 0) {
        log_failure(self, "remember", key);
    }
    if (file >= 0) {
        close(file);
    }
}

void met_remove(const met_filters *self, seen_item key) {
    if (met_contains(self, key) &&
        (unlinkat(self->folder, name_for(key).text, 0) != 0 || fsync(self->folder) != 0)) {
        log_failure(self, "forget", key);
    }
}
