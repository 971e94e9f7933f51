// The stages of the DMMA kernel: how a block fills one, and how a warp multiplies it.
//
// Parameters:
//   Input, COMPLEX           the type of a number's parts in memory, and whether it has two
//   TILE_X, TILE_Y, TILE_K   a block's tile along M and N, and the depth of a stage
//   WARPS_X, WARPS_Y         how the warps divide the tile, into multiples of 16 by multiples of 8
//   X_K_MAJOR, Y_K_MAJOR     whether K is the contiguous index of A, and of B
//   PIECE_X, PIECE_Y         the elements of A, and of B, that one copy moves
//   CONJ_X, CONJ_Y

#include "ampere_ptx.cuh"

constexpr int PARTS = COMPLEX ? 2 : 1, THREADS = 32 * WARPS_X * WARPS_Y;
constexpr int ROWS = TILE_X / WARPS_X / 16, COLUMNS = TILE_Y / WARPS_Y / 8;  // patches that a warp holds
constexpr int SLICES = TILE_K / 4;                                           // of a stage, each as deep as an MMA

template <class T> struct alignas(PARTS * sizeof(T)) Number {
  T parts[PARTS];

  template <class To> INLINE Number<To> as() const {
    Number<To> result;
#pragma unroll
    for (int i = 0; i < PARTS; ++i) result.parts[i] = parts[i];
    return result;
  }
};

using Element = Number<Input>;
using Value = Number<f64>;

// One operand's part of a stage. Lines are padded, so that the lanes of one access hit different banks.
template <int EXTENT, bool K_MAJOR> struct Tile {
  static constexpr int LINES = K_MAJOR ? EXTENT : TILE_K, LENGTH = K_MAJOR ? TILE_K : EXTENT;
  static constexpr int PITCH = K_MAJOR ? LENGTH + 4 : sizeof(Element) == 4 ? LENGTH | 8 : LENGTH + 32 / sizeof(Element);

  alignas(16) Element values[LINES][PITCH];

  template <bool CONJUGATE, bool APART = false> INLINE Value at(int index, int k) const {
    const Element& place = K_MAJOR ? values[index][k] : values[k][index];
    Element element = APART ? Element{} : place;
#pragma unroll
    for (int i = 0; i < PARTS * APART; ++i) element.parts[i] = ((const volatile Input*)place.parts)[i];
    Value value = element.template as<f64>();
    if constexpr (CONJUGATE) value.parts[1] = -value.parts[1];
    return value;
  }
};

struct Stage {
  Tile<TILE_X, X_K_MAJOR> x;
  Tile<TILE_Y, Y_K_MAJOR> y;
};

// A thread's share of the copies of one operand, in pieces of PIECE elements. A piece lies wholly inside the matrix or
// wholly outside. Lines beyond M or N are left as they are, since they reach only sums that are never stored.
template <int EXTENT, bool K_MAJOR, int PIECE> class Loader {
  using Layout = Tile<EXTENT, K_MAJOR>;
  static constexpr int PIECES = Layout::LENGTH / PIECE, BYTES = PIECE * sizeof(Element);
  static constexpr int ABREAST = PIECES % 32 ? PIECES & -PIECES : 32, ACROSS = THREADS / ABREAST;  // threads
  static constexpr int PER_LINE = PIECES / ABREAST, COUNT = ceil_div(Layout::LINES, ACROSS) * PER_LINE;

 public:
  INLINE Loader(const Element* matrix, u32 ld, int start, int extent, int first_k) : line_bytes(ld * sizeof(Element)) {
    const int outer = line() + (K_MAJOR ? start : first_k), inner = place() + (K_MAJOR ? first_k : start);
    from = (const u8*)(matrix + inner) + u64(outer) * line_bytes;
    room = min(extent, start + EXTENT) - (K_MAJOR ? outer : inner);
  }

  // Starts the copy of the stage that lies `steps` ahead, and that has only `depth` values of K. The others are zeros.
  INLINE void copy_last(u32 tile, int steps, int depth) const {
    depth -= K_MAJOR ? place() : line();
#pragma unroll
    for (int i = 0; i < COUNT; ++i) copy_piece(tile, from + steps * step_bytes(), i, depth);
  }

  // Starts one of `parts` parts of the copy of a whole stage.
  INLINE void copy(u32 tile, int part, int parts) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if (i * parts / COUNT == part) copy_piece(tile, from, i, TILE_K);
    }
    if (part == parts - 1) from += step_bytes();
  }

  INLINE void stop_if(bool condition) { room = condition ? 0 : room; }

 private:
  const u32 line_bytes;
  const u8* from;
  int room;  // along M or N, from this thread's first piece on

  static INLINE int line() { return threadIdx.x / ABREAST; }
  static INLINE int place() { return threadIdx.x % ABREAST * PIECE; }
  INLINE u64 step_bytes() const { return K_MAJOR ? TILE_K * sizeof(Element) : u64(TILE_K) * line_bytes; }

  INLINE void copy_piece(u32 tile, const u8* first, int index, int depth) const {
    const int down = index / PER_LINE * ACROSS, along = index % PER_LINE * ABREAST * PIECE;
    const bool is_wanted = K_MAJOR ? down < room : along < room && (ACROSS <= TILE_K || line() < TILE_K);
    const u32 target = tile + ((line() + down) * Layout::PITCH + place() + along) * sizeof(Element);
    const u8* source = first + u64(down) * line_bytes + along * sizeof(Element);
#define COPY(level)                                                                                                   \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p cp.async." level ".shared.global [%0], [%1], %2, %3; }"     \
               ::"r"(target), "l"(source), "n"(BYTES), "r"((K_MAJOR ? along : down) < depth ? BYTES : 0), "r"(int(is_wanted)) : "memory")
    if constexpr (BYTES == 16) COPY("cg");
    else COPY("ca");
  }
};

// A lane has the sums at (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1) of each patch of 16 by 8.
using Sums = f64[ROWS][COLUMNS][PARTS][4];

// A lane's part of one slice of a stage. (x, y) is the corner of the warp's sums in the tile.
struct Fragments {
  Value xs[2 * ROWS], ys[COLUMNS];

  INLINE void read(const Stage& stage, int x, int y, int slice) {
    const int index = lane_index() / 4, k = 4 * slice + lane_index() % 4;
    // An MMA takes one part of two rows in adjacent registers. After one wide load, each MMA would copy them there.
#pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) xs[i] = stage.x.template at<CONJ_X, sizeof(Element) == 16>(x + 8 * i + index, k);
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) ys[i] = stage.y.template at<CONJ_Y>(y + 8 * i + index, k);
  }

  // A complex product is four real ones. The two that add to one sum come far apart.
  INLINE void multiply(Sums& sums) const {
#pragma unroll
    for (int i = 0; i < PARTS * ROWS * COLUMNS * PARTS; ++i) {
      const int of_y = i % PARTS, column = i / PARTS % COLUMNS, row = i / PARTS / COLUMNS % ROWS;
      const int of_x = i / PARTS / COLUMNS / ROWS;
      const f64 y = ys[column].parts[of_y];
      mma(sums[row][column][of_x ^ of_y], xs[2 * row].parts[of_x], xs[2 * row + 1].parts[of_x], of_x & of_y ? -y : y);
    }
  }
};
