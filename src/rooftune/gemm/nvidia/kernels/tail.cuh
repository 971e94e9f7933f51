// The tiles that are left after the grid's whole waves. Their K is split, so that they too have work for every SM.
// Their partial sums lie in the workspace as a batch of matrices, each of them a whole cluster's tile.

struct Tail {
  int first;  // the number of tiles before it, each of which is one item
  Divisor tiles;
  int steps, longer_parts;  // as in Schedule, which here describes only whole tiles
  int extent_x, extent_y;   // of a cluster's tile

  INLINE Work locate(const Schedule& schedule, int item) const {
    const auto [slice, tile] = tiles.divide(max(item - first, 0));
    Work work = schedule.locate(min(item, first) + tile);
    if (item >= first) {
      work.first_step = slice * steps + min(slice, longer_parts);
      work.steps = steps + (slice < longer_parts);
    }
    return work;
  }

  // Where the partial sums of an item are kept, that start at (x, y) of the cluster's tile.
  INLINE Place partials(int item, int x, int y) const {
    const auto [slice, tile] = tiles.divide(item - first);
    return {x, y, tile, slice};
  }

  // The place in D of such partial sums.
  INLINE Place in_output(const Schedule& schedule, Place kept) const {
    const Work work = schedule.locate(first + kept.batch);
    return {work.tile_x * extent_x + kept.x, work.tile_y * extent_y + kept.y, work.batch, 0};
  }
};
