// flatmm on a GPU. Waves side by side along N share slabs of A through LDS, and each streams its
// own weights from global memory straight into registers, a few steps before it needs them.
//
// Waves along K take the steps in turn. Their sums meet in LDS, on the way to the epilogue.
#pragma once

#include "atoms/emulator.hpp"
#include "flatmm/arguments.hpp"
#include "flatmm/fragments.hpp"
#include "gpu/slab_ring.hpp"
#include "gpu/tile_loader.hpp"

namespace batchlas::flatmm {

struct GpuPolicy {
  int block_m, block_n, block_k, waves_m, waves_n, waves_k, warp_m, warp_n;
  int stages, steps_ahead, a_pitch;
  gpu::Access a;
  bool partial;
};

// An emulated atom, or a CPU, would take minutes to compile what a GPU needs unrolled.
#if BL_EMULATED
#define BL_TILE_LOOP BL_ROLLED
#else
#define BL_TILE_LOOP BL_UNROLL
#endif

template <class P, class Packed, class Atom, GpuPolicy Policy>
struct Gpu {
  using Arguments = ArgumentsFor<P>;
  using TypeA = typename P::A;
  using Sum = Scalar<typename P::Sum>;
  using LinesA = Lines<Atom, side_a>;
  using LinesB = Lines<Atom, side_b>;
  using LinesC = Lines<Atom, side_c>;

  static constexpr int atoms_m = Policy.block_m / Policy.waves_m / Atom::m;
  static constexpr int atoms_n = Policy.block_n / Policy.waves_n / Atom::n;
  static constexpr int matrices = P::facts.sums, ahead = Policy.steps_ahead;
  static constexpr int slab_steps = Policy.block_k / Packed::step / Policy.waves_k;
  static constexpr int lane_vectors = lane_groups / LinesB::ways,
                       lane_run = lane_vectors * Packed::piece;
  static constexpr int blocks_per_scale = Packed::step / Packed::block / Packed::scales_per_step;
  static constexpr int stage_size = Policy.block_m * Policy.a_pitch;
  static_assert(Policy.stages * stage_size * sizeof(Scalar<TypeA>) <= BL_LDS_BYTES);
  static_assert(BL_THREADS == Policy.waves_m * Policy.waves_n * Policy.waves_k * Atom::lanes);

  using Sums = typename Atom::C[matrices][atoms_n][atoms_m];

  // What a lane loads for one step of one atom's columns.
  struct Loaded {
    Run<typename Packed::Weight, Packed::vector> vectors[LinesB::count][lane_vectors];
    Run<typename Packed::Scale, Packed::scales_per_step> scales[Packed::scaled ? LinesC::count : 1];
  };
  using Step = Loaded[matrices][atoms_n];

  BL_INLINE static int lane() { return u32(local_id()) % Atom::lanes; }
  BL_INLINE static u32 wave() { return u32(local_id()) / Atom::lanes; }
  BL_INLINE static int wave_k() { return wave() / (Policy.waves_n * Policy.waves_m); }
  // Waves take warp tiles in turn.
  BL_INLINE static int first_row(int atom) {
    constexpr int turn = Policy.warp_m / Atom::m;
    return ((atom / turn * Policy.waves_m + wave() / Policy.waves_n % Policy.waves_m) * turn +
            atom % turn) *
           Atom::m;
  }
  BL_INLINE static int first_col(int atom) {
    constexpr int turn = Policy.warp_n / Atom::n;
    return ((atom / turn * Policy.waves_n + wave() % Policy.waves_n) * turn + atom % turn) *
           Atom::n;
  }

  BL_INLINE static void for_each_stream(const auto& visit) {
    BL_TILE_LOOP
    for (int i = 0; i < matrices * atoms_n; ++i) visit(i % matrices, i / matrices);
  }

  // Where this lane's part of each stream starts, and the steps of this group.
  struct Streams {
    typename Packed::Panel panels[matrices][atoms_n];
    u32 first, end;

