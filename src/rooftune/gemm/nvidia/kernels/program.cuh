// The operands and outputs of an epilogue program. Loops over them are unrolled, so their roles are constants.
//
// Parameters:
//   OPERANDS, OUTPUTS, OPERAND_ROLES, OUTPUT_ROLES   how many there are, and the initializers of their roles
//   PROGRAM                                          the statements that make `out` of `ab`, `column` and `operands`
//   HAS_BIAS                                         whether `ab` includes a bias, which the GEMM adds as its C

enum class Extent { tile, per_row, per_column, scalar };
enum class Element { bf16, f16, f32, i32 };
enum class Reduction { none, sum, max, logsumexp };

struct Role {
  Extent extent;
  Element element;
  Reduction reduction;

  INLINE constexpr int size() const { return element <= Element::f16 ? 2 : 4; }
  INLINE constexpr bool has_columns() const { return extent == Extent::tile || extent == Extent::per_column; }

  // `bits` has the element in its low bits.
  INLINE f32 value(u32 bits) const {
    if (element == Element::bf16) return widen(bf16{u16(bits)});
    if (element == Element::f16) return widen(f16{u16(bits)});
    return element == Element::f32 ? __uint_as_float(bits) : f32(i32(bits));
  }

  // Two values of a 16-bit type, the first in the low half.
  INLINE u32 pair(f32 first, f32 second) const {
    return element == Element::bf16 ? narrow_pair<bf16>(first, second) : narrow_pair<f16>(first, second);
  }

  INLINE u32 read(const u8* at) const { return size() == 2 ? *(const u16*)at : *(const u32*)at; }

  INLINE void write(u8* at, f32 value) const {
    if (size() == 2) *(u16*)at = pair(value, 0);
    else *(f32*)at = value;
  }
};

INLINE constexpr Role operand_role(int index) {
  constexpr Role ROLES[OPERANDS + 1] = {OPERAND_ROLES};
  return ROLES[index];
}

INLINE constexpr Role output_role(int index) {
  constexpr Role ROLES[OUTPUTS] = {OUTPUT_ROLES};
  return ROLES[index];
}

struct Array {
  u8* first;
  i64 ld;  // elements from one row of a tile to the next

  INLINE u8* at(Role role, int row, int column) const {
    const i64 row_step = role.extent == Extent::tile ? ld : role.extent == Extent::per_row;
    return first + (row * row_step + (role.has_columns() ? column : 0)) * role.size();
  }
};

// For a reduction, the GEMM kernel's output is a matrix of f32 with a line of partial results for each part.
struct Arrays { Array operands[8], outputs[6]; };
