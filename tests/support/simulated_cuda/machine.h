/* A simulated CUDA, on which the CUDA build of torch runs without a GPU.

   The library is preloaded, so its functions take the place of those in NVIDIA's libraries.

   Real: everything above CUDA's API. That includes torch's tensors, its copies, its caching
   allocator, its check for a bad fork, and the text that it puts around each error.

   Simulated: the CUDA runtime (runtime.c), the driver (driver.c), NVML (nvml.c), cuBLAS (cublas.c)
   and NCCL (nccl.c), all over one model of the machine (machine.c). GPU memory is host memory, so a
   copy keeps its values. Kernels do nothing, so what a kernel should have written is meaningless.

   Assumed: that NVIDIA's libraries behave as the comments marked "Assumed" say. None of those has
   been checked against hardware.

   __init__.py lists the settings and the files. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define GPU_NAME "Simulated GPU"
#define CUDA_VERSION_NUMBER 13000
enum { MAX_GPUS = 16, MAX_HOLDERS = 256, UUID_TEXT_SIZE = 41 };

/* These names stay inside the library, because a preloaded name hides any other of its kind.

   A "gpu" is a position on the machine, as NVML counts. A "device" is a position in this process's
   mask, as CUDA counts. Errors have the runtime's codes, whose numbers the driver shares. */
#pragma GCC visibility push(hidden)

/* The machine, which all processes share. */
typedef struct {
  pid_t pid;
  size_t bytes;
} Holder;

long setting(const char* name, long fallback);
bool read_gpu_file(const char* prefix, int gpu, char* text, size_t size);
int gpu_count(void);
size_t total_memory(void);
size_t used_memory(int gpu);
int list_holders(int gpu, Holder holders[MAX_HOLDERS]);
void uuid_bytes(int gpu, char bytes[16]);
void uuid_text(int gpu, char text[UUID_TEXT_SIZE]);
int pci_bus(int gpu);

/* This process. Each of these takes the lock that it needs. */
extern __thread int current_device;
extern __thread bool has_current_context;

cudaError_t start_driver(void);
cudaError_t check_driver(void);
cudaError_t check_device(int device);
int device_count(void);
int gpu_of(int device);
bool has_context(int device);
cudaError_t open_context(int device);
cudaError_t use_current_device(void);
cudaError_t reported_fault(void);
cudaError_t launch_kernel(void);
cudaError_t allocate(void** address, size_t bytes);
cudaError_t release(void* address);
int device_holding(const void* address);
void memory_figures(size_t* free_bytes, size_t* total_bytes);
int device_attribute(int attribute, int device);
void* new_handle(void);
const char* error_text(int code);

#pragma GCC visibility pop
