// The finishers of the fused kernel. A lane takes pieces of eight adjacent columns, and a warp 4 rows by 64 columns
// at a time, so that all of its loads and stores are of whole cache lines.

// The rounded sums of one tile, in shared memory. Rows are padded, so that the rows of a store hit different banks.
struct HandedTile {
  static constexpr int PITCH = 2 * TILE_Y + 16;

  static INLINE u8* at(int row, int column) { return shared + STAGING_OFFSET + row * PITCH + 2 * column; }
  static INLINE Barrier filled() { return Ring{MOST_STAGES}.full(); }
  static INLINE Barrier drained() { return Ring{MOST_STAGES}.empty(); }
};

// Up to eight adjacent elements of an array, as they are stored, or the one that serves a whole row. With ALIGNED,
// `count` is 8 or 0, and the address is a multiple of 16 bytes.
struct Piece {
  u32 words[8];

  template <bool ALIGNED> INLINE void load(Role role, const u8* from, int count) {
    *this = {};
    if (count <= 0) return;
    if (!role.has_columns()) {
      words[0] = role.read(from);
    } else if (!ALIGNED) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < count) words[i * role.size() / 4] |= role.read(from + i * role.size()) << i * role.size() % 4 * 8;
      }
    } else {
#pragma unroll
      for (int i = 0; i < role.size() / 2; ++i) {
        const uint4 four = ((const uint4*)from)[i];
        words[4 * i] = four.x, words[4 * i + 1] = four.y, words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
      }
    }
  }

  INLINE f32 at(Role role, int index) const {
    const int byte = role.has_columns() ? index * role.size() : 0;
    return role.value(words[byte / 4] >> byte % 4 * 8);
  }

  template <bool ALIGNED> static INLINE void store(Role role, u8* to, int count, const f32 (&v)[8]) {
    if (!ALIGNED) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < count) role.write(to + i * role.size(), v[i]);
      }
    } else if (role.size() == 2) {
      store_if_any(count, to, role.pair(v[0], v[1]), role.pair(v[2], v[3]), role.pair(v[4], v[5]), role.pair(v[6], v[7]));
    } else {
      const auto bits = [&](int i) { return __float_as_uint(v[i]); };
#pragma unroll
      for (int i = 0; i < 8; i += 4) store_if_any(count, to + 4 * i, bits(i), bits(i + 1), bits(i + 2), bits(i + 3));
    }
  }

  // The compiler would branch around the store and all the arithmetic before it.
  static INLINE void store_if_any(int count, u8* to, u32 a, u32 b, u32 c, u32 d) {
    asm volatile("{ .reg .pred any; setp.gt.s32 any, %0, 0; @any st.global.v4.u32 [%1], {%2, %3, %4, %5}; }"
                 ::"r"(count), "l"(to), "r"(a), "r"(b), "r"(c), "r"(d));
  }
};

