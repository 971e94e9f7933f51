// The arguments of a GEMM of cuBLAS or rocBLAS, whose settings are in a handle.
#pragma once

#include "blas/intercept.h"

namespace rooftune::blas {

struct Operand {
  Pointer data;
  int type; // A cudaDataType.
  int64_t ld, stride;
};

struct Arguments {
  Pointer handle;
  int op_a, op_b; // As rooftune_operation, or any other number.
  int64_t m, n, k;
  Pointer alpha, beta;
  Operand a, b, c, d;
  int64_t batch;
  bool by_pointer;

  Size size() const { return {a.type, m, n, k, batch}; }

  Description description() const {
    const auto matrix = [](const Operand &operand) {
      return rooftune_matrix{operand.data, operand.ld, operand.stride};
    };
    Description description;
    rooftune_gemm &gemm = description.gemm;
    gemm.input = a.type, description.type_b = b.type, gemm.output = d.type;
    gemm.op_a = op_a, gemm.op_b = op_b, gemm.m = m, gemm.n = n, gemm.k = k, gemm.batch = batch;
    gemm.a = matrix(a), gemm.b = matrix(b), gemm.c = matrix(c), gemm.d = matrix(d);
    gemm.flags = by_pointer ? ROOFTUNE_BY_POINTER : 0;
    description.object(!handle || !c.data, "a null pointer");
    description.object(a.type != b.type || c.type != d.type, "operands of two types");
    description.object(c.ld < m, "a leading dimension is too small");
    return description;
  }
};

// The first helpers of a site. Both libraries number the host's pointer mode 0.
enum Helper { kGetPointerMode, kGetMathMode, kGetStream, kOwnHelpers };

template <class Value> std::optional<Value> ask(const Site &site, int slot, const char *getter, Pointer handle) {
  Value value = {};
  const auto get = handle ? site.helper<int(Pointer, Value *)>(slot, getter) : nullptr;
  return get && get(handle, &value) == 0 ? std::optional(value) : std::nullopt;
}

} // namespace rooftune::blas
