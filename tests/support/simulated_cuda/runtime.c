/* The simulated CUDA runtime, which is the API that torch calls. See machine.h.

   A function that is missing here goes to NVIDIA's runtime, which cannot use the simulated driver.
   It fails there, typically with error 35, and the cure is to add the function to this file. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

/* ---- Errors ----
   Real: torch decides when to ask for an error, and what to say around its text.
   Assumed: each thread keeps its last error until it asks, and asking never clears a fault.
   cudaGetErrorString and cudaGetErrorName need no driver, so NVIDIA's own answer them. */

static __thread cudaError_t last_error;

static cudaError_t remember(cudaError_t error) {
  if (error) last_error = error;
  return error;
}

static cudaError_t use_device(void) { return remember(use_current_device()); }

cudaError_t cudaPeekAtLastError(void) { return last_error ? last_error : reported_fault(); }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

/* ---- Devices ----
   Assumed: a question about a device starts the driver but opens no context. cudaSetDevice opens
   one, as it has since CUDA 12. No GPU can reach another's memory. */

static cudaError_t find_device(int device) {
  cudaError_t error = start_driver();
  return remember(error ? error : check_device(device));
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDA_VERSION_NUMBER;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  cudaError_t error = start_driver();
  *count = error ? 0 : device_count();
  return remember(error);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return remember(start_driver());
}

cudaError_t cudaSetDevice(int device) {
  cudaError_t error = find_device(device);
  if (error) return error;
  current_device = device;
  has_current_context = has_context(device);
  /* Choosing a device that has a context does no work on it, and so reports no fault. */
  return has_current_context ? cudaSuccess : use_device();
}

cudaError_t cudaDeviceGetAttribute(int* value, enum cudaDeviceAttr attribute, int device) {
  cudaError_t error = find_device(device);
  if (!error) *value = device_attribute(attribute, device);
  return error;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
  cudaError_t error = find_device(device);
  if (error) return error;
#define ATTRIBUTE(name) device_attribute(cudaDevAttr##name, device)
  *properties = (struct cudaDeviceProp){
      .name = GPU_NAME,
      .totalGlobalMem = total_memory(),
      .major = ATTRIBUTE(ComputeCapabilityMajor),
      .minor = ATTRIBUTE(ComputeCapabilityMinor),
      .multiProcessorCount = ATTRIBUTE(MultiProcessorCount),
      .warpSize = ATTRIBUTE(WarpSize),
      .maxThreadsPerBlock = ATTRIBUTE(MaxThreadsPerBlock),
      .maxThreadsDim = {ATTRIBUTE(MaxBlockDimX), ATTRIBUTE(MaxBlockDimY), ATTRIBUTE(MaxBlockDimZ)},
      .maxGridSize = {ATTRIBUTE(MaxGridDimX), ATTRIBUTE(MaxGridDimY), ATTRIBUTE(MaxGridDimZ)},
      .maxThreadsPerMultiProcessor = ATTRIBUTE(MaxThreadsPerMultiProcessor),
      .maxBlocksPerMultiProcessor = ATTRIBUTE(MaxBlocksPerMultiprocessor),
      .regsPerBlock = ATTRIBUTE(MaxRegistersPerBlock),
      .regsPerMultiprocessor = ATTRIBUTE(MaxRegistersPerMultiprocessor),
      .sharedMemPerBlock = ATTRIBUTE(MaxSharedMemoryPerBlock),
      .sharedMemPerBlockOptin = ATTRIBUTE(MaxSharedMemoryPerBlockOptin),
      .sharedMemPerMultiprocessor = ATTRIBUTE(MaxSharedMemoryPerMultiprocessor),
      .l2CacheSize = ATTRIBUTE(L2CacheSize),
      .pciBusID = ATTRIBUTE(PciBusId),
  };
#undef ATTRIBUTE
  uuid_bytes(gpu_of(device), properties->uuid.bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return remember(find_device(device) ?: (cudaError_t)cuDeviceGetPCIBusId(text, size, device));
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  *can_access = 0;
  return find_device(device);
}

/* ---- Memory ----
   Real: torch's caching allocator, which calls these, and the values that a copy moves.
   Simulated: every copy is finished when its call returns, and pinned memory is ordinary memory. */

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return use_device() ?: remember(allocate(address, bytes));
}

cudaError_t cudaFree(void* address) { return use_device() ?: remember(release(address)); }

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  cudaError_t error = use_device();
  if (!error) memory_figures(free_bytes, total_bytes);
  return error;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind) {
  cudaError_t error = use_device();
  if (!error) memmove(to, from, bytes);
  return error;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  return cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice);
}

/* Pages that already hold the value are left alone. Otherwise torch.zeros, at the size of a GPU,
   would take that much of the host's memory. */
cudaError_t cudaMemset(void* address, int value, size_t bytes) {
  cudaError_t error = use_device();
  if (error) return error;
  char page[4096];
  memset(page, value, sizeof page);
  for (size_t done = 0; done < bytes; done += sizeof page) {
    size_t size = bytes - done < sizeof page ? bytes - done : sizeof page;
    if (memcmp((char*)address + done, page, size)) memcpy((char*)address + done, page, size);
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset(address, value, bytes);
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  cudaError_t error = use_device();
  if (error) return error;
  return remember(posix_memalign(address, 4096, bytes) ? cudaErrorMemoryAllocation : cudaSuccess);
}

cudaError_t cudaFreeHost(void* address) {
  free(address);
  return cudaSuccess;
}

/* Pinned memory is not told from other host memory, so Tensor.is_pinned() is always false. */
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes* attributes,
                                     const void* address) {
  int device = device_holding(address);
  *attributes = (struct cudaPointerAttributes){
      .type = device < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice,
      .device = device,
      .devicePointer = device < 0 ? NULL : (void*)address,
  };
  return remember(start_driver());
}

/* ---- Streams and events ----
   Simulated: no work is ever pending, so a wait returns at once. No graph can be captured.
   Assumed: each of these reports an earlier kernel's fault. That includes the question whether a
   stream is capturing, which torch asks whenever a generator is read or seeded. */

cudaError_t cudaDeviceSynchronize(void) { return use_device(); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return use_device();
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = new_handle();
  return use_device();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaSuccess; }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return use_device(); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return use_device(); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return use_device();
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return use_device();
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* dependency_count) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode* mode) {
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new_handle();
  return use_device();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return use_device(); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return use_device();
}

/* An event belongs to a context that exists, so these open none on the thread's own device. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return has_context(current_device) ? use_device() : remember(reported_fault());
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaEventQuery(event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 1;
  return cudaEventQuery(end);
}

/* ---- Kernels ----
   Real: torch checks shapes, types and devices, and allocates the results, before it launches.
   Simulated: the launch, which machine.c describes. The functions whose names begin with
   underscores are those that nvcc generates calls to, and no public header declares them. */

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return remember(launch_kernel());
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return remember(launch_kernel());
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return remember(launch_kernel());
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = (cudaKernel_t)function;
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes* attributes, const void* function) {
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 86, .binaryVersion = 86};
  return use_device();
}

cudaError_t cudaFuncSetAttribute(const void* function, enum cudaFuncAttribute attribute,
                                 int value) {
  return use_device();
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int block_size,
                                                                   size_t shared_bytes,
                                                                   unsigned flags) {
  *blocks = 1;
  return use_device();
}

/* ---- Finding the driver's functions ----
   torch looks up dozens at once, and insists on finding even those that it never calls. */

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name) ?: (void*)not_supported;
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
