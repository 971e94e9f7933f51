// The MMAs of the Hopper kernels. `warp` is 0 for the first consumer warp.

// With X_IN_REGISTERS, a lane's part of x for one MMA: rows g and g + 8 of its warp's 16, at k = t and t + 4.
class Fragments {
 public:
  INLINE explicit Fragments(int warp) : starts_high(lane_index() >= 16) {
    const int x = warp % 2 * 16 + lane_index() / 4, k = lane_index() % 4 + 4 * starts_high;
    first = warp / 2 * LayerX::STRIP_BYTES + k * 128 + (x / 4 ^ k) * 16 + x % 4 * 4;
  }

  INLINE uint4 load(int stage, int start) const {
    constexpr int OTHER_ROW = 2 * 16, OTHER_K = 4 * 128 + 4 * 16;  // the bits that differ, after the swizzle
    const int own = stage * STAGE_BYTES + first;
    const auto at = [&](int bits) { return *(const u32*)(shared + STAGES_OFFSET + start + (own ^ bits)); };
    const u32 a = at(0), b = at(OTHER_ROW), c = at(OTHER_K), d = at(OTHER_K ^ OTHER_ROW);
    return starts_high ? uint4{c, d, a, b} : uint4{a, b, c, d};
  }

 private:
  const bool starts_high;  // Half of the lanes begin at t + 4, which avoids bank conflicts.
  int first;
};

// One consumer warp's place in the ring of stages.
class StageReader {
 protected:
  INLINE StageReader(ClusterRank rank, int stages, int warp)
      : stages(stages), warp(warp), x(LayerX::descriptor(Ring{}.data() + warp / 4 * 64 * 128)),
        y(LayerY::descriptor(Ring{}.data() + LayerX::BYTES)), tells(lane_index() < rank.multicast_size),
        first_empty(in_block(Ring{}.empty().address, rank.first_of_group + (tells ? lane_index() : 0))) {}

  template <class Layout> static INLINE int start_of(int mma) {
    return mma / 4 * LAYER_BYTES + mma % 4 * Layout::MMA_BYTES;
  }

  Ring ring;
  const int stages, warp;
  const u32 x, y;
  const bool tells;  // One lane signals each block of the multicast group.
  const u32 first_empty;
};

// Keeps a tile's sums in the Tensor Cores from its first step to its last.
class Multiplier : StageReader {
 public:
  INLINE Multiplier(ClusterRank rank, int stages, int warp) : StageReader(rank, stages, warp), fragments(warp) {}

  // Starts the next stage's MMAs, which run asynchronously, and releases the previous stage to the producer.
  INLINE void step(Patch (&sums)[COLUMNS], bool is_first) {
    const u32 offset = ring.stage * (STAGE_BYTES / 16);
    ring.full().wait(ring.parity);
    // Registers are busy until their MMAs end, so one pair is loaded while the previous pair is multiplied.
    constexpr int GROUP = X_IN_REGISTERS ? 2 : 4 * LAYERS;
#pragma unroll
    for (int first = 0; first < 4 * LAYERS; first += GROUP) {
      uint4 loaded[GROUP];
      if constexpr (X_IN_REGISTERS) {
#pragma unroll
        for (int i = 0; i < GROUP; ++i) loaded[i] = fragments.load(ring.stage, start_of<LayerX>(first + i));
      }
      begin_mmas();
#pragma unroll
      for (int i = first; i < first + GROUP; ++i) {
        const u32 part_y = y + offset + start_of<LayerY>(i) / 16;
        if constexpr (X_IN_REGISTERS) multiply(sums, loaded[i - first], part_y, !is_first || i > 0);
        else multiply(sums, x + offset + start_of<LayerX>(i) / 16, part_y, !is_first || i > 0);
      }
      commit_mmas();
      wait_for_mmas<1>();
      if (first == 0) release(!is_first);
    }
    in_use = first_empty + 16 * ring.stage;
    ring.advance(stages);
  }

  INLINE void finish(Patch (&sums)[COLUMNS], bool has_stage) const {
    wait_for_mmas<0>();
    pin(sums);
    release(has_stage);
  }

 private:
  const Fragments fragments;
  u32 in_use = 0;

  INLINE void release(bool has_stage) const { arrive_in_cluster(in_use, tells && has_stage); }
};

// Initializing a barrier takes about 50 clocks, so all consumer warps share the work. One lane calls `others`.
INLINE void set_up_barriers(const Arguments& arguments, ClusterRank rank, int warp, auto others) {
  if (elect_one_lane()) {
#pragma unroll 1
    for (int stage = warp; stage < arguments.stages; stage += 4 * CONSUMERS) {
      Ring{stage}.full().init(2 + SCALE_ARRIVALS);
      Ring{stage}.empty().init(4 * CONSUMERS * rank.multicast_size);
    }
    if (warp == 4 * CONSUMERS - 1) others();
    if (HANDED_OUT && warp == 4 * CONSUMERS - 1) Items::set_up();
  }
  publish_barriers();
}

// The first consumer does its last few steps of a tile alone, and runs its epilogue while the second catches up. That
// helps where one warpgroup alone can keep the Tensor Cores busy.
constexpr bool MAY_LEAD = CONSUMERS == 2 && TILE_Y >= 112 && !CLUSTER_SUM;
constexpr int MOST_LEAD = 3;
