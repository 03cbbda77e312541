// How the waves of the register-tiled GEMM read a slab from LDS.
#pragma once

#include "atoms/atom.hpp"
#include "problem.hpp"

namespace batchlas::gpu {

// Of a work-item in its group.
struct Place {
  int lane, wave_row, wave_col;
};

// One operand in LDS, as Rows (along M or N) by K, and how it is dealt out to Waves waves.
template <class P, class T, bool Conjugate, int Rows, bool AlongK, int Pitch, int AtomRows,
          int Waves>
struct StagedOperand {
  Scalar<T>* stage;

  static constexpr int size = sizeof(Scalar<T>), parts = Format<typename P::Value>::parts;
  static constexpr int row_stride = AlongK ? Pitch : 1, k_stride = AlongK ? 1 : Pitch;
  static constexpr int rows = Rows, atoms = Rows / AtomRows / Waves;
  // Waves take turns, so that neighbours read neighbouring banks. Where a work-item's rows are
  // adjacent in LDS, its turn is as many as one load holds.
  static constexpr int turn =
      AtomRows > 1 || AlongK ? 1 : power_of_two_in(atoms, widest_access / size);

  // An atom's first row is the sum of these. Compilers fold the second into an instruction's
  // address only if it is added last.
  BL_INLINE static int wave_start(int wave) { return wave * turn * AtomRows; }
  BL_INLINE static int atom_start(int atom) {
    return (atom / turn * Waves * turn + atom % turn) * AtomRows;
  }

  // Calls go(count of atoms), without the wave's last if it starts past `live_rows`.
  template <bool MaySkip>
  BL_INLINE static void with_live_atoms(int wave, int live_rows, const auto& go) {
    if constexpr (MaySkip) {
      if (wave_start(wave) + atom_start(atoms - 1) >= live_rows) return go(Int<atoms - 1>{});
    }
    go(Int<atoms>{});
  }

  // `own` is the part that differs between work-items.
  BL_INLINE const Scalar<T>* address(Position own, int row, int k, int further = 0) const {
    const Scalar<T>* first = stage + (own.row * row_stride + own.col * k_stride + further);
    return first + k * k_stride + row * row_stride;
  }
  BL_INLINE const Scalar<T>* address(int wave, int atom, Position at, int k,
                                     int further = 0) const {
    return address({wave_start(wave) + at.row, at.col}, atom_start(atom), k, further);
  }

  template <class To>
  BL_INLINE Scalar<To> value(Position own, int row, int k) const {
    return as_input<P, To, Conjugate>(load_run<1, size>(address(own, row, k)).get(0));
  }
  template <class To>
  BL_INLINE Scalar<To> value(int wave, int atom, Position at, int k) const {
    return value<To>({wave_start(wave) + at.row, at.col}, atom_start(atom), k);
  }

  template <class Atom, class Fragment>
  BL_INLINE void load(Fragment (&fragment)[parts], int wave, int atom, int k, int lane,
                      auto position) const {
    using Input = typename Fragment::Element;
    if constexpr (Atom::block_operands && same<T, Input> && !same<typename P::Value, boolean> &&
                  parts == 1 && Pitch * size % 16 == 0 && (AlongK || size == 2)) {
      const Position block = position(0, lane / 8 % Fragment::word_count * Fragment::per_word);
      Atom::template load_blocks<!AlongK>(fragment[0],
                                          address(wave, atom, block, k, lane % 8 * Pitch));
    } else {
      BL_UNROLL
      for (int e = 0; e < length<Fragment>; ++e) {
        auto x = load_run<1, size>(address(wave, atom, position(lane, e), k)).get(0);
        if constexpr (parts == 2) {
          // An atom takes each part in neighbouring registers. Unless they are copied there now,
          // NVIDIA's compiler copies them again for every instruction.
          if constexpr (size == widest_access && Atom::lanes > 1) {
            auto bits = bit_cast<Chunk<size, 4>>(x);
            BL_UNROLL
            for (u32& word : bits.words) word = copied_if(true, word);
            x = bit_cast<Scalar<T>>(bits);
          }
          const auto z = as_input<P, Complex<Input>, Conjugate>(x);
          fragment[0].set(e, {z.re}), fragment[1].set(e, {z.im});
        } else {
          fragment[0].set(e, as_input<P, Input, false>(x));
        }
      }
    }
  }
};

}  // namespace batchlas::gpu
