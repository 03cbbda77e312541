// An atom is one multiply-accumulate instruction, D = A B + C, shared by `lanes` work-items:
//   Input, Accumulator   its real element types
//   m, n, k              its shape
//   A, B, C              the Run that each lane holds of each matrix
//   a, b, c(lane, e)     where element e of that Run lies: in A, in the transpose of B, and in C
//   block_operands       each word of A and B is a block of 8 rows by 4 words, one to a lane
//   run(c, a, b)         the instruction
#pragma once

#include "atoms/fma.hpp"
#include "gpu/run.hpp"

namespace batchlas::gpu {

struct Position {
  int row, col;
};

template <class Sum>
struct Fma {
  using Input = Real<Widened<Sum>>;
  using Accumulator = Input;
  using A = Run<Input, 1>;
  using B = A;
  using C = A;
  static constexpr int m = 1, n = 1, k = 1, lanes = 1;
  static constexpr bool block_operands = false;

  BL_INLINE static constexpr Position a(int, int) { return {0, 0}; }
  BL_INLINE static constexpr Position b(int, int) { return {0, 0}; }
  BL_INLINE static constexpr Position c(int, int) { return {0, 0}; }
  BL_INLINE static void run(C& c, A a, B b) { multiply_add(c.words[0], a.words[0], b.words[0]); }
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