// One warp's share of one tile: ROWS rows, which it crosses in chunks of 64 columns. A turn is 4 rows of a chunk.
template <bool ALIGNED> class Finisher {
  static constexpr int WARPS = 4 * FINISHERS, ROWS = TILE_X / WARPS;
  static constexpr int CHUNKS = ceil_div(WIDTH, 64), TURNS = ROWS / 4;
  static constexpr Role PRODUCT = {Extent::tile, same<Output, bf16> ? Element::bf16 : Element::f16};

  struct Spot {
    int chunk, turn;
    int count;  // of the lane's elements that lie inside both the tile and the matrix
  };

  struct Operands { Piece pieces[OPERANDS + 1]; };

 public:
  INLINE Finisher(const Result& result, const Arrays& arrays, Work work, int warp)
      : result(result), arrays(arrays), work(work), warp(warp), top(first_x(work)), left(work.tile_y * WIDTH),
        row(warp * ROWS + lane_index() / 8), column(lane_index() % 8 * 8) {
#pragma unroll
    for (int i = 0; i < OPERANDS; ++i) operand_cursors[i] = arrays.operands[i].at(operand_role(i), top + row, left + column);
#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) output_cursors[i] = arrays.outputs[i].at(output_role(i), top + row, left + column);
  }

  // The operands of a turn are loaded during the turn before it, and come from L2 by then.
  INLINE void run(int parity) {
    prefetch_tiles();
    Operands next = load(spot(0, 0));
    HandedTile::filled().wait(parity);
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
#pragma unroll
      for (int i = 0; i < 8 * OUTPUTS; ++i) columns[i / 8][i % 8] = identity(output_role(i / 8).reduction);
#pragma unroll(ALIGNED ? TURNS : 1)
      for (int turn = 0; turn < TURNS; ++turn) {
        const Operands operands = next;
        next = load(turn + 1 < TURNS ? spot(chunk, turn + 1) : spot(chunk + 1, 0));
        compute(spot(chunk, turn), operands);
      }
      store_columns(chunk);
    }
    __syncwarp();
    if (lane_index() == 0) HandedTile::drained().arrive();
  }

 private:
  const Result& result;
  const Arrays& arrays;
  const Work work;
  const int warp, top, left;
  const int row, column;                                       // of the lane's first piece, in the tile
  u8 *operand_cursors[OPERANDS + 1], *output_cursors[OUTPUTS];  // where the next turn finds its piece
  f32 columns[OUTPUTS][8];                                     // the reductions of each column over this lane's rows

  // The rows from here on are outside the matrix, or another group's.
  INLINE int bottom() const { return GROUPING == Grouping::n ? work.end : result.extent_x; }

  INLINE Spot spot(int chunk, int turn) const {
    const int count = min(WIDTH, result.extent_y - left) - column - 64 * chunk;
    return {chunk, turn, 4 * turn < bottom() - top - row ? count : 0};
  }

  // Gives the address of this turn's piece, and moves on. Left to itself, the compiler would work each address out anew.
  static INLINE u8* take(Role role, u8*& cursor, i64 ld, Spot own) {
    u8* const piece = cursor;
    const Array array = {piece, ld};
    cursor = own.turn + 1 < TURNS ? array.at(role, 4, 0) : array.at(role, 4 - ROWS, 64);
    asm("" : "+l"(cursor));
    __builtin_assume(__isGlobal(piece));
    return piece;
  }

  INLINE void prefetch_tiles() const {
#pragma unroll
    for (int i = 0; i < OPERANDS; ++i) {
      const Role role = operand_role(i);
      if (role.extent != Extent::tile) continue;
      const int own = top + warp * ROWS + lane_index() % ROWS, line = 128 / role.size();
      const int end = own < bottom() ? min(left + WIDTH, result.extent_y) : 0;
#pragma unroll 1
      for (int along = left + lane_index() / ROWS * line; along < end; along += 32 / ROWS * line) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(arrays.operands[i].at(role, own, along)));
      }
    }
  }

  INLINE Operands load(Spot own) {
    Operands operands;
#pragma unroll
    for (int i = 0; i < OPERANDS; ++i) {
      const Role role = operand_role(i);
      operands.pieces[i].template load<ALIGNED>(role, take(role, operand_cursors[i], arrays.operands[i].ld, own), own.count);
    }
    return operands;
  }

  INLINE void compute(Spot own, const Operands& operands) {
    const int first = column + 64 * own.chunk;
    Piece products[PRODUCTS];
#pragma unroll
    for (int i = 0; i < PRODUCTS; ++i) {
      products[i].template load<true>(PRODUCT, HandedTile::at(row + 4 * own.turn, i * WIDTH + min(first, WIDTH - 8)), 8);
    }
    f32 values[OUTPUTS][8];
#pragma unroll
    for (int element = 0; element < 8; ++element) {
      f32 ab[PRODUCTS], given[OPERANDS + 1], out[OUTPUTS];
#pragma unroll
      for (int i = 0; i < PRODUCTS; ++i) ab[i] = products[i].at(PRODUCT, element);
#pragma unroll
      for (int i = 0; i < OPERANDS; ++i) given[i] = operands.pieces[i].at(operand_role(i), element);
      run_program(ab, f32(left + first) + element, given, out);
#pragma unroll
      for (int i = 0; i < OUTPUTS; ++i) values[i][element] = out[i];
    }
#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) emit(i, own, values[i]);
  }

  INLINE void emit(int output, Spot own, f32 (&values)[8]) {
    const Role role = output_role(output);
    const Array& array = arrays.outputs[output];
    if (role.extent == Extent::tile) return Piece::store<ALIGNED>(role, take(role, output_cursors[output], array.ld, own), own.count, values);
    if (role.extent == Extent::per_column) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if ((ALIGNED ? 0 : i) < own.count) columns[output][i] = combine(role.reduction, columns[output][i], values[i]);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = ALIGNED || i < own.count ? values[i] : identity(role.reduction);
    const bool is_inside = own.count > 0;
    const f32 total = role.reduction == Reduction::logsumexp ? log_sum_exp(values, is_inside) : of_row(role.reduction, values, is_inside);
    const i64 part = work.tile_y * CHUNKS + own.chunk;
    const int own_row = top + row + 4 * own.turn;
    if (lane_index() % 8 == 0 && own_row < bottom()) ((f32*)array.first)[part * array.ld + own_row] = total;
  }

  // The sum or the maximum of the values of eight lanes, of those that are inside the matrix.
  static INLINE f32 of_row(Reduction reduction, const f32 (&values)[8], bool is_inside) {
    f32 total = values[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) total = combine(reduction, total, values[i]);
    total = is_inside ? total : identity(reduction);
#pragma unroll
    for (int lane = 1; lane < 8; lane *= 2) total = combine(reduction, total, __shfl_xor_sync(~0u, total, lane));
    return total;
  }

  static INLINE f32 log_sum_exp(f32 (&values)[8], bool is_inside) {
    // Subtracting infinity would give NaN.
    const f32 most = fminf(fmaxf(of_row(Reduction::max, values, is_inside), -3e38f), 3e38f);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = power_of_two((values[i] - most) * LOG2_E);
    return most + __logf(of_row(Reduction::sum, values, is_inside));
  }

  // Four lanes have the same columns. They halve their values in two exchanges, and each stores a pair.
  INLINE void store_columns(int chunk) {
    const int first = 64 * chunk + column + lane_index() / 8 * 2, count = min(WIDTH, result.extent_y - left) - first;
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output) {
      const Role role = output_role(output);
      if (role.extent != Extent::per_column) continue;
      const Array& array = arrays.outputs[output];
      f32* partials = (f32*)array.first + i64(work.tile_x * WARPS + warp) * array.ld + left + first;
#pragma unroll
      for (int step = 0; step < 6; ++step) {
        const int half = step < 4 ? 4 : 2, i = step % 4;
        const bool is_upper = lane_index() & 4 * half;
        const f32 low = columns[output][i], high = columns[output][i + half];
        columns[output][i] = combine(role.reduction, is_upper ? high : low, __shfl_xor_sync(~0u, is_upper ? low : high, 4 * half));
      }
      if (count > 0) partials[0] = columns[output][0];
      if (count > 1) partials[1] = columns[output][1];
    }
  }
};

