// GEMM with an epilogue program, for sm_90a. Its producer and consumers are those of hopper.cuh, but a consumer only
// rounds its finished tile into shared memory, and starts on the next one. FINISHERS further warpgroups run the
// program from there, so that neither its arithmetic nor its loads and stores make the Tensor Cores wait.
//
// Parameters, beside those of hopper_ring.cuh and program.cuh. SWAP is true, so x is a row and y a column.
//   FINISHERS                                 warpgroups
//   CONSUMER_REGISTERS, FINISHER_REGISTERS    for each thread
//   START_REGISTERS                           what each thread has at the launch

#include "hopper_ring.cuh"
#include "program.cuh"
#include "program_steps.cuh"
#include "fused_finisher.cuh"

struct FusedArguments {
  Arguments gemm;
  Arrays arrays;
};

INLINE void hand_over(const Patch (&sums)[COLUMNS], int warp) {
  const int row = 16 * warp + lane_index() % 16;
  const u32 first = shared_address(HandedTile::at(row, lane_index() / 16 * 8));
  const auto pair = [&](int column, int half) { return narrow_pair<Output>(sums[column].at[2 * half], sums[column].at[2 * half + 1]); };
#pragma unroll
  for (int column = 0; column < COLUMNS; column += 2) {
    store_matrices<false>(first + 16 * column, pair(column, 0), pair(column, 1), pair(column + 1, 0), pair(column + 1, 1));
  }
  __syncwarp();
  if (lane_index() == 0) HandedTile::filled().arrive();
}

// A tile's bias, spread over the lanes of a warp. It is loaded before the tile's steps, so that no consumer waits for it.
class Bias {
 public:
  static INLINE bool is_in_pairs(const Result& result) { return (u64(result.c) / 2 | result.extent_y) % 2 == 0; }

  INLINE Bias(const Result& result, int left) {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      const int y = left + 64 * i + 2 * lane_index();
      pairs[i] = HAS_BIAS && is_in_pairs(result) && y < result.extent_y ? *(const u32*)(result.c + y) : 0;
    }
  }

  INLINE void add_to(Patch (&sums)[COLUMNS]) const {
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      const u32 bits = __shfl_sync(~0u, pairs[column / 8], column % 8 * 4 + lane_index() % 4);
      const Pair pair = reinterpret_cast<const Pair&>(bits);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[column].at[i] += widen(i % 2 ? pair.second : pair.first);
    }
  }

 private:
  static constexpr int WORDS = ceil_div(TILE_Y, 64);
  u32 pairs[WORDS];
};

INLINE void consume(const Arguments& arguments, ClusterRank rank, int warp) {
  Patch sums[COLUMNS] = {};
  Multiplier multiplier(rank, arguments.stages, warp);
  const int steps = arguments.schedule.steps;  // K is never split.
  const bool leads = MAY_LEAD && steps > max(arguments.stages, MOST_LEAD);
  const int pause = leads && warp >= 4 ? steps - 1 : -1;
  const int items_with_steps = rank.items(arguments) - (GROUPING == Grouping::n ? arguments.groups.items_past_the_end() : 0);
  wait_for_earlier_kernels();

  for (int item = cluster_index(), parity = 0; item < rank.items(arguments); item += cluster_count(), parity ^= 1) {
    const bool has_steps = GROUPING == Grouping::none || item < items_with_steps;
    const Bias bias(arguments.result, HAS_BIAS ? rank.work(arguments, item).tile_y * TILE_Y : 0);
#pragma unroll 1
    for (int step = 0; has_steps && step < steps; ++step) {
      if constexpr (MAY_LEAD) wait_for_first_consumer(step == pause);
      multiplier.step(sums, step == 0);
    }
    if (has_steps && leads && warp < 4) let_second_consumer_go();
    multiplier.finish(sums, has_steps);
    if (!has_steps) {
#pragma unroll
      for (int column = 0; column < COLUMNS; ++column) sums[column] = {};
    }
    if (HAS_BIAS && Bias::is_in_pairs(arguments.result)) {
      bias.add_to(sums);
    } else if (HAS_BIAS) {
      const Work work = rank.work(arguments, item);
      arguments.result.add_c(sums, {first_x(work) + 16 * warp, work.tile_y * TILE_Y});
    }
    HandedTile::drained().wait(parity ^ 1);
    hand_over(sums, warp);
  }
}

template <int COUNT> INLINE void set_registers() {
  if constexpr (COUNT > START_REGISTERS) take_registers<COUNT>();
  else if constexpr (COUNT < START_REGISTERS) give_up_registers<COUNT>();
}

extern "C" __global__ void __launch_bounds__(128 * (1 + CONSUMERS + FINISHERS), 1)
KERNEL_NAME(const __grid_constant__ FusedArguments fused) {
  const Arguments& arguments = fused.gemm;
  if (has_no_item(arguments)) return;
  const int warp = warp_index();
  if (warp < 4) {
    if (elect_one_lane()) prefetch_map(warp % 2 == 0 ? arguments.map_x : warp == 1 ? arguments.map_y : arguments.map_d);
    give_up_registers<40>();
    produce(arguments, warp);
  } else if (warp < 4 + 4 * CONSUMERS) {
    const ClusterRank rank(arguments);
    set_up_barriers(arguments, rank, warp - 4, [] {
      HandedTile::filled().init(4 * CONSUMERS);
      HandedTile::drained().init(4 * FINISHERS);
    });
    rank.synchronize();
    set_registers<CONSUMER_REGISTERS>();
    if (arguments.start_next_early) let_next_kernel_start();
    consume(arguments, rank, warp - 4);
  } else {
    const ClusterRank rank(arguments);
    rank.synchronize();
    set_registers<FINISHER_REGISTERS>();
    finish_tiles(arguments, fused.arrays, rank, warp - 4 - 4 * CONSUMERS);
  }
}
