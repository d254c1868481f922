/* Preloaded into a node. No file of the topic "old" is ever in memory. Each read of one takes 20 ms,
   and hangs for as long as the file $HANG_READS exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is_old(int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/logs/old-");
}

static void wait_for_disk(void) {
    do
        usleep(20000);
    while (access(getenv("HANG_READS"), F_OK) == 0);
}

ssize_t pread64(int descriptor, void *data, size_t size, off64_t at) {
    if (is_old(descriptor))
        wait_for_disk();
    return syscall(SYS_pread64, descriptor, data, size, at);
}

ssize_t preadv64v2(int descriptor, const struct iovec *parts, int count, off64_t at, int flags) {
    if (is_old(descriptor)) {
        if (flags & RWF_NOWAIT) {
            errno = EAGAIN;
            return -1;
        }
        wait_for_disk();
    }
    typeof(preadv64v2) *real = dlsym(RTLD_NEXT, "preadv64v2");
    return real(descriptor, parts, count, at, flags);
}
