// FP8's block scales: each stage, of 128 values of K, has a factor for each X_BLOCK of x and each Y_BLOCK of y. They come
// through the ring with their stage, since a consumer that loaded them itself would wait for them in every step.

constexpr int SCALE_ARRIVALS = X_BLOCK ? 2 : 0;  // of load_scales, at a stage's barrier `full`

// A tile lies within one block along x. Along y it has up to three spans, each of which lies within one block.
constexpr int Y_SPAN = Y_BLOCK <= 1 || Y_BLOCK % TILE_Y == 0 ? TILE_Y : TILE_Y % Y_BLOCK ? 64 : Y_BLOCK;
constexpr int Y_SPANS = TILE_Y / Y_SPAN;

// A stage's scales of x or y. Those of whole blocks follow the barriers, and those of single values the last stage.
template <bool IS_X> INLINE f32* scales_of(int stage, int stages) {
  constexpr int VALUES_X = X_BLOCK == 1 ? TILE_X : 0, VALUES_Y = Y_BLOCK == 1 ? TILE_Y : 0;
  static_assert(Y_SPANS <= 3 && (!X_BLOCK || 16 * (MOST_STAGES + 1 + 227 * 1024 / STAGE_BYTES) <= STAGING_OFFSET));
  if constexpr ((IS_X ? X_BLOCK : Y_BLOCK) > 1) return (f32*)(shared + 16 * (MOST_STAGES + 1 + stage)) + 3 * IS_X;
  else return (f32*)(shared + STAGES_OFFSET + stages * STAGE_BYTES) + stage * (VALUES_Y + VALUES_X) + VALUES_Y * IS_X;
}

// The copies of a tile's scales along x or y. TMA takes those of single values at once if they are aligned and adjacent,
// as PyTorch has them. Otherwise each lane copies single ones. What lies outside the matrix gets none.
template <bool IS_X> class ScaleCopier {
  static constexpr int BLOCK = IS_X ? X_BLOCK : Y_BLOCK, TILE = IS_X ? TILE_X : TILE_Y;
  static constexpr int SPAN = BLOCK == 1 ? 1 : IS_X ? TILE_X : Y_SPAN;

 public:
  // `k` is the first step along K, and `gap` the distance from one step to the next.
  INLINE ScaleCopier(const BlockScales& scales, int start, int extent, int k, int gap)
      : count(ceil_div(max(min(extent - start, TILE), 0), SPAN)), step(scales.step), to_next(gap * scales.k_step),
        is_bulk(BLOCK == 1 && step == 1 && count > 0 && (u64(scales.first) / 4 | scales.k_step | count) % 4 == 0),
        from(scales.first + (start + (is_bulk ? 0 : SPAN * lane_index())) / max(BLOCK, 1) * step + k * scales.k_step) {}

  INLINE void copy_next(f32* to, Barrier full) {
    if (!is_bulk) {
#pragma unroll
      for (int first = 0; first < TILE / SPAN; first += 32) {
        copy_word(shared_address(to + first + lane_index()), from + first * step, first + lane_index() < count);
      }
      full.expect_words(lane_index() < count);
      __syncwarp();
      if (elect_one_lane()) full.arrive();
    } else if (elect_one_lane()) {
      full.arrive_and_expect(4 * count);
      copy_bytes(shared_address(to), from, 4 * count, full);
    }
    from += to_next;
  }

 private:
  const int count;
  const i64 step, to_next;
  const bool is_bulk;
  const f32* from;
};

// One warp runs this for x, and one for y. It takes the steps in the order of Loader::fill_ring.
template <bool IS_X> INLINE void load_scales(const Arguments& arguments) {
  const ClusterRank rank(arguments);
  const int extent = IS_X ? arguments.result.extent_x : arguments.result.extent_y;
  Ring ring;
  wait_for_earlier_kernels();

  int gap = arguments.schedule.step_gap;
  for (int item = cluster_index(); item < rank.items(arguments); item += cluster_count(), gap *= rank.turn()) {
    const Work work = rank.work(arguments, item);
    const int start = IS_X ? first_x(work) : work.tile_y * TILE_Y, k = work.first_step - min(gap, 0) * (work.steps - 1);
    ScaleCopier<IS_X> copier(IS_X ? arguments.scales_x : arguments.scales_y, start, extent, k, gap);
#pragma unroll 1
    for (int left = work.steps; left > 0; --left, ring.advance(arguments.stages)) {
      ring.empty().wait(ring.parity ^ 1);
      copier.copy_next(scales_of<IS_X>(ring.stage, arguments.stages), ring.full());
    }
  }
  wait_for_words();
}

// The scales of a lane's sums in one stage. `warp` is 0 for the first consumer warp.
class StageFactors {
  static constexpr int ALONG_Y = Y_BLOCK == 1 ? COLUMNS : Y_SPANS;

 public:
  INLINE StageFactors(int stage, int stages, int warp) {
    if constexpr (X_BLOCK) {
      const f32 *const of_x = scales_of<true>(stage, stages), *const of_y = scales_of<false>(stage, stages);
#pragma unroll
      for (int i = 0; i < 2; ++i) x[i] = of_x[X_BLOCK == 1 ? 16 * warp + Patch::lane_x() + 8 * i : 0];
#pragma unroll
      for (int i = 0; i < ALONG_Y; ++i) {
        y[i] = Y_BLOCK == 1 ? *(const float2*)(of_y + 8 * i + Patch::lane_y()) : float2{of_y[i], of_y[i]};
      }
    }
  }

  // Zero, though the compiler cannot tell: whatever uses it has to wait until every factor is in its register.
  INLINE u32 zero_once_loaded(int stages) const {
    u32 bits = 0;
    if constexpr (X_BLOCK) {
      bits = __float_as_uint(x[0]) | __float_as_uint(x[1]);
#pragma unroll
      for (int i = 0; i < ALONG_Y; ++i) bits |= __float_as_uint(y[i].x) | __float_as_uint(y[i].y);
    }
    return bits & stages / (2 * MOST_STAGES);
  }

  // Of element `i` of the lane's patch in `column`.
  INLINE f32 at(int column, int i) const {
    if constexpr (X_BLOCK == 0) return 1;
    const float2& pair = y[column * ALONG_Y / COLUMNS];
    return x[i / 2] * (i % 2 ? pair.y : pair.x);
  }

 private:
  f32 x[2];
  float2 y[ALONG_Y];
};
