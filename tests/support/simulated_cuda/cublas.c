/* A simulated cuBLAS, so that linear layers run to their end. See machine.h.

   Real: torch's choice of routine, and the workspace that it allocates for each handle.
   Simulated: a product counts as one kernel, and so it computes nothing.
   Not simulated: cuDNN, cuSOLVER, cuFFT and cuSPARSE. Convolutions run only when
   torch.backends.cudnn.enabled is False.

   cuBLAS's headers are left out on purpose. Without them, a function that ignores its arguments
   need not list them, which is safe because the caller removes its own arguments on Linux. */
#include <string.h>

#include "machine.h"

typedef enum {
  CUBLAS_SUCCESS = 0,
  CUBLAS_NOT_INITIALIZED = 1,
  CUBLAS_EXECUTION_FAILED = 13,
} Status;

/* ---- Handles and their options ----
   Simulated: options are accepted and forgotten, and each reads as its default, which is 0. */

Status cublasCreate_v2(void** handle) {
  *handle = new_handle();
  return use_current_device() ? CUBLAS_NOT_INITIALIZED : CUBLAS_SUCCESS;
}

#define CREATES_A_HANDLE(name) \
  Status name(void** handle) { \
    *handle = new_handle();    \
    return CUBLAS_SUCCESS;     \
  }

CREATES_A_HANDLE(cublasLtMatmulDescCreate)
CREATES_A_HANDLE(cublasLtMatmulPreferenceCreate)
CREATES_A_HANDLE(cublasLtMatrixLayoutCreate)

#define GIVES_THE_DEFAULT(name)          \
  Status name(void* handle, int* mode) { \
    *mode = 0;                           \
    return CUBLAS_SUCCESS;               \
  }

GIVES_THE_DEFAULT(cublasGetMathMode)
GIVES_THE_DEFAULT(cublasGetPointerMode_v2)

#define DOES_NOTHING(name) \
  Status name(void) { return CUBLAS_SUCCESS; }

DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetPointerMode_v2)
DOES_NOTHING(cublasSetSmCountTarget)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasLtMatmulDescDestroy)
DOES_NOTHING(cublasLtMatmulDescSetAttribute)
DOES_NOTHING(cublasLtMatmulPreferenceDestroy)
DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
DOES_NOTHING(cublasLtMatrixLayoutDestroy)
DOES_NOTHING(cublasLtMatrixLayoutSetAttribute)

/* ---- Products ----
   Assumed: after a kernel's fault, a product fails with CUBLAS_STATUS_EXECUTION_FAILED. That is
   why an assert is so often reported as an error of cuBLAS. */

/* This is the size of cublasLtMatmulHeuristicResult_t, in which zeros mean a usable algorithm. */
enum { HEURISTIC_RESULT_BYTES = 96 };

Status cublasLtMatmulAlgoGetHeuristic(void* handle, void* operation, void* a, void* b, void* c,
                                      void* d, void* preference, int wanted, void* results,
                                      int* found) {
  memset(results, 0, HEURISTIC_RESULT_BYTES);
  *found = 1;
  return CUBLAS_SUCCESS;
}

#define LAUNCHES_A_KERNEL(name) \
  Status name(void) { return launch_kernel() ? CUBLAS_EXECUTION_FAILED : CUBLAS_SUCCESS; }

LAUNCHES_A_KERNEL(cublasLtMatmul)
LAUNCHES_A_KERNEL(cublasDotEx)
LAUNCHES_A_KERNEL(cublasGemmEx)
LAUNCHES_A_KERNEL(cublasGemmStridedBatchedEx)
LAUNCHES_A_KERNEL(cublasSdot_v2)
LAUNCHES_A_KERNEL(cublasSgemm_v2)
LAUNCHES_A_KERNEL(cublasSgemmEx)
LAUNCHES_A_KERNEL(cublasSgemmStridedBatched)
LAUNCHES_A_KERNEL(cublasSgemv_v2)
LAUNCHES_A_KERNEL(cublasDdot_v2)
LAUNCHES_A_KERNEL(cublasDgemm_v2)
LAUNCHES_A_KERNEL(cublasDgemmStridedBatched)
LAUNCHES_A_KERNEL(cublasDgemv_v2)
