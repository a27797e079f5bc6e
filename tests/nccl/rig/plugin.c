/* A vendor's network plugin, in version 8 of NCCL's interface. It connects only to itself. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static const char NAME[] = "Vendor";
enum { HOST_MEMORY = 1, REMOTE_ERROR = 6 };

struct properties {
  const char *name, *pci_path;
  uint64_t guid;
  int memory_kinds, registers_globally, mbps, port;
  float latency;
  int most_connections, most_receives, device_type, device_version;
};

static int succeed(void) { return 0; }
static int count_devices(int *count) { *count = 1; return 0; }
static int describe(int device, struct properties *out) {
  *out = (struct properties){NAME, .memory_kinds = HOST_MEMORY, .mbps = 100000, .most_connections = 65536, .most_receives = 1};
  return 0;
}
static int start_listening(int device, char *handle, const void **listener) { *listener = strcpy(handle, NAME); return 0; }
static int start_connection(int device, char *handle, const void **out) { *out = NAME; return strcmp(handle, NAME) ? REMOTE_ERROR : 0; }
static int take_connection(void *listener, const void **out) { *out = NAME; return 0; }

const void *ncclNetPlugin_v8[19] = {
  NAME, succeed, count_devices, describe, start_listening, start_connection, take_connection,
  succeed, NULL, succeed, succeed, succeed, succeed, succeed, succeed, succeed, succeed,
};
