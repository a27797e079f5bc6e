/* NCCL waits by spinning, and fills buffers that only kernels would use. These replacements for libc's
 * functions do the same with little time and memory, so that dozens of ranks fit on two cores. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_MS = 10 };

/* Makes a system call on a socket, and if that would block, waits a little and makes it again. */
static long patiently(long call, short event, int fd, long a, long b, long c) {
  long result = syscall(call, fd, a, b, c, 0, 0);
  if (result >= 0 || errno != EAGAIN) return result;
  if (poll(&(struct pollfd){fd, event, 0}, 1, PATIENCE_MS) > 0) return syscall(call, fd, a, b, c, 0, 0);
  errno = EAGAIN;
  return -1;
}

int nanosleep(const struct timespec *wanted, struct timespec *left) {
  static const struct timespec least = {0, PATIENCE_MS * 1000000};
  return syscall(SYS_nanosleep, wanted->tv_sec || wanted->tv_nsec > least.tv_nsec ? wanted : &least, left);
}
int usleep(useconds_t time) { return nanosleep(&(struct timespec){time / 1000000, time % 1000000 * 1000}, 0); }
int sched_yield(void) { return usleep(0); }
ssize_t recv(int fd, void *to, size_t size, int flags) { return patiently(SYS_recvfrom, POLLIN, fd, (long)to, size, flags); }
ssize_t send(int fd, const void *from, size_t size, int flags) { return patiently(SYS_sendto, POLLOUT, fd, (long)from, size, flags); }
ssize_t recvmsg(int fd, struct msghdr *to, int flags) { return patiently(SYS_recvmsg, POLLIN, fd, (long)to, flags, 0); }
int accept(int fd, __SOCKADDR_ARG peer, socklen_t *size) { return patiently(SYS_accept, POLLIN, fd, (long)peer.__sockaddr__, (long)size, 0); }

int fallocate(int fd, int mode, off_t start, off_t size) { return ftruncate(fd, start + size); }
int posix_fallocate(int fd, off_t start, off_t size) { return fallocate(fd, 0, start, size); }

static void fill(char *at, int byte, size_t size) { __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(byte) : "memory"); }

/* Dropping pages clears them. */
void *memset(void *at, int byte, size_t size) {
  size_t head = -(uintptr_t)at & 4095, pages = (size - head) & ~4095ul;
  char *start = (char *)at + head;
  int saved = errno;
  if (byte || size < 1 << 17 || (madvise(start, pages, MADV_REMOVE) && madvise(start, pages, MADV_DONTNEED))) fill(at, byte, size);
  else fill(at, 0, head), fill(start + pages, 0, size - head - pages);
  errno = saved;
  return at;
}
