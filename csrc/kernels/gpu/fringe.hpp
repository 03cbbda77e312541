// The last few rows and columns of a tile, which would fill only a sliver of another atom. Each
// wave takes one row and one column of them, with plain multiply-adds on the values that it reads
// for its atoms anyway. A lane sums the depths that the atom gives it, until the lanes meet.
#pragma once

#include "gpu/staged_operand.hpp"

namespace batchlas::gpu {

template <class Atom>
BL_INLINE auto sum_over_depths(auto sum) {
  BL_UNROLL
  for (int distance = 1; distance < Atom::lanes; distance *= 2) {
    if (Atom::a(distance, 0).col) sum = sum + shuffle(sum, local_id() % Atom::lanes ^ distance);
  }
  return sum;
}

// One line of the fringe, times the wave's share of the other StagedOperand: A if OfA, or else B.
template <class Sum, class Atom, class Operand, bool OfA>
class FringeLine {
  static constexpr int values = length<Choose<OfA, typename Atom::A, typename Atom::B>>;
  Scalar<Sum> sums_[Operand::atoms][values] = {};

  BL_INLINE static Position position(int lane, int e) {
    return OfA ? Atom::a(lane, e) : Atom::b(lane, e);
  }

 public:
  template <int Atoms>
  BL_INLINE void multiply_step(Scalar<Sum> own, Operand operand, int wave, int lane, int k) {
    BL_UNROLL
    for (int i = 0; i < Atoms; ++i) {
      BL_UNROLL
      for (int e = 0; e < values; ++e) {
        const auto other = operand.template value<Sum>(wave, i, position(lane, e), k);
        multiply_add(sums_[i][e], OfA ? other : own, OfA ? own : other);
      }
    }
  }

  // Calls visit(place along the line, sum) on every lane.
  BL_INLINE void for_each_sum(int wave, int lane, const auto& visit) const {
    BL_UNROLL
    for (int i = 0; i < Operand::atoms; ++i) {
      BL_UNROLL
      for (int e = 0; e < values; ++e) {
        const auto sum = sum_over_depths<Atom>(sums_[i][e]);
        visit(Operand::wave_start(wave) + position(lane, e).row + Operand::atom_start(i), sum);
      }
    }
  }
};

// The tile has Rows and Cols more than the atoms of the StagedOperands A and B cover.
template <class Sum, class Atom, class A, class B, int Rows, int Cols>
class Fringe {
  FringeLine<Sum, Atom, B, false> below_;
  FringeLine<Sum, Atom, A, true> beside_;
  Scalar<Sum> corner_ = {};

 public:
  // One atom's depth, for the first Down by Across of the wave's atoms.
  template <int Down, int Across>
  BL_INLINE void multiply_step(A a, B b, Place place, int k) {
    const auto [lane, wave_row, wave_col] = place;
    const int depth = Atom::a(lane, 0).col;
    const auto x = a.template value<Sum>({least(wave_row, Rows - 1), depth}, A::rows, k);
    const auto y = b.template value<Sum>({least(wave_col, Cols - 1), depth}, B::rows, k);
    if constexpr (Rows > 0) below_.template multiply_step<Across>(x, b, wave_col, lane, k);
    if constexpr (Cols > 0) beside_.template multiply_step<Down>(y, a, wave_row, lane, k);
    if constexpr (Rows && Cols) multiply_add(corner_, x, y);
  }

  // Calls visit(row, col, sum) on one lane for each of the wave's sums.
  BL_INLINE void for_each_sum(Place place, const auto& visit) const {
    const auto [lane, wave_row, wave_col] = place;
    const bool leads = Atom::a(lane, 0).col == 0;
    const bool has_row = leads && wave_row < Rows, has_col = leads && wave_col < Cols;
    const int row = A::rows + wave_row, col = B::rows + wave_col;
    if constexpr (Rows > 0) {
      below_.for_each_sum(wave_col, lane, [&](int along, auto sum) BL_LAMBDA {
        if (has_row) visit(row, along, sum);
      });
    }
    if constexpr (Cols > 0) {
      beside_.for_each_sum(wave_row, lane, [&](int along, auto sum) BL_LAMBDA {
        if (has_col) visit(along, col, sum);
      });
    }
    if constexpr (Rows && Cols) {
      const auto sum = sum_over_depths<Atom>(corner_);
      if (has_row && has_col && lane == 0) visit(row, col, sum);
    }
  }
};

}  // namespace batchlas::gpu
