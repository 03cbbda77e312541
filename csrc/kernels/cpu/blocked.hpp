// The CPU's schedule: vectors run along N, and each value of A is broadcast against them.
//
// A work-group is one thread. It owns one block of C in a run of batch items, and goes through
//   K blocks   B's block is packed into panels, and stays in L2
//   bands      a few rows of A stay in L1, and their outputs are written together
//   tiles      tile_rows by tile_vectors sums stay in registers
// For small matrices the sizes are compiled in, and most of these loops fold away.
#pragma once

#include "atoms/x86.hpp"
#include "cpu/output.hpp"
#include "cpu/prefetch.hpp"

namespace batchlas::cpu {

struct BlockedPolicy {
  int lanes, tile_rows, tile_vectors;
  int band_rows, block_m, block_n, block_k;
  int unroll_k;
  bool pack_a, pack_b;
  bool gap_free_c;  // this group's outputs are one run, and need one K block
};

template <class P, template <class> class AtomFor, BlockedPolicy Policy>
struct Blocked {
  using Arguments = typename P::template Arguments<5>;
  using Atom = AtomFor<typename P::Sum>;
  using Element = typename Atom::Element;
  using Word = typename Atom::Word;
  using Accumulator = typename Atom::Accumulator;
  using Stream = OutputStream<P, Accumulator>;

  static constexpr Facts facts = P::facts;
  static constexpr int lanes = Policy.lanes, panel = Policy.tile_vectors;
  static constexpr int max_rows = known_or(facts.m, Policy.block_m + Policy.tile_rows);
  static constexpr int max_cols = known_or(facts.n, Policy.block_n + panel * lanes);
  static constexpr int max_depth = known_or(facts.k, Policy.block_k);
  static constexpr int band_rows = least(Policy.band_rows, max_rows);
  static constexpr bool one_k_block = facts.k != unknown || Policy.gap_free_c;
  static constexpr i64 known_vectors = facts.n == unknown ? unknown : ceil_div(facts.n, lanes);

  // Long rows of the scratch arrays get a line more, so that they spread over the cache's sets.
  template <class T>
  static constexpr int spread(int count) {
    return count * sizeof(Scalar<T>) % 512 ? count : count + cache_line / sizeof(Scalar<T>);
  }
  static constexpr int a_pitch = spread<Element>(round_up(max_depth, Atom::depth));
  static constexpr int sums_pitch = spread<Accumulator>(round_up(max_cols, lanes));
  static constexpr int panel_steps = ceil_div(max_depth, Atom::depth) | 1;
  static constexpr int panels = ceil_div(max_cols, panel * lanes);

  using PackedB = Pack<Word, lanes>[Policy.pack_b ? panels : 1][panel_steps][panel];

  template <int N>
  BL_INLINE static auto cast_a(Pack<typename P::A, N> x) {
    return as_input<P, Element, facts.conjugate_a>(x);
  }
  BL_INLINE static auto cast_b(Pack<typename P::B, lanes> x) {
    return as_input<P, Element, facts.conjugate_b>(x);
  }

  BL_INLINE static void pack_b(Matrix<typename P::B> b, int depth, int cols, PackedB& packed) {
    read_block<lanes, facts.n, true>(
        b, depth, cols, [](auto x) BL_LAMBDA { return cast_b(x); },
        [&](u32 k, u32 v, int, Pack<Element, lanes> x) BL_LAMBDA {
          auto& word = packed[v / panel][k / Atom::depth][v % panel];
          if constexpr (Atom::depth == 1) {
            word = x;
          } else {
            constexpr u32 bits = 32 / Atom::depth;
            const auto part = cast_lanes<u32, lanes>(x.v) & ((1u << bits) - 1);
            word.v = k % Atom::depth ? word.v | part << (k % Atom::depth * bits) : part;
          }
        });
  }

