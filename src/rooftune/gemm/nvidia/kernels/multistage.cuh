// GEMM for sm_80 and later. All warps fill a ring of stages with cp.async, and multiply them with mma.sync, or for
// true f32 with plain fused multiply-adds. The grid has a block for each item of work.

#include "multistage_tiles.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL_NAME(const __grid_constant__ Arguments arguments) {
  extern __shared__ Stage stages[];
  const Result& result = arguments.result;
  const Work work = arguments.schedule.locate(blockIdx.x);
  const int tile_x = work.tile_x * TILE_X, tile_y = work.tile_y * TILE_Y;
  const int x = warp_index() % WARPS_X * 16 * ROWS, y = warp_index() / WARPS_X * 8 * COLUMNS;
  Sums sums = {};
  wait_for_earlier_kernels();

  // Loads run STAGES - 1 steps ahead. Every turn commits a group, even an empty one, so that the count stays regular.
#pragma unroll 1
  for (int step = 1 - STAGES; step < work.steps; ++step) {
    wait_for_copies<STAGES - 2>();  // This step's stage has arrived, and no warp still reads the one that is loaded next.
    if (const u32 ahead = step + STAGES - 1; ahead < work.steps) {
      const int k = (work.first_step + ahead * arguments.schedule.step_gap) * TILE_K;
      stages[ahead % STAGES].x.load(arguments.x, work.batch, tile_x, result.extent_x, k, arguments.k);
      stages[ahead % STAGES].y.load(arguments.y, work.batch, tile_y, result.extent_y, k, arguments.k);
    }
    commit_copies();
    if (step < 0) continue;
#pragma unroll
    for (int k = 0; k < TILE_K; k += DEPTH) multiply<Input>(sums, stages[u32(step) % STAGES], x, y, k);
  }
  let_next_kernel_start();

#pragma unroll
  for (int row = 0; row < ROWS; ++row) result.store(sums[row], {tile_x + x + 16 * row, tile_y + y, work.batch, work.slice});
}
