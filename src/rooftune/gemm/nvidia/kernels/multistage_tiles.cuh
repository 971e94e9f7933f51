// The stages of the multistage kernel, and how a warp multiplies one.
//
// Parameters, beside those of result.cuh:
//   Input, InputX, InputY    the type of A, and those of x and y, which differ from it only among FP8's two
//   PROMOTE                  each MMA's FP8 products are summed apart, and then added in f32
//   TILE_X, TILE_Y, TILE_K   a block's tile, and the depth of a stage
//   WARPS_X, WARPS_Y         how the warps divide the tile. Each gets a multiple of 16 both ways.
//   X_K_MAJOR, Y_K_MAJOR     whether K is the contiguous index of the operand. For 8-bit inputs and tf32 it must be.
//   STAGES                   at least 2

#include "ampere_ptx.cuh"
#include "schedule.cuh"
#include "result.cuh"

constexpr int THREADS = 32 * WARPS_X * WARPS_Y;
constexpr int ROWS = TILE_X / WARPS_X / 16, COLUMNS = TILE_Y / WARPS_Y / 8;  // patches that a warp holds
using Sums = Patch[ROWS][COLUMNS];

// A batch of matrices whose lines all start at multiples of 16 bytes.
struct Operand {
  const Input* first;
  i64 ld, stride;
};

struct Arguments {
  Operand x, y;
  Result result;
  Schedule schedule;
  int k;
};

// One operand's part of a stage. Lines are padded, so that the lanes of one access hit different banks.
template <int EXTENT, bool K_MAJOR> struct Tile {
  static constexpr int PIECE = 16 / sizeof(Input);
  static constexpr int LINES = K_MAJOR ? EXTENT : TILE_K, LENGTH = K_MAJOR ? TILE_K : EXTENT;
  static constexpr int PITCH = LENGTH + (same<Input, f64> ? 2 : 1) * PIECE;

  alignas(16) Input values[LINES][PITCH];

  INLINE const Input& at(int index, int k) const { return K_MAJOR ? values[index][k] : values[k][index]; }

  // Starts the copy. What lies outside the matrix arrives as zeros.
  INLINE void load(const Operand& operand, int batch, int start, int extent, int first_k, int k) {
    constexpr int PIECES = LENGTH / PIECE;
    static_assert(THREADS % PIECES == 0, "a thread keeps its place along the line");
    const int line = threadIdx.x / PIECES, place = threadIdx.x % PIECES * PIECE;
    const int outer = line + (K_MAJOR ? start : first_k), inner = place + (K_MAJOR ? first_k : start);
    const int lines_left = (K_MAJOR ? extent : k) - outer;
    const int bytes = max(0, min(PIECE, (K_MAJOR ? k : extent) - inner)) * sizeof(Input);
    const Input* from = operand.first + batch * operand.stride + outer * operand.ld + inner;
#pragma unroll
    for (int i = 0; i < LINES; i += THREADS / PIECES) {
      if (LINES % (THREADS / PIECES) && line + i >= LINES) break;
      const bool inside = i < lines_left && bytes;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&values[line + i][place])),
                   "l"(inside ? from + i * operand.ld : operand.first), "r"(inside ? bytes : 0) : "memory");
    }
  }

  // Sixteen rows by 32 bytes of K, as mma.sync takes them: rows 0-7, rows 8-15, and the same for the second 16 bytes.
  INLINE uint4 fragment(int index, int k) const {
    const int row = lane_index() % 8;
    index += lane_index() / 8 % 2 * 8, k += lane_index() / 16 * PIECE;
    uint4 words;
    if constexpr (K_MAJOR) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(shared_address(&at(index + row, k))));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(shared_address(&at(index, k + row))));
    }
    if constexpr (same<Input, tf32>) {  // mma.sync would truncate
      const auto rounded = [](u32 bits) { return __float_as_uint(narrow<tf32>(__uint_as_float(bits)).value); };
      return {rounded(words.x), rounded(words.y), rounded(words.z), rounded(words.w)};
    }
    return words;
  }

  // Four values of K for each of two rows, `gap` apart, by the widest loads that the layout allows.
  INLINE void read_rows(f32 (&rows)[2][4], int index, int gap, int k) const {
    if constexpr (K_MAJOR) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float4 four = (const float4&)at(index + i * gap, k);
        rows[i][0] = four.x, rows[i][1] = four.y, rows[i][2] = four.z, rows[i][3] = four.w;
      }
    } else {  // Here the gap is 1.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 two = (const float2&)at(index, k + i);
        rows[0][i] = two.x, rows[1][i] = two.y;
      }
    }
  }
};

