#include "pipeline/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAPPED_SIZE = 1 << 20,  /* room for the text of a small batch, and for its replacement */
    BUFFER_SIZE = 32 << 10, /* gathers short runs of lines for one write() */
    CREATE_TRIES = 20
};

/* ---- The file ---- */

int journal_folder(const settings *given, size_t index, bool create, char path[PATH_MAX]) {
    char parent[PATH_MAX] = "/dev/shm";
    if ((index < RESCUE_FOLDERS && !rescue_folder(given, index, parent)) ||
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

message journal_address(const cli_filter *target) {
    char path[PATH_MAX];
    bool is_file =
        !cli_filter_place_is(target, SEEN_PLACE_REDIS) && realpath(target->address, path) != NULL;
    message address;
    seen_show_address(is_file ? path : target->address, address.text, sizeof address.text);
    return address;
}

static void remove_with_folder(char *path) {
    unlink(path);
    *strrchr(path, '/') = '\0';
    rmdir(path); /* unless other runs use it */
}

static bool write_header(const journal *self, int fd) {
    const settings *given = self->target->settings;
    journal_header header;
    memset(&header, 0, sizeof header);
    memcpy(header.magic, JOURNAL_MAGIC, sizeof JOURNAL_MAGIC);
    header.filter_id = self->target->info.id;
    header.line_end = given->line_end;
    (void)snprintf(header.command, sizeof header.command, "%s", given->command);
    (void)snprintf(header.address.text, MESSAGE_SIZE, "%s", journal_address(self->target).text);
    return write(fd, &header, sizeof header) == sizeof header;
}

/* Returns an errno. */
static int lock_and_map(journal *self, int fd) {
    struct stat file;
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        return errno == EWOULDBLOCK ? ENOENT : errno;
    }
    if (fstat(fd, &file) != 0 || file.st_nlink == 0) {
        return ENOENT;
    }
    if (!write_header(self, fd)) {
        return ENOSPC;
    }
    void *mapping = mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) {
        return errno;
    }
    self->header = mapping;
    self->fd = fd;
    self->size = sizeof(journal_header);
    return 0;
}

/* Returns an errno. ENOENT means that another run has just removed the folder or the empty file. */
static int create_in(journal *self, size_t index) {
    char folder[PATH_MAX];
    int error = journal_folder(self->target->settings, index, true, folder);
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
    error = lock_and_map(self, fd);
    if (error != 0) {
        remove_with_folder(self->path);
        close(fd);
    }
    return error;
}

static int link_in(journal *self, size_t index) {
    char folder[PATH_MAX];
    int error = journal_folder(self->target->settings, index, true, folder);
    if (error != 0) {
        return error;
    }
    if (snprintf(self->link, sizeof self->link, "%s%s.link", folder, strrchr(self->path, '/')) >=
        PATH_MAX) {
        return ENAMETOOLONG;
    }
    return symlink(self->path, self->link) == 0 ? 0 : errno;
}

/* Tries the folders from `*index` on, and steps past the one where `attempt` succeeds. */
static bool in_first_folder(journal *self, size_t *index, int (*attempt)(journal *, size_t)) {
    int error = ENOTDIR;
    for (; error != 0 && *index < JOURNAL_FOLDERS; ++*index) {
        error = ENOENT;
        for (int tries = 0; error == ENOENT && tries < CREATE_TRIES; tries++) {
            error = attempt(self, *index);
        }
    }
    return error == 0;
}

/* The journal lies where saved lines go, since in a container that is the folder on a volume. The
 * link lets a run that starts in another folder find it. */
static bool create(journal *self) {
    if (!in_first_folder(self, &self->next_folder, create_in)) {
        return false;
    }
    size_t index = FIRST_TEMPORARY_FOLDER;
    if (self->next_folder > FIRST_TEMPORARY_FOLDER || !in_first_folder(self, &index, link_in)) {
        *self->link = '\0';
    }
    return true;
}

