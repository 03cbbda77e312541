// Runs any atom without its instruction: the lanes exchange their operands by shuffles, and each
// computes the sums that the atom's layout gives it.
#pragma once

#include "atoms/atom.hpp"

namespace batchlas::gpu {

template <class Atom>
struct Emulated : Atom {
  using Sum = Choose<is_half<typename Atom::Accumulator>, f32, typename Atom::Accumulator>;
  static constexpr bool block_operands = false;

  // Where several lanes must hold the same element, says whether this lane's copies agree.
  template <int Rows, class Operand>
  BL_INLINE static bool collect(Scalar<Sum> (&matrix)[Rows][Atom::k], Operand mine, auto position) {
    BL_ROLLED
    for (int i = 0; i < Atom::lanes * length<Operand>; ++i) {
      const int lane = i / length<Operand>, e = i % length<Operand>;
      const Position at = position(lane, e);
      matrix[at.row][at.col] = shuffle(convert<Sum>(mine.get(e)), lane);
    }
    bool agree = true;
    if constexpr (Atom::lanes * length<Operand> > Rows * Atom::k) {
      BL_ROLLED
      for (int e = 0; e < length<Operand>; ++e) {
        const Position at = position(local_id() % Atom::lanes, e);
        agree &= bit_cast<u32>(matrix[at.row][at.col]) == bit_cast<u32>(convert<Sum>(mine.get(e)));
      }
    }
    return agree;
  }

  BL_OUTLINE static void run(typename Atom::C& c, typename Atom::A a, typename Atom::B b) {
    Scalar<Sum> rows[Atom::m][Atom::k], cols[Atom::n][Atom::k];
    const bool defined =
        collect(rows, a, [](int lane, int e) BL_LAMBDA { return Atom::a(lane, e); }) &
        collect(cols, b, [](int lane, int e) BL_LAMBDA { return Atom::b(lane, e); });
    const typename Atom::C before = c;
    BL_ROLLED
    for (int e = 0; e < length<typename Atom::C>; ++e) {
      const Position at = Atom::c(local_id() % Atom::lanes, e);
      // The hardware's result is undefined if copies differ. Here it is certain to be wrong.
      auto sum = defined ? convert<Sum>(before.get(e)) : Scalar<Sum>{1 << 30};
      BL_ROLLED
      for (int k = 0; k < Atom::k; ++k) multiply_add(sum, rows[at.row][k], cols[at.col][k]);
      c.set(e, convert<typename Atom::Accumulator>(sum));
    }
  }
};

}  // namespace batchlas::gpu
