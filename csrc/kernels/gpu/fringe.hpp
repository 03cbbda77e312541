// The last few rows and columns of a tile, which would fill only a sliver of another atom. Each
// wave takes one row and one column of them, with plain multiply-adds on the values that it reads
// for its atoms anyway. A lane sums the depths that the atom gives it, until the lanes meet.
#pragma once

#include "gpu/staged_operand.hpp"

namespace batchlas::gpu {

// The tile has Rows and Cols more than the atoms of the StagedOperands A and B cover.
template <class Sum, class Atom, class A, class B, int Rows, int Cols>
class Fringe {
  static constexpr int a_values = length<typename Atom::A>, b_values = length<typename Atom::B>;
  Scalar<Sum> below_[B::atoms][b_values] = {}, beside_[A::atoms][a_values] = {}, corner_ = {};

  BL_INLINE static Scalar<Sum> over_all_depths(Scalar<Sum> sum) {
    BL_UNROLL
    for (int distance = 1; distance < Atom::lanes; distance *= 2) {
      if (Atom::a(distance, 0).col) sum = sum + shuffle(sum, local_id() % Atom::lanes ^ distance);
    }
    return sum;
  }

 public:
  // One atom's depth, for the first Down by Across of the wave's atoms.
  template <int Down, int Across>
  BL_INLINE void multiply_step(A a, B b, Place place, int k) {
    const auto [lane, wave_row, wave_col] = place;
    const int depth = Atom::a(lane, 0).col;
    const auto x = a.template value<Sum>({least(wave_row, Rows - 1), depth}, A::rows, k);
    const auto y = b.template value<Sum>({least(wave_col, Cols - 1), depth}, B::rows, k);
    BL_UNROLL
    for (int j = 0; j < (Rows ? Across : 0); ++j) {
      BL_UNROLL
      for (int e = 0; e < b_values; ++e)
        multiply_add(below_[j][e], x, b.template value<Sum>(wave_col, j, Atom::b(lane, e), k));
    }
    BL_UNROLL
    for (int i = 0; i < (Cols ? Down : 0); ++i) {
      BL_UNROLL
      for (int e = 0; e < a_values; ++e)
        multiply_add(beside_[i][e], a.template value<Sum>(wave_row, i, Atom::a(lane, e), k), y);
    }
    if constexpr (Rows && Cols) multiply_add(corner_, x, y);
  }

  // Calls visit(row, col, sum) on one lane for each of the wave's sums.
  BL_INLINE void for_each_sum(Place place, const auto& visit) const {
    const auto [lane, wave_row, wave_col] = place;
    const bool leads = Atom::a(lane, 0).col == 0;
    const bool has_row = leads && wave_row < Rows, has_col = leads && wave_col < Cols;
    const int row = A::rows + wave_row, col = B::rows + wave_col;
    BL_UNROLL
    for (int j = 0; j < (Rows ? B::atoms : 0); ++j) {
      BL_UNROLL
      for (int e = 0; e < b_values; ++e) {
        const auto sum = over_all_depths(below_[j][e]);
        const int own = B::wave_start(place.wave_col) + Atom::b(place.lane, e).row;
        if (has_row) visit(row, own + B::atom_start(j), sum);
      }
    }
    BL_UNROLL
    for (int i = 0; i < (Cols ? A::atoms : 0); ++i) {
      BL_UNROLL
      for (int e = 0; e < a_values; ++e) {
        const auto sum = over_all_depths(beside_[i][e]);
        const int own = A::wave_start(place.wave_row) + Atom::a(place.lane, e).row;
        if (has_col) visit(own + A::atom_start(i), col, sum);
      }
    }
    if constexpr (Rows && Cols) {
      const auto sum = over_all_depths(corner_);
      if (has_row && has_col && lane == 0) visit(row, col, sum);
    }
  }
};

}  // namespace batchlas::gpu
