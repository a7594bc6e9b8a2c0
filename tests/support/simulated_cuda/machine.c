/* The state behind every simulated call. machine.h says what the library is for.

   What processes share is in files, in the folder that SIMULATED_CUDA_FOLDER names. What belongs
   to one process is in this file's variables, which a fork copies as it does the driver's. */
#include "machine.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define MB (1L << 20)
#define CONTEXT_BYTES (300 * MB)

/* ---- Files and settings ----
   Nothing here is cached, so that a test can change the machine while a sweep runs. */

static void give_up(const char* what) {
  fprintf(stderr, "simulated CUDA: %s: %s\n", what, strerror(errno));
  abort();
}

static const char* folder(void) {
  const char* path = getenv("SIMULATED_CUDA_FOLDER");
  if (path) return path;
  fputs("simulated CUDA: the library is loaded, but SIMULATED_CUDA_FOLDER is not set\n", stderr);
  abort();
}

static bool read_file(const char* directory, const char* name, char* text, size_t size) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", directory, name);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  ssize_t length = read(file, text, size - 1);
  close(file);
  text[length > 0 ? length : 0] = '\0';
  return length > 0;
}

bool read_gpu_file(const char* prefix, int gpu, char* text, size_t size) {
  char name[64];
  snprintf(name, sizeof name, "%s-%d", prefix, gpu);
  return read_file(folder(), name, text, size);
}

static void append_to_log(const char* name, const char* line) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder(), name);
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file < 0 || write(file, line, strlen(line)) < 0) give_up(path);
  close(file);
}

/* A variable affects only the processes that have it, so it wins over the machine's file. */
long setting(const char* name, long fallback) {
  char variable[64], text[32];
  snprintf(variable, sizeof variable, "SIMULATED_CUDA_%s", name);
  for (char* letter = variable; *letter; letter++) *letter = toupper(*letter);
  const char* value = getenv(variable);
  if (value && *value) return atol(value);
  return read_file(folder(), name, text, sizeof text) ? atol(text) : fallback;
}

/* ---- The GPUs ----
   Simulated: all GPUs are alike, so CUDA counts them in the same order as NVML does. */

int gpu_count(void) {
  long count = setting("gpus", 2);
  return count < MAX_GPUS ? count : MAX_GPUS;
}

size_t total_memory(void) { return setting("memory_mb", 24576) * MB; }

int pci_bus(int gpu) { return gpu + 1; }

/* The first byte differs between GPUs, so that a short prefix in a mask names one of them. */
void uuid_bytes(int gpu, char bytes[16]) {
  memset(bytes, 0xab, 16);
  bytes[0] = gpu * 0x11;
}

void uuid_text(int gpu, char text[UUID_TEXT_SIZE]) {
  char bytes[16];
  uuid_bytes(gpu, bytes);
  text += sprintf(text, "GPU");
  for (int i = 0; i < 16; i++) {
    bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += sprintf(text, "%s%02x", starts_group ? "-" : "", (unsigned char)bytes[i]);
  }
}

/* ---- Who holds memory ----
   Assumed: a process's memory is free as soon as it has died. Hardware can take seconds longer. */

/* Returns the state's letter in /proc, or 0 if there is no such process. */
static char process_state(pid_t pid) {
  char name[32], text[512];
  snprintf(name, sizeof name, "%d/stat", pid);
  if (!read_file("/proc", name, text, sizeof text)) return 0;
  char* end_of_command = strrchr(text, ')');
  return end_of_command ? end_of_command[2] : 0;
}

