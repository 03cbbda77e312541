// Products of different sizes in one launch. Each work-group finds its tiles, and hands each to an
// ordinary mainloop as a whole problem. The last of the problem's pointers says where they are.
#pragma once

#include "epilogue.hpp"

namespace batchlas::ragged {

template <class Base>
struct Arguments : Base {
  i64 tile_m, tile_n;
  i64 count;   // of groups of rows, or of runs of tasks
  i64 stride;  // between the sizes of groups of rows
  // Tiles of rows are dealt out in turn to so many hands, each a run of work-groups. A CPU's thread
  // takes a run, and so gets its share of the spare tiles at the end.
  i64 hands, hand_size;
};

template <class T, class P>
BL_INLINE const T* table(const auto& args) {
  return global_pointer<const T>(args.bound[P::tensors + P::facts.pointers - 1]);
}

// Stores value(item, row, col) in every output.
template <class P>
BL_INLINE void fill(const auto& args, const auto& value) {
  const Item<P> item(args, 0);
  BL_ROLLED
  for (i64 row = 0; row < args.m; ++row) {
    BL_ROLLED
    for (i64 col = local_id(); col < args.n; col += BL_THREADS)
      *item.c(args).at(row, col) = value(item, row, col);
  }
}

template <class P, class Mainloop>
BL_INLINE void multiply(typename Mainloop::Arguments& args, auto... maps) {
  args.items = args.first_short_item = 1;
  if (args.k > 0) return Mainloop::run(args, 0, maps...);
  fill<P>(args, [&](const Item<P>& item, i64 row, i64 col)
                    BL_LAMBDA { return finish(Scalar<typename P::Sum>{}, args, item, row, col); });
}

template <class P>
BL_INLINE constexpr i64 element_bytes(int tensor) {
  return tensor == tensor_a   ? sizeof(Scalar<typename P::A>)
         : tensor == tensor_b ? sizeof(Scalar<typename P::B>)
         : tensor == tensor_c ? sizeof(Scalar<typename P::Out>)
                              : 1 << (P::facts.d_size_logs >> 4 * (tensor - tensor_d) & 15);
}

// Tiles from a table. On a CPU it starts with the first task of each group.
template <class P, class Mainloop>
struct Tasks {
  using Arguments = ragged::Arguments<typename Mainloop::Arguments>;
  // Mirrored by matrices.hpp. The offsets count bytes from the tensors' addresses.
  struct Task {
    i64 m, n, k, offset[P::tensors], row[P::tensors], col[P::tensors];
  };

  BL_INLINE static void run(const Arguments& common, i64 group) {
    constexpr bool runs = BL_THREADS == 1;
    const i64* starts = table<i64, P>(common);
    const Task* tasks = (const Task*)(runs ? starts + common.count + 1 : starts);
    const i64 end = runs ? starts[group + 1] : group + 1;
    typename Mainloop::Arguments args = common;
    BL_ROLLED
    for (i64 index = runs ? starts[group] : group; index < end; ++index) {
      const Task &task = tasks[index], &next = tasks[least(index + 1, end - 1)];
      args.m = task.m, args.n = task.n, args.k = task.k;
      BL_UNROLL
      for (int t = 0; t < P::tensors; ++t) {
        args.bound[t] = common.bound[t] + task.offset[t];
        args.row_stride[t] = task.row[t], args.col_stride[t] = task.col[t];
        // A mainloop that fetches the next batch item ahead finds the next task there.
        args.batch_stride[0][t] = (next.offset[t] - task.offset[t]) / element_bytes<P>(t);
      }
      if constexpr (requires { Mainloop::fetch_small(0, 0); }) {
        BL_UNROLL
        for (int t = 0; t < tensor_d; ++t) {
          const i64 rows = t == tensor_b ? next.k : next.m, cols = t == tensor_a ? next.k : next.n;
          const i64 last = (rows - 1) * next.row[t] + (cols - 1) * next.col[t];
          Mainloop::fetch_small(common.bound[t] + next.offset[t], last * element_bytes<P>(t));
        }
      }
      multiply<P, Mainloop>(args);
    }
  }
};

// Successive groups of A's rows, each against its own matrix of B. Their sizes are cut to the rows
// that are left, and rows that belong to no group become zero.
template <class P, class Mainloop, class Size>
struct RowGroups {
  using Arguments = ragged::Arguments<typename Mainloop::Arguments>;

