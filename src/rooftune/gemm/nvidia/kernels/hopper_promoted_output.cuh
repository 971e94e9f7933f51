// The staged epilogue of promoted sums, which leave no registers for a finished tile to wait in. It waits in shared
// memory instead, as far as the buffers hold it, and TMA stores it between the steps of the next tile.

class BufferedEpilogue : public ChunkBuffers {
 public:
  INLINE BufferedEpilogue(const Arguments& arguments, int warp) : ChunkBuffers(warp), arguments(arguments) {}

  // Starts the loads of a tile's scales of whole rows and columns, so that they arrive during its steps.
  INLINE void fetch_factors(Place own) {
    if constexpr (!X_BLOCK) {
      const Result& result = arguments.result;
#pragma unroll
      for (int i = 0; i < 2; ++i) of_x[i] = result.factors_x.at(own.x + Patch::lane_x() + 8 * i, result.extent_x);
#pragma unroll
      for (int i = 0; i < WORDS; ++i) of_y[i] = result.factors_y.at(own.y + 128 * i + threadIdx.x % 128, result.extent_y);
    }
  }

  INLINE bool has_chunks() const { return chunk < CHUNKS; }

  INLINE void store_chunk() {
    if (is_leader()) store_box(shared_address(buffer_of(chunk)), arguments.map_d, box_of(place, chunk));
    ++chunk;
  }

  // Empties the buffers for the next tile. Until that comes, the first holds its factors along y.
  INLINE void prepare() {
    empty_buffers();
    if constexpr (!X_BLOCK) {
#pragma unroll
      for (int i = 0; i < WORDS; ++i) ((f32*)buffers)[128 * i + threadIdx.x % 128] = of_y[i];
      sync_warpgroup(warp / 4);
    }
  }

  // Applies alpha and the factors.
  INLINE void scale(Patch (&sums)[COLUMNS]) const {
    const Sum alpha = arguments.result.alpha;
    if constexpr (X_BLOCK) {
      if (alpha == 1) return;
#pragma unroll
      for (int i = 0; i < 4 * COLUMNS; ++i) sums[i / 4].at[i % 4] *= alpha;
    } else {
#pragma unroll
      for (int column = 0; column < COLUMNS; ++column) {
        const float2 pair = *(const float2*)((const f32*)buffers + 8 * column + Patch::lane_y());
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[column].at[i] *= alpha * of_x[i / 2] * (i % 2 ? pair.y : pair.x);
      }
      sync_warpgroup(warp / 4);
    }
  }

  // `corner` is that of the warpgroup's 64 rows. Chunks that find no buffer wait for the stores of the first ones.
  INLINE void hold(const Patch (&sums)[COLUMNS], Place corner) {
    place = corner;
#pragma unroll
    for (int first = 0, end = (CHUNKS - 1) % BUFFERS + 1; first < CHUNKS; first = end, end += BUFFERS) {
      if (first > 0) empty_buffers(first);
#pragma unroll
      for (int each = first; each < end; ++each) {
        stage(buffer_of(each), [&](int i) {
          const Sum* const pair = sums[first_y(each) / 8 + i / 2].at + i % 2 * 2;
          return narrow_pair<Output>(pair[0], pair[1]);
        });
      }
      publish_to_tma();
      sync_warpgroup(warp / 4);
      chunk = first;
#pragma unroll 1
      for (; !arguments.aligned_d && chunk < end; ++chunk) {
        store_unaligned(buffer_of(chunk), arguments.result, box_of(place, chunk));
      }
    }
  }

  INLINE void finish(int end = CHUNKS) {
#pragma unroll 1
    while (chunk < end) store_chunk();
    ChunkBuffers::finish();
  }

 private:
  static constexpr int WORDS = ceil_div(TILE_Y, 128);  // of a thread's share of the factors along y

  const Arguments& arguments;
  Place place;
  int chunk = CHUNKS;  // the next to store
  f32 of_x[2], of_y[WORDS];

  INLINE u8* buffer_of(u32 index) const { return buffers + index % BUFFERS * CHUNK_BYTES; }

  INLINE void empty_buffers(int end = CHUNKS) {
    finish(end);
    sync_warpgroup(warp / 4);
  }
};
