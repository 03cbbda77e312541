// flatmm on a CPU. A vector of weights holds a few columns, with four lanes along K for each, and
// meets 16 bytes of A that are repeated across it. The four lanes are added after a block of K.
//
// A work-group is one thread. It copies a block of A into the order of the weights, and then runs
// every tile of rows over one panel, which stays in L1 while the next is fetched.
#pragma once

#include "atoms/x86.hpp"
#include "cpu/blocks.hpp"
#include "flatmm/arguments.hpp"

namespace batchlas::flatmm {

struct CpuPolicy {
  int lanes, tile_rows, tile_vectors;
  int block_m, block_n, block_k;
  bool partial;
};

template <class P, class Packed, template <class> class AtomFor, CpuPolicy Policy>
struct Cpu {
  using Arguments = ArgumentsFor<P>;
  using Atom = AtomFor<typename P::Sum>;
  using Element = typename Atom::Element;
  using Word = typename Atom::Word;
  using Accumulator = typename Atom::Accumulator;
  using Weight = typename Packed::Weight;
  using Panel = typename Packed::Panel;

  static constexpr int lanes = Policy.lanes, rows = Policy.tile_rows, vectors = Policy.tile_vectors;
  static constexpr int column_words = vector_bytes / 4, tile_cols = vectors * lanes / column_words;
  // A word of weights is the operand of this many instructions.
  static constexpr int parts = 32 / Packed::bits / Atom::depth;
  // A line more spreads the rows over the cache's sets.
  static constexpr int a_pitch = Policy.block_k + cache_line / sizeof(Scalar<Element>);
  static constexpr int sums_pitch = Policy.block_n + panel_cols;
  // Independent sums for each output: they hide the adder's latency in a small tile.
  static constexpr int chains = rows * vectors <= 4 || (rows * vectors <= 8 && lanes == 16) ? 2 : 1;

  // A step of A, as [lane group][part][word][element of the word].
  struct InWeightOrder {
    static constexpr int from(int i) {
      const int element = i % Atom::depth, word = i / Atom::depth % column_words;
      const int part = i / Atom::depth / column_words % parts;
      return Packed::row_in_step(i / Packed::vector, (word * Atom::depth + element) * parts + part);
    }
  };

  BL_INLINE static void pack_a(Matrix<typename P::A> a, int height, int depth,
                               Scalar<Element>* packed) {
    // SYCL's CPU device converts by library calls, which end at 64 lanes.
    constexpr int step = Packed::step, run = least(step, 32);
    BL_ROLLED
    for (int row = 0; row < round_up(height, rows); ++row) {
      Scalar<Element>* to = packed + row * a_pitch;
      const int inside = row < height ? depth : 0, whole = a.col == 1 ? inside / run * run : 0;
      BL_ROLLED
      for (int k = 0; k < whole; k += run) {
        store(to + k, as_input<P, Element, false>(load<run>(a.at(row, k))));
      }
      BL_ROLLED
      for (int k = whole; k < round_up(depth, step); ++k) {
        to[k] = k < inside ? as_input<P, Element, false>(*a.at(row, k)) : Scalar<Element>{};
      }
      if constexpr (parts > 1) {
        BL_ROLLED
        for (int k = 0; k < depth; k += step) {
          const auto x = load<step>(to + k).v;
          store(to + k, Pack<Element, step>{permute<step, InWeightOrder>(x, x)});
        }
      }
    }
  }

  struct AcrossColumns {
    static constexpr int from(int i) { return i % column_words; }
  };
  // Each lane's scale, among those of its vector's columns.
  struct ScaleOfLane {
    static constexpr int from(int i) { return i * Packed::scales_per_step / column_words; }
  };

  // Brings later weights into cache: `pace` bytes of them for each line that is read. `skip` passes
  // over columns that only pad the panel.
  struct Fetcher {
    u64 address;
    int pace, skip = 0;
    BL_INLINE void advance() {
      BL_UNROLL
      for (int line = 0; line < ceil_div(vectors * lanes * 4, cache_line); ++line) {
        prefetch(address);
        address += pace;
      }
      if constexpr (tile_cols < panel_cols) address += skip;
    }
  };

  using Tile = Pack<Accumulator, lanes>[rows][vectors];

  BL_INLINE static void multiply_steps(Tile& sums, const Scalar<Word>* a, const u32* b, int steps,
                                       Fetcher& fetcher) {
    Tile others = {};
    // Two lane groups at a time give each chain its own instructions.
    constexpr int together = parts == 1 ? chains : 1;
    BL_ROLLED
    for (int left = steps * lane_groups; left > 0; left -= together) {
      BL_UNROLL
      for (int i = 0; i < together; ++i, b += panel_cols * column_words) {
        fetcher.advance();
        BL_UNROLL
        for (int part = 0; part < parts; ++part, a += column_words) {
          Tile& chain = (i + part) % chains ? others : sums;
          Pack<Word, lanes> weights[vectors];
          BL_UNROLL
          for (int v = 0; v < vectors; ++v) {
            weights[v] = x86::operand_from<Atom, Weight>(
                load<lanes>((const Scalar<u32>*)b + v * lanes), part);
          }
          BL_UNROLL
          for (int r = 0; r < rows; ++r) {
            const auto run = load<column_words>(a + r * (a_pitch / Atom::depth)).v;
            const Pack<Word, lanes> repeated{permute<lanes, AcrossColumns>(run, run)};
            BL_UNROLL
            for (int v = 0; v < vectors; ++v) Atom::run(chain[r][v], repeated, weights[v]);
          }
        }
      }
    }
    if constexpr (chains > 1) {
      for_each_vector([&](int r, int v) BL_LAMBDA { sums[r][v] = sums[r][v] + others[r][v]; });
    }
  }

