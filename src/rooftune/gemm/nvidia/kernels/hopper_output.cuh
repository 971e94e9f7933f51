// The Hopper kernel's two special epilogues. The plain one is in result.cuh.

// Holds a finished tile of 16-bit outputs in registers, and stores it through shared memory in chunks of 64 x 64.
// That happens between the steps of the next tile, so that the Tensor Cores never wait for the stores.
class StagedEpilogue : public ChunkBuffers {
 public:
  INLINE explicit StagedEpilogue(int warp) : ChunkBuffers(warp) {}

  INLINE int chunks_left() const { return CHUNKS - chunk; }

  // `corner` is that of the warpgroup's 64 rows. Where N is grouped, the rows from `group_end` on are another group's.
  INLINE void hold(const Patch (&sums)[COLUMNS], Place corner, int group_end) {
#pragma unroll
    for (int i = 0; i < 2 * COLUMNS; ++i) {
      pairs[i] = narrow_pair<Output>(sums[i / 2].at[i % 2 * 2], sums[i / 2].at[i % 2 * 2 + 1]);
    }
    place = corner;
    end = group_end;
    chunk = 0;
  }

  // Whether C is a whole matrix that `fetch_c` can read.
  static INLINE bool fetches_c(const Result& result) {
    const bool is_aligned = (u64(result.c) / 2 | result.ldc | result.stride_c | result.extent_y) % 8 == 0;
    return SWAP && GROUPING == Grouping::none && result.beta != 0 && result.ldc && is_aligned;
  }

  // Once the previous tile has left, its registers take the warp's part of C, which so arrives during the last steps.
  // The four lanes of a row each load that row of one patch.
  INLINE void fetch_c(const Result& result, Place own) {
    const int x = own.x + Patch::lane_x(), y = own.y + lane_index() % 4 * 8, room = min(result.extent_y, own.y + TILE_Y) - y;
    const Output* first = result.c + own.batch * result.stride_c + x * result.ldc + y;
#pragma unroll
    for (int i = 0; i < 2 * QUADS; ++i) {
      uint4 words = {};
      if (x + i % 2 * 8 < result.extent_x && i / 2 * 32 < room) words = *(const uint4*)(first + i % 2 * 8 * result.ldc + i / 2 * 32);
      pairs[4 * i] = words.x, pairs[4 * i + 1] = words.y, pairs[4 * i + 2] = words.z, pairs[4 * i + 3] = words.w;
    }
  }

  INLINE void add_fetched_c(Patch (&sums)[COLUMNS], Sum beta) {
#pragma unroll
    for (int i = 0; i < 2 * QUADS; ++i) {
      transpose_among_four_lanes(pairs + 4 * i);
#pragma unroll
      for (int column = i / 2 * 4; column < min(i / 2 * 4 + 4, COLUMNS); ++column) {
        const Pair old = reinterpret_cast<const Pair&>(pairs[4 * i + column % 4]);
        sums[column].at[i % 2 * 2] += beta * widen(old.first), sums[column].at[i % 2 * 2 + 1] += beta * widen(old.second);
      }
    }
  }

  // `map` describes D if it is `aligned` enough for TMA.
  INLINE void store_chunk(const Result& result, const TensorMap& map, bool aligned) {
    u8* buffer = buffers + turn * CHUNK_BYTES;
    turn = (turn + 1) % BUFFERS;
    if (is_leader()) wait_for_stores<BUFFERS - 1>();
    sync_warpgroup(warp / 4);
    stage(buffer, [&](int index) { return pairs[index]; });
    publish_to_tma();
    sync_warpgroup(warp / 4);
    const Box box = box_of(place, chunk);
    move_up(++chunk == CHUNKS - 1);
    const bool is_cut = GROUPING == Grouping::n && place.x + 64 > end;
    // The store that TMA may still be reading is then in the buffer that comes next, with no later one to wait behind.
    if (is_cut && is_leader()) wait_for_stores<0>();
    if (!aligned || is_cut) store_unaligned(buffer, result, box, end);
    else if (is_leader()) store_box(shared_address(buffer), map, box);
  }

 private:
  static constexpr int QUADS = ceil_div(COLUMNS, 4);  // of patches

  u32 pairs[8 * QUADS];
  Place place;
  int chunk = CHUNKS, turn = 0, end;

  static INLINE void transpose_among_four_lanes(u32* words) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int bit = 1 + i / 2, low = i % 2 * (3 - bit);
      const bool is_upper = lane_index() & bit;
      const u32 received = __shfl_xor_sync(~0u, is_upper ? words[low] : words[low + bit], bit);
      words[low] = is_upper ? received : words[low], words[low + bit] = is_upper ? words[low + bit] : received;
    }
  }

  // Registers cannot be indexed, so the next chunk moves to the front.
  INLINE void move_up(bool to_last) {
    constexpr int LAST_MOVE = 2 * COLUMNS - 16 * (CHUNKS - 1);
#pragma unroll
    for (int i = 0; i < 16 * (CHUNKS - 1); ++i) {
      pairs[i] = i < 16 && to_last ? pairs[i + LAST_MOVE] : pairs[min(i + 16, 2 * COLUMNS - 1)];
    }
  }
};

// Adds up the sums of the blocks of a cluster that share a tile and split its K. The patches are divided among the
// blocks. Each receives every partial sum of its own patches, adds them in the order of K, and stores the total.
struct ClusterSum {
  static constexpr int MOST_CLUSTER_BLOCKS = 8;
  static constexpr int WARPS = 4 * CONSUMERS;
  static constexpr int PATCHES = WARPS * COLUMNS;

  Divisor parts;
  int part;
  int first_rank, rank_step;  // of the blocks that share the tile
  Patch* inbox;               // [patch of this block][part][lane].
  Barrier arrived;

  INLINE int own_patches() const { return parts.divide(PATCHES + parts.value - 1 - part).quotient; }

  INLINE int expected_bytes() const { return own_patches() * parts.value * 32 * sizeof(Patch); }

  INLINE void set_up() const {
    arrived.init(1);
    arrived.arrive_and_expect(expected_bytes());
  }

  INLINE void exchange(Patch (&sums)[COLUMNS], int warp) const {
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      const auto [slot, owner] = parts.divide(column * WARPS + warp);
      const u32 address = shared_address(inbox + (slot * parts.value + part) * 32 + lane_index());
      send(address, reinterpret_cast<const uint4&>(sums[column]), arrived, first_rank + owner * rank_step);
    }
    arrived.wait(0);
  }

  INLINE void store(const Result& result, Place corner, int warp) const {
    const int count = own_patches();
#pragma unroll 2
    for (int slot = warp; slot < count; slot += WARPS) {
      const Patch* versions = inbox + slot * parts.value * 32 + lane_index();
      Patch total[1] = {versions[0]};
#pragma unroll
      for (int i = 1; i < MOST_CLUSTER_BLOCKS; ++i) {
        if (i < parts.value) total[0] += versions[i * 32];
      }
      const u32 patch = slot * parts.value + part;
      result.store(total, {corner.x + int(patch % WARPS * 16), corner.y + int(patch / WARPS * 8), corner.batch, corner.slice});
    }
  }
};
