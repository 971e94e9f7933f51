// The kernels that may run before and after a GEMM kernel. Parameters: Input, and those of result.cuh.

#include "schedule.cuh"
#include "result.cuh"
#include "tail.cuh"

constexpr int COPY_THREADS = 256, PIECES_PER_THREAD = 4;

// Copies a batch of matrices, in pieces of 16 bytes, so that every line starts at an aligned address.
// Distances are in elements of the source, but `target_ld` is in pieces.
struct Copy {
  const Input* source;
  uint4* target;
  i64 ld, stride, span, target_ld;
  i64 step;  // between the elements of a line: 1, unless the copy transposes
  Divisor rows, columns;  // of one matrix: its lines and their pieces, or where it transposes, squares of them
  int length, lines, pieces, blocks, transposes;

  static constexpr int PIECE = 16 / sizeof(Input);

  INLINE uint4 read(const Input* first, int count) const {
    const u32 skew = u64(first) % 16;
    const uint4* aligned = (const uint4*)(u64(first) - skew);
    if (step == 1 && (const Input*)aligned >= source && (const Input*)(aligned + 2) <= source + span) {
      return shifted(aligned[0], aligned[1], skew);  // Bytes past the line's end are arbitrary, and never used.
    }
    union { uint4 words; Input elements[PIECE]; } piece = {};
#pragma unroll
    for (int i = 0; i < PIECE; ++i) {
      if (i < count) piece.elements[i] = first[i * step];
    }
    return piece.words;
  }

  // Neighbouring threads take neighbouring pieces. Where it transposes, a block takes a square of 64 lines by 16 pieces,
  // so that both its reads and its writes come in long runs. Returns false if the thread has no piece.
  INLINE bool locate(int block, int turn, int& matrix, int& line, int& piece) const {
    const int index = transposes ? block : (block * PIECES_PER_THREAD + turn) * COPY_THREADS + threadIdx.x;
    const auto in_row = columns.divide(index), in_matrix = rows.divide(in_row.quotient);
    matrix = in_matrix.quotient, line = in_matrix.remainder, piece = in_row.remainder;
    if (!transposes) return index < pieces;
    line = 64 * line + threadIdx.x / 4, piece = 16 * piece + 4 * turn + threadIdx.x % 4;
    return line < lines && piece * PIECE < length;
  }

  INLINE void run(int block) const {
    uint4 words[PIECES_PER_THREAD];
    uint4* targets[PIECES_PER_THREAD] = {};
#pragma unroll
    for (int i = 0; i < PIECES_PER_THREAD; ++i) {
      int matrix, line, piece;
      if (!locate(block, i, matrix, line, piece)) continue;
      words[i] = read(source + matrix * stride + line * ld + piece * PIECE * step, length - piece * PIECE);
      targets[i] = target + (i64(matrix) * lines + line) * target_ld + piece;
    }
#pragma unroll
    for (int i = 0; i < PIECES_PER_THREAD; ++i) {
      if (targets[i]) *targets[i] = words[i];
    }
  }
};

struct Copies { Copy first, second; };

extern "C" __global__ void __launch_bounds__(COPY_THREADS) align_operands(const __grid_constant__ Copies copies) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const bool first = blockIdx.x < copies.first.blocks;
  (first ? copies.first : copies.second).run(blockIdx.x - (first ? 0 : copies.first.blocks));
}

struct Counter { u32* value; };

extern "C" __global__ void clear_counter(const __grid_constant__ Counter counter) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  *counter.value = 0;
}

struct Slices {
  Result result;
  Divisor patches_x, patches_y;
  int patches, count;
  Schedule schedule;  // These two are set if only the tiles of a tail are split.
  Tail tail;
};

// Makes D from the partial sums of a split K, or with no slices from C alone. A block is 32 lanes, by the warps that
// share a patch, by its patches. The order of the additions depends only on the launch's shape.
extern "C" __global__ void __launch_bounds__(512) sum_slices(const __grid_constant__ Slices slices) {
  __shared__ Patch subtotals[16][32];
  const int patch = blockIdx.x * blockDim.z + threadIdx.z, way = threadIdx.y, ways = blockDim.y;
  const auto [row, x] = slices.patches_x.divide(patch);
  const auto [batch, y] = slices.patches_y.divide(row);
  const Place kept = {16 * x, 8 * y, batch, 0};
  const Place place = slices.tail.extent_x ? slices.tail.in_output(slices.schedule, kept) : kept;
  const bool is_inside = patch < slices.patches && place.x < slices.result.extent_x && place.y < slices.result.extent_y;
  let_next_kernel_start();
  wait_for_earlier_kernels();

  Patch total[1] = {};
  const int count = is_inside ? slices.count : 0;
  const Patch* partials = slices.result.partial(kept);
  for (int first = way; first < count; first += 8 * ways) {
    Patch parts[8];  // All loads are issued before the first is used.
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int slice = first + i * ways;
      parts[i] = slice < count ? partials[i64(slice) * slices.patches * 32] : Patch{};
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) total[0] += parts[i];
  }
  Patch(*own)[32] = subtotals + threadIdx.z * ways;
  own[way][lane_index()] = total[0];
  __syncthreads();
  if (way > 0 || !is_inside) return;
  for (int other = 1; other < ways; ++other) total[0] += own[other][lane_index()];
  slices.result.store_final(total, place);
}
