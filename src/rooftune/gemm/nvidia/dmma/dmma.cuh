// GEMM that sums in f64 with mma.sync, for sm_80 and later. f32 is widened as it leaves shared memory.
//
// The first blocks compute a whole tile each. With Stream-K, the others share the steps of the remaining tiles evenly,
// and leave partial sums for the kernel `sum_shares`.
//
// Parameters, beside those of tiles.cuh:
//   STAGES            at least 3
//   RESIDENT_BLOCKS   the blocks whose registers must fit on one SM
//   BY_POINTER        each operand is a table of its matrices' addresses

#include "matrices.cuh"

struct Call {
  Input alpha[PARTS], beta[PARTS];
  Matrices<const Element> a, b, c;
  Matrices<Element> d;
  Element* partials;  // a tile for each meeting of a sharing block and a shared tile, at the sum of their numbers
  Schedule schedule;
  Divisor span, share;  // the steps that stand for one shared tile, and those of one sharing block
  int whole_tiles, m, n, k;
};

INLINE Value value_of(const Input (&parts)[PARTS]) {
  Value value;
#pragma unroll
  for (int i = 0; i < PARTS; ++i) value.parts[i] = parts[i];
  return value;
}

INLINE bool is_zero(Value value) { return value.parts[0] == 0 && value.parts[PARTS - 1] == 0; }

INLINE Value operator+(Value a, Value b) {
#pragma unroll
  for (int i = 0; i < PARTS; ++i) a.parts[i] += b.parts[i];
  return a;
}

INLINE Value operator*(Value a, Value b) {
  Value product = {a.parts[0] * b.parts[0]};
  if constexpr (COMPLEX) {
    product.parts[0] -= a.parts[PARTS - 1] * b.parts[PARTS - 1];
    product.parts[PARTS - 1] = a.parts[0] * b.parts[PARTS - 1] + a.parts[PARTS - 1] * b.parts[0];
  }
  return product;
}

extern __shared__ __align__(16) u8 shared[];

// While a slice is multiplied, the next is read, and a part of a later stage is copied. So the Tensor Cores have work
// even across the barrier.
INLINE void accumulate(Sums& sums, const Call& call, Work work, int first_step, int steps, int x, int y) {
  Stage* const stages = (Stage*)shared;
  const int first_k = first_step * TILE_K;
  Loader<TILE_X, X_K_MAJOR, PIECE_X> of_x(call.a.of(work.batch), call.a.ld, work.tile_x * TILE_X, call.m, first_k);
  Loader<TILE_Y, Y_K_MAJOR, PIECE_Y> of_y(call.b.of(work.batch), call.b.ld, work.tile_y * TILE_Y, call.n, first_k);
  const auto copy = [&](int stage, bool is_done, int part, int parts) {
    if (part == 0) of_x.stop_if(is_done), of_y.stop_if(is_done);
    of_x.copy(shared_address(&stages[stage].x), part, parts);
    of_y.copy(shared_address(&stages[stage].y), part, parts);
    if (part == parts - 1) commit_copies();
  };
  // The last step may be ragged. It is taken first, so that the loop need not look for the end of K.
  const int depth = call.k - first_k - (steps - 1) * TILE_K;
  of_x.copy_last(shared_address(&stages[0].x), steps - 1, depth);
  of_y.copy_last(shared_address(&stages[0].y), steps - 1, depth);
  commit_copies();
#pragma unroll 1
  for (int stage = 1; stage < STAGES - 1; ++stage) copy(stage, stage >= steps, 0, 1);
  wait_for_copies<STAGES - 2>();

  Fragments fragments[2];
  fragments[0].read(stages[0], x, y, 0);
#pragma unroll 1
  for (int current = 0, vacant = STAGES - 1; steps > 0; --steps) {
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) {
      if (slice < SLICES - 1) {
        copy(vacant, steps < STAGES, slice, SLICES - 1);
      } else {
        wait_for_copies<STAGES - 2>();
        vacant = current, current = current == STAGES - 1 ? 0 : current + 1;
      }
      fragments[(slice + 1) % 2].read(stages[current], x, y, (slice + 1) % SLICES);
      fragments[slice % 2].multiply(sums);
    }
  }
  wait_for_copies<0>();
}

// Where a tile's sums go: D = alpha sums + beta C, from the tile's corner on.
struct Target {
  Element* d;
  const Element* c;  // or null
  i64 ldd, ldc;
  int rows, columns;
  Value alpha, beta;

  static INLINE Target of(const Call& call, Work work) {
    const int x = work.tile_x * TILE_X, y = work.tile_y * TILE_Y;
    const Value beta = value_of(call.beta);
    return {call.d.of(work.batch) + y * call.d.ld + x, is_zero(beta) ? nullptr : call.c.of(work.batch) + y * call.c.ld + x,
            call.d.ld, call.c.ld, call.m - x, call.n - y, value_of(call.alpha), beta};
  }