  BL_INLINE static void pack_a(Matrix<typename P::A> a, int rows, int depth,
                               Scalar<Element>* packed) {
    constexpr int n = least(BL_VECTOR_BYTES / int(sizeof(Lane<Element>)), 16);
    const auto cast = [](auto x) BL_LAMBDA { return cast_a(x); };
    const auto sink = [&](int row, int, int k, auto x) BL_LAMBDA {
      store(packed + row * a_pitch + k, x);
    };
    if constexpr (facts.a.col == 1 && facts.a.row == a_pitch && facts.k == a_pitch) {
      constexpr i64 count = facts.m == band_rows ? band_rows * a_pitch : unknown;
      read_block<n, count, true>(a, 1, rows * depth, cast, sink);
    } else {
      read_block<n, facts.k, true>(a, rows, depth, cast, sink);
    }
    if constexpr (Atom::depth > 1) {
      for (int k = depth; k % Atom::depth; ++k) {
        for (int row = 0; row < rows; ++row) packed[row * a_pitch + k] = {};
      }
    }
  }

  // a_at(row, step) and b_at(step, vector) read Words; put(row, vector, sums) takes the results.
  template <int Rows, int Vectors>
  BL_INLINE static void multiply_tile(int steps, const auto& a_at, const auto& b_at,
                                      const auto& put) {
    Pack<Accumulator, lanes> sums[Rows][Vectors] = {};
    constexpr bool common = facts.m != unknown || (Rows == Policy.tile_rows && Vectors == panel);
    constexpr int unroll = common ? Policy.unroll_k : 1;
    __builtin_assume(steps > 0);
#pragma unroll unroll
    for (i64 step = 0; step < steps; ++step) {
      Pack<Word, lanes> b[Vectors];
      BL_UNROLL
      for (int v = 0; v < Vectors; ++v) b[v] = b_at(step, v);
      BL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const auto a = broadcast<lanes>(a_at(r, step));
        BL_UNROLL
        for (int v = 0; v < Vectors; ++v) Atom::run(sums[r][v], a, b[v]);
      }
    }
    put(sums);
  }

  // One band of A times one block of B, added to `sums` or written over them.
  BL_INLINE static void multiply_band(Matrix<typename P::A> a, const Scalar<Element>* packed_a,
                                      Matrix<typename P::B> b, const PackedB& packed_b, int rows,
                                      int cols, int depth, Matrix<Accumulator> sums, bool add,
                                      const auto& before_tile) {
    const auto visit = [&]<int Rows, int Vectors>(Int<Rows>, Int<Vectors>, int row0,
                                                  u32 v0) BL_LAMBDA {
      const int last_col = vector_start<lanes>(v0 + Vectors - 1, cols);
      const auto col = [&](int v) BL_LAMBDA {
        return v + 1 < Vectors ? int(v0 + v) * lanes : last_col;
      };
      const auto a_at = [&](int r, i64 step) BL_LAMBDA {
        if constexpr (Policy.pack_a) {
          return load<1>((const Scalar<Word>*)(packed_a + i64(row0) * a_pitch + r * a_pitch) + step);
        } else {
          return cast_a(*a.from(row0, 0).at(r, step));
        }
      };
      const auto b_at = [&](i64 step, int v) BL_LAMBDA {
        if constexpr (Policy.pack_b) {
          return (packed_b[v0 / panel][step] + v0 % panel)[v];
        } else {
          return cast_b(load_row<lanes, known_or(facts.n, lanes)>(b.from(step, 0), 0, col(v), lanes));
        }
      };
      const auto put = [&](auto& tile) BL_LAMBDA {
        const auto each = [&](auto act) BL_LAMBDA {
          BL_UNROLL
          for (int r = 0; r < Rows; ++r) {
            BL_UNROLL
            for (int v = 0; v < Vectors; ++v) act(tile[r][v], sums.from(row0, 0).at(r, col(v)));
          }
        };
        if (add) each([](auto& sum, auto* at) BL_LAMBDA { sum = sum + load<lanes>(at); });
        each([](auto& sum, auto* at) BL_LAMBDA { store(at, sum); });
      };
      before_tile();
      multiply_tile<Rows, Vectors>(ceil_div(depth, Atom::depth), a_at, b_at, put);
    };
    for_each_tile<panel, remainder_of(known_vectors, panel)>(
        0, ceil_div(cols, lanes), [&](auto vectors, int v0) BL_LAMBDA {
          for_each_tile<Policy.tile_rows, remainder_of(facts.m, Policy.tile_rows)>(
              0, rows, [&](auto height, int row0) BL_LAMBDA { visit(height, vectors, row0, v0); });
        });
  }

