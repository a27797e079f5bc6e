/* One host's ranks of a real libnccl.so.2, on a machine with no GPU.
 *
 *   ranks OFFSETS FOLDER FIRST_RANK ALL_RANKS GPU...
 *
 * They connect every algorithm, and then each rank to each other. Kernels do not run, so no data moves.
 * NCCL links the CUDA runtime statically but keeps its symbol table. OFFSETS lists the runtime's entry
 * points, and each is redirected, in memory, to a stand-in in cuda.c. NCCL's own code is untouched.
 * The hosts meet through FOLDER, where each rank also keeps its log. The caller has the deadline. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern int current_gpu;
void *stand_in(const char *name);
void *device_memory(size_t size);

typedef struct { char bytes[128]; } unique_id;
int ncclGetUniqueId(unique_id *id);
int ncclCommInitRank(void **comm, int ranks, unique_id id, int rank);
int ncclSend(void *from, size_t count, int type, int peer, void *comm, void *stream);
int ncclRecv(void *to, size_t count, int type, int peer, void *comm, void *stream);
int ncclGroupStart(void), ncclGroupEnd(void);
enum { FLOAT32 = 7, BYTES = 1 << 24 };

static void die(const char *what) { printf("RIG failed %s\n", what); _exit(1); }
#define CALL(call) do { if (call) die(#call); } while (0)

static unsigned char *emit_mov(unsigned char *at, unsigned char opcode, const void *value) {
  *at++ = 0x48, *at++ = opcode;
  return mempcpy(at, &value, 8);
}

static void redirect_runtime(const char *offsets) {
  char name[256];
  unsigned long offset;
  struct link_map *map;
  CALL(dlinfo(dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP, &map));
  FILE *list = fopen(offsets, "r");
  if (!list) die(offsets);
  while (fscanf(list, "%lx %255s", &offset, name) == 2) {
    unsigned char *at = (unsigned char *)map->l_addr + offset;
    CALL(mprotect((void *)((uintptr_t)at & ~4095ul), 8192, PROT_READ | PROT_WRITE | PROT_EXEC));
    void *target = stand_in(name);
    if (!target) at = emit_mov(at, 0xbf, strdup(name)), target = die; /* rdi = name */
    memcpy(emit_mov(at, 0xb8, target), "\xff\xe0", 2);                /* jmp *rax */
  }
  fclose(list);
}

/* Appends to a file, and waits until it holds `total` bytes. */
static int gather(const char *name, const void *data, size_t size, size_t total) {
  struct stat file;
  int fd = open(name, O_RDWR | O_CREAT | O_APPEND, 0600);
  if (fd < 0 || write(fd, data, size) < 0) die(name);
  while (!fstat(fd, &file) && (size_t)file.st_size < total) usleep(30000);
  return fd;
}

static void be_rank(int rank, int ranks) {
  char text[32];
  snprintf(text, sizeof text, "%d", rank);
  setenv("RIG_RANK", text, 1);
  strcat(text, ".log");
  if (!freopen(text, "w", stdout)) die(text);
  setvbuf(stdout, 0, _IOLBF, 0);

  unique_id id;
  void *comm, *buffer = device_memory(BYTES);
  if (rank == 0) CALL(ncclGetUniqueId(&id));
  CALL(pread(gather("id", &id, rank ? 0 : sizeof id, sizeof id), &id, sizeof id, 0) != sizeof id);
  CALL(ncclCommInitRank(&comm, ranks, id, rank));
  CALL(ncclGroupStart());
  for (int peer = 0; peer < ranks; peer++) {
    CALL(ncclSend(buffer, BYTES / 4, FLOAT32, peer, comm, NULL));
    CALL(ncclRecv(buffer, BYTES / 4, FLOAT32, peer, comm, NULL));
  }
  CALL(ncclGroupEnd());
  /* A rank's proxy also connects for its neighbours. */
  gather("done", "x", 1, ranks);
  _exit(0);
}

int main(int argc, char **argv) {
  if (argc < 6) return 2;
  redirect_runtime(argv[1]);
  CALL(chdir(argv[2]));
  setenv("NCCL_RUNTIME_CONNECT", "0", 1);
  for (int word = 5; word < argc; word++) {
    if (fork()) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    current_gpu = atoi(argv[word]);
    be_rank(atoi(argv[3]) + word - 5, atoi(argv[4]));
  }
  for (int status; wait(&status) > 0;)
    if (status) return 1;
}