  INLINE void prefetch_c() const {
    constexpr int LINE = 128 / sizeof(Element), PER_COLUMN = TILE_X / LINE + 1;
#pragma unroll 1
    for (int i = threadIdx.x; c && i < min(columns, TILE_Y) * PER_COLUMN; i += THREADS) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(c + i / PER_COLUMN * ldc + min(i % PER_COLUMN * LINE, rows - 1)));
    }
  }

  static constexpr int HEIGHT = 16 * ROWS, PITCH = HEIGHT + 2 / PARTS, EACH = HEIGHT / 4;

  // Calls visit(number, sum, row, column) for this lane's sums in a warp's buffer, whose corner is (x, y).
  template <class Visit> INLINE void for_each(const Value* buffer, int x, int y, Visit visit) const {
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      const u32 index = 32 * i + lane_index(), row = index % HEIGHT, column = index / HEIGHT;
      if (x + int(row) < rows && y + int(column) < columns) visit(i, buffer[column * PITCH + row], x + row, y + column);
    }
  }

  // Eight columns at a time pass through shared memory, so that a warp's accesses run along them.
  INLINE void store(const Sums& sums, int x, int y) const {
    Value* const buffer = (Value*)shared + warp_index() * 8 * PITCH;
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4 * ROWS * PARTS; ++i) {
        const int part = i % PARTS, at = i / PARTS % 4, row = i / PARTS / 4;
        Value& place = buffer[(lane_index() % 4 * 2 + at % 2) * PITCH + 16 * row + at / 2 * 8 + lane_index() / 4];
        place.parts[part] = sums[row][column][part][at];
      }
      __syncwarp();
      if (!c) {
        for_each(buffer, x, y + 8 * column, [&](int, Value sum, u32 i, u32 j) { d[j * ldd + i] = (alpha * sum).as<Input>(); });
        continue;
      }
      Element old[EACH];  // All the loads come before the first store, so that they are in flight together although C may be D.
      for_each(buffer, x, y + 8 * column, [&](int own, const Value&, u32 i, u32 j) { old[own] = c[j * ldc + i]; });
      for_each(buffer, x, y + 8 * column, [&](int own, Value sum, u32 i, u32 j) { d[j * ldd + i] = (alpha * sum + beta * old[own].as<f64>()).as<Input>(); });
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) KERNEL_NAME(const __grid_constant__ Call call) {
  const int x = warp_index() % WARPS_X * 16 * ROWS, y = warp_index() / WARPS_X * 8 * COLUMNS;
  const int sharer = blockIdx.x - call.whole_tiles, span = call.span.value;
  const auto start = call.span.divide(max(sharer, 0) * call.share.value);
  int tile = sharer < 0 ? blockIdx.x : call.whole_tiles + start.quotient, first_step = start.remainder;
  wait_for_earlier_kernels();

#pragma unroll 1
  for (int left = sharer < 0 ? span : call.share.value; left > 0 && tile < call.schedule.items; ++tile) {
    const Work work = call.schedule.locate(tile);
    const int steps = min(left, call.schedule.steps - first_step);
    left -= span - first_step;
    Sums sums = {};
    if (sharer < 0) Target::of(call, work).prefetch_c();
    // As in BLAS, alpha = 0 reads neither A nor B.
    if (steps > 0 && !is_zero(value_of(call.alpha))) accumulate(sums, call, work, first_step, steps, x, y);
    if (left <= 0) let_next_kernel_start();
    Target target = Target::of(call, work);
    if (sharer >= 0) {
      target.d = call.partials + i64(sharer + tile - call.whole_tiles) * (TILE_X * TILE_Y);
      target.c = nullptr, target.ldd = TILE_X, target.alpha = {1};
    }
    target.store(sums, x, y);
    __syncthreads();
    first_step = 0;
  }
}

// Makes D of the shared tiles. A block is some elements of one tile, by the threads that share an element. The order
// of the additions depends only on the launch's shape.
extern "C" __global__ void __launch_bounds__(256) sum_shares(const __grid_constant__ Call call) {
  constexpr int AREA = TILE_X * TILE_Y, EACH = 2;
  __shared__ Value subtotals[EACH][256];
  const u32 start = blockIdx.x * EACH * blockDim.x, tile = start / AREA, element = start % AREA + threadIdx.x;
  const int first = call.share.divide(tile * call.span.value).quotient;
  const int last = call.share.divide((tile + 1) * call.span.value - 1).quotient;
  const Work work = call.schedule.locate(call.whole_tiles + tile);
  let_next_kernel_start();
  wait_for_earlier_kernels();

  const Target target = Target::of(call, work);
  const auto is_inside = [&](u32 at) { return int(at % TILE_X) < target.rows && int(at / TILE_X) < target.columns; };
  Value totals[EACH] = {};
#pragma unroll 4
  for (int sharer = first + threadIdx.y; sharer <= last; sharer += blockDim.y) {
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      const u32 at = element + i * blockDim.x;
      totals[i] = totals[i] + (is_inside(at) ? call.partials[i64(sharer + tile) * AREA + at] : Element{}).as<f64>();
    }
  }
#pragma unroll
  for (int i = 0; i < EACH; ++i) subtotals[i][threadIdx.y * blockDim.x + threadIdx.x] = totals[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const u32 at = element + i * blockDim.x, row = at % TILE_X, column = at / TILE_X;
    if (threadIdx.y > 0 || !is_inside(at)) continue;
#pragma unroll 2
    for (int way = 1; way < blockDim.y; ++way) totals[i] = totals[i] + subtotals[i][way * blockDim.x + threadIdx.x];
    Value value = target.alpha * totals[i];
    if (target.c) value = value + target.beta * target.c[column * target.ldc + row].as<f64>();
    target.d[column * target.ldd + row] = value.as<Input>();
  }
}