int list_holders(int gpu, Holder holders[MAX_HOLDERS]) {
  DIR* directory = opendir(folder());
  if (!directory) return 0;
  int count = 0;
  for (struct dirent* entry; count < MAX_HOLDERS && (entry = readdir(directory));) {
    int its_gpu, pid;
    char text[32];
    if (sscanf(entry->d_name, "gpu-%d-%d", &its_gpu, &pid) != 2 || its_gpu != gpu) continue;
    char state = process_state(pid);
    if (state == 'Z' || (!state && errno == ENOENT)) {
      /* The file would otherwise slow each later call, and count again if its pid were reused. */
      unlinkat(dirfd(directory), entry->d_name, 0);
    } else if (read_file(folder(), entry->d_name, text, sizeof text)) {
      holders[count++] = (Holder){pid, atol(text)};
    }
  }
  closedir(directory);
  return count;
}

size_t used_memory(int gpu) {
  Holder holders[MAX_HOLDERS];
  char text[32];
  size_t used = read_gpu_file("display", gpu, text, sizeof text) ? atol(text) : 0;
  for (int i = list_holders(gpu, holders); i--;) used += holders[i].bytes;
  return used;
}

static size_t free_memory(int gpu) {
  size_t total = total_memory(), used = used_memory(gpu);
  return used < total ? total - used : 0;
}

/* The file is replaced whole, because NVML reads it without a lock. */
static void publish_holding(int gpu, size_t bytes) {
  char draft[PATH_MAX], path[PATH_MAX];
  snprintf(draft, sizeof draft, "%s/draft-%d", folder(), getpid());
  snprintf(path, sizeof path, "%s/gpu-%d-%d", folder(), gpu, getpid());
  FILE* file = fopen(draft, "we");
  if (!file) give_up(draft);
  fprintf(file, "%zu", bytes);
  if (fclose(file) || rename(draft, path)) give_up(path);
}

/* ---- This process ---- */

typedef struct Block {
  char* address;
  size_t bytes;
  int device;
  struct Block* next;
} Block;

/* The lock guards all of `process`. Its first three fields never change once the driver has
   started, so a thread that has seen the start may read them without the lock. */
static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  pid_t driver_started_in;
  int device_count;
  int gpu_of[MAX_GPUS];
  size_t held[MAX_GPUS]; /* A device has a context exactly when this is above zero. */
  Block* blocks;
  cudaError_t fault;
  bool fault_was_reported;
} process;

__thread int current_device;
__thread bool has_current_context;

static void lock(void) { pthread_mutex_lock(&process_lock); }
static void unlock(void) { pthread_mutex_unlock(&process_lock); }

/* A child must not inherit the lock from a thread that does not exist in it. */
__attribute__((constructor)) static void hold_lock_across_forks(void) {
  pthread_atfork(lock, unlock, unlock);
}

/* ---- The driver's start ----
   Assumed: the mask is read once, at the start. Its entries are indices or unique prefixes of
   UUIDs, and the first invalid or repeated entry ends it. A fork of a process that has started the
   driver gets an initialization error from every call, even if the start found no device.

   Not simulated: the threads and the files under /dev that NVIDIA's driver opens as it starts. */

/* Returns the GPU that an entry of the mask names, or -1. */
static int find_gpu(const char* entry, size_t length) {
  if (isdigit(*entry)) {
    long index = atol(entry);
    return index < gpu_count() ? index : -1;
  }
  int found = -1;
  for (int gpu = 0; gpu < gpu_count() && length > strlen("GPU-"); gpu++) {
    char uuid[UUID_TEXT_SIZE];
    uuid_text(gpu, uuid);
    if (strncmp(uuid, entry, length) != 0) continue;
    if (found >= 0) return -1;
    found = gpu;
  }
  return found;
}

static void read_mask(void) {
  const char* entry = getenv("CUDA_VISIBLE_DEVICES");
  if (!entry) {
    for (int gpu = 0; gpu < gpu_count(); gpu++) process.gpu_of[process.device_count++] = gpu;
    return;
  }
  bool is_taken[MAX_GPUS] = {false};
  while (true) {
    entry += strspn(entry, " ");
    int gpu = find_gpu(entry, strcspn(entry, ", "));
    if (gpu < 0 || is_taken[gpu]) return;
    is_taken[gpu] = true;
    process.gpu_of[process.device_count++] = gpu;
    if (!(entry = strchr(entry, ','))) return;
    entry++;
  }
}

