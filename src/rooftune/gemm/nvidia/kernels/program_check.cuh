// Makes test data for an epilogue program, and judges its outputs. Parameters: those of check.cuh and program.cuh.
//
// A and B hold small whole numbers times a power of two, so every sum is exact, and so is its rounding. From there the
// program is followed in intervals of f64 that hold whatever f32 arithmetic and the approximations can give.

#include "check.cuh"
#include "program.cuh"

constexpr f64 HUGE = 3.4e38;

struct Interval {
  f64 low, high;

  static INLINE Interval constant(f64 value) { return {value, value}; }
  static INLINE Interval anything() { return {-__longlong_as_double(0x7ffll << 52), __longlong_as_double(0x7ffll << 52)}; }

  INLINE f64 magnitude() const { return fmax(fabs(low), fabs(high)); }
  INLINE bool has_zero() const { return low <= 0 && high >= 0; }

  // False where the value may have overflowed, or be NaN. Such an element cannot be judged.
  INLINE bool is_bounded() const { return low >= -HUGE && high <= HUGE; }

  // With room for a few roundings of f32, for flushing to zero, and for an approximation's own error.
  INLINE Interval widened(f64 relative = 0, f64 absolute = 0) const {
    const f64 error = magnitude() * (0x1p-21 + relative) + absolute + 0x1p-125;
    return is_bounded() ? Interval{low - error, high + error} : anything();
  }
};

INLINE Interval hull(Interval a, Interval b) { return {fmin(a.low, b.low), fmax(a.high, b.high)}; }
INLINE Interval truth(bool surely, bool possibly) { return {f64(surely), f64(possibly)}; }

// A result that f32 holds exactly has no error, so that whole numbers can still be compared.
INLINE Interval rounded(Interval exact) { return exact.low == exact.high && f32(exact.low) == exact.low ? exact : exact.widened(); }

#define UNARY(name, result) INLINE Interval step_##name(Interval x) { return x.is_bounded() ? result : x.anything(); }
#define BINARY(name, result) \
  INLINE Interval step_##name(Interval a, Interval b) { return a.is_bounded() && b.is_bounded() ? result : a.anything(); }

template <class T> INLINE Interval narrowed(Interval x) { return {widen(narrow<T>(f32(x.low))), widen(narrow<T>(f32(x.high)))}; }
INLINE Interval scaled(Interval x, f64 by) { return hull(x.constant(x.low * by), x.constant(x.high * by)); }

UNARY(neg, (Interval{-x.high, -x.low}))
UNARY(abs, (Interval{x.has_zero() ? 0 : fmin(fabs(x.low), fabs(x.high)), x.magnitude()}))
UNARY(bf16, narrowed<bf16>(x))
UNARY(f16, narrowed<f16>(x))
UNARY(exp, (Interval{exp(x.low), exp(x.high)}.widened(0x1p-22 * x.magnitude())))
UNARY(log, (Interval{log(x.low), log(x.high)}.widened(0, 0x1p-21)))
UNARY(sqrt, (Interval{sqrt(x.low), sqrt(x.high)}.widened()))
UNARY(rsqrt, (Interval{rsqrt(x.high), rsqrt(x.low)}.widened()))
UNARY(sigmoid, (Interval{1 / (1 + exp(-x.low)), 1 / (1 + exp(-x.high))}.widened(0x1p-22 * x.magnitude())))
UNARY(tanh, (Interval{tanh(x.low), tanh(x.high)}.widened(0, 0x1p-20)))
UNARY(erf, (Interval{erf(x.low), erf(x.high)}.widened(0, 0x1p-18)))
BINARY(add, rounded({a.low + b.low, a.high + b.high}))
BINARY(sub, rounded({a.low - b.high, a.high - b.low}))
BINARY(mul, rounded(hull(scaled(a, b.low), scaled(a, b.high))))
BINARY(div, (b.has_zero() ? a.anything() : hull(scaled(a, 1 / b.low), scaled(a, 1 / b.high)).widened()))
BINARY(max, (Interval{fmax(a.low, b.low), fmax(a.high, b.high)}))
BINARY(min, (Interval{fmin(a.low, b.low), fmin(a.high, b.high)}))

INLINE Interval step_less(Interval a, Interval b) { return truth(a.high < b.low, a.low < b.high); }
INLINE Interval step_less_equal(Interval a, Interval b) { return truth(a.high <= b.low, a.low <= b.high); }
INLINE Interval step_equal(Interval a, Interval b) { return truth(a.high == b.low && a.low == b.high, a.low <= b.high && b.low <= a.high); }

INLINE Interval step_where(Interval condition, Interval a, Interval b) {
  return !condition.has_zero() ? a : condition.magnitude() == 0 ? b : hull(a, b);
}

INLINE void run_program(const Interval* ab, Interval column, const Interval* operands, Interval* out) { PROGRAM }

extern "C" __global__ void fill_exact(View<Input> view, u64 seed, f32 unit) {
  FOR_EACH(index, view.count()) {
    Input& element = view.at(index);
    element = narrow<Input>(unit * (int(scramble(scramble(seed) + (&element - view.first) * 0x9e3779b97f4a7c15) % 7) - 3));
  }
}

