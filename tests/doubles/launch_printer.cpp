// A stand-in for the CUDA driver that prints each launch. A function's handle is the size of its argument, a tensor map
// starts with its address, and stream 13 is invalid.
#include <cuda.h>

#include <cstdio>

static thread_local CUcontext current;

CUresult cuCtxPushCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *) { return current = nullptr, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char **name) { return *name = "CUDA_ERROR_INVALID_HANDLE", CUDA_SUCCESS; }

CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
  map->opaque[0] = (size_t)address;
  return (size_t)map % 64 || (size_t)address % 16 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **) {
  if ((size_t)config->hStream == 13 || !current)
    return CUDA_ERROR_INVALID_HANDLE;
  unsigned cluster = 1, early = 0;
  for (const CUlaunchAttribute *each = config->attrs; each < config->attrs + config->numAttrs; ++each)
    if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      cluster = each->value.clusterDim.x;
    else if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      early = each->value.programmaticStreamSerializationAllowed;
  printf("%u %u %u %u %u %u %u %zu ", config->gridDimX * config->gridDimY * config->gridDimZ, config->blockDimX,
         config->blockDimY, config->blockDimZ, config->sharedMemBytes, cluster, early, (size_t)config->hStream);
  for (size_t byte = 0; byte < (size_t)function; ++byte)
    printf("%02x", static_cast<unsigned char *>(arguments[0])[byte]);
  puts("");
  fflush(stdout);
  return CUDA_SUCCESS;
}
