// The pipeline of multistage.cuh, on the numbers of real.cuh or complex.cuh. x is M and y is N.
//
// Further parameters:
//   BY_POINTER                        each operand is a table of its matrices' addresses
//   A_K_CONTIGUOUS, B_K_CONTIGUOUS    in global memory. A tile may hold the transpose.

#include "matrices.cuh"

struct Call {
  Value alpha, beta;
  Matrices<const Element> a, b;
  Matrices<const Stored> c;
  Matrices<Stored> d;
  Value* partials;  // if not null, K is split: sums go here, by slice, batch, column and row
  Schedule schedule;
  int m, n, k, batches;
};

template <bool K_CONTIGUOUS> INLINE Corner<Element> corner_at(const Element* matrix, i64 ld, int line, int lines, int k, int depth) {
  return {matrix + (K_CONTIGUOUS ? line * ld + k : k * ld + line), ld, lines - line, depth - k};
}

// Calls visit(value, element) for each of a lane's values in a row of patches that lies inside the matrix.
INLINE void for_each(Value (&values)[4 * COLUMNS], auto* matrix, i64 ld, int x, int y, const Call& call, auto visit) {
  x += Patch::lane_x(), y += Patch::lane_y();
  matrix += y * ld + x;
#pragma unroll
  for (int i = 0; i < 4 * COLUMNS; ++i) {
    const int down = i / 2 % 2 * ROW_GAP, across = i / 4 * 8 + i % 2;
    if (down < call.m - x && across < call.n - y) visit(values[i], matrix[across * ld + down]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL_NAME(const __grid_constant__ Call call) {
  extern __shared__ Stage stages[];
  const Work work = call.schedule.locate(blockIdx.x);
  const int tile_x = work.tile_x * TILE_X, tile_y = work.tile_y * TILE_Y;
  const int x = warp_index() % WARPS_X * 16 * ROWS, y = warp_index() / WARPS_X * 8 * COLUMNS;
  const int steps = is_zero(call.alpha) ? 0 : work.steps;  // As in BLAS, alpha = 0 reads neither A nor B.
  const bool reads_c = !is_zero(call.beta);
  Accumulator sums;
  wait_for_earlier_kernels();
  const Element *a = steps ? call.a.of(work.batch) : nullptr, *b = steps ? call.b.of(work.batch) : nullptr;
  const Stored* c = reads_c ? call.c.of(work.batch) : nullptr;
  Stored* d = call.d.of(work.batch);

#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {
    wait_for_copies<STAGES - 2>();  // This step's stage has arrived, and no warp still reads the one that is loaded next.
    if (const u32 ahead = step + STAGES - 1; ahead < steps) {
      const int k = (work.first_step + ahead * call.schedule.step_gap) * TILE_K;
      load<A_K_CONTIGUOUS>(stages[ahead % STAGES].x, corner_at<A_K_CONTIGUOUS>(a, call.a.ld, tile_x, call.m, k, call.k));
      load<B_K_CONTIGUOUS>(stages[ahead % STAGES].y, corner_at<B_K_CONTIGUOUS>(b, call.b.ld, tile_y, call.n, k, call.k));
    }
    commit_copies();
    if (step >= 0) sums.add(stages[u32(step) % STAGES], x, y);
  }
  let_next_kernel_start();

#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int top = tile_x + x + 16 * row, left = tile_y + y;
    Value values[4 * COLUMNS];
#pragma unroll
    for (int i = 0; i < 4 * COLUMNS; ++i) values[i] = sums.at(row, i / 4, i % 4);
    if (call.partials) {
      Value* partials = call.partials + (i64(work.slice) * call.batches + work.batch) * call.n * call.m;
      for_each(values, partials, call.m, top, left, call, [](Value value, Value& partial) { partial = value; });
      continue;
    }
#pragma unroll
    for (Value& value : values) value = call.alpha * value;
    // All the loads come before the first store, so that they are in flight together although C may be D.
    if (reads_c) for_each(values, c, call.c.ld, top, left, call, [&](Value& value, Stored old) { value = value + call.beta * value_of(old); });
    for_each(values, d, call.d.ld, top, left, call, [](Value value, Stored& element) { element = stored_of(value); });
  }
}

// Makes D from the partial sums. A block is some elements, by the threads that share one, in an order that depends
// only on the launch's shape.
extern "C" __global__ void __launch_bounds__(256) sum_slices(const __grid_constant__ Call call) {
  __shared__ Value subtotals[256];
  const u32 outputs = call.m * call.n * call.batches, element = blockIdx.x * blockDim.x + threadIdx.x;
  const int slices = element < outputs ? call.schedule.slices.value : 0;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  Value total = {};
#pragma unroll 8
  for (int slice = threadIdx.y; slice < slices; slice += blockDim.y) total = total + call.partials[i64(slice) * outputs + element];
  subtotals[threadIdx.y * blockDim.x + threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || element >= outputs) return;
  for (int way = 1; way < blockDim.y; ++way) total = total + subtotals[way * blockDim.x + threadIdx.x];
  const u32 row = element % call.m, column = element / call.m % call.n, batch = element / call.m / call.n;
  total = call.alpha * total;
  if (!is_zero(call.beta)) total = total + call.beta * value_of(call.c.of(batch)[column * call.c.ld + row]);
  call.d.of(batch)[column * call.d.ld + row] = stored_of(total);
}
