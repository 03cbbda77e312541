// Walking over blocks of a matrix: in shares, in tiles, and in vectors.
#pragma once

#include "cpu/vector.hpp"
#include "problem.hpp"

namespace batchlas::cpu {

struct Range {
  i64 first, count;
};

// Part `index` of `total` cut into nearly equal parts of whole units. The last takes what is left.
BL_INLINE Range share(i64 total, int unit, i64 parts, i64 index) {
  const i64 units = total / unit, each = units / parts, longer = units % parts;
  const i64 first = (index * each + least(index, longer)) * unit;
  return {first, index + 1 == parts ? total - first : (each + (index < longer)) * unit};
}

// Covers [first, end) with calls of visit(Int<size>, start): tiles of Size, then smaller ones.
// Remainder is end % Size where that is known, which leaves one smaller size to compile.
template <int Size, i64 Remainder, class Index, class Visit>
BL_INLINE void for_each_tile(Index first, Index end, const Visit& visit) {
  BL_ROLLED
  for (; first + Size <= end; first += Size) visit(Int<Size>{}, first);
  if constexpr (Remainder == unknown && Size > 1) {
    for_each_tile<(Size + 1) / 2, unknown>(first, end, visit);
  } else if constexpr (Remainder > 0) {
    if (first < end) visit(Int<Remainder>{}, first);
  }
}

constexpr i64 remainder_of(i64 total, int size) {
  return total == unknown ? unknown : total % size;
}

// Where vector `index` of a row starts. The last one overlaps its neighbour instead of passing the
// row's end, so that a ragged width needs neither masks nor a scalar tail.
template <int N>
BL_INLINE int vector_start(int index, int cols) {
  return most(least(index * N, cols - N), 0);
}

// N values of a row that has `cols` in all. Cols is the same number, if it is known.
template <int N, i64 Cols, class T>
BL_INLINE Pack<T, N> load_row(Matrix<T> source, int row, int col, int cols) {
  constexpr int count = Cols == unknown ? N : least(Cols, N);
  if (source.col == 1 && cols >= count) return load<N, count>(source.at(row, col));
  if (cols >= count) return gather<N>(source.at(row, col), source.col, count);
  if (source.col == 1) return load_first<N>(source.at(row, col), cols);
  return gather<N>(source.at(row, col), source.col, cols);
}

// Calls sink(row, group, member, column, cast(values)) for every vector of every row, in whatever
// order reads `source` fastest. A row's vectors are counted in groups of Group. Rows may come twice
// if Repeat allows it.
template <int N, int Group, i64 Cols, bool Repeat, class T, class Cast, class Sink>
BL_INLINE void read_block(Matrix<T> source, int rows, int cols, const Cast& cast,
                          const Sink& sink) {
  using Result = decltype(cast(Pack<T, N>{}));
  constexpr int side = least(16 * N * Format<T>::parts / int(sizeof(Result)), least(N, 8));
  const int vectors = ceil_div(cols, N);
  int done = 0;
  if constexpr (side > 1 && (Cols == unknown || Cols >= N)) {
    if (source.row == 1 && source.col != 1 && cols >= N && rows >= side) {
      done = Repeat ? rows : rows / side * side;
      BL_ROLLED
      for (int v = 0; v < vectors; ++v) {
        const int col = vector_start<N>(v, cols);
#pragma unroll 2
        for (int next = 0; next < done; next += side) {
          const int row = least(next, rows - side);
          Result square[side];
          BL_UNROLL
          for (int i = 0; i < side; ++i) {
            const auto runs = load_runs<N, side>(source.at(row, col + i), side * source.col);
            square[i] = cast(from_stored<T, N>(runs));
          }
          transpose_squares(square);
          BL_UNROLL
          for (int i = 0; i < side; ++i)
            sink(row + i, u32(v) / Group, u32(v) % Group, col, square[i]);
        }
      }
    }
  }
  const int whole_groups = source.col == 1 ? cols / (Group * N) : 0;
  constexpr int unroll_rows = Cols == unknown ? 1 : ceil_div(8 * N, most(Cols, N));
  constexpr int unroll_groups = Cols == unknown ? 1 : ceil_div(8, Group);
#pragma unroll unroll_rows
  for (int row = done; row < rows; ++row) {
#pragma unroll unroll_groups
    for (i64 group = 0; group < whole_groups; ++group) {
      BL_UNROLL
      for (int member = 0; member < Group; ++member) {
        const i64 col = (group * Group + member) * N;
        sink(row, group, member, col, cast(load<N>(source.at(row, 0) + col)));
      }
    }
#pragma unroll unroll_groups
    for (u32 v = whole_groups * Group; v < vectors; ++v) {
      const int col = vector_start<N>(v, cols);
      sink(row, v / Group, v % Group, col, cast(load_row<N, Cols>(source, row, col, cols)));
    }
  }
}

}  // namespace batchlas::cpu