    BL_INLINE Streams(const Arguments& args, const Share<P, Packed>& share)
        : first(u64(share.k0) / Packed::step),
          end(ceil_div(u64(share.k0 + share.depth), Packed::step)) {
      for_each_stream([&](int which, int j) BL_LAMBDA {
        const int col0 = first_col(j) % panel_cols;
        const auto panel = share.panel(args, which, first_col(j));
        panels[which][j] = {panel.vector_at(0, LinesB::way(lane()) * lane_vectors,
                                            col0 + LinesB::first_line(lane())),
                            panel.scales_at(0, col0 + LinesC::first_line(lane()))};
      });
    }
  };

  BL_INLINE static void load_weights(Step& loaded, const Streams& streams, u32 step) {
    if (step >= streams.end) return;
    for_each_stream([&](int which, int j) BL_LAMBDA {
      const auto panel = streams.panels[which][j];
      Loaded& mine = loaded[which][j];
      BL_UNROLL
      for (int i = 0; i < LinesB::count * lane_vectors; ++i) {
        const int line = i / lane_vectors, v = i % lane_vectors;
        stream_four_words((u32*)mine.vectors[line][v].words,
                          panel.vector_at(step, v, LinesB::distance(line)));
      }
      if constexpr (Packed::scaled) {
        BL_UNROLL
        for (int line = 0; line < LinesC::count; ++line) {
          mine.scales[line] = gpu::load_run<Packed::scales_per_step, vector_bytes>(
              panel.scales_at(step, LinesC::distance(line)));
        }
      }
    });
  }

  BL_INLINE static void multiply_block(Sums& sums, const Step& loaded, const Scalar<TypeA>* a,
                                       int block) {
    using InputA = typename Atom::A::Element;
    using InputB = typename Atom::B::Element;
    Run<InputB, lane_run> weights[matrices][atoms_n][LinesB::count];
    for_each_stream([&](int which, int j) BL_LAMBDA {
      BL_UNROLL
      for (int line = 0; line < LinesB::count; ++line) {
        weights[which][j][line] =
            weights_in<P, Packed, InputB>(loaded[which][j].vectors[line], block);
      }
    });
    a += LinesA::first_line(lane()) * Policy.a_pitch + block * Packed::block +
         LinesA::way(lane()) * lane_run;
    BL_TILE_LOOP
    for (int i = 0; i < atoms_m; ++i) {
      Run<InputA, lane_run> activations[LinesA::count];
      BL_TILE_LOOP
      for (int line = 0; line < LinesA::count; ++line) {
        const auto staged = gpu::load_run<lane_run, gpu::widest_access>(
            a + (first_row(i) + LinesA::distance(line)) * Policy.a_pitch);
        BL_UNROLL
        for (int e = 0; e < lane_run; ++e)
          activations[line].set(e, as_input<P, InputA, false>(staged.get(e)));
      }
      BL_TILE_LOOP
      for (int index = 0; index < Packed::block / Atom::k; ++index) {
        for_each_stream([&](int which, int j) BL_LAMBDA {
          Atom::run(sums[which][j][i], LinesA::operand(activations, index),
                    LinesB::operand(weights[which][j], index));
        });
      }
    }
  }

  // Scales apply to float32 sums of exact products, so the weights are never rounded.
  BL_INLINE static void multiply_step(Sums& sums, const Step& loaded, const Scalar<TypeA>* a) {
    BL_TILE_LOOP
    for (int scale = 0; scale < Packed::scales_per_step; ++scale) {
      Sums unscaled = {};
      BL_TILE_LOOP
      for (int block = 0; block < blocks_per_scale; ++block) {
        multiply_block(Packed::scaled ? unscaled : sums, loaded, a,
                       scale * blocks_per_scale + block);
      }
      if constexpr (Packed::scaled) {
        for_each_stream([&](int which, int j) BL_LAMBDA {
          BL_TILE_LOOP
          for (int i = 0; i < atoms_m * length<typename Atom::C>; ++i) {
            const int atom = i / length<typename Atom::C>, e = i % length<typename Atom::C>;
            const auto factor = loaded[which][j].scales[LinesC::line_of(e)].get(scale);
            multiply_add(sums[which][j][atom].words[e], unscaled[which][j][atom].words[e],
                         convert<typename Atom::Accumulator>(factor));
          }
        });
      }
    }
  }

