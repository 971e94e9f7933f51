// The steps of an epilogue program in f32. program_check.cuh allows for the error of each. NaN stays NaN.

INLINE f32 larger(f32 a, f32 b) {
  f32 result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

#define APPROXIMATION(name, instruction)                                 \
  INLINE f32 name(f32 x) {                                               \
    f32 result;                                                          \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x)); \
    return result;                                                       \
  }
APPROXIMATION(power_of_two, "ex2")
APPROXIMATION(reciprocal, "rcp")

constexpr f32 LOG2_E = 1.44269504f;

INLINE f32 square_root(f32 x) {
  f32 result;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

INLINE f32 normal_cdf(f32 x) {
  const f32 tail = normal_tail(-larger(-fabsf(x), -16));
  return x < 0 ? tail : 1 - tail;
}

// fused/folding.py writes out neg, exp, sigmoid, tanh and erf.
INLINE f32 step_abs(f32 x) { return fabsf(x); }
INLINE f32 step_bf16(f32 x) { return widen(narrow<bf16>(x)); }
INLINE f32 step_f16(f32 x) { return widen(narrow<f16>(x)); }
INLINE f32 step_log(f32 x) { return __logf(x); }
INLINE f32 step_sqrt(f32 x) { return square_root(x); }
INLINE f32 step_rsqrt(f32 x) { return rsqrtf(x); }
INLINE f32 step_add(f32 a, f32 b) { return a + b; }
INLINE f32 step_sub(f32 a, f32 b) { return a - b; }
INLINE f32 step_mul(f32 a, f32 b) { return a * b; }
INLINE f32 step_div(f32 a, f32 b) { return __fdividef(a, b); }
INLINE f32 step_max(f32 a, f32 b) { return larger(a, b); }
INLINE f32 step_min(f32 a, f32 b) { return -larger(-a, -b); }
INLINE f32 step_less(f32 a, f32 b) { return a < b; }
INLINE f32 step_less_equal(f32 a, f32 b) { return a <= b; }
INLINE f32 step_equal(f32 a, f32 b) { return a == b; }
INLINE f32 step_where(f32 condition, f32 a, f32 b) { return condition != 0 ? a : b; }

INLINE void run_program(const f32* ab, f32 column, const f32* operands, f32* out) { PROGRAM }

// Reductions. The identity stands for the elements outside the matrix.

INLINE f32 identity(Reduction reduction) { return reduction == Reduction::sum ? 0 : -__int_as_float(0x7f800000); }

INLINE f32 combine(Reduction reduction, f32 a, f32 b) {
  if (reduction == Reduction::sum) return a + b;
  const f32 most = larger(a, b);
  return reduction == Reduction::max ? most : most + log1pf(a == b ? 1 : expf(-fabsf(a - b)));
}
