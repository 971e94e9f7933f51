// The Hopper kernel's loads. Each operand has a warp that fills the ring, and one that prefetches and then copies
// its block scales.
//
// A lone warp issues an instruction only every ten clocks or so, and a small tile's step lasts little over a hundred.
// So these loops do not branch, and whole warps run them, which keeps all values in uniform registers.

// A block's share of the loads of x or y: several blocks may need the same tile, and then each sends a part to all.
template <bool IS_X> class Loader {
  using Layout = Layer<IS_X ? TILE_X : WIDTH, IS_X ? X_K_MAJOR : Y_K_MAJOR, IS_X ? 128 : Y_LINE_BYTES>;
  static constexpr int MATRICES = IS_X ? 1 : PRODUCTS;

 public:
  INLINE explicit Loader(const Arguments& arguments)
      : arguments(arguments), map(IS_X ? arguments.map_x : arguments.map_y), source(IS_X ? arguments.x : arguments.y),
        sharers(IS_X ? arguments.cluster_y : arguments.cluster_x), rank(arguments),
        line((IS_X ? rank.y : rank.x) * sharers.divide(Layout::LINES).quotient) {}

  INLINE void produce() const {
    if (sharers.value == 1) source.read_once ? fill_ring<false, true>() : fill_ring<false, false>();
    else source.read_once ? fill_ring<true, true>() : fill_ring<true, false>();
  }

  // The previous kernel may still be writing our inputs, so they cannot be read yet. Prefetching them into L2 is safe,
  // since L2 sees those writes, and it keeps DRAM busy between the kernels. Clusters that use one tile share the work.
  INLINE void prefetch() const {
    rank.synchronize();
    if constexpr (GROUPING != Grouping::none) return;  // That kernel has ended already.
    const Work work = rank.work(arguments, cluster_index()), of_cluster = arguments.schedule.locate(cluster_index());
    const int turn = source.users.divide(IS_X ? of_cluster.tile_y : of_cluster.tile_x).remainder;
#pragma unroll 1
    for (int step = turn; step < min(work.steps, arguments.prefetch_steps); step += source.users.value) {
      const int k = (work.first_step + step * arguments.schedule.step_gap) * TILE_K;
      if (elect_one_lane()) for_each_box(work, k, [&](int, const TensorMap& of, Box box) { prefetch_box(of, box); });
    }
    if (STAGED_EPILOGUE && IS_X && arguments.aligned_d && elect_one_lane()) prefetch_map(arguments.map_d);
  }

 private:
  const Arguments& arguments;
  const TensorMap& map;
  const Source& source;
  const Divisor& sharers;
  const ClusterRank rank;
  const int line;  // the first line of this block's share

  // Calls visit(offset in the stage, tensor map, box) for this block's share of one step.
  template <class Visit> INLINE void for_each_box(Work work, int k, Visit visit) const {
    const int start = IS_X ? first_x(work) : work.tile_y * WIDTH;
    int batch = work.batch * source.batched;
    if constexpr (GROUPING == Grouping::k) Groups::slide_window(work, k, batch);
#pragma unroll
    for (int layer = 0; layer < LAYERS; ++layer) {
      const int offset = layer * LAYER_BYTES + (IS_X ? 0 : LayerX::BYTES);
      Layout::for_each_box(start, k + layer * LINE, batch, line, [&](int at, Box box) {
        visit(offset + at, map, box);
        if constexpr (MATRICES == 2) visit(offset + Layout::BYTES + at, arguments.map_d, box);
      });
    }
  }

  // A bit for each block that needs the same tile.
  INLINE u16 ranks() const {
    const int across = arguments.cluster_x.value;
    if constexpr (!IS_X) return ((1 << across) - 1) << (rank.first_of_group + rank.y * across);
    const int column = (across == 1 ? 0xff : across == 2 ? 0x55 : 0x11) & ((1 << rank.multicast_size) - 1);
    return column << (rank.first_of_group + rank.x);
  }

  template <bool MULTICAST, bool READ_ONCE> INLINE void fill_ring() const {
    const u64 policy = evict_first_policy();
    const u16 receivers = ranks();
    int k_gap = arguments.schedule.step_gap * TILE_K;
    Work work = rank.work(arguments, cluster_index());
    Ring ring;
    rank.synchronize();
    wait_for_earlier_kernels();

    const int turn = rank.turn();
    Items items;
    for (int item = cluster_index();; k_gap *= turn) {
      int k = work.first_step * TILE_K - min(k_gap, 0) * (work.steps - 1);
      const auto load = [&](int steps) {
#pragma unroll 1
        for (int left = steps; left > 0; --left, k += k_gap, ring.advance(arguments.stages)) {
          ring.empty().wait(ring.parity ^ 1);
          if (!elect_one_lane()) continue;
          ring.full().arrive_and_expect(LAYERS * MATRICES * Layout::BYTES);
          for_each_box(work, k, [&](int at, const TensorMap& of, Box box) {
            load_box<MULTICAST, READ_ONCE>(ring.data() + at, of, box, ring.full(), receivers, policy);
          });
        }
      };
      if constexpr (HANDED_OUT && IS_X) {
        const int last_steps = min(work.steps, 2);  // They hide the time that a ticket takes to come.
        load(work.steps - last_steps);
        const u32 ticket = Items::draw(arguments.groups);
        load(last_steps);
        items.post(ticket, rank.multicast_size);
      } else {
        load(work.steps);
      }
      if ((item = items.next(item)) >= rank.items(arguments)) break;
      work = rank.work(arguments, item);
    }
    let_next_kernel_start();

    // The block must not exit while other blocks of its multicast group can still arrive at its barriers.
    if (IS_X && rank.multicast_size > 1) {
#pragma unroll 1
      for (int i = 0; i < arguments.stages; ++i, ring.advance(arguments.stages)) ring.empty().wait(ring.parity ^ 1);
    }
  }
};

// The work of the producer warpgroup's warps, 0 to 3.
INLINE void produce(const Arguments& arguments, int warp) {
  if (warp == 0) Loader<true>(arguments).produce();
  else if (warp == 1) Loader<false>(arguments).produce();
  else if (warp == 2) Loader<true>(arguments).prefetch();
  else Loader<false>(arguments).prefetch();
  if constexpr (X_BLOCK) {
    if (warp == 2) load_scales<true>(arguments);
    else if (warp == 3) load_scales<false>(arguments);
  }
}