struct Case {
  Arrays arrays;
  const f64* sums;  // of each product in turn, with contiguous rows
  const Output* bias;
  int rows, columns;

  INLINE int height(Role role) const { return role.extent == Extent::tile || role.extent == Extent::per_row ? rows : 1; }
  INLINE int width(Role role) const { return role.has_columns() ? columns : 1; }

  __device__ __noinline__ Interval expected(int output, int row, int column) const {
    Interval ab[PRODUCTS], operands[OPERANDS + 1], out[OUTPUTS];
    for (int i = 0; i < PRODUCTS; ++i) {
      const f32 sum = sums[(i64(i) * rows + row) * columns + column];
      ab[i] = Interval::constant(widen(narrow<Output>(HAS_BIAS ? sum + widen(bias[column]) : sum)));
    }
    for (int i = 0; i < OPERANDS; ++i) {
      const Role role = operand_role(i);
      operands[i] = Interval::constant(role.value(role.read(arrays.operands[i].at(role, row, column))));
    }
    run_program(ab, Interval::constant(f32(column)), operands, out);
    return out[output];
  }

  // What element `index` of an output may be, before it is rounded to its type.
  INLINE Interval allowed(int output, i64 index) const {
    const Role role = output_role(output);
    if (role.extent == Extent::tile) return expected(output, index / columns, index % columns);
    const bool of_row = role.extent == Extent::per_row;
    const auto term = [&](int i) { return of_row ? expected(output, index, i) : expected(output, i, index); };
    Interval total = {}, most = term(0);
    f64 size = 0, powers[2] = {};  // of the terms, over the largest so far
    for (int i = 0; i < (of_row ? columns : rows); ++i) {
      const Interval next = term(i), raised = step_max(most, next);
      if (!raised.is_bounded()) return raised;
      total.low += next.low, total.high += next.high, size += next.magnitude();
      if (role.reduction == Reduction::logsumexp) {
        powers[0] = powers[0] * exp(most.low - raised.low) + exp(next.low - raised.low);
        powers[1] = powers[1] * exp(most.high - raised.high) + exp(next.high - raised.high);
      }
      most = raised;
    }
    if (role.reduction == Reduction::sum) return size > HUGE ? total.anything() : total.widened(0, 0x1p-18 * size);
    if (role.reduction == Reduction::max) return most;
    return Interval{most.low + log(powers[0]), most.high + log(powers[1])}.widened(0x1p-17, 0x1p-17);
  }

  INLINE f32 stored(int output, i64 index) const {
    const Role role = output_role(output);
    return role.value(role.read(arrays.outputs[output].at(role, index / width(role), index % width(role))));
  }
};

// Tiles are normal. Vectors and scalars are positive, so that a program may take their roots. Integers are columns,
// and half of them are 0, since a mask that hid nearly all products would leave those unchecked.
extern "C" __global__ void fill_operand(const __grid_constant__ Case data, int operand, u64 seed) {
  const Role role = operand_role(operand);
  FOR_EACH(index, i64(data.height(role)) * data.width(role)) {
    u8* element = data.arrays.operands[operand].at(role, index / data.width(role), index % data.width(role));
    const u64 bits = scramble(scramble(seed) + index * 0x9e3779b97f4a7c15);
    if (role.element == Element::i32) *(i32*)element = bits >> 63 ? 0 : bits % data.columns;
    else role.write(element, role.extent == Extent::tile ? normal(bits) : 0.5f + (bits >> 40) * 0x1p-24f);
  }
}

// Finds the wrong elements of an output, from number `start` on.
extern "C" __global__ void compare_output(const __grid_constant__ Case data, int output, i64 start, Findings* findings) {
  const Role role = output_role(output);
  u64 count = 0, first = ~0ull;
  FOR_EACH(index, i64(data.height(role)) * data.width(role)) {
    if (index < start) continue;
    const Interval exact = data.allowed(output, index);
    const Interval allowed = role.size() == 4 ? exact : role.element == Element::f16 ? step_f16(exact) : step_bf16(exact);
    const f32 value = data.stored(output, index);
    if (exact.is_bounded() && !(allowed.low <= value && value <= allowed.high)) ++count, first = min(first, u64(index));
  }
  report(findings, count, first);
}

extern "C" __global__ void describe_element(const __grid_constant__ Case data, int output, i64 index, f64* values) {
  if (threadIdx.x > 0) return;
  const Interval allowed = data.allowed(output, index);
  values[0] = data.stored(output, index), values[1] = (allowed.low + allowed.high) / 2;
}

// Poisons the elements of an output again, so that any byte round them that is not poison was written by mistake.
extern "C" __global__ void erase_output(const __grid_constant__ Case data, int output) {
  const Role role = output_role(output);
  FOR_EACH(index, i64(data.height(role)) * data.width(role)) {
    u8* element = data.arrays.outputs[output].at(role, index / data.width(role), index % data.width(role));
    for (int byte = 0; byte < role.size(); ++byte) element[byte] = 0xff;
  }
}
