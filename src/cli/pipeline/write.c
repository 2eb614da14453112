#include "pipeline/write.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/signals.h"
#include "input/lines.h"

/* Only if nothing follows those bytes: others may be appending too. */
static bool take_back(int fd, size_t size) {
    struct stat file;
    off_t end = lseek(fd, 0, SEEK_CUR);
    return fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == end &&
           ftruncate(fd, end - (off_t)size) == 0 && lseek(fd, end - (off_t)size, SEEK_SET) >= 0;
}

write_result write_lines(int fd, const char *text, size_t size, char line_end) {
    size_t done = 0;
    while (done < size) {
        ssize_t wrote = write(fd, text + done, size - done);
        int error = errno;
        if (wrote >= 0) {
            done += (size_t)wrote;
        } else if ((error != EAGAIN && error != EINTR) || signals_stop() != 0) {
            size_t whole = whole_lines_size(text, done, line_end);
            bool clean = whole == done || take_back(fd, done - whole);
            return (write_result){error == EAGAIN ? EINTR : error, whole, clean ? 0 : done - whole};
        } else {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        }
    }
    return (write_result){.whole = size};
}
