// A fingerprint of the sizes among a kernel's arguments. A tiled kernel, such as a GEMM, serves several shapes with
// one grid, as does a grid-stride loop, and only its arguments tell them apart.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "common/cupti_library.h"
#include "common/launches.h"

namespace rooftune::counters {

// Only a tiled kernel's structures are read. PyTorch passes other kernels structures that are partly uninitialized.
constexpr uint32_t kLeastTileBytes = 16 << 10;
constexpr uint32_t kLargestSize = 1 << 28; // Larger words are the bits of floats, hashes or seeds.
constexpr uint64_t kPlainShape = uint64_t{1} << 63; // Set in the shape of a kernel that is not tiled.

inline std::vector<size_t> argument_sizes(CUfunction function) {
  std::vector<size_t> sizes;
  size_t offset = 0, size = 0;
  while (DRIVER(cuFuncGetParamInfo)(function, sizes.size(), &offset, &size) == CUDA_SUCCESS)
    sizes.push_back(size);
  int registers = 0;
  bool is_cukernel = sizes.empty() && DRIVER(cuFuncGetAttribute)(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function) != CUDA_SUCCESS;
  if (is_cukernel)
    while (DRIVER(cuKernelGetParamInfo)(reinterpret_cast<CUkernel>(function), sizes.size(), &offset, &size) == CUDA_SUCCESS)
      sizes.push_back(size);
  return sizes;
}

inline bool is_address(uint64_t value) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0; // It stays 0 for a value that the driver does not know.
  void *result = &type;
  return value >> 32 && DRIVER(cuPointerGetAttributes)(1, &attribute, &result, value) == CUDA_SUCCESS && type;
}

// For a kernel that takes only numbers and addresses. `kind` keeps its shapes apart from those of other kernels.
inline uint64_t plain_shape_of(const LaunchedKernel &kernel, const std::vector<size_t> &sizes, uint64_t kind) {
  uint64_t hash = kind;
  for (size_t index = 0; index < sizes.size(); ++index) {
    uint64_t value = 0;
    if (sizes[index] > sizeof value || !kernel.arguments[index])
      return 0;
    if (sizes[index] >= 4) // An empty structure takes one byte, of any value.
      std::memcpy(&value, kernel.arguments[index], sizes[index]);
    hash = hash * 1'000'003 + (value < kLargestSize ? value : 0);
  }
  return sizes.empty() ? 0 : hash | kPlainShape;
}

// Equal for launches whose arguments differ only in addresses and floating-point values, and 0 where it is not taken.
inline uint64_t shape_of(const LaunchedKernel &kernel, uint64_t kind) {
  if (!kernel.arguments)
    return 0;
  std::vector<size_t> sizes = argument_sizes(kernel.function);
  if (kernel.dynamic_shared_bytes < kLeastTileBytes)
    return plain_shape_of(kernel, sizes, kind);
  uint64_t hash = 1;
  for (size_t index = 0; index < sizes.size(); ++index)
    for (size_t at = 0; at < sizes[index]; at += 8) {
      uint64_t value = 0;
      std::memcpy(&value, static_cast<const char *>(kernel.arguments[index]) + at, std::min<size_t>(8, sizes[index] - at));
      value = is_address(value) ? 0 : value;
      for (uint32_t word : {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)})
        hash = hash * 1'000'003 + (word < kLargestSize ? word : 0);
    }
  return hash & ~kPlainShape;
}

// A plain kernel's number is as often a step or an offset as a size, so any shape but its first counts only once it
// has repeated. src/rooftune/record/raw/profile/cupti.py allows for the launches before that.
class RepeatedShapes {
public:
  uint64_t filter(uint64_t kind, uint64_t shape) {
    if (!(shape & kPlainShape) || first_shapes_.try_emplace(kind, shape).first->second == shape)
      return shape;
    if (launches_.size() >= kMostShapes)
      launches_.clear();
    return ++launches_[shape] > kUnheeded ? shape : 0;
  }

private:
  static constexpr uint64_t kUnheeded = 8, kMostShapes = 1 << 16;
  std::unordered_map<uint64_t, uint64_t> first_shapes_, launches_;
};

} // namespace rooftune::counters
