// Turns runs along K, as a lane loads them, into an atom's operands.
//
// A product does not change if both operands take K in another order. So a lane simply takes the
// pieces of its lane groups, in order, whichever values of K the atom's layout names.
#pragma once

#include "atoms/atom.hpp"
#include "flatmm/packing.hpp"

namespace batchlas::flatmm {

using gpu::length, gpu::Position, gpu::Run;

enum Side { side_a, side_b, side_c };

// How a lane's elements of one matrix fall into lines: A's rows, or the columns of B or C.
template <class Atom, Side S>
struct Lines {
  using Operand = Choose<S == side_a, typename Atom::A,
                         Choose<S == side_b, typename Atom::B, typename Atom::C>>;

  BL_INLINE static constexpr Position at(int lane, int e) {
    if (S == side_c) return {Atom::c(lane, e).col, Atom::c(lane, e).row};
    return S == side_a ? Atom::a(lane, e) : Atom::b(lane, e);
  }

  struct Table {
    int count, line_of[length<Operand>], place_of[length<Operand>], first_of[length<Operand>];
    int adjacent;  // how many of a line's first elements follow each other in K
  };
  BL_INLINE static constexpr Table table() {
    Table t{};
    for (int e = 0; e < length<Operand>; ++e) {
      int line = 0;
      while (line < t.count && at(0, t.first_of[line]).row != at(0, e).row) ++line;
      if (line == t.count) t.first_of[t.count++] = e;
      t.line_of[e] = line;
      for (int earlier = 0; earlier < e; ++earlier) t.place_of[e] += t.line_of[earlier] == line;
      t.adjacent += line == 0 && at(0, e).col == t.place_of[e];
    }
    return t;
  }
  static constexpr int count = table().count, per_line = length<Operand> / count;
  // The lanes of a line split K so many ways.
  static constexpr int ways = Atom::k / per_line;

  // A lane's lines lie at the same distances from its first as any other lane's.
  BL_INLINE static int first_line(int lane) { return at(lane, 0).row; }
  BL_INLINE static int distance(int index) {
    constexpr Table t = table();
    return at(0, t.first_of[index]).row;
  }
  BL_INLINE static int line_of(int e) {
    constexpr Table t = table();
    return t.line_of[e];
  }
  BL_INLINE static int way(int lane) {
    constexpr int adjacent = table().adjacent;
    return at(lane, 0).col / adjacent;
  }

  // The operand of a block's instruction number `index`.
  template <int N>
  BL_INLINE static Operand operand(const Run<typename Operand::Element, N> (&runs)[count],
                                   int index) {
    constexpr Table t = table();
    constexpr int per_word = Operand::per_word;
    Operand result;
    BL_UNROLL
    for (int e = 0; e < length<Operand>; e += per_word) {
      result.words[e / per_word] =
          runs[t.line_of[e]].words[(index * per_line + t.place_of[e]) / per_word];
    }
    return result;
  }
};

// Small integers become 16-bit floats exactly, two at a time, by being written into the low bits
// of a float that is then subtracted.
template <class To, class Weight>
BL_INLINE u32 pair_from(const u32* piece, int pair) {
  constexpr u32 both = 0x10001, bias = (same<To, f16> ? 0x6400 : 0x4300) * both;
  if constexpr (same<Weight, nibble>) {
    constexpr u32 zero = bias | 8 * both;
    return subtract_pairs<same<To, bf16>>(and_xor(piece[0] >> 4 * pair, 15 * both, zero), zero);
  } else {
    const u32 bytes = spread_bytes(piece[0], piece[1], pair);
    if constexpr (same<To, f16>) {
      return subtract_pairs<false>(and_xor(bytes, 255 * both, bias | 128 * both),
                                   bias | 128 * both);
    } else {
      // bfloat16 has room for seven bits. The sign bit doubles what is subtracted instead.
      return subtract_pairs<true>(and_xor(bytes, 127 * both, bias),
                                  and_xor(bytes, 128 * both, bias));
    }
  }
}

// The weights that a lane's vectors hold of one block, in order along K.
template <class P, class Packed, class To, int Vectors>
BL_INLINE auto weights_in(const Run<typename Packed::Weight, Packed::vector> (&vectors)[Vectors],
                          int block) {
  using Weight = typename Packed::Weight;
  constexpr int piece = Packed::piece;
  Run<To, Vectors * piece> run;
  BL_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    if constexpr (is_half<To> && Packed::bits <= 8) {
      BL_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        run.words[4 * v + pair] =
            pair_from<To, Weight>(vectors[v].words + block * Packed::bits / 4, pair);
      }
    } else if constexpr (same<To, Weight> && (Packed::bits == 8 || Packed::bits == 16)) {
      constexpr int words = piece * Packed::bits / 32;
      BL_UNROLL
      for (int i = 0; i < words; ++i)
        run.words[v * words + i] = vectors[v].words[block * words + i];
    } else {
      BL_UNROLL
      for (int row = 0; row < piece; ++row) {
        const int field = Packed::bits == 4 ? row / 2 + row % 2 * 4 : row;
        run.set(v * piece + row, as_input<P, To, false>(vectors[v].get(block * piece + field)));
      }
    }
  }
  return run;
}

}  // namespace batchlas::flatmm
