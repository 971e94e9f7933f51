#include "blas/lt.h"

namespace rooftune::blas {
namespace {

bool is_ordinary(const Layout &layout) { return layout.order == kColumnMajor || layout.order == kRowMajor; }

// The operation on the operand as a column-major matrix, towards a result in the order of D.
int operation_of(int op, const Layout &operand, const Layout &d, Description &description) {
  const bool transposes = (op != ROOFTUNE_OP_N) != (operand.order != d.order);
  const bool conjugates = op == ROOFTUNE_OP_C && launch::is_complex(operand.type);
  description.object(op < ROOFTUNE_OP_N || op > ROOFTUNE_OP_C || (conjugates && !transposes),
                     "its operation on A or B");
  return !transposes ? ROOFTUNE_OP_N : conjugates ? ROOFTUNE_OP_C : ROOFTUNE_OP_T;
}

bool has_shape(int op, const Layout &layout, int64_t rows, int64_t columns, int64_t batch) {
  const auto wanted = op == ROOFTUNE_OP_N ? std::pair(rows, columns) : std::pair(columns, rows);
  return std::pair(layout.rows, layout.columns) == wanted && layout.batch == batch;
}

void check_layouts(const MatmulArguments &given, const Product &product, const Layout &a, const Layout &b,
                   const Layout &c, const Layout &d, Description &description) {
  const int64_t k = description.gemm.k;
  description.object(a.type != b.type || c.type != d.type, "operands of two types");
  description.object(!has_shape(product.op_a, a, d.rows, k, d.batch) ||
                         !has_shape(product.op_b, b, k, d.columns, d.batch) ||
                         !has_shape(ROOFTUNE_OP_N, c, d.rows, d.columns, d.batch) || c.order != d.order,
                     "its layouts do not fit one another");
  description.object(c.ld && c.ld < description.gemm.m, "a leading dimension is too small");
  description.object(given.c == given.d && (c.ld != d.ld || (d.batch > 1 && c.stride != d.stride)),
                     "C is D, with other strides");
}

// Both libraries' GELU is the approximation with tanh.
int activation_of(int bits) {
  switch (bits) {
  case kRelu: return ROOFTUNE_RELU;
  case kGelu: return ROOFTUNE_GELU_TANH;
  case kSwish: return ROOFTUNE_SILU;
  default: return ROOFTUNE_IDENTITY;
  }
}

void apply_epilogue(const Product &product, const Layout &d, Description &description) {
  rooftune_gemm &gemm = description.gemm;
  const int epilogue = description.epilogue = product.epilogue;
  if (epilogue == kNoEpilogue)
    return;
  gemm.activation = activation_of(epilogue & ~kBias);
  description.object((epilogue != kBias && !gemm.activation) || d.order != kColumnMajor, "its epilogue");
  if (epilogue & kBias) {
    description.object(!product.bias, "a null pointer");
    gemm.bias = {product.bias, 0, product.bias_stride};
    gemm.bias_type = product.bias_type == kTypeOfD ? d.type : product.bias_type;
  }
}

} // namespace

std::optional<Size> size_of(int op_a, const Layout &a, const Layout &d) {
  if (!is_ordinary(d))
    return {};
  const bool swaps = d.order == kRowMajor;
  return Size{a.type, swaps ? d.columns : d.rows, swaps ? d.rows : d.columns, op_a ? a.rows : a.columns, d.batch};
}

std::optional<Description> description_of(const MatmulArguments &given, const Product &product, const Layout &a,
                                          const Layout &b, const std::optional<Layout> &c, const Layout &d) {
  if (!is_ordinary(a) || !is_ordinary(b) || !is_ordinary(d))
    return {};
  Description description;
  rooftune_gemm &gemm = description.gemm;
  const auto [type, m, n, k, batch] = *size_of(product.op_a, a, d);
  gemm.input = a.type, description.type_b = b.type, gemm.output = d.type;
  gemm.m = m, gemm.n = n, gemm.k = k, gemm.batch = batch;
  gemm.a = {given.a, a.ld, a.stride}, gemm.b = {given.b, b.ld, b.stride}, gemm.d = {given.d, d.ld, d.stride};
  gemm.op_a = operation_of(product.op_a, a, d, description), gemm.op_b = operation_of(product.op_b, b, d, description);
  if (d.order == kRowMajor)
    std::swap(gemm.a, gemm.b), std::swap(gemm.op_a, gemm.op_b), std::swap(gemm.input, description.type_b);

  const bool is_half = a.type == ROOFTUNE_F16 || a.type == ROOFTUNE_BF16;
  description.object(product.pointer_mode != 0, "alpha and beta are on the GPU");
  description.object(product.scale_type != (is_half ? ROOFTUNE_F32 : a.type), "its scale type");
  apply_sums(product.sums, description);
  if (!description.objection)
    gemm.alpha = given.alpha, gemm.beta = given.beta;

  description.object(!given.handle || !c, "a null pointer"); // C may be null where beta is 0, as XLA has it.
  if (c) {
    gemm.c = {given.c, c->ld, c->stride};
    check_layouts(given, product, a, b, *c, d, description);
  }
  apply_epilogue(product, d, description);
  const bool is_aligned = reinterpret_cast<uintptr_t>(given.workspace) % launch::kWorkspaceAlignment == 0;
  description.object(given.workspace_bytes && (!given.workspace || !is_aligned),
                     "its workspace is null or not aligned");
  return description;
}

} // namespace rooftune::blas