// Whether every piece is whole, and lies at an address that suits the widest loads and stores.
INLINE bool is_aligned(const Arrays& arrays, int columns) {
  u32 bits = columns % 8;
#pragma unroll
  for (int i = 0; i < OPERANDS + OUTPUTS; ++i) {
    const Role role = i < OPERANDS ? operand_role(i) : output_role(i - OPERANDS);
    const Array& array = i < OPERANDS ? arrays.operands[i] : arrays.outputs[i - OPERANDS];
    if (!role.has_columns() || role.reduction != Reduction::none) continue;
    bits |= (u64(array.first) | (role.extent == Extent::tile ? array.ld * role.size() : 0)) % 16;
  }
  return bits == 0;
}

// `warp` is 0 for the first finisher warp.
INLINE void finish_tiles(const Arguments& arguments, const Arrays& arrays, ClusterRank rank, int warp) {
  const bool aligned = is_aligned(arrays, arguments.result.extent_y);
  wait_for_earlier_kernels();
  for (int item = cluster_index(), parity = 0; item < rank.items(arguments); item += cluster_count(), parity ^= 1) {
    const Work work = rank.work(arguments, item);
    if (aligned) Finisher<true>(arguments.result, arrays, work, warp).run(parity);
    else Finisher<false>(arguments.result, arrays, work, warp).run(parity);
  }
}
