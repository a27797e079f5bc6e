/* Moves checked data through the network transports inside a real libnccl.so.2, with no GPU.
 *
 *   nccl_channels LIBRARY IB SOCKET LOGGER GET_DEVICE send|receive FOLDER SECONDS
 *
 * IB to GET_DEVICE are the offsets of private symbols, from the library's symbol table. The two
 * ends pass notes through FOLDER, as NCCL's bootstrap would pass them over TCP.
 *
 * It takes IB if that has a device and else sockets, unless NCCL_NET says, and joins device i of one
 * node to that of the other. That serves only to move data: tests/nccl shows what NCCL would choose.
 * Everything else, from device filters and GIDs to the transfer, is NCCL's own.
 *
 * Exits 0 if the data arrived on every channel, 1 on an error, and 3 after a stall of SECONDS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = 64 * 1024, HANDLE_BYTES = 128, HOST_MEMORY = 1, MEETING_SECONDS = 100 };

/* The start of NCCL's table for a transport. Its arguments differ between the two versions. */
struct transport {
    const char *name;
    int (*init)(), (*devices)(), (*properties)(), (*listen)(), (*connect)(), (*accept)();
    int (*register_memory)(), (*unused[2])(), (*send)(), (*receive)(), (*flush)(), (*test)();
};

static struct transport *net;
static void *context;
/* True of 2.32.7's interface, and false of 2.21.5's. */
static int is_new;
static const char *folder;
static unsigned patience;

static void stalled(int signal) {
    (void)signal;
    dprintf(STDOUT_FILENO, "stalled\n");
    _exit(3);
}

static void require(int holds, const char *what) {
    if (holds) return;
    printf("failed: %s\n", what);
    _exit(1);
}

#define CALL(call) require((call) == 0, #call)
#define CALL_UNTIL(result, call) for (CALL(call); !(result); usleep(2000), CALL(call))

static void post(const char *kind, int number, const void *note, size_t bytes) {
    char *draft, *path;
    require(asprintf(&path, "%s/%s-%d", folder, kind, number) > 0, "asprintf");
    require(asprintf(&draft, "%s.draft", path) > 0, "asprintf");
    FILE *file = fopen(draft, "w");
    require(file && fwrite(note, bytes, 1, file) && !fclose(file) && !rename(draft, path), path);
}

static void collect(const char *kind, int number, void *note, size_t bytes) {
    char *path;
    require(asprintf(&path, "%s/%s-%d", folder, kind, number) > 0, "asprintf");
    while (access(path, R_OK)) usleep(50000);
    FILE *file = fopen(path, "r");
    require(file && fread(note, bytes, 1, file) && !fclose(file), path);
}

/* The socket transport asks CUDA for the current GPU, and gives up if there is no driver. */
static void answer_gpu_zero(char *cuda_get_device) {
    static const char x86_64[] = "\x83\x27\x00" /* and dword [rdi], 0 */ "\x31\xc0" /* xor eax, eax */
                                 "\xc3";        /* ret */
    uintptr_t page = getpagesize();
    void *start = (void *)((uintptr_t)cuda_get_device / page * page);
    CALL(mprotect(start, 2 * page, PROT_READ | PROT_WRITE | PROT_EXEC));
    memcpy(cuda_get_device, x86_64, sizeof x86_64 - 1);
}

/* Returns how many devices the transport has. */
static int start(struct transport *transport, void *logger) {
    int no_traffic_class[16] = {-1}, count = 0;
    net = transport;
    int error = is_new ? net->init(&context, (uint64_t)1, no_traffic_class, logger, NULL)
                       : net->init(logger);
    return error || net->devices(&count) ? 0 : count;
}

