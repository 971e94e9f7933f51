// What cuBLASLt and hipBLASLt share: a GEMM that is given by descriptors.
#pragma once

#include "blas/intercept.h"

namespace rooftune::blas {

constexpr int kColumnMajor = 0, kRowMajor = 1, kTypeOfD = -1;

struct Layout {
  int type, order = kColumnMajor;
  int64_t rows, columns, ld, batch = 1, stride = 0;
};

struct Product {
  Sums sums;
  int scale_type, pointer_mode = 0; // 0 is the host.
  int op_a = ROOFTUNE_OP_N, op_b = ROOFTUNE_OP_N, epilogue = kNoEpilogue;
  Pointer bias = nullptr;
  int bias_type = kTypeOfD;
  int64_t bias_stride = 0;
};

struct MatmulArguments {
  Pointer handle, product, alpha, a, layout_a, b, layout_b, beta, c, layout_c, d, layout_d, algorithm;
  void *workspace;
  size_t workspace_bytes;
  void *stream;

  bool has_descriptors() const { return product && layout_a && layout_b && layout_d; }
  Destination destination() const { return {stream, {workspace, workspace_bytes}}; }
};

// As a column-major GEMM: a row-major D is the product of the transposes, in reverse order. Nothing for other orders.
std::optional<Size> size_of(int op_a, const Layout &a, const Layout &d);
std::optional<Description> description_of(const MatmulArguments &given, const Product &product, const Layout &a,
                                          const Layout &b, const std::optional<Layout> &c, const Layout &d);

} // namespace rooftune::blas

#define MATMUL(P, Unused)                                                                                              \
  P(Pointer, handle), P(Pointer, product), P(Pointer, alpha), P(Pointer, a), P(Pointer, layout_a), P(Pointer, b),      \
      P(Pointer, layout_b), P(Pointer, beta), P(Pointer, c), P(Pointer, layout_c), P(Pointer, d),                      \
      P(Pointer, layout_d), P(Pointer, algorithm), P(void *, workspace), P(size_t, workspace_bytes), P(void *, stream)
