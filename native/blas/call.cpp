#include "blas/call.h"

namespace rooftune::blas {
namespace {

bool allows_tf32() {
  static const bool allows = [] {
    const char *value = getenv("NVIDIA_TF32_OVERRIDE");
    return !value || std::string_view(value) != "0";
  }();
  return allows;
}

} // namespace

Sums sums_of_kernels(int input) {
  switch (input) {
  case ROOFTUNE_I8: return Sums::i32;
  case ROOFTUNE_F64:
  case ROOFTUNE_C128: return Sums::f64;
  default: return Sums::f32;
  }
}

void apply_sums(Sums sums, Description &description) {
  const int input = description.gemm.input;
  if (sums == Sums::tf32 && input == ROOFTUNE_F32) {
    description.object(!allows_tf32(), "NVIDIA_TF32_OVERRIDE is 0");
    description.gemm.flags |= allows_tf32() ? ROOFTUNE_TF32 : 0;
    return;
  }
  description.object(sums != sums_of_kernels(input), "its compute type or math mode");
}

} // namespace rooftune::blas
