// The epilogue, which turns sums into D.
//
// Kernels see the output as x by y. Without SWAP, x is M and comes from A; with it, x is N and comes from B.
// A warp holds sums in patches of 16 (x) by 8 (y), four to a lane, as the matrix instructions leave them.
//
// Parameters: Output, Sum, ACTIVATION, SWAP, and ROW_GAP, the distance along x between a lane's two rows (8, or 1).

// 16-bit outputs use fast approximations, whose error is under 1e-6 of the argument.
template <class T> INLINE T activate(T x) {
  const T positive = x < 0 ? 0 : x;  // NaN stays NaN
  if constexpr (ACTIVATION == Activation::none) {
    return x;
  } else if constexpr (ACTIVATION == Activation::relu) {
    return positive;
  } else if constexpr (ACTIVATION == Activation::silu) {
    if constexpr (sizeof(Output) == 2) return __fdividef(x, 1 + __expf(-x));
    else return x / (1 + exp(-x));
  } else if constexpr (sizeof(Output) == 2) {
    const f32 t = fminf(fabsf(x), 16);
    return positive - t * normal_tail(t);
  } else {
    return x / 2 * erfc(x * T(-0.70710678118654752));
  }
}

struct alignas(2 * sizeof(Output)) Pair { Output first, second; };

INLINE Pair pair_of(Sum first, Sum second) {
  if constexpr (sizeof(Output) == 2) {
    const u32 bits = narrow_pair<Output>(first, second);
    return reinterpret_cast<const Pair&>(bits);
  } else {
    return {narrow<Output>(first), narrow<Output>(second)};
  }
}

// The factors of an FP8 operand along x or y.
struct Factors {
  const f32* first;
  i64 step;

  INLINE f32 at(int index, int extent) const { return first ? first[min(index, extent - 1) * step] : 1; }
};

struct alignas(16) Patch {
  Sum at[4];  // (x, y), (x, y + 1), (x + ROW_GAP, y), (x + ROW_GAP, y + 1)

  static INLINE int lane_x() { return lane_index() / 4 * (ROW_GAP == 1 ? 2 : 1); }
  static INLINE int lane_y() { return lane_index() % 4 * 2; }

  INLINE void operator+=(const Patch& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i] += other.at[i];
  }
};

// Where a patch, or a block of patches, starts.
struct Place { int x, y, batch, slice; };

struct Result {
  Output* d;
  const Output* c;
  Patch* partials;  // if not null, K is split: sums go here, and the kernel `sum_slices` makes D of them
  i64 ldd, ldc, stride_d, stride_c;
  int extent_x, extent_y;
  int batches, patches_x, patches_y;  // of one slice of the partial sums
  Sum alpha, beta;
  Factors factors_x, factors_y;

  INLINE Patch* partial(Place place) const {
    const i64 matrix = i64(place.slice) * batches + place.batch;
    return partials + ((matrix * patches_y + u32(place.y) / 8) * patches_x + u32(place.x) / 16) * 32 + lane_index();
  }

