// Runs any atom without its instruction: the lanes exchange their operands by shuffles, and each
// computes the sums that the atom's layout gives it.
#pragma once

#include "atoms/atom.hpp"

namespace batchlas::gpu {

template <class Atom>
struct Emulated : Atom {
  using Sum = typename Atom::Accumulator;
  static constexpr bool block_operands = false;

  template <int Rows, class Operand>
  BL_INLINE static void collect(Scalar<Sum> (&matrix)[Rows][Atom::k], Operand mine, auto position) {
    BL_ROLLED
    for (int i = 0; i < Atom::lanes * length<Operand>; ++i) {
      const int lane = i / length<Operand>, e = i % length<Operand>;
      const Position at = position(lane, e);
      matrix[at.row][at.col] = shuffle(convert<Sum>(mine.get(e)), lane);
    }
  }

  BL_OUTLINE static void run(typename Atom::C& c, typename Atom::A a, typename Atom::B b) {
    Scalar<Sum> rows[Atom::m][Atom::k], cols[Atom::n][Atom::k];
    collect(rows, a, [](int lane, int e) BL_LAMBDA { return Atom::a(lane, e); });
    collect(cols, b, [](int lane, int e) BL_LAMBDA { return Atom::b(lane, e); });
    BL_ROLLED
    for (int i = 0; i < length<typename Atom::C> * Atom::k; ++i) {
      const int e = i / Atom::k, k = i % Atom::k;
      const Position at = Atom::c(local_id() % Atom::lanes, e);
      multiply_add(c.words[e], rows[at.row][k], cols[at.col][k]);
    }
  }
};

}  // namespace batchlas::gpu