static void log_pid_and_parent(const char* name) {
  char line[64];
  snprintf(line, sizeof line, "%d %d\n", getpid(), getppid());
  append_to_log(name, line);
}

/* A fork is logged even if it never uses CUDA, so that a test can show that there was none. */
static void log_fork(void) { log_pid_and_parent("forks_after_start"); }

cudaError_t start_driver(void) {
  lock();
  bool is_first = !process.driver_started_in;
  if (is_first) {
    process.driver_started_in = getpid();
    read_mask();
    log_pid_and_parent("driver_starts");
  }
  bool is_fork = process.driver_started_in != getpid();
  unlock();
  if (is_first) pthread_atfork(NULL, NULL, log_fork);
  if (is_fork) return cudaErrorInitializationError;
  return process.device_count ? cudaSuccess : cudaErrorNoDevice;
}

/* Tells whether the driver can be used, without starting it. */
cudaError_t check_driver(void) {
  lock();
  bool is_usable = process.driver_started_in == getpid() && process.device_count;
  unlock();
  return is_usable ? cudaSuccess : cudaErrorInitializationError;
}

cudaError_t check_device(int device) {
  cudaError_t error = check_driver();
  if (error) return error;
  return device >= 0 && device < process.device_count ? cudaSuccess : cudaErrorInvalidDevice;
}

int device_count(void) { return process.device_count; }

int gpu_of(int device) { return process.gpu_of[device]; }

/* ---- Contexts ----
   Simulated: a process has at most one context on each device, and it takes 300 MB.
   Assumed: a context lasts until its process ends. In exclusive mode, a second process is refused
   with "busy or unavailable". */

/* Takes memory for this process, whose lock the caller holds. The folder is locked too, so that two
   processes cannot both take the last of the memory, or both be first on an exclusive GPU. */
static cudaError_t claim(int device, size_t bytes) {
  int gpu = gpu_of(device), machine = open(folder(), O_RDONLY | O_CLOEXEC);
  if (machine < 0) give_up(folder());
  while (flock(machine, LOCK_EX) && errno == EINTR) continue;
  Holder holders[MAX_HOLDERS];
  cudaError_t error = cudaSuccess;
  if (!process.held[device] && setting("exclusive", 0) && list_holders(gpu, holders)) {
    error = cudaErrorDevicesUnavailable;
  } else if (bytes > free_memory(gpu)) {
    error = cudaErrorMemoryAllocation;
  } else {
    publish_holding(gpu, process.held[device] += bytes);
  }
  close(machine);
  return error;
}

bool has_context(int device) {
  lock();
  bool has_one = process.held[device] > 0;
  unlock();
  return has_one;
}

cudaError_t open_context(int device) {
  cudaError_t error = check_device(device);
  if (error) return error;
  lock();
  if (process.fault) {
    error = process.fault;
    process.fault_was_reported = true;
  } else if (!process.held[device] && !(error = claim(device, CONTEXT_BYTES))) {
    char line[64];
    snprintf(line, sizeof line, "%d %d %d\n", gpu_of(device), getpid(), getppid());
    append_to_log("contexts", line);
  }
  unlock();
  return error;
}

/* Does what the runtime does before nearly every call: it starts the driver and opens a context. */
cudaError_t use_current_device(void) {
  cudaError_t error = start_driver();
  if (!error) error = open_context(current_device);
  if (!error) has_current_context = true;
  return error;
}

/* ---- Kernels ----
   Simulated: a kernel does nothing, so it cannot find an index out of range. It fails only when a
   setting says so.
   Assumed: the launch itself succeeds, since kernels run asynchronously, unless
   CUDA_LAUNCH_BLOCKING is 1. The next call that needs a context reports the fault, and so does
   every such call until the process ends. On hardware, a few more calls may succeed first. */

