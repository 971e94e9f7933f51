// A call to one of the vendors' GEMM functions, which is recorded, and then served or passed on.
#pragma once

#include <optional>

#include "blas/binding.h"
#include "launch/library.h"

namespace rooftune::blas {

using Size = std::array<int64_t, 5>; // The type of A, m, n, k and the batch.

// The bits of cublasLtEpilogue_t and hipblasLtEpilogue_t.
constexpr int kNoEpilogue = 1, kRelu = 2, kBias = 4, kGelu = 32, kSwish = 1 << 16;

struct Description {
  rooftune_gemm gemm = {}; // Its types may be any cudaDataType. Its scalars are null unless they can be read.
  int type_b = 0, epilogue = kNoEpilogue;
  const char *objection = nullptr; // Why the vendor's library must get it.

  void object(bool is_so, const char *why) { objection = is_so && !objection ? why : objection; }
};

struct Destination {
  void *stream;
  launch::Workspace workspace;
};

// Each question costs more than the one before it, and is asked of fewer calls.
class Call {
public:
  virtual launch::Vendor vendor() const = 0;

  // Both give nothing for a call that is no GEMM on ordinary matrices.
  virtual std::optional<Size> size() const = 0;
  virtual std::optional<Description> describe() const = 0;

  // For a call that has a tuned kernel: the last objection, or null.
  virtual const char *prepare(const launch::Entry &entry, Destination &destination) const = 0;

protected:
  ~Call() = default;
};

// How the sums are asked for, in the terms of no vendor.
enum class Sums { other, f32, tf32, f64, i32 };

Sums sums_of_kernels(int input);

// Sets the TF32 flag, or objects where the kernels would not sum that way.
void apply_sums(Sums sums, Description &description);

} // namespace rooftune::blas
