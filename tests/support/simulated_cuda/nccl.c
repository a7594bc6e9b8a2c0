/* A simulated NCCL, so that launchers run with their default backend. See machine.h.

   Real: torch's process group, and the store through which its ranks find each other.
   Simulated: ranks exchange nothing and never wait for each other, not even at a barrier. Each
   collective gives a rank its own data, as if all ranks held the same. Use gloo where the values
   or the waiting matter.

   NCCL's header is left out for the reason that cublas.c gives. */
#include <stdint.h>
#include <string.h>

#include "machine.h"

typedef enum { NCCL_SUCCESS = 0, NCCL_UNHANDLED_CUDA_ERROR = 1 } Status;

typedef struct {
  char bytes[128];
} UniqueId;

/* ---- Communicators ----
   Simulated: a communicator's handle is its number of ranks, since nothing else is needed. */

typedef intptr_t Communicator;

Status ncclGetUniqueId(UniqueId* id) {
  *id = (UniqueId){0};
  return NCCL_SUCCESS;
}

Status ncclCommInitRankConfig(Communicator* communicator, int ranks) {
  *communicator = ranks;
  return use_current_device() ? NCCL_UNHANDLED_CUDA_ERROR : NCCL_SUCCESS;
}

Status ncclCommInitAll(Communicator* communicators, int ranks) {
  for (int rank = 0; rank < ranks; rank++) communicators[rank] = ranks;
  return NCCL_SUCCESS;
}

Status ncclCommGetAsyncError(Communicator communicator, Status* error) {
  *error = NCCL_SUCCESS;
  return NCCL_SUCCESS;
}

Status ncclCommAbort(void) { return NCCL_SUCCESS; }
Status ncclCommDestroy(void) { return NCCL_SUCCESS; }
Status ncclCommFinalize(void) { return NCCL_SUCCESS; }
Status ncclGroupStart(void) { return NCCL_SUCCESS; }
Status ncclGroupEnd(void) { return NCCL_SUCCESS; }

/* ---- Collectives ---- */

/* The sizes are in the order of ncclDataType_t. */
static size_t size_of(int type) {
  static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return sizes[type];
}

static Status repeat(const void* from, void* to, size_t count, int type, int times) {
  if (launch_kernel()) return NCCL_UNHANDLED_CUDA_ERROR;
  size_t bytes = count * size_of(type);
  for (int i = 0; to && i < times; i++) memmove((char*)to + i * bytes, from, bytes);
  return NCCL_SUCCESS;
}

#define KEEPS_ITS_OWN_DATA(name)                                    \
  Status name(const void* from, void* to, size_t count, int type) { \
    return repeat(from, to, count, type, 1);                        \
  }

KEEPS_ITS_OWN_DATA(ncclAllReduce)
KEEPS_ITS_OWN_DATA(ncclBroadcast)
KEEPS_ITS_OWN_DATA(ncclReduce)
KEEPS_ITS_OWN_DATA(ncclReduceScatter)

Status ncclBcast(void* buffer, size_t count, int type) {
  return repeat(buffer, buffer, count, type, 1);
}

Status ncclAllGather(const void* from, void* to, size_t count, int type, Communicator ranks) {
  return repeat(from, to, count, type, ranks);
}
