/* Memory for large batches: the scratch buffers that batches work in, and seen_spare_memory(),
 * which tells a caller how large a batch it can afford. */
#include "util/memory.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "seen.h"
#include "util/system.h"

/* ---- Scratch memory ---- */

enum {
    /* A buffer of more bytes than this is freed when a batch needs less than a quarter of it. */
    ALWAYS_KEPT = 2 << 20
};

typedef struct sn_scratch_block {
    size_t size;
    max_align_t memory[];
} block;

void *sn_scratch_take(sn_scratch *scratch, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size) {
        return NULL;
    }
    block *taken = atomic_exchange(&scratch->spare, NULL);
    size_t needed = count * size;
    bool is_wasteful = taken != NULL && taken->size > ALWAYS_KEPT && taken->size / 4 > needed;
    if (taken == NULL || taken->size < needed || is_wasteful) {
        free(taken);
        needed += needed / 8; /* the next batch may be a little larger */
        taken = sn_allocate(1, sizeof *taken + needed);
        if (taken == NULL) {
            return NULL;
        }
        taken->size = needed;
    }
    return taken->memory;
}

void sn_scratch_give(sn_scratch *scratch, void *memory) {
    if (memory != NULL) {
        block *given = (block *)((char *)memory - offsetof(block, memory));
        free(atomic_exchange(&scratch->spare, given));
    }
}

void sn_scratch_free(sn_scratch *scratch) {
    free(atomic_exchange(&scratch->spare, NULL));
}

/* ---- Spare memory: the least that the host, the cgroups and the ulimits each leave ---- */

typedef struct small_file {
    char text[8192];
} small_file;

/* Reads a file of /proc or /sys. The text is empty if the file cannot be read. */
static small_file read_small_file(const char *folder, const char *name) {
    small_file content = {""};
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file != NULL) {
        content.text[fread(content.text, 1, sizeof content.text - 1, file)] = '\0';
        (void)fclose(file);
    }
    return content;
}

/* Returns the number that follows `label` in `text`, or `otherwise` if there is none. */
static uint64_t number_after(const char *text, const char *label, uint64_t otherwise) {
    const char *start = strstr(text, label);
    if (start == NULL) {
        return otherwise;
    }
    start += strlen(label);
    char *end = NULL;
    uint64_t number = strtoull(start, &end, 10);
    return end != start ? number : otherwise;
}

static uint64_t left_of(uint64_t limit, uint64_t used) {
    return limit > used ? limit - used : 0;
}

/* Where version 2 and version 1 of cgroups keep their figures. The page cache does not count as
 * used memory, because the kernel frees it on demand. */
static const struct hierarchy {
    const char *label; /* precedes the path of this process's group in /proc/self/cgroup */
    const char *root;
    const char *limit; /* the file that holds a group's limit */
    const char *used;  /* precedes the used bytes in memory.stat */
} hierarchies[] = {{"0::", "/sys/fs/cgroup", "memory.max", "anon "},
                   {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "}};

/* Returns the least memory that is left in this process's cgroup or in any group above it. In a
 * container the folders of all but the root group may be missing, and they then set no limit. */
static uint64_t left_in_groups(const struct hierarchy *groups, const char *memberships) {
    const char *own = strstr(memberships, groups->label);
    own = own != NULL ? own + strlen(groups->label) : "";
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s%.*s", groups->root, (int)strcspn(own, "\n"), own);
    uint64_t left = UINT64_MAX;
    for (char *end = strchr(folder, '\0'); end != NULL;
         end = strrchr(folder + strlen(groups->root), '/')) {
        *end = '\0';
        uint64_t limit = number_after(read_small_file(folder, groups->limit).text, "", UINT64_MAX);
        uint64_t used = number_after(read_small_file(folder, "memory.stat").text, groups->used, 0);
        left = MIN(left, left_of(limit, used));
    }
    return left;
}

/* `label` names the line of /proc/self/status that gives the use of `resource`, in KiB. */
static uint64_t left_by_ulimit(int resource, const char *label) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(resource, &limit);
    return left_of(limit.rlim_cur,
                   1024 * number_after(read_small_file("/proc/self", "status").text, label, 0));
}

uint64_t seen_spare_memory(void) {
    small_file memberships = read_small_file("/proc/self", "cgroup");
    const uint64_t bounds[] = {1024 * number_after(read_small_file("/proc", "meminfo").text,
                                                   "MemAvailable:", UINT64_MAX / 1024),
                               left_in_groups(&hierarchies[0], memberships.text),
                               left_in_groups(&hierarchies[1], memberships.text),
                               left_by_ulimit(RLIMIT_AS, "VmSize:"),
                               left_by_ulimit(RLIMIT_DATA, "VmData:")};
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++) {
        least = MIN(least, bounds[i]);
    }
    return least;
}
