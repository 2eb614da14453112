#include "base/fault.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/message.h"
#include "base/signals.h"

typedef struct mapped_file {
    message name;
    char *start;
    size_t size;
    bool writable;
} mapped_file;

static _Thread_local volatile sig_atomic_t is_tolerated;
static _Thread_local volatile sig_atomic_t is_alone;
static _Thread_local volatile sig_atomic_t has_happened;

/* A line of the list is "START-END rw-s OFFSET DEVICE INODE /PATH". */
static mapped_file file_mapped_at(void *address) {
    mapped_file found = {.name = {"a filter's file"}};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL) {
        return found;
    }
    uintptr_t at = (uintptr_t)address;
    for (char line[MESSAGE_SIZE]; fgets(line, sizeof line, maps) != NULL;) {
        char *rest = line;
        uintptr_t start = strtoull(line, &rest, 16);
        uintptr_t end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
        const char *path = strchr(rest, '/');
        if (path != NULL && start <= at && at < end) {
            found = (mapped_file){message_of("%.*s", (int)strcspn(path, "\n"), path),
                                  (char *)address - (at - start), end - start,
                                  strncmp(rest, " rw-s", strlen(" rw-s")) == 0};
        }
    }
    (void)fclose(maps);
    return found;
}

/* The fault comes from the library's own use of a mapping, never from within malloc or stdio, so
 * this handler may use those. A read-only file is a fallback, which other handles share: zeros
 * there would go on giving wrong answers. */
static void on_fault(int number, siginfo_t *fault, void *unused) {
    (void)unused;
    if (fault->si_code != BUS_ADRERR) {
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        (void)raise(number);
        return;
    }
    mapped_file file = file_mapped_at(fault->si_addr);
    if (is_tolerated && (file.writable || is_alone) &&
        mmap(file.start, file.size, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED) {
        has_happened = true;
        return;
    }
    say("%s was cut short or overwritten while in use, or its disk failed; to replace a live "
        "filter, use 'seen copy --overwrite'",
        file.name.text);
    signals_stop_for_fault();
}

void fault_watch(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}

void fault_tolerate(bool alone) {
    is_alone = alone;
    is_tolerated = true;
    has_happened = false;
}

bool fault_happened(void) {
    return has_happened;
}
