/* Preloaded into a node. Its syncs hang for as long as the file $HANG_SYNCS exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_when_allowed(long call, int descriptor) {
    while (access(getenv("HANG_SYNCS"), F_OK) == 0)
        usleep(10000);
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return sync_when_allowed(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return sync_when_allowed(SYS_fdatasync, descriptor); }
