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

// How sums reach C.
enum Route {
  in_blocks,  // through a buffer, band by band: for any types, strides and epilogue
  in_place,   // C is the buffer: for sums that are stored as they are, in rows of a vector or more
  in_stream,  // through an OutputStream: for one gap-free run of outputs, and one K block
};

// When a dose of prefetches is issued. The processor drops most of a large one.
enum Dosing { never, each_tile, each_unroll };

struct BlockedPolicy {
  int lanes, tile_rows, tile_vectors;
  int band_rows, block_m, block_n, block_k;
  int unroll_k;
  bool pack_a, pack_b;
  Route route;
  Dosing dosing;
  bool one_product;  // a work-group has all of one, and its rows may be shorter than a vector
};

template <class P, template <class> class AtomFor, BlockedPolicy Policy>
struct Blocked {
  using Arguments = typename P::template Arguments<5>;
  using Atom = AtomFor<typename P::Sum>;
  using Element = typename Atom::Element;
  using Word = typename Atom::Word;
  using Accumulator = typename Atom::Accumulator;
  using Fetcher = Choose<Policy.dosing == never, NoPrefetcher, Prefetcher>;
  using Stream = OutputStream<P, Accumulator>;

  static constexpr Facts facts = P::facts;
  static constexpr int lanes = Policy.lanes, panel = Policy.tile_vectors;
  static constexpr int max_rows = known_or(facts.m, Policy.block_m + Policy.tile_rows);
  static constexpr int max_cols = known_or(facts.n, Policy.block_n + panel * lanes);
  static constexpr int max_depth = known_or(facts.k, Policy.block_k);
  static constexpr int band_rows = least(Policy.band_rows, max_rows);
  static constexpr bool one_k_block = facts.k != unknown || Policy.route == in_stream;
  // A block that is wider than block_n is at most `widening` times so, and has one K block.
  static constexpr int widening = facts.n == unknown && !Policy.one_product ? 8 : 1;
  static constexpr int held_rows =
      Policy.route == in_place ? 0 : most(band_rows * widening, one_k_block ? 0 : max_rows);
  static constexpr i64 known_vectors = facts.n == unknown ? unknown : ceil_div(facts.n, lanes);

  static constexpr int panel_cols = panel * lanes;
  // A tile of so many steps takes long enough to fetch its own sums meanwhile.
  static constexpr int long_tile = 96;

  // Long rows of the scratch arrays get a line more, so that they spread over the cache's sets.
  template <class T>
  BL_INLINE static constexpr int spread(int count) {
    return count * sizeof(Scalar<T>) % 512 ? count : count + cache_line / sizeof(Scalar<T>);
  }
  static constexpr int a_pitch = spread<Element>(round_up(max_depth, Atom::depth));
  BL_INLINE static constexpr int sums_pitch(int cols) {
    return spread<Accumulator>(round_up(cols, lanes));
  }
  BL_INLINE static constexpr int steps_for(int depth) { return ceil_div(depth, Atom::depth); }

  // B's block as panels of `panel` vectors, one after another. A shallow block may be wider than
  // block_n, as long as it fits.
  struct PackedB {
    static constexpr int capacity =
        ceil_div(max_cols, panel_cols) * panel *
        (steps_for(facts.n == unknown ? Policy.block_k : max_depth) | 1);
    Pack<Word, lanes>* vectors;
    int depth;
    BL_INLINE Pack<Word, lanes>* at(i64 which_panel, i64 step) const {
      return vectors + (which_panel * (steps_for(depth) | 1) + step) * panel;
    }
  };

  template <int N>
  BL_INLINE static auto cast_a(Pack<typename P::A, N> x) {
    return as_input<P, Element, facts.conjugate_a>(x);
  }
  BL_INLINE static auto cast_b(Pack<typename P::B, lanes> x) {
    return as_input<P, Element, facts.conjugate_b>(x);
  }

