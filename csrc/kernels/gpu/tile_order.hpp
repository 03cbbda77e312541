// Which tile of which batch item a work-group computes.
#pragma once

#include "problem.hpp"

namespace batchlas::gpu {

struct Tile {
  i64 item, row, col;
};

// Tiles go in bands of rows, so that those running together share operands in L2.
BL_INLINE Tile tile_at(i64 index, i64 tiles_down, i64 tiles_across) {
  constexpr int band = 8;
  i64 which_band = take_digit(index, tiles_down * tiles_across);
  if (tiles_down <= band) {  // where the sizes are compiled in, this leaves no division
    const i64 row = take_digit(which_band, tiles_down);
    return {index, row, which_band};
  }
  i64 col = take_digit(which_band, band * tiles_across);
  const i64 row = take_digit(col, least(tiles_down - which_band * band, band));
  return {index, which_band * band + row, col};
}

}  // namespace batchlas::gpu
