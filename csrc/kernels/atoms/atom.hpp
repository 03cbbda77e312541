// An atom is one multiply-accumulate instruction, D = A B + C, shared by `lanes` work-items:
//   Accumulator          the real type of its sums
//   m, n, k              its shape
//   A, B, C              the Run that each lane holds of each matrix
//   a, b, c(lane, e)     where element e of that Run lies: in A, in the transpose of B, and in C
//   block_operands       each word of A and B is a block of 8 rows by 4 words, which `load_blocks`
//   reads run(c, a, b)         the instruction
#pragma once

#include "atoms/fma.hpp"
#include "gpu/run.hpp"

namespace batchlas::gpu {

struct Position {
  int row, col;
};

template <class Sum>
struct Fma {
  using Accumulator = Real<Widened<Sum>>;
  using A = Run<Accumulator, 1>;
  using B = A;
  using C = A;
  static constexpr int m = 1, n = 1, k = 1, lanes = 1;
  static constexpr bool block_operands = false;

  BL_INLINE static constexpr Position a(int, int) { return {0, 0}; }
  BL_INLINE static constexpr Position b(int, int) { return {0, 0}; }
  BL_INLINE static constexpr Position c(int, int) { return {0, 0}; }
  BL_INLINE static void run(C& c, A a, B b) { multiply_add(c.words[0], a.words[0], b.words[0]); }
};

// Plain multiply-adds in the shape of a matrix instruction: each of 16 lanes has a column.
template <class Sum, int Rows>
struct FmaColumns {
  using Accumulator = Widened<Sum>;
  using A = Run<Accumulator, Rows>;
  using B = Run<Accumulator, 1>;
  using C = A;
  static constexpr int m = Rows, n = 16, k = 1, lanes = 16;

  BL_INLINE static constexpr Position a(int, int e) { return {e, 0}; }
  BL_INLINE static constexpr Position b(int lane, int) { return {lane, 0}; }
  BL_INLINE static constexpr Position c(int lane, int e) { return {e, lane}; }
  BL_INLINE static void run(C& c, A a, B b) {
    BL_UNROLL
    for (int e = 0; e < Rows; ++e) multiply_add(c.words[e], a.words[e], b.words[0]);
  }
};

// The same product with the operands swapped, which leaves the transposed tile in the registers.
template <class Atom>
struct Transposed : Atom {
  using A = typename Atom::B;
  using B = typename Atom::A;
  static constexpr int m = Atom::n, n = Atom::m;

  BL_INLINE static constexpr Position a(int lane, int e) { return Atom::b(lane, e); }
  BL_INLINE static constexpr Position b(int lane, int e) { return Atom::a(lane, e); }
  BL_INLINE static constexpr Position c(int lane, int e) {
    return {Atom::c(lane, e).col, Atom::c(lane, e).row};
  }
  BL_INLINE static void run(typename Atom::C& c, A a, B b) { Atom::run(c, b, a); }
};

template <class>
inline constexpr int length = 0;
template <class T, int N>
inline constexpr int length<Run<T, N>> = N;

}  // namespace batchlas::gpu
