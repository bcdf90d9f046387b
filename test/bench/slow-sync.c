/* Preloaded into a server, this makes each sync take SYNC_DELAY_MICROS longer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

static void *after_delay(const char *name) {
  usleep(atoi(getenv("SYNC_DELAY_MICROS")));
  return dlsym(RTLD_NEXT, name);
}

int fsync(int fd) { return ((int (*)(int))after_delay("fsync"))(fd); }
int fdatasync(int fd) { return ((int (*)(int))after_delay("fdatasync"))(fd); }
int msync(void *at, size_t size, int flags) {
  return ((int (*)(void *, size_t, int))after_delay("msync"))(at, size, flags);
}
