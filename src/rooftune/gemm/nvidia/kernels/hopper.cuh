// GEMM for sm_90a. One producer warpgroup keeps a ring of stages full with TMA, and CONSUMERS warpgroups multiply
// them with wgmma, 64 rows of x each. The grid is persistent: a cluster takes one item of work after another.
//
// Parameters: those of hopper_ring.cuh, and RESIDENT_BLOCKS, the blocks whose registers must fit on one SM.

#include "hopper_ring.cuh"
#include "hopper_chunks.cuh"
#include "hopper_output.cuh"
#include "hopper_consumer.cuh"
#include "hopper_promoter.cuh"
#include "hopper_promoted_output.cuh"
#include "hopper_promoted_consumer.cuh"

extern "C" __global__ void __launch_bounds__(128 + 128 * CONSUMERS, RESIDENT_BLOCKS)
KERNEL_NAME(const __grid_constant__ Arguments arguments) {
  // Two consumers start with 168 registers a thread, and three with 128. Wide tiles also need the producer's registers.
  constexpr bool MOVE_REGISTERS = CONSUMERS == 3 || (CONSUMERS == 2 && TILE_Y > (PROMOTE ? 64 : 128));
  if (has_no_item(arguments)) return;
  const int warp = warp_index();
  if (warp < 4) {
    if (elect_one_lane()) prefetch_map(warp % 2 ? arguments.map_y : arguments.map_x);
    if constexpr (MOVE_REGISTERS) give_up_registers<CONSUMERS == 3 ? 32 : 40>();
    produce(arguments, warp);
    if constexpr (CLUSTER_SUM && !OWN_INBOX) sync_cluster();  // This matches the call in store_unstaged().
  } else {
    const ClusterRank rank(arguments);
    set_up_barriers(arguments, rank, warp - 4, [&] {
      if constexpr (CLUSTER_SUM) cluster_sum(arguments, rank).set_up();
    });
    rank.synchronize();
    if constexpr (MOVE_REGISTERS) take_registers<CONSUMERS == 3 ? 160 : 232>();
    if (arguments.start_next_early) let_next_kernel_start();
    if constexpr (PROMOTE) consume_promoted<COLUMNS / PIECES>(arguments, rank, warp - 4);
    else consume(arguments, rank, warp - 4);
  }
}