void journal_close(journal *self) {
    if (self->header == NULL) {
        return;
    }
    if (*self->link != '\0') {
        remove_with_folder(self->link);
    }
    remove_with_folder(self->path);
    munmap(self->header, MAPPED_SIZE);
    close(self->fd);
    *self = (journal){0};
}

/* ---- Sections ---- */

static journal_range range_of(const journal *self, journal_section section) {
    return atomic_load_explicit(&self->header->sections[section], memory_order_relaxed);
}

static void set_range(journal *self, journal_section section, uint64_t start, uint64_t end) {
    journal_range range = {(uint32_t)start, (uint32_t)end};
    atomic_store_explicit(&self->header->sections[section], range, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst); /* the old text may be overwritten only after that */
}

/* The lowest offset, from `start` on, where `size` bytes overlap no section. */
static uint64_t find_room(const journal *self, uint64_t start, uint64_t size) {
    for (bool moved = true; moved;) {
        moved = false;
        for (journal_section each = 0; each < JOURNAL_SECTIONS; each++) {
            journal_range used = range_of(self, each);
            if (used.start < used.end && used.start < start + size && start < used.end) {
                start = used.end;
                moved = true;
            }
        }
    }
    return start;
}

typedef struct writer {
    journal *journal;
    uint64_t offset;
    bool failed;
    size_t buffered;
    char *buffer;
} writer;

static void count_text(void *total, const char *text, size_t size) {
    (void)text;
    *(uint64_t *)total += size;
}

static void copy_to_mapping(void *context, const char *text, size_t size) {
    writer *self = context;
    memcpy((char *)self->journal->header + self->offset, text, size);
    self->offset += size;
}

static void write_to_file(writer *self, const char *text, size_t size) {
    for (size_t done = 0; done < size && !self->failed;) {
        ssize_t wrote = pwrite(self->journal->fd, text + done, size - done, (off_t)self->offset);
        self->failed = wrote < 0 && errno != EINTR;
        done += (size_t)MAX(wrote, 0);
        self->offset += (size_t)MAX(wrote, 0);
    }
}

static void copy_to_file(void *context, const char *text, size_t size) {
    writer *self = context;
    if (self->buffered + size > BUFFER_SIZE) {
        write_to_file(self, self->buffer, self->buffered);
        self->buffered = 0;
    }
    if (size > BUFFER_SIZE) {
        write_to_file(self, text, size);
    } else {
        memcpy(self->buffer + self->buffered, text, size);
        self->buffered += size;
    }
}

/* Only write() makes the file longer, since a mapping could report a full disk only by SIGBUS. */
static bool write_at(journal *self, uint64_t start, uint64_t size, lines_fn lines,
                     const void *origin) {
    writer out = {.journal = self, .offset = start};
    if (start + size <= MIN(self->size, MAPPED_SIZE)) {
        lines(origin, copy_to_mapping, &out);
        return true;
    }
    if (start + size > UINT32_MAX) {
        return false;
    }
    char buffer[BUFFER_SIZE];
    out.buffer = buffer;
    lines(origin, copy_to_file, &out);
    write_to_file(&out, buffer, out.buffered);
    self->size = MAX(self->size, out.offset);
    return !out.failed;
}

static bool replace(journal *self, journal_section section, lines_fn lines, const void *origin) {
    uint64_t size = 0;
    lines(origin, count_text, &size);
    uint64_t start = find_room(self, sizeof(journal_header), size);
    if (!write_at(self, start, size, lines, origin)) {
        return false;
    }
    set_range(self, section, start, start + size);
    return true;
}

static void pass_text(const void *origin, text_fn take, void *context) {
    const seen_item *text = origin;
    if (text->size > 0) {
        take(context, text->data, text->size);
    }
}

static bool update_heading(journal *self) {
    seen_item header_row = {self->heading->row.text, self->heading->row.size};
    if (self->edition != self->heading->edition &&
        !replace(self, JOURNAL_HEADING, pass_text, &header_row)) {
        return false;
    }
    self->edition = self->heading->edition;
    return true;
}

