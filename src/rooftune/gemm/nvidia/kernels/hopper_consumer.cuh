// The Hopper kernel's main loop. `warp` is 0 for the first consumer warp.

INLINE ClusterSum cluster_sum(const Arguments& arguments, ClusterRank rank) {
  return {arguments.cluster_k, rank.k, rank_in_cluster() - rank.first_of_group, rank.multicast_size,
          (Patch*)(shared + STAGING_OFFSET), Ring{MOST_STAGES}.full()};
}

// Stores a tile's sums from registers. `next_item` is the one that the cluster takes after this tile.
INLINE void store_unstaged(const Arguments& arguments, ClusterRank rank, Patch (&sums)[COLUMNS], Place corner, bool is_split,
                           int next_item, int warp) {
  const Result& result = arguments.result;
  const Place own = {corner.x + 16 * warp, corner.y, corner.batch, corner.slice};
  if constexpr (CLUSTER_SUM) {
    const ClusterSum sum = cluster_sum(arguments, rank);
    if constexpr (!OWN_INBOX) sync_cluster();  // After this, no block reads its stages.
    sum.exchange(sums, warp);
    sum.store(result, corner, warp);
  } else if (STAGED_EPILOGUE || is_split) {
    const int x = rank.x * TILE_X + 16 * warp, y = rank.y * TILE_Y;
    result.store_partials(sums, own, SPLIT_TAIL ? arguments.tail.partials(next_item - cluster_count(), x, y) : own);
  } else {
    result.store_final(sums, own);
  }
}

INLINE void consume(const Arguments& arguments, ClusterRank rank, int warp) {
  const Result& result = arguments.result;
  Patch sums[COLUMNS] = {};
  StagedEpilogue epilogue(warp);
  Multiplier multiplier(rank, arguments.stages, warp);
  Work work = rank.work(arguments, cluster_index());
  wait_for_earlier_kernels();

  Items items;
  for (int item = cluster_index();;) {
    const Place corner = {first_x(work), work.tile_y * TILE_Y, GROUPING == Grouping::n ? 0 : work.batch, work.slice};
    const int group_end = work.end;
    const Place own = {corner.x + 16 * warp, corner.y, corner.batch, corner.slice};
    const bool is_split = SPLIT_TAIL ? item >= arguments.tail.first : result.partials != nullptr;
    const auto take_next = [&] { return (item = items.next(item)) >= rank.items(arguments); };
    bool is_last = CLUSTER_SUM || (!HANDED_OUT && take_next());
    // With more steps than stages, the first consumer cannot finish another tile before the second has paused.
    const bool leads = MAY_LEAD && work.steps > max(arguments.stages, StagedEpilogue::CHUNKS + MOST_LEAD);
    int step = 0;
    if constexpr (STAGED_EPILOGUE) {
      // Stores compete with loads for the path to L2, so the chunks are spread out, and the consumers alternate.
      const int gap = max(1, min((work.steps - MOST_LEAD) / StagedEpilogue::CHUNKS, 8));
#pragma unroll 1
      for (int due = warp / 4 * gap / 2; epilogue.chunks_left(); ++step) {
        multiplier.step(sums, step == 0);
        if (step < due) continue;
        due += gap;
        do epilogue.store_chunk(result, arguments.map_d, arguments.aligned_d);
        while (epilogue.chunks_left() >= work.steps - step);
      }
      if (!is_split && StagedEpilogue::fetches_c(result)) epilogue.fetch_c(result, own);
    }
    const int pause = leads && warp >= 4 ? work.steps - min(is_last ? MOST_LEAD : 1, arguments.stages - 1) : -1;
#pragma unroll 1
    for (; step < work.steps; ++step) {
      if constexpr (MAY_LEAD) wait_for_first_consumer(step == pause);
      multiplier.step(sums, step == 0);
    }
    if (leads && warp < 4) let_second_consumer_go();
    if constexpr (HANDED_OUT) is_last = take_next();
    if (!is_last) work = rank.work(arguments, item);
    multiplier.finish(sums, step > 0);  // With a short K, some blocks of a cluster have no step.

    if (!STAGED_EPILOGUE || is_split) {
      store_unstaged(arguments, rank, sums, corner, is_split, item, warp);
    } else {
      result.scale(sums, own);
      if (StagedEpilogue::fetches_c(result)) epilogue.add_fetched_c(sums, result.beta);
      else if (result.beta != 0) result.add_c(sums, own);
      epilogue.hold(sums, {corner.x + warp / 4 * 64, corner.y, corner.batch, 0}, group_end);
    }
    if (is_last) break;
  }
  if constexpr (STAGED_EPILOGUE) {
#pragma unroll 1
    while (epilogue.chunks_left()) epilogue.store_chunk(result, arguments.map_d, arguments.aligned_d);
    epilogue.finish();
  }
}