  BL_INLINE static void run(const Arguments& args) {
    const auto [items_per_group, row_blocks, col_blocks, items_ahead, bypass] = args.schedule;
    i64 group = group_id();
    const Range cols = facts.n != unknown ? Range{0, facts.n}
                                          : share(args.n, panel * lanes, col_blocks,
                                                  take_digit(group, col_blocks));
    const Range rows = facts.m != unknown ? Range{0, facts.m}
                                          : share(args.m, Policy.tile_rows, row_blocks,
                                                  take_digit(group, row_blocks));
    const i64 first = group * items_per_group, end = least(first + items_per_group, args.items);
    Item<P> item(args, first), coming(args, first + items_ahead);

    alignas(cache_line) PackedB packed_b;
    alignas(cache_line) Scalar<Element> packed_a[band_rows * a_pitch + 16];
    alignas(cache_line) Scalar<Accumulator>
        sums[(one_k_block ? band_rows : max_rows) * sums_pitch + 2 * Stream::slack];
    Stream stream(sums, item, rows.first, bypass);
    const void* packed_from = nullptr;
    int packed_depth = 0;

    const int tiles_across = ceil_div(cols.count, panel * lanes);
    BL_ROLLED
    for (i64 index = first; index < end; ++index, item.advance(args), coming.advance(args)) {
      const i64 k = P::k(args, index);
      const i64 k_block = one_k_block ? k : round_up(ceil_div(k, ceil_div(k, max_depth)), 4);
      BL_ROLLED
      for (i64 k0 = 0; k0 < k; k0 += k_block) {
        const int depth = least(k_block, k - k0);
        const bool last = k0 + depth == k;
        const auto a = item.a(args).from(rows.first, k0);
        const auto b = item.b(args).from(k0, cols.first);
        const auto next_a = last ? coming.a(args).from(rows.first, 0) : a.from(0, depth);
        const auto next_b = last ? coming.b(args).from(0, cols.first) : b.from(depth, 0);
        if constexpr (Policy.pack_b) {
          // Items that share B pack it once.
          constexpr bool may_repeat = facts.b.step == unknown || facts.b.step == 0;
          if (!may_repeat || b.data != packed_from || depth != packed_depth) {
            pack_b(b, depth, cols.count, packed_b);
          }
          packed_from = b.data, packed_depth = depth;
        }
        Prefetcher fetch_b(next_b, facts.b.step == 0 && one_k_block ? 0 : depth, cols.count,
                           ceil_div(rows.count, Policy.tile_rows) * tiles_across);

        BL_ROLLED
        for (i64 row0 = 0; row0 < rows.count; row0 += band_rows) {
          const int height = least(rows.count - row0, band_rows);
          const int tiles = ceil_div(height, Policy.tile_rows) * tiles_across;
          const bool last_band = row0 + height == rows.count;
          Prefetcher fetch_a(last_band ? next_a : a.from(row0 + height, 0),
                             facts.a.step == 0 && facts.m != unknown ? 0 : band_rows, depth, tiles);
          Prefetcher fetch_c(item.c(args).from(rows.first + row0, cols.first),
                             last && !Policy.gap_free_c ? height : 0, cols.count, tiles);
          const auto band = a.from(row0, 0);
          if constexpr (Policy.pack_a) pack_a(band, height, depth, packed_a);

          Matrix<Accumulator> band_sums{sums + (k_block < k ? row0 * sums_pitch : 0), sums_pitch, 1};
          if constexpr (Policy.gap_free_c) band_sums = {stream.end(), cols.count, 1};
          multiply_band(band, packed_a, b, packed_b, height, cols.count, depth, band_sums, k0 > 0,
                        [&]() BL_LAMBDA { fetch_a.step(), fetch_b.step(), fetch_c.step(); });

          if constexpr (Policy.gap_free_c) {
            stream.append(args, height * cols.count);
          } else if (last) {
            write_block<lanes>(args, item, band_sums, rows.first + row0, cols.first, height,
                               cols.count);
          }
        }
      }
    }
    if constexpr (Policy.gap_free_c) stream.close(args);
  }
};

}  // namespace batchlas::cpu
