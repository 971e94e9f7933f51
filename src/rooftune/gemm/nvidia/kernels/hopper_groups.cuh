// Grouped GEMMs, whose sizes only the GPU knows. Whole warps call these functions, and all lanes get the same answer.

struct Groups {
  const int* ends;  // of each group along the grouped index
  u32* tickets;     // counts the items that hopper_items.cuh has handed out
  int count, total;
  Divisor tile_x;  // the rows of a whole cluster's tile
  int tiles_y;

  // Tiles are visited in bands of this many along x, so that blocks that run together share their inputs in L2.
  static constexpr int BAND = 16;

  struct Range { int start, end; };

  // Whatever the array holds, a range lies inside the matrices. An epilogue program also runs on the rows past the last
  // end, which so are one more group, with no steps.
  INLINE Range range(int group) const {
    if (group >= count + FUSED) return {};
    const int start = group ? min(max(ends[group - 1], 0), total) : 0;
    return {start, FUSED && group == count ? total : min(max(ends[group], start), total)};
  }

  INLINE int tiles_x(Range range) const { return tile_x.divide(range.end - range.start + tile_x.value - 1).quotient; }

  // The rest is for a grouped N: each group has as many items as its rows need.

  INLINE int items() const {
    int tiles = 0;
#pragma unroll 1
    for (int group = lane_index(); group < count + FUSED; group += 32) tiles += tiles_x(range(group));
    return __reduce_add_sync(~0u, tiles) * tiles_y;
  }

  INLINE int items_past_the_end() const { return tiles_x(range(count)) * tiles_y; }

  // Each lane looks at one of 32 groups, and a prefix sum tells which has the item.
  INLINE Work locate(int item, int steps) const {
#pragma unroll 1
    for (int first = 0;; first += 32) {
      const Range own = range(first + lane_index());
      int through = tiles_x(own) * tiles_y;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const int before = __shfl_up_sync(~0u, through, distance);
        if (lane_index() >= distance) through += before;
      }
      if (const u32 later = __ballot_sync(~0u, item < through)) {
        const int lane = __ffs(later) - 1;
        const Range found = {__shfl_sync(~0u, own.start, lane), __shfl_sync(~0u, own.end, lane)};
        const u32 tiles = tiles_x(found), index = item - __shfl_sync(~0u, through, lane) + tiles * tiles_y;
        const u32 band = index / (BAND * tiles_y), in_band = index - band * BAND * tiles_y;
        const u32 height = min(tiles - band * BAND, u32(BAND)), y = in_band / height;
        if (FUSED && first + lane == count) steps = 0;
        return {int(band * BAND + in_band - y * height), int(y), first + lane, 0, 0, steps, found.start, found.end};
      }
      item -= __shfl_sync(~0u, through, 31);
    }
  }

  // These two are for a grouped K. The steps end where the group does, so the first may begin before it. An empty
  // group has one such step, which makes its sums zero.
  INLINE void limit_k(Work& work) const {
    const Range own = range(work.batch);
    work.start = own.start, work.end = own.end;
    work.first_step = 0, work.steps = max(1, ceil_div(own.end - own.start, TILE_K));
  }

  // The tensor maps have a "matrix" of TILE_K lines that starts at every k. Lines before that start arrive as zeros,
  // which keeps the previous group's values, and its NaNs, out of the first step.
  static INLINE void slide_window(const Work& work, int& k, int& matrix) {
    k += work.end - work.steps * TILE_K;
    matrix = max(k, work.start);
    k -= matrix;
  }
};

INLINE int first_x(const Work& work) { return work.tile_x * TILE_X + (GROUPING == Grouping::n ? work.start : 0); }
