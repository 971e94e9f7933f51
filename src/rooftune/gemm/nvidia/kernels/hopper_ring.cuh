// What the Hopper kernels share: their arguments, the ring of stages, and the loads and MMAs at its two ends.
//
// Parameters, beside those of result.cuh:
//   Input                    the type of A. B's differs from it only among FP8's two.
//   CONSUMERS, TILE_Y        a block's tile is 64 CONSUMERS by TILE_Y
//   TILE_K                   the depth of a stage, in whole lines of 128 bytes
//   X_K_MAJOR, Y_K_MAJOR     whether K is the contiguous index of the operand
//   Y_LINE_BYTES             the width of y's swizzle. It is 128, or 64 to load a y that is not K-major in narrower strips.
//   X_IN_REGISTERS           the consumers transpose x, of TF32, as they load it
//   PROMOTE                  the FP8 products of each 128 values of K are summed apart, and then added in f32
//   PIECES                   2 if a promoted tile is so wide that its halves along y take turns in the Tensor Cores
//   X_BLOCK, Y_BLOCK         the values of x or y that share a block scale, or 0 if there are none
//   FUSED                    whether the kernel is that of fused.cuh
//   PRODUCTS                 2 if the second half of a tile along y is of a second matrix
//   GROUPING                 the index that is divided among groups. N is x.
//   CLUSTER_SUM              blocks of a cluster split K. The grid then has a cluster for each item.
//   SPLIT_TAIL               K is split only in the tiles of tail.cuh
//   STAGED_EPILOGUE          outputs are stored through ChunkBuffers
//   STAGING_BYTES            of shared memory, for the epilogue
// The number of stages and the cluster's shape are arguments, so that trying them needs no compiler.

constexpr int MOST_STAGES = 32;

#include "schedule.cuh"
#include "result.cuh"
#include "tail.cuh"
#include "hopper_ptx.cuh"

constexpr int COLUMNS = TILE_Y / 8;       // patches that a consumer warp holds
constexpr int WIDTH = TILE_Y / PRODUCTS;  // of the outputs of a tile
constexpr int TILE_X = 64 * CONSUMERS;
constexpr int LINE = 128 / sizeof(Input);  // elements in a line of the 128-byte swizzle
constexpr int LAYERS = TILE_K / LINE;

#include "hopper_groups.cuh"

// LINE values of K of an operand's tile, in shared memory. K-major, it is a line for each x (or y). Otherwise it is
// a strip for each LINE_BYTES of them, with a line for each k.
template <int EXTENT, bool K_MAJOR, int LINE_BYTES> struct Layer {
  static constexpr int STRIP = LINE_BYTES / sizeof(Input), STRIPS = ceil_div(EXTENT, STRIP);
  static constexpr int STRIP_BYTES = LINE * LINE_BYTES;
  static constexpr int BYTES = K_MAJOR ? EXTENT * 128 : STRIPS * STRIP_BYTES;
  static constexpr int LINES = K_MAJOR ? EXTENT : LINE;
  static constexpr int MMA_BYTES = K_MAJOR ? 32 : STRIP_BYTES / 4;  // from one wgmma's values of K to the next one's

  // Calls visit(offset in the layer, box) for the boxes of the tensor map that begin at `line`.
  template <class Visit> static INLINE void for_each_box(int start, int k, int batch, int line, Visit visit) {
    if constexpr (K_MAJOR) {
      visit(line * 128, Box{k, start + line, batch});
    } else {
#pragma unroll
      for (int i = 0; i < STRIPS; ++i) visit(i * STRIP_BYTES + line * LINE_BYTES, Box{start + STRIP * i, k + line, batch});
    }
  }

  // The low half of wgmma's matrix descriptor, in units of 16 bytes: the address, and the distance between strips.
  static INLINE u32 descriptor(u32 address) { return (address & 0x3ffff) / 16 | (K_MAJOR ? 1 : STRIP_BYTES / 16) << 16; }
};

using LayerX = Layer<TILE_X, X_K_MAJOR, 128>;
using LayerY = Layer<TILE_Y, Y_K_MAJOR, Y_LINE_BYTES>;

// Shared memory: the barriers, ChunkBuffers or a small inbox of ClusterSum, and the stages. Each is
// aligned to the swizzle's period.
constexpr int STAGING_OFFSET = 1024;
constexpr int STAGES_OFFSET = STAGING_OFFSET + STAGING_BYTES;
constexpr bool OWN_INBOX = CLUSTER_SUM && STAGING_BYTES > 0;  // Otherwise the inbox reuses the stages' memory.
constexpr int LAYER_BYTES = LayerX::BYTES + LayerY::BYTES;
constexpr int STAGE_BYTES = LAYERS * LAYER_BYTES;
extern __shared__ __align__(1024) u8 shared[];

