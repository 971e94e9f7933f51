// The Hopper kernel's main loop for promoted sums. `warp` is 0 for the first consumer warp.

template <int PIECE> INLINE void consume_promoted(const Arguments& arguments, ClusterRank rank, int warp) {
  const Result& result = arguments.result;
  BufferedEpilogue epilogue(arguments, warp);
  Promoter<PIECE> promoter(arguments, rank, warp);
  Work work = rank.work(arguments, cluster_index());
  const bool has_steps = !CLUSTER_SUM || work.steps > 0;  // With a short K, some blocks of a cluster have none.
  wait_for_earlier_kernels();
  if (has_steps) promoter.start();

  for (int item = cluster_index();;) {
    const Place corner = {first_x(work), work.tile_y * TILE_Y, work.batch, work.slice};
    const Place own = {corner.x + 16 * warp, corner.y, corner.batch, corner.slice};
    const bool is_split = SPLIT_TAIL ? item >= arguments.tail.first : result.partials != nullptr;
    const bool is_staged = STAGED_EPILOGUE && !is_split;
    Patch sums[COLUMNS] = {};
    // Stores compete with loads for the path to L2, so the chunks are spread out, and the consumers alternate.
    const int gap = max(1, min((work.steps - 2) / ChunkBuffers::BUFFERS, 8));
    int left = work.steps, due = left - warp / 4 * gap / CONSUMERS;
    const auto run_until = [&](int steps_left) {
#pragma unroll 1
      for (; left > steps_left; --left) {
        if (STAGED_EPILOGUE && left == due && epilogue.has_chunks()) epilogue.store_chunk(), due -= gap;
        promoter.complete(sums);
        promoter.start();
      }
    };
    // One step's MMAs hide only so much, and those of the first and the last have the epilogue to hide.
    run_until(4);
    item += cluster_count();
    const bool is_last = CLUSTER_SUM || item >= rank.items(arguments);
    if (is_staged) epilogue.fetch_factors(own);
    if (!is_last) work = rank.work(arguments, item);
    run_until(1);
    if (is_staged) epilogue.prepare();
    if (has_steps) promoter.complete(sums);

    // The next tile's first MMAs hide a staged epilogue. What loads from global memory needs their registers.
    if (!is_staged) {
      store_unstaged(arguments, rank, sums, corner, is_split, item, warp);
    } else if (result.beta != 0) {
      epilogue.scale(sums);
      result.add_c(sums, own);
    }
    if (!is_last) promoter.start();
    if constexpr (STAGED_EPILOGUE) {
      if (is_staged && result.beta == 0) epilogue.scale(sums);
      if (is_staged) epilogue.hold(sums, {corner.x + warp / 4 * 64, corner.y, corner.batch, 0});
    }
    if (is_last) break;
  }
  promoter.finish();
  if constexpr (STAGED_EPILOGUE) epilogue.finish();
}
