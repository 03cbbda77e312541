// The CPU's schedule for few columns: vectors run along K, and their lanes are added at the end.
//
// A work-group is one thread. It owns a range of rows in a run of batch items, and reads both
// operands where they lie.
#pragma once

#include "atoms/fma.hpp"
#include "cpu/blocks.hpp"
#include "epilogue.hpp"

namespace batchlas::cpu {

struct DotPolicy {
  int lanes, tile_rows, tile_cols;
};

template <class P, DotPolicy Policy>
struct Dot {
  using Arguments = typename P::template Arguments<2>;
  using Accumulator = Widened<typename P::Sum>;
  using Sums = Pack<Accumulator, Policy.lanes>;
  static constexpr Facts facts = P::facts;
  static constexpr int lanes = Policy.lanes;
  // Independent sums for each output: they hide the adder's latency in a small tile.
  static constexpr int chains = Policy.tile_rows * Policy.tile_cols <= 2 ? 4 : 1;

  template <int Rows, int Cols>
  BL_INLINE static void multiply_tile(const Arguments& args, const Item<P>& item, i64 row0,
                                      i64 col0, i64 k) {
    const auto a = item.a(args).from(row0, 0);
    const auto b = item.b(args).from(0, col0).transposed();
    Sums sums[chains][Rows][Cols] = {};

    // Adds the products of `count` values from k0 on, after `mask` has been applied to them.
    const auto add = [&](int chain, i64 k0, int count, auto mask) BL_LAMBDA {
      Sums columns[Cols];
      BL_UNROLL
      for (int j = 0; j < Cols; ++j) {
        const auto x = load_row<lanes, facts.k>(b.from(j, k0), 0, 0, count);
        columns[j] = mask(as_input<P, Accumulator, facts.conjugate_b>(x));
      }
      BL_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const auto x = load_row<lanes, facts.k>(a.from(i, k0), 0, 0, count);
        const auto row = mask(as_input<P, Accumulator, facts.conjugate_a>(x));
        BL_UNROLL
        for (int j = 0; j < Cols; ++j) multiply_add(sums[chain][i][j], row, columns[j]);
      }
    };
    const auto whole = [](Sums x) BL_LAMBDA { return x; };

    // Short rows that follow each other are fetched ahead as the one run that they are. The
    // hardware's own prefetcher does better on long ones.
    constexpr int stride = chains * lanes;
    const auto fetch_ahead = [&]<int Count>(Int<Count>, auto matrix, i64 k0) BL_LAMBDA {
      constexpr int size = sizeof *matrix.data;
      if (k * size > page || (Count > 1 && matrix.row != k)) return;
      const u64 ahead = u64(matrix.data + Count * k0) + most(2048, Count * k * size);
      BL_UNROLL
      for (int byte = 0; byte < Count * stride * size; byte += cache_line) prefetch(ahead + byte);
    };
    const auto fetch = [&](i64 k0) BL_LAMBDA {
      fetch_ahead(Int<Rows>{}, a, k0);
      if (row0 < Policy.tile_rows) fetch_ahead(Int<Cols>{}, b, k0);
    };

    const auto total = [&](int i, int j) BL_LAMBDA {
      Sums sum = sums[0][i][j];
      BL_UNROLL
      for (int chain = 1; chain < chains; ++chain) sum = sum + sums[chain][i][j];
      return add_lanes(sum);
    };

    i64 k0 = 0;
    const auto add_until = [&](i64 end) BL_LAMBDA {
      BL_ROLLED
      for (; k0 + stride <= end; k0 += stride) {
        fetch(k0);
        BL_UNROLL
        for (int chain = 0; chain < chains; ++chain) add(chain, k0 + chain * lanes, lanes, whole);
      }
    };
    // A true sum stays true, whatever the rest of K holds.
    if constexpr (same<typename P::Value, boolean>) {
      BL_ROLLED
      for (i64 end = 64; 2 * end < k && k0 < k; end *= 4) {
        add_until(end);
        bool all_true = true;
        BL_UNROLL
        for (int i = 0; i < Rows * Cols; ++i) all_true = all_true && total(i / Cols, i % Cols).v;
        if (all_true) k0 = k;
      }
    }
    add_until(k);
    if (k0 < k) fetch(k0);
    if constexpr (chains > 1) {
      BL_ROLLED
      for (; k0 + lanes <= k; k0 += lanes) add(0, k0, lanes, whole);
    }
    if (k0 < k) {
      const bool overlap = k >= lanes;
      add(0, overlap ? k - lanes : 0, least(k, lanes),
          [&](Sums x) BL_LAMBDA { return keep_lanes(x, k - k0, overlap); });
    }

    BL_UNROLL
    for (int i = 0; i < Rows; ++i) {
      BL_UNROLL
      for (int j = 0; j < Cols; ++j) {
        *item.c(args).at(row0 + i, col0 + j) = finish(total(i, j), args, item, row0 + i, col0 + j);
      }
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const auto [items_per_group, row_blocks] = args.schedule;
    const Range rows = facts.m != unknown ? Range{0, facts.m}
                                          : share(args.m, Policy.tile_rows, row_blocks,
                                                  take_digit(group, row_blocks));
    const i64 first = group * items_per_group, end = least(first + items_per_group, args.items);
    Item<P> item(args, first);
    BL_ROLLED
    for (i64 index = first; index < end; ++index, item.advance(args)) {
      for_each_tile<Policy.tile_rows, remainder_of(facts.m, Policy.tile_rows)>(
          i64(0), rows.count, [&]<int Rows>(Int<Rows>, i64 row0) BL_LAMBDA {
            for_each_tile<Policy.tile_cols, remainder_of(facts.n, Policy.tile_cols)>(
                i64(0), P::n(args), [&]<int Cols>(Int<Cols>, i64 col0) BL_LAMBDA {
                  multiply_tile<Rows, Cols>(args, item, rows.first + row0, col0, P::k(args, index));
                });
          });
    }
  }
};

}  // namespace batchlas::cpu
