// Which items of work a cluster takes. Its first has its own index. Where items cost the same, it then takes every
// cluster_count()th. The items of a grouped K are as long as their groups, so they go to the clusters as those get free.

constexpr bool HANDED_OUT = GROUPING == Grouping::k;

// One warp's way through the items. The loader of x in the cluster's first block draws each from a counter, and posts it
// to every block. That loader leads the slowest warp by at most one item for each stage, so a slot is read before its
// next use.
class Items {
  static constexpr int SLOTS = 16, MESSAGES = 16 * MOST_STAGES, BARRIERS = MESSAGES + 16 * SLOTS;
  static_assert(!HANDED_OUT || 227 * 1024 / STAGE_BYTES + 2 <= SLOTS);

 public:
  static INLINE void set_up() {
#pragma unroll 1
    for (int slot = 0; slot < SLOTS; ++slot) posted(slot).init(1);
  }

  // Only lane 0 gets the ticket. The limit is never reached. Without one, the compiler would wait for the ticket at once.
  static INLINE u32 draw(const Groups& groups) {
    return rank_in_cluster() == 0 && lane_index() == 0 ? atomicInc(groups.tickets, 0x7fffffff) : 0;
  }

  // Each block's loader of x calls this before `next`.
  INLINE void post(u32 ticket, int blocks) const {
    if (lane_index() == 0) {
      const int slot = taken % SLOTS;
      if (rank_in_cluster() == 0) {
        *message(slot) = cluster_count() + ticket;
        posted(slot).arrive();
#pragma unroll 1
        for (int rank = 1; rank < blocks; ++rank) {
          send(shared_address(message(slot)), {cluster_count() + ticket}, posted(slot), rank);
        }
      } else {
        posted(slot).arrive_and_expect(16);
      }
    }
    __syncwarp();
  }

  INLINE int next(int item) {
    if constexpr (!HANDED_OUT) return item + cluster_count();
    const int slot = taken % SLOTS;
    posted(slot).wait(taken++ / SLOTS % 2);
    return __shfl_sync(~0u, *message(slot), 0);
  }

 private:
  u32 taken = 0;

  static INLINE int* message(int slot) { return (int*)(shared + MESSAGES + 16 * slot); }
  static INLINE Barrier posted(int slot) { return {shared_address(shared) + BARRIERS + 8 * slot}; }
};
