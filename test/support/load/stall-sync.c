/* Preloaded into a broker, this makes every sync wait for as long as the file STALL_SYNC_FILE exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

static int after_stall(const char *name, int fd) {
  while (access(getenv("STALL_SYNC_FILE"), F_OK) == 0) usleep(10000);
  return ((int (*)(int))dlsym(RTLD_NEXT, name))(fd);
}

int fsync(int fd) { return after_stall("fsync", fd); }
int fdatasync(int fd) { return after_stall("fdatasync", fd); }