  BL_INLINE static void pack_b(Matrix<typename P::B> b, int cols, PackedB packed) {
    const auto read = [&](auto source, int rows, auto cast, auto sink) BL_LAMBDA {
      read_block<lanes, panel, facts.n, true>(source, rows, cols, cast, sink);
    };
    const auto cast = [](auto x) BL_LAMBDA { return cast_b(x); };
    const auto put = [&](u32 step, i64 which_panel, int v, i64, Pack<Word, lanes> x)
                         BL_LAMBDA { packed.at(which_panel, step)[v] = x; };
    if constexpr (Atom::depth == 1) {
      read(b, packed.depth, cast, put);
    } else if constexpr (Atom::depth == 2 && facts.b.col == 1) {
      read(Matrix<typename P::B>{b.data, 2 * b.row, 1}, steps_for(packed.depth), cast,
           [&](u32 step, i64 which_panel, int v, i64 col, auto even) BL_LAMBDA {
             decltype(even) odd{};
             if (2 * step + 1 < packed.depth)
               odd = cast(load_row<lanes, facts.n>(b, 2 * step + 1, col, cols));
             put(step, which_panel, v, col, bit_cast<Pack<Word, lanes>>(zipped(even, odd)));
           });
    } else {
      // Neighbours along K may already be a word, and need only be transposed.
      if constexpr (same<typename P::B, Element> && same<typename P::Value, Element> &&
                    facts.b.row == 1) {
        if ((b.col | packed.depth) % Atom::depth == 0) {
          const Matrix<Word> words{(Scalar<Word>*)b.data, 1, b.col / Atom::depth};
          return read(words, packed.depth / Atom::depth, [](auto x) BL_LAMBDA { return x; }, put);
        }
      }
      read(b, packed.depth, cast, [&](u32 k, i64 which_panel, int v, i64, auto x) BL_LAMBDA {
        auto& word = packed.at(which_panel, k / Atom::depth)[v];
        constexpr u32 bits = 32 / Atom::depth;
        const auto part = cast_lanes<u32, lanes>(x.v) & ((1u << bits) - 1);
        word.v = k % Atom::depth ? word.v | part << (k % Atom::depth * bits) : part;
      });
    }
  }

  BL_INLINE static void pack_a(Matrix<typename P::A> a, int rows, int depth,
                               Scalar<Element>* packed) {
    constexpr int n = least(BL_VECTOR_BYTES / int(sizeof(Lane<Element>)), 16);
    const auto cast = [](auto x) BL_LAMBDA { return cast_a(x); };
    const auto sink = [&](int row, i64, int, i64 k, auto x)
                          BL_LAMBDA { store(packed + row * a_pitch + k, x); };
    if constexpr (facts.a.col == 1 && facts.a.row == a_pitch && facts.k == a_pitch) {
      constexpr i64 count = facts.m == band_rows ? band_rows * a_pitch : unknown;
      read_block<n, 2, count, true>(a, 1, rows * depth, cast, sink);
    } else {
      read_block<n, 2, facts.k, true>(a, rows, depth, cast, sink);
    }
    if constexpr (Atom::depth > 1) {
      for (int k = depth; k % Atom::depth; ++k) {
        for (int row = 0; row < rows; ++row) packed[row * a_pitch + k] = {};
      }
    }
  }

  // The sums for Rows rows of A from `a` on, and the Vectors vectors of B that start at cols[v].
  template <int Rows, int Vectors, class A, class B>
  BL_INLINE static void multiply_tile(Pack<Accumulator, lanes> (&sums)[Rows][Vectors], Matrix<A> a,
                                      B b, const int (&cols)[Vectors], int width, int steps,
                                      const auto& prefetch_some) {
    const auto step = [&]() BL_LAMBDA {
      Pack<Word, lanes> row[Vectors];
      BL_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (Policy.pack_b) {
          row[v] = b.data[v];
        } else if constexpr (Policy.one_product && Vectors == 1) {
          row[v] = cast_b(b.col == 1 ? load_first<lanes>(b.at(0, cols[v]), width)
                                     : gather<lanes>(b.at(0, cols[v]), b.col, width));
        } else {
          row[v] = cast_b(load_row<lanes, known_or(facts.n, lanes)>(b, 0, cols[v], lanes));
        }
      }
      BL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        Scalar<Word> value;
        if constexpr (Policy.pack_a) {
          value = load_scalar(a.at(r, 0));
        } else {
          value = cast_a(load_scalar(a.at(r, 0)));
        }
        BL_UNROLL
        for (int v = 0; v < Vectors; ++v) Atom::run(sums[r][v], broadcast<lanes>(value), row[v]);
      }
      a.data += a.col, b.data += b.row;
    };

    constexpr bool common = facts.m != unknown || (Rows == Policy.tile_rows && Vectors == panel);
    constexpr int unroll = common ? Policy.unroll_k : 1;
    int left = steps;
    BL_ROLLED
    for (; left >= unroll; left -= unroll) {
      if (Policy.dosing == each_unroll && (common || u32(left) % Policy.unroll_k == 0))
        prefetch_some();
      if (steps > unroll) a.data = opaque(a.data), b.data = opaque(b.data);
      BL_UNROLL
      for (int i = 0; i < unroll; ++i) step();
    }
    constexpr int unroll_rest = facts.k == unknown ? 1 : unroll;