  BL_INLINE static void for_each_vector(const auto& visit) {
    BL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      BL_UNROLL
      for (int r = 0; r < rows; ++r) visit(r, v);
    }
  }

  // Adds `steps` steps of the panel, from `first` on and from column `col` on, to `out`.
  BL_INLINE static void multiply_tile(Scalar<Accumulator>* out, bool add, const Scalar<Element>* a,
                                      Panel panel, i64 first, int steps, int col,
                                      Fetcher& fetcher) {
    Tile sums = {};
    if constexpr (Packed::scaled) {
      BL_ROLLED
      for (int done = 0, count; done < steps; done += count) {
        const i64 step = first + done;
        count =
            least(steps - done, Packed::steps_per_scale - int(u64(step) % Packed::steps_per_scale));
        Tile unscaled = {};
        multiply_steps(unscaled, (const Scalar<Word>*)(a + done * Packed::step),
                       panel.vector_at(step, 0, col), count, fetcher);
        constexpr int per_vector = lanes / column_words * Packed::scales_per_step;
        for_each_vector([&](int r, int v) BL_LAMBDA {
          const auto scales =
              convert<f32>(load<per_vector>(panel.scales_at(step, col) + v * per_vector)).v;
          multiply_add(sums[r][v], unscaled[r][v], {permute<lanes, ScaleOfLane>(scales, scales)});
        });
      }
    } else {
      multiply_steps(sums, (const Scalar<Word>*)a, panel.vector_at(first, 0, col), steps, fetcher);
    }
    BL_UNROLL
    for (int r = 0; r < rows; ++r, out += sums_pitch) {
      const auto quarters = joined(sums[r]);
      const auto halves = quarters.even + quarters.odd;
      const Pack<Accumulator, tile_cols> total{halves.even + halves.odd};
      store(out, add ? total + load<tile_cols>(out) : total);
    }
  }

  using Sums = Scalar<Accumulator>[P::facts.sums][Policy.block_m][sums_pitch];

  BL_INLINE static void write(const Arguments& args, const Share<P, Packed>& share,
                              const Sums& sums) {
    const int whole = share.item.c(args).col == 1 ? share.cols / lanes * lanes : 0;
    const auto write_some = [&]<int N>(Int<N>, int row, int col) BL_LAMBDA {
      Pack<Accumulator, N> values[P::facts.sums];
      BL_UNROLL
      for (int which = 0; which < P::facts.sums; ++which)
        values[which] = load<N>(&sums[which][row][col]);
      share.template write<Policy.partial>(args, values, row, col,
                                           [](auto* to, auto x) BL_LAMBDA { store(to, x); });
    };
    BL_ROLLED
    for (int row = 0; row < share.rows; ++row) {
      BL_ROLLED
      for (int col = 0; col < whole; col += lanes) write_some(Int<lanes>{}, row, col);
      BL_ROLLED
      for (int col = whole; col < share.cols; ++col) write_some(Int<1>{}, row, col);
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const auto share =
        Share<P, Packed>::of(args, group, Policy.block_m, args.schedule[0], args.k_batch);
    alignas(cache_line) Scalar<Element> a[Policy.block_m * a_pitch];
    alignas(cache_line) Sums sums;
    const int passes = ceil_div(share.rows, rows),
              streams = ceil_div(share.cols, panel_cols) * P::facts.sums;
    const auto panel = [&](int stream) BL_LAMBDA {
      return share.panel(args, stream % P::facts.sums, stream / P::facts.sums * panel_cols);
    };
    BL_ROLLED
    for (i64 k = 0; k < share.depth; k += Policy.block_k) {
      const int depth = least(share.depth - k, Policy.block_k),
                steps = ceil_div(depth, Packed::step);
      const i64 first = (share.k0 + k) / Packed::step;
      pack_a(share.a(args).from(0, k), share.rows, depth, a);
      BL_ROLLED
      for (int stream = 0; stream < streams; ++stream) {
        const bool last = stream + 1 == streams;
        const int col0 = stream / P::facts.sums * panel_cols;
        const int cols = least(share.cols - col0, panel_cols);
        const Panel next = panel(last ? 0 : stream + 1);
        const i64 next_first = last ? first + steps : first;
        Fetcher fetcher{u64(next.vector_at(next_first, 0, 0)), ceil_div(cache_line, passes)};
        // Weights that are read in one pass need not wait in cache for long.
        if (passes == 1 && cols <= tile_cols) {
          constexpr int read = most(tile_cols * vector_bytes, cache_line),
                        row = step_bytes / lane_groups;
          fetcher.address = u64(panel(stream).vector_at(first + 2 * row / read, 0, 0));
          fetcher.skip = row - read;
        }
        if constexpr (Packed::scaled) {
          for (u64 line = u64(next.scales_at(next_first, 0));
               line < u64(next.scales_at(next_first + steps - 1, panel_cols)); line += cache_line)
            prefetch(line);
        }
        BL_ROLLED
        for (int row = 0; row < share.rows; row += rows) {
          BL_ROLLED
          for (int col = 0; col < cols; col += tile_cols) {
            multiply_tile(&sums[stream % P::facts.sums][row][col0 + col], k > 0, a + row * a_pitch,
                          panel(stream), first, steps, col, fetcher);
          }
        }
      }
    }
    write(args, share, sums);
  }
};

}  // namespace batchlas::flatmm
