// The buffers in shared memory through which a consumer stores 16-bit outputs, in chunks of 64 x 64. Where the tile's
// width is no multiple of 64, the last chunk overlaps the one before and repeats its values.

class ChunkBuffers {
 public:
  static constexpr int CHUNKS = ceil_div(TILE_Y, 64);
  static constexpr int CHUNK_BYTES = 64 * 128;
  static constexpr int BUFFERS = STAGED_EPILOGUE ? STAGING_BYTES / (CONSUMERS * CHUNK_BYTES) : 1;

  INLINE void finish() const {
    if (is_leader()) wait_for_stores<0>();
  }

 protected:
  u8* const buffers;
  const int warp;  // 0 for the first consumer warp

  INLINE explicit ChunkBuffers(int warp)
      : buffers(shared + STAGING_OFFSET + warp / 4 * BUFFERS * CHUNK_BYTES), warp(warp) {}

  INLINE bool is_leader() const { return warp % 4 == 0 && elect_one_lane(); }

  static INLINE int first_y(int chunk) { return min(64 * chunk, TILE_Y - 64); }

  // `corner` is that of the warpgroup's 64 rows.
  static INLINE Box box_of(Place corner, int chunk) {
    const int y = corner.y + first_y(chunk);
    return SWAP ? Box{y, corner.x, corner.batch} : Box{corner.x, y, corner.batch};
  }

  // pair(i) gives the lane's two rounded values in row i % 2 of the chunk's patch i / 2.
  INLINE void stage(u8* buffer, auto pair) const {
    const int row = lane_index() % 8, eighth_x = warp % 4 * 2 + lane_index() / 8 % 2;
#pragma unroll
    for (int column = 0; column < 8; column += 2) {
      const int eighth_y = column + lane_index() / 16, i = 2 * column;
      const int offset = SWAP ? offset_of(8 * eighth_x + row, eighth_y) : offset_of(8 * eighth_y + row, eighth_x);
      store_matrices<!SWAP>(shared_address(buffer) + offset, activated(pair(i)), activated(pair(i + 1)),
                            activated(pair(i + 2)), activated(pair(i + 3)));
    }
  }

  // Eight lanes to a line: 16-byte stores from its first aligned address on, and single elements at both ends. Where N
  // is grouped, the rows from `group_end` on are another group's.
  INLINE void store_unaligned(const u8* buffer, const Result& result, Box box, int group_end = 0) const {
    const int m = SWAP ? result.extent_y : result.extent_x;
    const int n = GROUPING == Grouping::n ? group_end : SWAP ? result.extent_x : result.extent_y;
    const int length = min(64, m - box.inner), lines = min(64, n - box.outer), piece = threadIdx.x % 8;
    int line = threadIdx.x % 128 / 8;
    Output* to = result.d + box.batch * result.stride_d + (box.outer + line) * result.ldd + box.inner;
    // A thread's lines are 16 apart, so they share their alignment.
    const int head = -u32(u64(to) / 2) % 8, start = head + 8 * piece;
    const int tail = head + max(length - head, 0) / 8 * 8 + piece;
#pragma unroll(CHUNKS > 1 && !PROMOTE ? 2 : 1)
    for (; line < lines; line += 16, to += 16 * result.ldd) {
      const auto at = [&](int index) { return buffer + offset_of(line, index); };
      const uint4 words = shifted(*(const uint4*)at(piece), *(const uint4*)at((piece + 1) % 8), 2 * head);
      const Output first = ((const Output*)at(0))[piece], last = ((const Output*)at(tail / 8 % 8))[tail % 8];
      if (start + 8 <= length) *(uint4*)(to + start) = words;
      if (piece < min(head, length)) to[piece] = first;
      if (tail < length) to[tail] = last;
    }
  }

 private:
  // A buffer holds 64 columns of D, each a line of eight 16-byte pieces in the order of the 128-byte swizzle.
  static INLINE int offset_of(int line, int piece) { return line * 128 + (piece ^ line % 8) * 16; }

  // The activation is applied here, while the Tensor Cores work on the next tile. Its argument is already rounded.
  static INLINE u32 activated(u32 bits) {
    if constexpr (ACTIVATION == Activation::none) return bits;
    const Pair pair = reinterpret_cast<const Pair&>(bits);
    return narrow_pair<Output>(activate(widen(pair.first)), activate(widen(pair.second)));
  }
};
