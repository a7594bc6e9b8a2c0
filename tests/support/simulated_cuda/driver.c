/* The simulated driver API, which a program can call through ctypes without torch. See machine.h.

   cuda.h adds the suffix _v2 to some of these names, so cuMemAlloc is exported as cuMemAlloc_v2.

   Assumed: unlike the runtime, the driver starts nothing unasked. Before cuInit, and in a fork of
   a process that has called it, its calls fail with CUDA_ERROR_NOT_INITIALIZED. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"

/* ---- The driver and its devices ---- */

CUresult cuInit(unsigned flags) { return (CUresult)start_driver(); }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION_NUMBER;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error_text(error);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  CUresult error = (CUresult)check_driver();
  if (!error) *count = device_count();
  return error;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  CUresult error = (CUresult)check_device(ordinal);
  if (!error) *device = ordinal;
  return error;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  CUresult error = (CUresult)check_device(device);
  if (!error) snprintf(name, size, GPU_NAME);
  return error;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  CUresult error = (CUresult)check_device(device);
  if (!error) uuid_bytes(gpu_of(device), uuid->bytes);
  return error;
}

/* NVIDIA's driver exports this function under both names, and ctypes users call either. */
#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceGetPCIBusId(char* text, int size, CUdevice device) {
  CUresult error = (CUresult)check_device(device);
  if (!error) snprintf(text, size, "0000:%02X:00.0", pci_bus(gpu_of(device)));
  return error;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  CUresult error = (CUresult)check_device(device);
  if (!error) *bytes = total_memory();
  return error;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  CUresult error = (CUresult)check_device(device);
  if (!error) *value = device_attribute(attribute, device);
  return error;
}

/* ---- Contexts ----
   Simulated: only primary contexts exist, which the runtime shares, and none is ever released.
   A context's handle is its device plus one, because a null handle means no context. */

static CUcontext context_of(int device) { return (CUcontext)(intptr_t)(device + 1); }

static CUresult use_context(void) {
  CUresult error = (CUresult)check_driver();
  if (error) return error;
  return has_current_context ? (CUresult)use_current_device() : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  CUresult error = (CUresult)open_context(device);
  if (!error) *context = context_of(device);
  return error;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  CUresult error = (CUresult)check_device(device);
  if (error) return error;
  *flags = 0;
  *is_active = has_context(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  CUresult error = (CUresult)check_driver();
  if (error) return error;
  int device = (intptr_t)context - 1;
  if (context && (check_device(device) || !has_context(device))) return CUDA_ERROR_INVALID_CONTEXT;
  has_current_context = context != NULL;
  current_device = context ? device : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  CUresult error = (CUresult)check_driver();
  if (!error) *context = has_current_context ? context_of(current_device) : NULL;
  return error;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = current_device;
  return use_context();
}

CUresult cuCtxSynchronize(void) { return use_context(); }

/* ---- Memory ----
   Simulated: these draw on the same memory as the runtime's functions do. */

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return use_context() ?: (CUresult)allocate((void**)address, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  return use_context() ?: (CUresult)release((void*)address);
}

CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  CUresult error = use_context();
  if (!error) memory_figures(free_bytes, total_bytes);
  return error;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  CUresult error = use_context();
  if (!error) memcpy((void*)to, from, bytes);
  return error;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  CUresult error = use_context();
  if (!error) memcpy(to, (void*)from, bytes);
  return error;
}

/* Triton asks this of each argument, to check that it is on a GPU. */
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  *(CUdeviceptr*)value = address;
  return device_holding((void*)address) < 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

/* ---- Kernels that are compiled at run time ----
   Real: torch.compile and Triton's compiler, which make the image.
   Simulated: any image loads without being read, and has a function of every name. Launching one
   is the same as a launch through the runtime. */

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = new_handle();
  return use_context();
}

CUresult cuModuleLoad(CUmodule* module, const char* path) { return cuModuleLoadData(module, NULL); }

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned option_count,
                            CUjit_option* options, void** values) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = new_handle();
  return use_context();
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return use_context();
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return use_context();
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) { return use_context(); }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return use_context() ?: (CUresult)launch_kernel();
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** extra) {
  return use_context() ?: (CUresult)launch_kernel();
}

/* ---- Not simulated ----
   These exist only because torch's and Triton's libraries do not load without them. The label gives
   each its exported name, so that it need not repeat the parameters that cuda.h declares. */

#define NOT_SUPPORTED(name)                         \
  CUresult unsupported_##name(void) __asm__(#name); \
  CUresult unsupported_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

NOT_SUPPORTED(cuCtxGetLimit)
NOT_SUPPORTED(cuCtxSetLimit)
NOT_SUPPORTED(cuLaunchCooperativeKernel)
NOT_SUPPORTED(cuLinkAddData_v2)
NOT_SUPPORTED(cuLinkComplete)
NOT_SUPPORTED(cuLinkCreate_v2)
NOT_SUPPORTED(cuOccupancyMaxActiveBlocksPerMultiprocessor)
NOT_SUPPORTED(cuTensorMapEncodeTiled)