#pragma unroll unroll_rest
    for (; left > 0; --left) step();
  }

  // One band of A times one block of B, added to `sums` or written over them.
  BL_INLINE static void multiply_band(auto a, Matrix<typename P::B> b, PackedB packed_b, int rows,
                                      int cols, Matrix<Accumulator> sums, bool add,
                                      const auto& prefetch_some) {
    const auto visit = [&]<int Rows, int Vectors>(Int<Rows>, Int<Vectors>, int row0,
                                                  int v0) BL_LAMBDA {
      int starts[Vectors];
      BL_UNROLL
      for (int v = 0; v < Vectors; ++v) starts[v] = v * lanes;
      starts[Vectors - 1] = vector_start<lanes>(v0 + Vectors - 1, cols) - v0 * lanes;

      Pack<Accumulator, lanes> tile[Rows][Vectors] = {};
      const int steps = steps_for(packed_b.depth), width = least(cols, lanes);
      constexpr bool masked = Policy.one_product && Policy.route == in_place && Vectors == 1;
      if constexpr (Policy.dosing == each_tile) prefetch_some();
      if (Policy.dosing != never && Policy.route != in_stream && steps >= long_tile) {
        BL_UNROLL
        for (int r = 0; r < Rows; ++r) {
          prefetch_bytes<sizeof tile[r]>(sums.at(row0 + r, v0 * lanes));
        }
      }
      if constexpr (Policy.pack_b) {
        const struct {
          const Pack<Word, lanes>* data;
          i64 row;
        } vectors{packed_b.at(u32(v0) / panel, 0) + u32(v0) % panel, panel};
        multiply_tile(tile, a.from(row0, 0), vectors, starts, width, steps, prefetch_some);
      } else {
        multiply_tile(tile, a.from(row0, 0), b.from(0, v0 * lanes), starts, width, steps,
                      prefetch_some);
      }

      const auto each = [&](auto act) BL_LAMBDA {
        BL_UNROLL
        for (int r = 0; r < Rows; ++r) {
          BL_UNROLL
          for (int v = 0; v < Vectors; ++v)
            act(tile[r][v], sums.from(row0, v0 * lanes).at(r, starts[v]));
        }
      };
      if (add) {
        each([&](auto& sum, auto* at) BL_LAMBDA {
          // A lone last vector overlaps another tile, which has already added its share there.
          if constexpr (Vectors == 1) sum = keep_lanes(sum, lanes + starts[0], true);
          sum = sum + (masked ? load_first<lanes>(at, width) : load<lanes>(at));
        });
      }
      each([&](auto& sum, auto* at)
               BL_LAMBDA { masked ? store_first(at, sum, width) : store(at, sum); });
    };
    for_each_tile<panel, remainder_of(known_vectors, panel)>(
        0, ceil_div(cols, lanes), [&](auto vectors, int v0) BL_LAMBDA {
          for_each_tile<Policy.tile_rows, remainder_of(facts.m, Policy.tile_rows)>(
              0, rows, [&](auto height, int row0) BL_LAMBDA { visit(height, vectors, row0, v0); });
        });
  }

  // A true sum stays true, so each search for a false one goes on where the last one stopped.
  struct FalseSumSearch {
    int row = 0, col = 0;
    BL_INLINE bool finds_none(Matrix<Accumulator> sums, int rows, int cols) {
      BL_ROLLED
      for (; row < rows; ++row, col = 0) {
        for (; col < cols; ++col) {
          if (!sums.at(row, col)->v) return false;
        }
      }
      return true;
    }
  };

  // For products so small that spreading their prefetches out would cost more than it saves.
  BL_INLINE static void fetch_small(u64 first, i64 bytes)
    requires(Policy.dosing == never)
  {
    if (bytes > 2 * page) return;
    BL_ROLLED
    for (i64 at = 0; at < bytes + cache_line; at += 2 * cache_line) {
      prefetch(first + at), prefetch(first + at + cache_line);
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    constexpr i64 alone[] = {1, 1, 1, 1, false};
    const auto& [items_per_group, row_blocks, col_blocks, items_ahead, bypass] =
        Policy.one_product ? alone : args.schedule;
    const Range cols = facts.n != unknown
                           ? Range{0, facts.n}
                           : share(args.n, panel_cols, col_blocks, take_digit(group, col_blocks));
    const Range rows = facts.m != unknown ? Range{0, facts.m}
                                          : share(args.m, Policy.tile_rows, row_blocks,
                                                  take_digit(group, row_blocks));
    const i64 first = group * items_per_group, end = least(first + items_per_group, args.items);
    Item<P> item(args, first), coming(args, first + items_ahead);

    alignas(cache_line) Pack<Word, lanes> b_vectors[Policy.pack_b ? PackedB::capacity : 1];
    alignas(cache_line) Scalar<Element> packed_a[band_rows * a_pitch + 16];
    // A store that straddles two pages is very slow while streaming stores are in flight.
    alignas(page) Scalar<Accumulator>
        sums[held_rows * (sums_pitch(max_cols) + cache_line) + 2 * Stream::slack];
    Stream stream(sums, item, rows.first, bypass);
    const void* packed_from = nullptr;
    int packed_depth = 0;

    const int pitch = sums_pitch(cols.count);
    BL_ROLLED
    for (i64 index = first; index < end; ++index, item.advance(args), coming.advance(args)) {
      const i64 k = P::k(args, index);
      const i64 k_block = one_k_block ? k : round_up(ceil_div(k, ceil_div(k, max_depth)), 4);
      FalseSumSearch search;
      BL_ROLLED
      for (i64 k0 = 0; k0 < k; k0 += k_block) {
        const int depth = least(k_block, k - k0);
        const bool last = k0 + depth == k;
        const auto a = item.a(args).from(rows.first, k0);
        const auto b = item.b(args).from(k0, cols.first);
        const auto c = item.c(args).from(rows.first, cols.first);
        const auto next_c = last ? coming.c(args).from(rows.first, cols.first) : c;
        const auto next_a = last ? coming.a(args).from(rows.first, 0) : a.from(0, depth);
        const auto next_b = last ? coming.b(args).from(0, cols.first) : b.from(depth, 0);
        const PackedB packed_b{b_vectors, depth};
        if constexpr (Policy.pack_b) {
          // Items that share B pack it once.
          constexpr bool may_repeat = facts.b.step == unknown || facts.b.step == 0;
          if (!may_repeat || b.data != packed_from || depth != packed_depth) {
            pack_b(b, cols.count, packed_b);
          }
          packed_from = b.data, packed_depth = depth;
        }
        const int doses_across =
            ceil_div(cols.count, panel_cols) *
            (Policy.dosing == each_unroll ? most(steps_for(depth) / Policy.unroll_k, 1) : 1);
        Fetcher fetch_b(next_b, facts.b.step == 0 && one_k_block ? 0 : depth, cols.count,
                        ceil_div(rows.count, Policy.tile_rows) * doses_across);

        BL_ROLLED
        for (i64 row0 = 0; row0 < rows.count; row0 += band_rows) {
          const int height = least(rows.count - row0, band_rows);
          const int doses = ceil_div(height, Policy.tile_rows) * doses_across;
          const bool last_band = row0 + height == rows.count;
          const int next_height = least(rows.count, band_rows);
          Fetcher fetch_a(last_band ? next_a : a.from(row0 + height, 0),
                          facts.a.step == 0 && facts.m != unknown ? 0 : next_height, depth, doses);
          const bool c_stays = !last && rows.count <= band_rows;
          const bool c_is_next = Policy.route == in_place ? steps_for(depth) < long_tile && !c_stays
                                                          : Policy.route == in_blocks && last;
          Fetcher fetch_c(last_band ? next_c : c.from(row0 + height, 0),
                          c_is_next ? next_height : 0, cols.count, doses);
          const auto band = [&]() BL_LAMBDA {
            if constexpr (Policy.pack_a) {
              pack_a(a.from(row0, 0), height, depth, packed_a);
              return Matrix<Word>{(Scalar<Word>*)packed_a, a_pitch / Atom::depth, 1};
            } else {
              return a.from(row0, 0);
            }
          }();

          Matrix<Accumulator> band_sums{sums + (k_block < k ? row0 * pitch : 0), pitch, 1};
          if constexpr (Policy.route == in_place) {
            band_sums = {(Scalar<Accumulator>*)c.at(row0, 0), c.row, 1};
          }
          if constexpr (Policy.route == in_stream) band_sums = {stream.end(), cols.count, 1};
          multiply_band(band, b, packed_b, height, cols.count, band_sums, k0 > 0,
                        [&]() BL_LAMBDA { fetch_a.step(), fetch_b.step(), fetch_c.step(); });

          if constexpr (Policy.route == in_stream) {
            stream.append(args, height * cols.count);
          } else if constexpr (Policy.route == in_blocks) {
            if (!last) continue;
            write_block<lanes>(args, item, band_sums, rows.first + row0, cols.first, height,
                               cols.count);
          }
        }
        if constexpr (same<typename P::Value, boolean> && !one_k_block) {
          const Matrix<Accumulator> held{sums, pitch, 1};
          if (!last && search.finds_none(held, rows.count, cols.count)) {
            write_block<lanes>(args, item, held, rows.first, cols.first, rows.count, cols.count);
            break;
          }
        }
      }
    }
    if constexpr (Policy.route == in_stream) stream.close(args);
  }
};

}  // namespace batchlas::cpu
