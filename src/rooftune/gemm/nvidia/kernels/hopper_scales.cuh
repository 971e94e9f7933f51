// FP8's block scales: each stage, of 128 values of K, has a factor for each X_BLOCK of x and each Y_BLOCK of y. A tile
// lies within one block, or has a scale for each of its values. The scales come through the ring with their stage, since
// a consumer that loaded them itself would wait for them in every step.

constexpr int SCALES_X = X_BLOCK == 1 ? TILE_X : 1, SCALES_Y = Y_BLOCK == 1 ? TILE_Y : 1;
constexpr int SCALE_ARRIVALS = X_BLOCK ? 32 + 1 : 0;  // of load_scales, at a stage's barrier `full`

// A stage's scales, those of y first. They lie behind the last stage.
INLINE f32* scales_of(int stage, int stages) {
  return (f32*)(shared + STAGES_OFFSET + stages * STAGE_BYTES) + stage * ceil_div(SCALES_Y + SCALES_X, 2) * 2;
}

// A lane's share of the copies of one operand's scales.
template <int COUNT, int BLOCK> class ScaleCopier {
  static constexpr int TURNS = ceil_div(COUNT, 32);

 public:
  // `k` is the first step along K, and `gap` the distance from one step to the next.
  INLINE ScaleCopier(const BlockScales& scales, int start, int extent, int k, int gap) : to_next(gap * scales.k_step) {
#pragma unroll
    for (int i = 0; i < TURNS; ++i) {
      const int block = min(start + 32 * i + lane_index(), extent - 1) / max(BLOCK, 1);
      from[i] = scales.first + block * scales.step + k * scales.k_step;
    }
  }

  INLINE void copy_next(f32* to) {
#pragma unroll
    for (int i = 0; i < TURNS; ++i) {
      if (32 * i + lane_index() < COUNT) copy_word(shared_address(to + 32 * i + lane_index()), from[i]);
      from[i] += to_next;
    }
  }

 private:
  const f32* from[TURNS];
  const i64 to_next;
};

// One warp runs this. It takes the steps in the order of Loader::fill_ring.
INLINE void load_scales(const Arguments& arguments) {
  const ClusterRank rank(arguments);
  const Result& result = arguments.result;
  Ring ring;
  wait_for_earlier_kernels();

  int gap = arguments.schedule.step_gap;
  for (int item = cluster_index(); item < rank.items(arguments); item += cluster_count(), gap *= rank.turn()) {
    const Work work = rank.work(arguments, item);
    const int k = work.first_step - min(gap, 0) * (work.steps - 1);
    ScaleCopier<SCALES_X, X_BLOCK> x(arguments.scales_x, first_x(work), result.extent_x, k, gap);
    ScaleCopier<SCALES_Y, Y_BLOCK> y(arguments.scales_y, work.tile_y * TILE_Y, result.extent_y, k, gap);
#pragma unroll 1
    for (int left = work.steps; left > 0; --left, ring.advance(arguments.stages)) {
      f32* const scales = scales_of(ring.stage, arguments.stages);
      ring.empty().wait(ring.parity ^ 1);
      y.copy_next(scales);
      x.copy_next(scales + SCALES_Y);
      ring.full().arrive_after_words();
      if (elect_one_lane()) ring.full().arrive();  // That arrival orders only the copies, and not the wait above.
    }
  }
  wait_for_words();
}

// The scales of a lane's sums in one stage. `warp` is 0 for the first consumer warp.
class StageFactors {
  static constexpr int ALONG_Y = Y_BLOCK == 1 ? COLUMNS : 1;

 public:
  INLINE StageFactors(const f32* scales, int warp) {
    if constexpr (X_BLOCK) {
      const f32* const of_x = scales + SCALES_Y + (X_BLOCK == 1 ? 16 * warp + Patch::lane_x() : 0);
      x[0] = of_x[0], x[1] = of_x[X_BLOCK == 1 ? 8 : 0];
#pragma unroll
      for (int i = 0; i < ALONG_Y; ++i) {
        y[i] = Y_BLOCK == 1 ? *(const float2*)(scales + 8 * i + Patch::lane_y()) : float2{*scales, *scales};
      }
    }
  }

  INLINE void add(Patch (&sums)[COLUMNS], const Patch (&part)[COLUMNS]) const {
#pragma unroll
    for (int i = 0; i < 4 * COLUMNS; ++i) {
      const Sum value = part[i / 4].at[i % 4];
      const float2& pair = y[i / 4 % ALONG_Y];
      if constexpr (X_BLOCK == 0) sums[i / 4].at[i % 4] += value;
      else sums[i / 4].at[i % 4] += value * (x[i / 2 % 2] * (i % 2 ? pair.y : pair.x));
    }
  }

 private:
  f32 x[2];
  float2 y[ALONG_Y];
};
