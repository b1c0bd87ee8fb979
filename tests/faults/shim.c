/* Preloaded into a daemon and its children: writes that fail, and a clock that is off.
   shim.py changes the orders while they run, through a file that both map. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { NONE, REFUSE, TEAR, LAND, KILL };

static volatile struct {
    long long seconds_off, mode, error, spared, failing, calls, syncs_failed;
    char path[256];
} *orders;

__attribute__((constructor)) static void map_orders(void) {
    int file = open(getenv("FAULT_ORDERS"), O_RDWR);
    orders = mmap(NULL, sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static int fate(int file) {
    char link[32], path[4096] = "";
    if (!orders || orders->mode == NONE) return NONE;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, (char *)orders->path)) return NONE;
    long long call = __atomic_fetch_add(&orders->calls, 1, __ATOMIC_SEQ_CST) - orders->spared;
    return call >= 0 && call < orders->failing ? orders->mode : NONE;
}

static int fail(int mode) {
    if (mode == KILL) kill(getpid(), SIGKILL);
    errno = orders->error;
    return -1;
}

#define REAL(name) \
    static __typeof__(name) *real; \
    if (!real) real = dlsym(RTLD_NEXT, #name)

#define WRITE(name, ...) { \
    REAL(name); \
    int mode = fate(file); \
    if (mode == TEAR) size /= 2; \
    ssize_t done = mode == REFUSE ? 0 : real(file, data, size, ##__VA_ARGS__); \
    return mode == NONE ? done : fail(mode); \
}

#define SYNC(name) { \
    REAL(name); \
    int mode = fate(file), done = mode == REFUSE ? 0 : real(file); \
    if (mode != NONE) orders->syncs_failed++; \
    return mode == NONE ? done : fail(mode); \
}

ssize_t write(int file, const void *data, size_t size) WRITE(write)
ssize_t pwrite(int file, const void *data, size_t size, off_t at) WRITE(pwrite, at)
ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) WRITE(pwrite64, at)
int fsync(int file) SYNC(fsync)
int fdatasync(int file) SYNC(fdatasync)

int clock_gettime(clockid_t clock, struct timespec *time) {
    REAL(clock_gettime);
    int done = real(clock, time);
    if (orders && clock == CLOCK_REALTIME) time->tv_sec += orders->seconds_off;
    return done;
}
