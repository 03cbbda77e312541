// The order of packed weights, which serves every device and every M.
//
// Sixteen columns form a panel, which is one stream along K in steps of 1 KiB. A step is 4 lane
// groups by 16 columns of 16-byte vectors. Along K it is cut into blocks of 4 pieces, and lane
// group g's vector holds piece g of each block: so a matrix instruction stays within one block,
// and so within one scale. A panel's scales follow its weights.
#pragma once

#include "numeric.hpp"

namespace batchlas::flatmm {

inline constexpr int panel_cols = 16, lane_groups = 4, vector_bytes = 16;
inline constexpr int step_bytes = lane_groups * panel_cols * vector_bytes;

// GroupSize rows share a scale, unless Scale_ is void. What pads K and N is zero.
template <class Weight_, class Scale_, int GroupSize>
struct Packing {
  using Weight = Choose<same<Weight_, i4>, nibble, Weight_>;
  static constexpr int bits = bits_of<Weight>, vector = 8 * vector_bytes / bits;
  static constexpr int piece = least(vector, 8), block = lane_groups * piece;
  static constexpr int step = lane_groups * vector;

  static constexpr bool scaled = !same<Scale_, void>;
  using Scale = Choose<scaled, Scale_, f32>;
  static constexpr int scales_per_step = ceil_div(step, GroupSize);
  static constexpr int steps_per_scale = ceil_div(GroupSize, step);

  // Which of a piece's rows a field holds. Nibbles alternate between the halves of their word, so
  // that one shift and mask gives a pair of neighbours.
  BL_INLINE static constexpr int row_in_piece(int field) {
    return bits == 4 ? field % 4 * 2 + field / 4 : field;
  }
  BL_INLINE static constexpr int row_in_step(int lane_group, int field) {
    return field / piece * block + lane_group * piece + row_in_piece(field % piece);
  }

  struct Panel {
    u32* weights;
    Scalar<Scale>* scales;

    BL_INLINE u32* vector_at(u64 step, int lane_group, int col) const {
      return weights + step * (step_bytes / 4) +
             (lane_group * panel_cols + col) * (vector_bytes / 4);
    }
    BL_INLINE Scalar<Scale>* scales_at(u64 step, int col) const {
      return scales + (step / steps_per_scale * panel_cols + col) * scales_per_step;
    }
  };

  // `first_col` is a multiple of 16.
  BL_INLINE static Panel panel(auto matrix, i64 k, i64 first_col) {
    char* start = (char*)(matrix.data + first_col * matrix.col);
    return {(u32*)start, (Scalar<Scale>*)(start + ceil_div(u64(k), step) * step_bytes)};
  }
};

}  // namespace batchlas::flatmm