struct Stage {
  Tile<TILE_X, X_K_MAJOR> x;
  Tile<TILE_Y, Y_K_MAJOR> y;
};

template <class T> INLINE void mma(T (&sum)[4], uint4 x, u32 y_low, u32 y_high) {
#define MMA(shape_and_types, C)                                                                                     \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"        \
      : C(sum[0]), C(sum[1]), C(sum[2]), C(sum[3]) : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y_low), "r"(y_high))
  if constexpr (same<T, i32>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  else if constexpr (same<InputX, e4m3> && same<InputY, e4m3>) MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  else if constexpr (same<InputX, e4m3>) MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
  else if constexpr (same<InputY, e4m3>) MMA("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
  else if constexpr (same<Input, e5m2>) MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  else if constexpr (same<Input, tf32>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  else if constexpr (same<Input, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  else MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
}

INLINE void accumulate(auto& patch, uint4 x, u32 y_low, u32 y_high) {
  if constexpr (PROMOTE) {
    Patch part = {};
    mma(part.at, x, y_low, y_high);
    patch += part;
  } else {
    mma(patch.at, x, y_low, y_high);
  }
}

// Each `multiply` adds DEPTH values of K, from `k` on, to the warp's sums, whose corner in the tile is (x, y).
template <class T> constexpr bool IN_FRAGMENTS = !same<T, f32> && !same<T, f64>;
constexpr int DEPTH = IN_FRAGMENTS<Input> ? 32 / sizeof(Input) : 4;

template <class T> requires IN_FRAGMENTS<T>
INLINE void multiply(auto& sums, const Stage& stage, int x, int y, int k) {
  uint4 xs[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) xs[row] = stage.x.fragment(x + 16 * row, k);
#pragma unroll
  for (int column = 0; column < COLUMNS; column += 2) {
    const uint4 ys = stage.y.fragment(y + 8 * column, k);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      accumulate(sums[row][column], xs[row], ys.x, ys.z);
      accumulate(sums[row][column + 1], xs[row], ys.y, ys.w);
    }
  }
}

template <class T> requires same<T, f64>
INLINE void multiply(auto& sums, const auto& stage, int x, int y, int k) {
  const int index = lane_index() / 4;
  k += lane_index() % 4;
#pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; ++i) {
    const int row = i / COLUMNS, column = i % COLUMNS;
    mma(sums[row][column].at, stage.x.at(x + 16 * row + index, k), stage.x.at(x + 16 * row + 8 + index, k),
        stage.y.at(y + 8 * column + index, k));
  }
}

template <class T> requires same<T, f32>
INLINE void multiply(auto& sums, const Stage& stage, int x, int y, int k) {
  f32 ys[COLUMNS][2][4];
#pragma unroll
  for (int column = 0; column < COLUMNS; ++column) stage.y.read_rows(ys[column], y + 8 * column + Patch::lane_y(), 1, k);
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    f32 xs[2][4];
    stage.x.read_rows(xs, x + 16 * row + Patch::lane_x(), ROW_GAP, k);
#pragma unroll
    for (int depth = 0; depth < 4; ++depth) {
#pragma unroll
      for (int i = 0; i < 4 * COLUMNS; ++i) sums[row][i / 4].at[i % 4] += xs[i / 2 % 2][depth] * ys[i / 4][i % 2][depth];
    }
  }
}