  // Calls visit(sum, element) for each of the lane's sums that lies inside the matrix.
  template <int COLUMNS, class Element, class Visit>
  INLINE void for_each(Patch (&row)[COLUMNS], Place place, Element* matrix, i64 ld, i64 stride, Visit visit) const {
    const int x = place.x + Patch::lane_x(), y = place.y + Patch::lane_y();
    const i64 step_x = SWAP ? ld : 1, step_y = SWAP ? 1 : ld;
    Element* element = matrix + place.batch * stride + x * step_x + y * step_y;
    const int room[2] = {x < extent_x ? extent_y - y : 0, x + ROW_GAP < extent_x ? extent_y - y : 0};
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column, element += 8 * step_y) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (8 * column + i % 2 < room[i / 2]) visit(row[column].at[i], element[i / 2 * ROW_GAP * step_x + i % 2 * step_y]);
      }
    }
  }

  // If all the warp's elements lie inside, in aligned pairs, calls visit(two sums, their pair) and returns true.
  template <int COLUMNS, class Visit>
  INLINE bool for_pairs(Patch (&row)[COLUMNS], Place place, const Output* matrix, i64 ld, i64 stride, Visit visit) const {
    if (!SWAP || place.x + 16 > extent_x || place.y + 8 * COLUMNS > extent_y) return false;
    if ((u64(matrix) / sizeof(Output) | ld | stride) % 2) return false;
    matrix += place.batch * stride + (place.x + Patch::lane_x()) * ld + place.y + Patch::lane_y();
#pragma unroll
    for (int i = 0; i < 2 * COLUMNS; ++i) visit(row[i / 2].at + i % 2 * 2, ((Pair*)(matrix + i % 2 * ROW_GAP * ld))[i / 2 * 4]);
    return true;
  }

  // Few registers are free, so the loads of C run one after another. With this prefetch, all but the first hit L2.
  INLINE void prefetch_c(int width, Place place) const {
    constexpr int SECTOR = 32 / sizeof(Output);
    const int sectors = ceil_div(SWAP ? width : 16, SECTOR), lines = SWAP ? 16 : width;
#pragma unroll 1
    for (int i = lane_index(); i < lines * sectors; i += 32) {
      const int along = i % sectors * SECTOR, line = i / sectors;
      const int x = place.x + (SWAP ? line : along), y = place.y + (SWAP ? along : line);
      const Output* element = c + place.batch * stride_c + (SWAP ? x * ldc + y : y * ldc + x);
      if (x < extent_x && y < extent_y) asm volatile("prefetch.global.L2 [%0];" ::"l"(element));
    }
  }

  // The functions below take a row of patches that follow one another along y.

  template <int COLUMNS> INLINE void multiply_by_factors(Patch (&row)[COLUMNS], Place place) const {
    const int x = place.x + Patch::lane_x(), y = place.y + Patch::lane_y();
    const f32 of_x[2] = {alpha * factors_x.at(x, extent_x), alpha * factors_x.at(x + ROW_GAP, extent_x)};
    if (factors_y.step == 0) {
      const f32 of_y = factors_y.at(0, 1);
#pragma unroll
      for (int i = 0; i < 4 * COLUMNS; ++i) row[i / 4].at[i % 4] *= of_x[i / 2 % 2] * of_y;
    } else {
      const f32* first = factors_y.first + y;
#pragma unroll
      for (int i = 0; i < 2 * COLUMNS; ++i) {
        const int along = i / 2 * 8 + i % 2;
        const f32 of_y = along < extent_y - y ? first[along] : 0;
        row[i / 2].at[i % 2] *= of_x[0] * of_y, row[i / 2].at[i % 2 + 2] *= of_x[1] * of_y;
      }
    }
  }

  template <int COLUMNS> INLINE void add_c(Patch (&row)[COLUMNS], Place place) const {
    if (!SWAP && ldc == 0) {  // a bias, of which a lane needs two values
      const auto bias = [&](int gap) { return widen(c[place.batch * stride_c + min(place.x + Patch::lane_x() + gap, extent_x - 1)]); };
      const Sum biases[2] = {bias(0), bias(ROW_GAP)};
#pragma unroll
      for (int i = 0; i < 4 * COLUMNS; ++i) row[i / 4].at[i % 4] += beta * biases[i / 2 % 2];
      return;
    }
    if (ldc) prefetch_c(8 * COLUMNS, place);
    const auto add_pair = [&](Sum* sums, Pair old) { sums[0] += beta * widen(old.first), sums[1] += beta * widen(old.second); };
    if (for_pairs(row, place, c, ldc, stride_c, add_pair)) return;
    for_each(row, place, c, ldc, stride_c, [&](Sum& sum, const Output& old) { sum += beta * widen(old); });
  }

  // Applies alpha and any FP8 scales.
  template <int COLUMNS> INLINE void scale(Patch (&row)[COLUMNS], Place place) const {
    if constexpr (IS_FP8<Input>) {
      multiply_by_factors(row, place);
    } else if (alpha != 1) {
#pragma unroll
      for (int i = 0; i < 4 * COLUMNS; ++i) row[i / 4].at[i % 4] *= alpha;
    }
  }

  template <int COLUMNS> INLINE void store_partials(Patch (&row)[COLUMNS], Place place, Place in_workspace) const {
    Patch* first = partial(in_workspace);
    const int room = place.x < extent_x ? extent_y - place.y : 0;
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      if (8 * column < room) first[i64(column) * patches_x * 32] = row[column];
    }
  }

  template <int COLUMNS> INLINE void store_final(Patch (&row)[COLUMNS], Place place) const {
    scale(row, place);
    if (beta != 0) add_c(row, place);
#pragma unroll
    for (int i = 0; i < 4 * COLUMNS; ++i) row[i / 4].at[i % 4] = activate(row[i / 4].at[i % 4]);
    if (for_pairs(row, place, d, ldd, stride_d, [](Sum* sums, Pair& pair) { pair = pair_of(sums[0], sums[1]); })) return;
    for_each(row, place, d, ldd, stride_d, [](Sum sum, Output& element) { element = narrow<Output>(sum); });
  }

  template <int COLUMNS> INLINE void store(Patch (&row)[COLUMNS], Place place) const {
    if (partials) store_partials(row, place, place);
    else store_final(row, place);
  }
};
