/* How much more memory this process may take. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "seen.h"

typedef struct page {
    char text[8192];
} page;

/* Empty if it cannot be read. */
static page read_page(const char *folder, const char *name) {
    page content = {""};
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file != NULL) {
        content.text[fread(content.text, 1, sizeof content.text - 1, file)] = '\0';
        (void)fclose(file);
    }
    return content;
}

static uint64_t number_after(const char *text, const char *label, uint64_t otherwise) {
    const char *start = strstr(text, label);
    char *end = NULL;
    uint64_t number = start != NULL ? strtoull(start + strlen(label), &end, 10) : 0;
    return start != NULL && end != start + strlen(label) ? number : otherwise;
}

static uint64_t left_of(uint64_t limit, uint64_t used) {
    return limit > used ? limit - used : 0;
}

/* The two versions of cgroups differ only in these. The page cache gives way, so it is not used. */
static const struct hierarchy {
    const char *label; /* before the group's path, in /proc/self/cgroup */
    const char *root;
    const char *limit;
    const char *used; /* in memory.stat */
} hierarchies[] = {{"0::", "/sys/fs/cgroup", "memory.max", "anon "},
                   {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "}};

/* Each group above has a limit too. In a container only the root may be there. */
static uint64_t left_in_groups(const struct hierarchy *groups, const char *memberships) {
    const char *own = strstr(memberships, groups->label);
    own = own != NULL ? own + strlen(groups->label) : "";
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s%.*s", groups->root, (int)strcspn(own, "\n"), own);
    uint64_t left = UINT64_MAX;
    for (char *end = strchr(folder, '\0'); end != NULL;
         end = strrchr(folder + strlen(groups->root), '/')) {
        *end = '\0';
        uint64_t limit = number_after(read_page(folder, groups->limit).text, "", UINT64_MAX);
        uint64_t used = number_after(read_page(folder, "memory.stat").text, groups->used, 0);
        left = MIN(left, left_of(limit, used));
    }
    return left;
}

static uint64_t left_by_ulimit(int resource, const char *label) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(resource, &limit);
    return left_of(limit.rlim_cur,
                   1024 * number_after(read_page("/proc/self", "status").text, label, 0));
}

uint64_t seen_spare_memory(void) {
    page memberships = read_page("/proc/self", "cgroup");
    const uint64_t bounds[] = {
        1024 * number_after(read_page("/proc", "meminfo").text, "MemAvailable:", UINT64_MAX / 1024),
        left_in_groups(&hierarchies[0], memberships.text),
        left_in_groups(&hierarchies[1], memberships.text), left_by_ulimit(RLIMIT_AS, "VmSize:"),
        left_by_ulimit(RLIMIT_DATA, "VmData:")};
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++) {
        least = MIN(least, bounds[i]);
    }
    return least;
}