// What the loads of one operand need, beside its tensor map.
struct Source {
  Divisor users;  // clusters that start on the same tile of it
  int batched;    // 0 if the whole batch shares one matrix, or else 1
  int read_once;  // whether its lines should be the first to leave L2
};

struct BlockScales {
  const f32* first;
  i64 step, k_step;  // to the next block along x or y, and along K
};

struct Arguments {
  TensorMap map_x, map_y, map_d;  // The third is that of the second y, if there is one.
  Result result;
  Schedule schedule;
  Divisor cluster_x, cluster_y, cluster_k;  // blocks of a cluster along each index
  Source x, y;
  int stages;
  int aligned_d;         // whether map_d is valid
  int prefetch_steps;    // fetched into L2 while the previous kernel still runs
  int start_next_early;  // let the next kernel start at once, and not after the last load
  int in_turns;          // whether two consumers with promoted sums start their MMAs in strict turns
  Groups groups;
  BlockScales scales_x, scales_y;
  Tail tail;
};

// A block's place in its cluster. Blocks that differ only in x or y form a multicast group and share loads.
struct ClusterRank {
  int x, y, k, multicast_size, first_of_group, grouped_items;

  INLINE explicit ClusterRank(const Arguments& arguments) {
    const auto [yk, rank_x] = arguments.cluster_x.divide(rank_in_cluster());
    const auto [rank_k, rank_y] = arguments.cluster_y.divide(yk);
    x = rank_x, y = rank_y, k = rank_k;
    multicast_size = arguments.cluster_x.value * arguments.cluster_y.value;
    first_of_group = k * multicast_size;
    if constexpr (GROUPING == Grouping::n) grouped_items = arguments.groups.items();
  }

  INLINE int items(const Arguments& arguments) const {
    return GROUPING == Grouping::n ? grouped_items : arguments.schedule.items;
  }

  // Every other tile goes backwards along K, and so starts on inputs that L2 still holds. That makes the order of a
  // sum depend on the number of clusters in the grid. For clusters of more than two blocks, that number differs
  // between GPUs of one model, by which SMs each has disabled. So those always go forwards, and so do the tiles
  // of a grouped K, which fall to whichever cluster is free.
  INLINE int turn() const { return multicast_size > 2 || GROUPING == Grouping::k ? 1 : -1; }

  INLINE Work work(const Arguments& arguments, int item) const {
    Work work = GROUPING == Grouping::n ? arguments.groups.locate(item, arguments.schedule.steps)
                : SPLIT_TAIL            ? arguments.tail.locate(arguments.schedule, item)
                                        : arguments.schedule.locate(item, k, arguments.cluster_k.value);
    if constexpr (GROUPING == Grouping::k) arguments.groups.limit_k(work);
    work.tile_x = work.tile_x * arguments.cluster_x.value + x;
    work.tile_y = work.tile_y * arguments.cluster_y.value + y;
    return work;
  }

  // Every warp calls this once, before it uses a barrier that another warp or block sets up.
  INLINE void synchronize() const {
    if (OWN_INBOX || multicast_size > 1) sync_cluster();
    else sync_block();
  }
};

// Only the GPU knows how many items a grouped N has, so the grid may have clusters that get none.
INLINE bool has_no_item(const Arguments& arguments) {
  if constexpr (GROUPING != Grouping::none) wait_for_earlier_kernels();  // They may still be writing the groups' ends.
  return GROUPING != Grouping::none && cluster_index() >= ClusterRank(arguments).items(arguments);
}

// A position in the ring of stages. The barrier `full` completes a phase when a stage's bytes have arrived, and
// `empty` when every consumer warp of the multicast group has read them.
struct Ring {
  int stage = 0, parity = 0;

  INLINE Barrier full() const { return {shared_address(shared) + 16 * stage}; }
  INLINE Barrier empty() const { return {shared_address(shared) + 16 * stage + 8}; }
  INLINE u32 data() const { return shared_address(shared) + STAGES_OFFSET + stage * STAGE_BYTES; }

  INLINE void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

#include "hopper_items.cuh"
#include "hopper_scales.cuh"
#include "hopper_producer.cuh"
#include "hopper_multiplier.cuh"