/* Gives back the disk space of a large batch, once no section needs it. */
static void shrink(journal *self) {
    if (self->size > MAPPED_SIZE && find_room(self, MAPPED_SIZE, UINT32_MAX) == MAPPED_SIZE &&
        ftruncate(self->fd, MAPPED_SIZE) == 0) {
        self->size = MAPPED_SIZE;
    }
}

/* Continues in the next folder, unless this one has room for small batches. */
static bool relocate(journal *self) {
    journal next = {.target = self->target,
                    .heading = self->heading,
                    .edition = self->edition,
                    .next_folder = self->next_folder,
                    .warned = self->warned};
    bool moved = self->size < MAPPED_SIZE && create(&next);
    for (journal_section each = 0; moved && each < JOURNAL_SECTIONS; each++) {
        journal_range range = range_of(self, each);
        seen_item text = {(const char *)self->header + range.start, range.end - range.start};
        moved = replace(&next, each, pass_text, &text);
    }
    journal_close(moved ? self : &next);
    if (moved) {
        *self = next;
    }
    return moved;
}

static void warn_of_no_room(journal *self) {
    if (!self->warned && self->size < MAPPED_SIZE) {
        say("warning: no folder has room for the journal, so SIGKILL could lose a batch of lines "
            "without a report; give --save-dir");
    } else if (!self->warned) {
        say("warning: the journal %s has no room for a large batch, so batches are small and "
            "slower; give another --save-dir",
            self->path);
    }
    self->warned = true;
}

bool journal_write(journal *self, journal_section section, lines_fn lines, const void *origin) {
    if (self->target == NULL) {
        return true;
    }
    for (bool is_open = self->header != NULL || create(self); is_open;
         is_open = !self->warned && relocate(self)) {
        if (update_heading(self) && replace(self, section, lines, origin)) {
            return true;
        }
    }
    warn_of_no_room(self);
    shrink(self);
    return false;
}

bool journal_write_text(journal *self, journal_section section, const char *text, size_t size) {
    return journal_write(self, section, pass_text, &(seen_item){text, size});
}

bool journal_extend(journal *self, journal_section section, const char *text, size_t size) {
    journal_range old = self->header != NULL ? range_of(self, section) : (journal_range){0};
    size_t held = old.end - old.start;
    /* A section that is dropped at its start and extended at its end would creep up for ever. */
    bool has_crept = old.start > MAX(size, MAPPED_SIZE / 2) && old.start + size > MAPPED_SIZE;
    if (held == 0 || held > size || has_crept || find_room(self, old.end, size - held) != old.end) {
        return journal_write_text(self, section, text, size);
    }
    if (!write_at(self, old.end, size - held, pass_text, &(seen_item){text + held, size - held})) {
        return !self->warned && journal_write_text(self, section, text, size);
    }
    set_range(self, section, old.start, (uint64_t)old.start + size);
    return true;
}

void journal_set_omitted(journal *self, uint64_t lines) {
    if (self->header != NULL || (lines > 0 && self->target != NULL && create(self))) {
        atomic_store_explicit(&self->header->omitted, lines, memory_order_relaxed);
    }
}

void journal_move(journal *self, journal_section from, journal_section to, size_t size) {
    if (self->header != NULL) {
        journal_range range = range_of(self, from);
        set_range(self, to, range.start, MIN(range.start + size, range.end));
        journal_drop(self, from, size);
    }
}

void journal_drop(journal *self, journal_section section, size_t size) {
    if (self->header != NULL) {
        journal_range range = range_of(self, section);
        set_range(self, section, range.start + MIN(size, range.end - range.start), range.end);
    }
}

void journal_clear(journal *self, journal_section section) {
    if (self->header != NULL) {
        set_range(self, section, 0, 0);
        shrink(self);
    }
}
