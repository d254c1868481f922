/* Preloaded into a node. Each fault lasts for as long as the file that its variable names exists.

   HANG_SYNCS, HANG_WRITES: the calls do not return.
   SLOW_SYNCS: each takes 400 ms.
   SLOW_WRITES: each takes 50 ms. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_on(const char *fault) {
    const char *path = getenv(fault);
    return path && access(path, F_OK) == 0;
}

static void delay(const char *hang, const char *slow, int slow_ms) {
    while (is_on(hang))
        usleep(10000);
    if (is_on(slow))
        usleep(1000 * slow_ms);
}

static int sync_late(long call, int descriptor) {
    delay("HANG_SYNCS", "SLOW_SYNCS", 400);
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return sync_late(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return sync_late(SYS_fdatasync, descriptor); }

ssize_t pwrite(int descriptor, const void *data, size_t size, off_t at) {
    delay("HANG_WRITES", "SLOW_WRITES", 50);
    return syscall(SYS_pwrite64, descriptor, data, size, at);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off_t at) {
    return pwrite(descriptor, data, size, at);
}
