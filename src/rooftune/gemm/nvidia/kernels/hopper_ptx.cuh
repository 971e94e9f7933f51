// Hopper's instructions for barriers, clusters, tensor copies (TMA) and warpgroup MMAs (wgmma).
// Addresses of type u32 are in shared memory.

struct alignas(64) TensorMap { u64 opaque[16]; };

// A place in a batch of matrices: `inner` runs along the contiguous index.
struct Box { int inner, outer, batch; };

INLINE bool elect_one_lane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

INLINE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }
INLINE void sync_warpgroup(int warpgroup) { asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory"); }

// The second of two consumers waits, if `condition`, until the first lets it go on.
INLINE void wait_for_first_consumer(bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p bar.sync 3, 256; }" ::"r"(int(condition)) : "memory");
}
INLINE void let_second_consumer_go() { asm volatile("bar.arrive 3, 256;" ::: "memory"); }

// If `condition`, one of two consumers waits until the other has passed it the turn.
INLINE void wait_for_turn(int consumer, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p bar.sync %0, 256; }" ::"r"(4 + consumer), "r"(int(condition)) : "memory");
}
INLINE void pass_turn_to(int consumer, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p bar.arrive %0, 256; }" ::"r"(4 + consumer), "r"(int(condition)) : "memory");
}

template <int COUNT> INLINE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

INLINE int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

INLINE int cluster_index() {
  int index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

INLINE int cluster_count() {
  int count;
  asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
  return count;
}

// This is a relaxed barrier with no memory fence. It orders only the writes that `publish_barriers` covers.
INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

INLINE u32 in_block(u32 address, int rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// A phase of a barrier ends when all its arrivals, and all the bytes that it expects, have come.
struct Barrier {
  u32 address;

  INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  INLINE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  INLINE void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // If `condition`, keeps the phase from ending until this thread's calls of `copy_word` so far have taken effect.
  INLINE void expect_words(bool condition) const {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p cp.async.mbarrier.arrive.shared::cta.b64 [%0]; }"
                 ::"r"(address), "r"(int(condition)) : "memory");
  }

  // As `wait`, but it returns at once, and tells whether the phase has ended.
  INLINE bool has_ended(int parity) const {
    u32 ended;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended) : "r"(address), "r"(parity) : "memory");
    return ended;
  }

  // Returns once the phase of this parity has ended. On a new barrier, parity 1 counts as ended.
  INLINE void wait(int parity) const {
    u32 ended;
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(ended) : "r"(address), "r"(parity) : "memory");
    } while (!ended);
  }
};

// `barrier` comes from `in_block`. The condition is a predicate, since a branch would cost the caller's loop too much.
INLINE void arrive_in_cluster(u32 barrier, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
               ::"r"(barrier), "r"(int(condition)) : "memory");
}

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Makes this thread's writes to shared memory visible to TMA.
INLINE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Writes 16 bytes in another block of the cluster, and counts them on a barrier there.
INLINE void send(u32 address, uint4 words, Barrier barrier, int rank) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(in_block(address, rank)), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w),
               "r"(in_block(barrier.address, rank)) : "memory");
}

INLINE void copy_word(u32 to, const void* from, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }"
               ::"r"(to), "l"(from), "r"(int(condition)) : "memory");
}

INLINE void wait_for_words() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// The addresses and the size are multiples of 16 bytes.
INLINE void copy_bytes(u32 to, const void* from, int bytes, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier.address) : "memory");
}

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void prefetch_box(const TensorMap& map, Box box) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               ::"l"(&map), "r"(box.inner), "r"(box.outer), "r"(box.batch) : "memory");
}

INLINE u64 evict_first_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// What lies outside the matrix arrives as zeros. With MULTICAST, the same address and barrier in each block whose bit
// is set in `ranks` get the box. Lines that many blocks read must not be HINTED: even evict_normal slows them by a third.
template <bool MULTICAST, bool HINTED>
INLINE void load_box(u32 to, const TensorMap& map, Box box, Barrier barrier, u16 ranks, u64 policy) {
#define LOAD(qualifiers, operands)                                                                                    \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" qualifiers               \
               " [%0], [%1, {%2, %3, %4}], [%5]" operands ";" ::"r"(to), "l"(&map), "r"(box.inner), "r"(box.outer),   \
               "r"(box.batch), "r"(barrier.address), "h"(ranks), "l"(policy) : "memory")
  if constexpr (MULTICAST && HINTED) LOAD(".multicast::cluster.L2::cache_hint", ", %6, %7");
  else if constexpr (MULTICAST) LOAD(".multicast::cluster", ", %6");
  else if constexpr (HINTED) LOAD(".L2::cache_hint", ", %7");
  else LOAD("", "");
}

// What lies outside the matrix is dropped.
INLINE void store_box(u32 from, const TensorMap& map, Box box) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0]; cp.async.bulk.commit_group;"
               ::"r"(from), "l"(&map), "r"(box.inner), "r"(box.outer), "r"(box.batch) : "memory");
}

// Waits until all but the last PENDING of this thread's stores have read their shared memory.
template <int PENDING> INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Stores four 8 x 8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool TRANSPOSE> INLINE void store_matrices(u32 row, u32 a, u32 b, u32 c, u32 d) {
  if constexpr (TRANSPOSE) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
  }
}

INLINE void begin_mmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_mmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> INLINE void wait_for_mmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The high half of a matrix descriptor: groups of eight lines follow one another, in a swizzle as wide as a line.
template <int BYTES> constexpr u64 SWIZZLED = u64(8 * BYTES / 16) << 32 | u64(BYTES == 128 ? 1 : 2) << 62;

// sums = X Y, plus sums if `keep`, over 32 bytes of K. PTX names each register of the sums, so the instantiation
// spells the instruction and its list of operands for the width of a piece. It also decides which of these two is used.
template <int COLUMNS> INLINE void multiply(Patch (&sums)[COLUMNS], u32 x, u32 y, bool keep) {
  asm volatile(WGMMA : WGMMA_SUMS : "l"(SWIZZLED<Y_LINE_BYTES> | y), "r"(int(keep)), "l"(SWIZZLED<128> | x));
}
template <int COLUMNS> INLINE void multiply(Patch (&sums)[COLUMNS], uint4 x, u32 y, bool keep) {
  asm volatile(WGMMA : WGMMA_SUMS : "l"(SWIZZLED<Y_LINE_BYTES> | y), "r"(int(keep)), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
}

// Keeps the compiler from moving a use of the sums ahead of the wait for them.
template <int COLUMNS> INLINE void pin(Patch (&sums)[COLUMNS]) { asm volatile("" : WGMMA_SUMS::"memory"); }
