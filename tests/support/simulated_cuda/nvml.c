/* The simulated NVML. See machine.h.

   Real: pynvml, and torch's own calls, which load this library as libnvidia-ml.so.1.
   Assumed: NVML ignores the mask, starts no driver, and works in a fork.

   torch's packages do not bring nvml.h, so the few codes and structures needed are repeated. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"

typedef enum {
  NVML_SUCCESS = 0,
  NVML_INVALID_ARGUMENT = 2,
  NVML_NOT_SUPPORTED = 3,
  NVML_NOT_FOUND = 6,
  NVML_INSUFFICIENT_SIZE = 7,
  NVML_GPU_IS_LOST = 15,
  NVML_RESET_REQUIRED = 16,
  NVML_UNKNOWN = 999,
} Status;

enum { MODE_DEFAULT = 0, MODE_EXCLUSIVE_PROCESS = 3 };
#define VALUE_NOT_AVAILABLE (~0ULL)
#define NO_MIG_INSTANCE (~0U)

/* A handle is the GPU's position plus one, because callers take a null handle for none. */
typedef intptr_t Handle;

typedef struct {
  unsigned long long total, free, used;
} Memory;

typedef struct {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
} PciInfo;

typedef struct {
  unsigned pid;
  unsigned long long bytes;
} ProcessV1;

typedef struct {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance, compute_instance;
} ProcessV3;

/* ---- The library ---- */

Status nvmlInit(void) { return NVML_SUCCESS; }
Status nvmlInit_v2(void) { return NVML_SUCCESS; }
Status nvmlInitWithFlags(unsigned flags) { return NVML_SUCCESS; }
Status nvmlShutdown(void) { return NVML_SUCCESS; }

Status nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = CUDA_VERSION_NUMBER;
  return NVML_SUCCESS;
}

Status nvmlSystemGetDriverVersion(char* text, unsigned size) {
  snprintf(text, size, "580.0 (simulated)");
  return NVML_SUCCESS;
}

/* ---- Finding a GPU ----
   Simulated: a lost GPU is lost to NVML alone. The setting failing_gpu is what makes CUDA fail. */

Status nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpu_count();
  return NVML_SUCCESS;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned gpu, Handle* handle) {
  char error[32];
  if (gpu >= (unsigned)gpu_count()) return NVML_INVALID_ARGUMENT;
  if (read_gpu_file("lose-gpu", gpu, error, sizeof error)) {
    if (strcmp(error, "GpuIsLost") == 0) return NVML_GPU_IS_LOST;
    return strcmp(error, "ResetRequired") == 0 ? NVML_RESET_REQUIRED : NVML_UNKNOWN;
  }
  *handle = gpu + 1;
  return NVML_SUCCESS;
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Handle* handle) {
  unsigned bus;
  if (sscanf(bus_id, "%*x:%x", &bus) != 1) return NVML_INVALID_ARGUMENT;
  for (int gpu = 0; gpu < gpu_count(); gpu++) {
    if (pci_bus(gpu) == (int)bus) return nvmlDeviceGetHandleByIndex_v2(gpu, handle);
  }
  return NVML_NOT_FOUND;
}

/* ---- Facts about a GPU ----
   Simulated: the UUID and the bus are those that CUDA gives. There is no MIG and no NVLink. */

Status nvmlDeviceGetName(Handle handle, char* text, unsigned size) {
  snprintf(text, size, GPU_NAME);
  return NVML_SUCCESS;
}

Status nvmlDeviceGetUUID(Handle handle, char* text, unsigned size) {
  if (size < UUID_TEXT_SIZE) return NVML_INSUFFICIENT_SIZE;
  uuid_text(handle - 1, text);
  return NVML_SUCCESS;
}

Status nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo* info) {
  unsigned char bus = pci_bus(handle - 1);
  *info = (PciInfo){.bus = bus};
  snprintf(info->legacy_bus_id, sizeof info->legacy_bus_id, "0000:%02X:00.0", bus);
  snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", bus);
  return NVML_SUCCESS;
}

Status nvmlDeviceGetComputeMode(Handle handle, int* mode) {
  *mode = setting("exclusive", 0) ? MODE_EXCLUSIVE_PROCESS : MODE_DEFAULT;
  return NVML_SUCCESS;
}

Status nvmlDeviceGetMemoryInfo(Handle handle, Memory* memory) {
  size_t total = total_memory(), used = used_memory(handle - 1);
  *memory = (Memory){.total = total, .free = used < total ? total - used : 0, .used = used};
  return NVML_SUCCESS;
}

Status nvmlDeviceGetMigMode(Handle handle, unsigned* now, unsigned* pending) {
  return NVML_NOT_SUPPORTED;
}

Status nvmlDeviceGetNvLinkRemoteDeviceType(Handle handle, unsigned link, int* type) {
  return NVML_NOT_SUPPORTED;
}

Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle handle, unsigned link, PciInfo* info) {
  return NVML_NOT_SUPPORTED;
}

Status nvmlDeviceGetGpuFabricInfoV(Handle handle, void* info) { return NVML_NOT_SUPPORTED; }

/* ---- The processes on a GPU ----
   Assumed: a process is listed from the moment that it has a context. A container is shown the
   host's pids, and WSL2 is shown no sizes. */

Status nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned* count,
                                               ProcessV3* processes) {
  Holder holders[MAX_HOLDERS];
  unsigned room = *count;
  *count = list_holders(handle - 1, holders);
  if (*count > room) return NVML_INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; i++) {
    processes[i] = (ProcessV3){
        .pid = holders[i].pid + setting("pid_offset", 0),
        .bytes = setting("no_process_sizes", 0) ? VALUE_NOT_AVAILABLE : holders[i].bytes,
        .gpu_instance = NO_MIG_INSTANCE,
        .compute_instance = NO_MIG_INSTANCE,
    };
  }
  return NVML_SUCCESS;
}

/* torch calls this older form, to name the other processes when it runs out of memory. */
Status nvmlDeviceGetComputeRunningProcesses(Handle handle, unsigned* count, ProcessV1* processes) {
  ProcessV3 found[MAX_HOLDERS];
  Status status = nvmlDeviceGetComputeRunningProcesses_v3(handle, count, found);
  for (unsigned i = 0; status == NVML_SUCCESS && i < *count; i++) {
    processes[i] = (ProcessV1){found[i].pid, found[i].bytes};
  }
  return status;
}