  BL_INLINE static i64 rows_of(const Arguments& common, i64 which, i64 left) {
    const Size given = table<Size, P>(common)[which * common.stride];
    return given > 0 ? least(u64(given), u64(left)) : 0;
  }

  // Each group of rows may end in a partial tile.
  BL_INLINE static i64 tiles_in(const Arguments& common, i64 rows) {
    i64 tiles = rows + common.tile_m - 1;
    take_digit(tiles, common.tile_m);
    return tiles;
  }

  // Work-items add up a run of sizes each, so that the search can pass over whole runs.
  BL_INLINE static void skip_runs(const Arguments& common, i64& which, i64& start, i64& tile) {
    struct Total {
      i64 rows, tiles;
    };
    constexpr int runs = least(least(BL_THREADS, BL_LDS_BYTES / int(sizeof(Total))), 32);
    if constexpr (runs > 1) {
      Total* totals = (Total*)lds();
      const i64 length = ceil_div(common.count, runs), first = local_id() * length;
      if (local_id() < runs) {
        Total total = {};
        for (i64 i = first; i < least(first + length, common.count); ++i) {
          const i64 rows = rows_of(common, i, common.m + 1);
          total.rows += rows, total.tiles += tiles_in(common, rows);
        }
        totals[local_id()] = total;
      }
      barrier();
      for (; which + length < common.count; which += length, ++totals) {
        if (tile < totals->tiles || start + totals->rows > common.m) break;
        start += totals->rows, tile -= totals->tiles;
      }
      barrier();
    }
  }

  BL_INLINE static void run(const Arguments& common, i64 group, auto... maps) {
    i64 tile = take_digit(group, common.hand_size) * common.hands;
    tile += take_digit(group, common.hands);
    i64 which = 0, start = 0, rows;
    skip_runs(common, which, start, tile);
    for (;; ++which, start += rows) {
      rows = which < common.count ? rows_of(common, which, common.m - start) : common.m - start;
      if (tile * common.tile_m < rows) break;
      if (which == common.count) return;  // the tile is a spare one
      tile -= tiles_in(common, rows);
    }

    // The problem's batch, if it has one, is of slices of K.
    const i64 slice = common.items > 1 ? take_digit(group, common.items) : 0;
    const Item<P> sliced(common, slice);
    const i64 row0 = start + tile * common.tile_m, col0 = group * common.tile_n;
    typename Mainloop::Arguments args = common;
    args.k = P::k(common, slice);
    args.m = least(start + rows - row0, common.tile_m);
    args.n = least(common.n - col0, common.tile_n);
    BL_UNROLL
    for (int t = 0; t < P::tensors; ++t) {
      const Strides s = P::strides(common, t);
      const i64 offset = sliced.offset[t] + (t == tensor_b ? which * s.step : row0 * s.row) +
                         (t == tensor_a ? 0 : col0 * s.col);
      args.bound[t] += offset * element_bytes<P>(t);
      if (t == tensor_b && P::facts.sums == 2)
        args.bound[P::tensors] += offset * element_bytes<P>(t);
      args.batch_stride[0][t] = t == tensor_b ? common.tile_n * s.col : 0;
    }
    if (which < common.count) return multiply<P, Mainloop>(args, maps...);
    fill<P>(args, [](const Item<P>&, i64, i64) BL_LAMBDA { return Scalar<typename P::Out>{}; });
  }
};

}  // namespace batchlas::ragged