cudaError_t launch_kernel(void) {
  cudaError_t error = use_current_device();
  if (error) return error;
  bool gpu_fails = setting("failing_gpu", -1) == gpu_of(current_device);
  cudaError_t fault = gpu_fails ? cudaErrorLaunchFailure : setting("next_kernel_error", 0);
  if (!fault) return cudaSuccess;
  lock();
  process.fault = fault;
  unlock();
  const char* blocking = getenv("CUDA_LAUNCH_BLOCKING");
  return blocking && strcmp(blocking, "1") == 0 ? use_current_device() : cudaSuccess;
}

cudaError_t reported_fault(void) {
  lock();
  cudaError_t fault = process.fault_was_reported ? process.fault : cudaSuccess;
  unlock();
  return fault;
}

/* ---- Memory ----
   Simulated: a block is host memory that costs nothing until it is written, so a test can fill a
   GPU that is larger than the host. The callers have already opened the current device's context.
   Assumed: running out of memory leaves the context usable. */

cudaError_t allocate(void** address, size_t bytes) {
  *address = NULL;
  if (!bytes) return cudaSuccess;
  lock();
  cudaError_t error = claim(current_device, bytes);
  if (!error) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    Block* block = malloc(sizeof *block);
    if (*address == MAP_FAILED || !block) give_up("the host refused memory for a block");
    *block = (Block){*address, bytes, current_device, process.blocks};
    process.blocks = block;
  }
  unlock();
  return error;
}

cudaError_t release(void* address) {
  if (!address) return cudaSuccess;
  lock();
  Block** link = &process.blocks;
  while (*link && (*link)->address != address) link = &(*link)->next;
  Block* block = *link;
  cudaError_t error = block ? cudaSuccess : cudaErrorInvalidValue;
  if (block) {
    *link = block->next;
    munmap(block->address, block->bytes);
    publish_holding(gpu_of(block->device), process.held[block->device] -= block->bytes);
    free(block);
  }
  unlock();
  return error;
}

/* Returns the device whose memory has this address, or -1. */
int device_holding(const void* address) {
  const char* byte = address;
  int device = -1;
  lock();
  for (Block* block = process.blocks; block && device < 0; block = block->next) {
    if (byte >= block->address && byte < block->address + block->bytes) device = block->device;
  }
  unlock();
  return device;
}

void memory_figures(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = free_memory(gpu_of(current_device));
  *total_bytes = total_memory();
}

/* ---- What the runtime and the driver both tell ---- */

/* The figures resemble an RTX 3090's. An attribute that is not listed is 0, which usually means
   that a feature is absent. The runtime and the driver number their attributes alike. */
int device_attribute(int attribute, int device) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return 8;
    case cudaDevAttrComputeCapabilityMinor: return 6;
    case cudaDevAttrMultiProcessorCount: return 82;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 1536;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 16;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 49152;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 101376;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 102400;
    case cudaDevAttrL2CacheSize: return 6 * MB;
    case cudaDevAttrPciBusId: return pci_bus(gpu_of(device));
    case cudaDevAttrComputeMode:
      return setting("exclusive", 0) ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    default: return 0;
  }
}

/* Streams, events and the like need only be distinct. The handles are spaced apart and never
   followed, because torch keeps flags in the low bits of a stream's. */
void* new_handle(void) {
  static size_t last_handle;
  return (void*)__atomic_add_fetch(&last_handle, 4096, __ATOMIC_RELAXED);
}

/* These are the runtime's own words. The driver words a few of them differently. */
const char* error_text(int code) {
  switch (code) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInitializationError: return "initialization error";
    case cudaErrorDevicesUnavailable: return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorDeviceUninitialized: return "invalid device context";
    case cudaErrorECCUncorrectable: return "uncorrectable ECC error encountered";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorAssert: return "device-side assert triggered";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    case cudaErrorNotSupported: return "operation not supported";
    default: return "unknown error";
  }
}