static int load(const char *path, char **offsets) {
    void *library = dlopen(path, RTLD_LAZY);
    require(library != NULL, dlerror());
    struct link_map *map;
    CALL(dlinfo(library, RTLD_DI_LINKMAP, &map));
    void *symbols[4];
    for (int i = 0; i < 4; i++) symbols[i] = (char *)map->l_addr + strtoul(offsets[i], NULL, 16);
    answer_gpu_zero(symbols[3]);

    int version;
    char id[128];
    CALL(((int (*)(int *))dlsym(library, "ncclGetVersion"))(&version));
    is_new = version > 22105;
    /* This makes it read its config files and choose its interface. */
    CALL(((int (*)(char *))dlsym(library, "ncclGetUniqueId"))(id));

    const char *demand = getenv("NCCL_NET");
    int count = !demand || !strcmp(demand, "IB") ? start(symbols[0], symbols[2]) : 0;
    if (!count && (!demand || !strcmp(demand, "Socket"))) count = start(symbols[1], symbols[2]);
    require(count > 0, "no transport has a device");
    return count;
}

static void *send_on(int channel, char *data) {
    _Alignas(16) char handle[HANDLE_BYTES];
    void *link = NULL, *gpu_side = NULL, *region, *request = NULL;
    collect("handle", channel, handle, sizeof handle);
    CALL_UNTIL(link, is_new ? net->connect(context, channel, handle, &link, &gpu_side)
                            : net->connect(channel, handle, &link, &gpu_side));
    CALL(net->register_memory(link, data, (size_t)BYTES, HOST_MEMORY, &region));
    CALL_UNTIL(request, is_new ? net->send(link, data, (size_t)BYTES, 0, region, NULL, &request)
                               : net->send(link, data, BYTES, 0, region, &request));
    return request;
}

static void *receive_on(int channel, char *data) {
    _Alignas(16) char handle[HANDLE_BYTES] = {0};
    void *listener, *link = NULL, *gpu_side = NULL, *region, *request = NULL, *profile = NULL;
    /* An int in the old interface, which on x86-64 is the start of a size_t. */
    size_t bytes = BYTES;
    int tag = 0;
    CALL(is_new ? net->listen(context, channel, handle, &listener)
                : net->listen(channel, handle, &listener));
    post("handle", channel, handle, sizeof handle);
    CALL_UNTIL(link, net->accept(listener, &link, &gpu_side));
    CALL(net->register_memory(link, data, bytes, HOST_MEMORY, &region));
    CALL_UNTIL(request, is_new ? net->receive(link, 1, &data, &bytes, &tag, &region, &profile, &request)
                               : net->receive(link, 1, &data, &bytes, &tag, &region, &request));
    return request;
}

static void transfer(int channel, int is_sender) {
    char *expected = aligned_alloc(4096, BYTES), *received = aligned_alloc(4096, BYTES);
    for (int i = 0; i < BYTES; i++) expected[i] = (i + channel) % 241, received[i] = 0;
    alarm(patience);
    void *request = is_sender ? send_on(channel, expected) : receive_on(channel, received);
    int done = 0, bytes;
    CALL_UNTIL(done, net->test(request, &done, &bytes));
    require(is_sender || !memcmp(received, expected, BYTES), "the data arrived damaged");
    char *properties[128] = {0};
    CALL(net->properties(channel, properties));
    printf("moved data over %s on %s\n", net->name, properties[0]);
}

int main(int argc, char **argv) {
    require(argc == 9, "wrong arguments");
    int is_sender = !strcmp(argv[6], "send");
    folder = argv[7];
    patience = atoi(argv[8]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGALRM, stalled);

    int own = load(argv[1], argv + 2), other;
    alarm(MEETING_SECONDS);
    post("devices", is_sender, &own, sizeof own);
    collect("devices", !is_sender, &other, sizeof other);
    printf("met the other end\n");
    for (int channel = 0; channel < own && channel < other; channel++) transfer(channel, is_sender);

    /* The other end may yet need an acknowledgement from this one. */
    post("done", is_sender, &own, sizeof own);
    collect("done", !is_sender, &other, sizeof other);
    _exit(0);
}