  BL_INLINE static void multiply(Sums& sums, const Arguments& args, const Share<P, Packed>& share) {
    gpu::TileLoader<TypeA, Policy.block_m, Policy.block_k, Policy.a_pitch, 1, Policy.a, true, true,
                    BL_THREADS>
        loader;
    const auto stage = [](int index)
                           BL_LAMBDA { return (Scalar<TypeA>*)lds() + index * stage_size; };
    const Streams streams(args, share);
    u32 step = streams.first + wave_k();
    Step ring[ahead] = {};
    BL_TILE_LOOP
    for (int i = 0; i < ahead; ++i) load_weights(ring[i], streams, step + i * Policy.waves_k);

    auto a = share.a(args);
    gpu::for_each_slab<Policy.stages, Policy.block_k>(
        share.depth,
        [&](int depth, int index) BL_LAMBDA {
          loader.start(a, share.rows, depth, stage(index));
          a = a.from(0, Policy.block_k);
        },
        [&](int depth, int index) BL_LAMBDA { loader.finish(depth, stage(index)); },
        [&](int, int index) BL_LAMBDA {
          BL_TILE_LOOP
          for (int i = 0; i < slab_steps; ++i, step += Policy.waves_k) {
            if (step >= streams.end) continue;
            multiply_step(sums, ring[i % ahead],
                          stage(index) + (i * Policy.waves_k + wave_k()) * Packed::step);
            load_weights(ring[i % ahead], streams, step + ahead * Policy.waves_k);
          }
        });
  }

  // One warp tile from each wave passes through LDS at a time, so that stores run along rows.
  BL_INLINE static void write(const Sums& sums, const Arguments& args,
                              const Share<P, Packed>& share) {
    constexpr int width = Policy.waves_n * Policy.warp_n, turn = Policy.warp_n / Atom::n;
    using Staged = Sum[Policy.waves_k][matrices][Policy.block_m][width + 4];
    static_assert(sizeof(Staged) <= BL_LDS_BYTES);
    Staged& staged = *(Staged*)lds();
    BL_ROLLED
    for (int col0 = 0; col0 < share.cols; col0 += width) {
      barrier();
      for_each_stream([&](int which, int j) BL_LAMBDA {
        if (j / turn * width != col0) return;
        BL_TILE_LOOP
        for (int i = 0; i < atoms_m * length<typename Atom::C>; ++i) {
          const int atom = i / length<typename Atom::C>, e = i % length<typename Atom::C>;
          const Position at = Atom::c(lane(), e);
          staged[wave_k()][which][first_row(atom) + at.row][first_col(j % turn) + at.col] =
              convert<typename P::Sum>(sums[which][j][atom].get(e));
        }
      });
      barrier();
      for (u32 index = local_id(); index < share.rows * width; index += BL_THREADS) {
        const int row = index / width, col = index % width;
        if (col0 + col >= share.cols) continue;
        Sum totals[matrices];
        BL_UNROLL
        for (int i = 0; i < matrices * Policy.waves_k; ++i) {
          const Sum part = staged[i / matrices][i % matrices][row][col];
          totals[i % matrices] = i < matrices ? part : totals[i % matrices] + part;
        }
        share.template write<Policy.partial>(args, totals, row, col0 + col,
                                             [](auto* to, auto x) BL_LAMBDA { *to = x; });
      }
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const auto share = Share<P, Packed>::of(args, group, Policy.block_m);
    Sums sums = {};
    multiply(sums, args, share);
    write(sums, args, share);
  }
};

}  // namespace batchlas::flatmm
