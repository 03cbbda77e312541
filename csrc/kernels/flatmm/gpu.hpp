// flatmm on a GPU. Waves side by side along N share slabs of A through LDS, and each streams its
// own weights from global memory straight into registers, a few steps before it needs them.
// Waves along K take the steps in turn.
#pragma once

#include "atoms/emulator.hpp"
#include "flatmm/tile.hpp"
#include "gpu/slab_ring.hpp"
#include "gpu/tile_loader.hpp"

namespace batchlas::flatmm {

struct GpuPolicy {
  Tiling tiling;
  int block_k, stages, steps_ahead, a_pitch;
  gpu::Access a;
};

template <class P, class Packed, class Atom, GpuPolicy Policy>
struct Gpu : Tile<P, Packed, Atom, Policy.tiling> {
  using Arguments = ArgumentsFor<P>;
  static constexpr bool starts_early = true;

  using Block = Tile<P, Packed, Atom, Policy.tiling>;
  using Block::atoms_m, Block::atoms_n, Block::matrices, Block::lane, Block::wave_k;
  using Block::first_row, Block::first_col, Block::for_each_stream;
  using Sums = typename Block::Sums;
  using TypeA = typename P::A;
  using LinesA = Lines<Atom, side_a>;
  using LinesB = Lines<Atom, side_b>;
  using LinesC = Lines<Atom, side_c>;

  static constexpr int block_m = Policy.tiling.block_m, waves_k = Policy.tiling.waves_k;
  static constexpr int ahead = Policy.steps_ahead,
                       slab_steps = Policy.block_k / Packed::step / waves_k;
  static constexpr int lane_vectors = lane_groups / LinesB::ways,
                       lane_run = lane_vectors * Packed::piece;
  static constexpr int blocks_per_scale = Packed::step / Packed::block / Packed::scales_per_step;
  static constexpr int stage_size = block_m * Policy.a_pitch;
  static_assert(Policy.stages * stage_size * sizeof(Scalar<TypeA>) <= BL_LDS_BYTES);
  static_assert(BL_THREADS == Block::waves * Atom::lanes);

  using Scales = Run<typename Packed::Scale, Packed::scales_per_step>;
  // What a lane loads for one step of one atom's columns.
  struct Loaded {
    Run<typename Packed::Weight, Packed::vector> vectors[LinesB::count][lane_vectors];
    Scales scales[Packed::scaled ? LinesC::count : 1];
  };
  using Step = Loaded[matrices][atoms_n];

  // Where this lane's part of each stream starts, and the step where it ends.
  struct Streams {
    typename Packed::Panel panels[matrices][atoms_n];
    u32 end;

    BL_INLINE Streams(const Arguments& args, const Share<P, Packed>& share)
        : end(share.end_step()) {
      for_each_stream([&](int which, int j) BL_LAMBDA {
        const int col0 = first_col(j) % panel_cols;
        const auto panel = share.panel(args, which, first_col(j));
        panels[which][j] = {panel.vector_at(0, LinesB::way(lane()) * lane_vectors,
                                            col0 + LinesB::first_line(lane())),
                            panel.scales_at(0, col0 + LinesC::first_line(lane()))};
      });
    }
  };

  // Loads this wave's next steps, from `first` on.
  BL_INLINE static void load_weights(Step (&steps)[ahead], const Streams& streams, u32 first) {
    BL_TILE_LOOP
    for (int s = 0; s < ahead; ++s) {
      const u32 further = s * waves_k;
      if (first + further >= streams.end) continue;
      for_each_stream([&](int which, int j) BL_LAMBDA {
        const auto panel = streams.panels[which][j];
        Loaded& mine = steps[s][which][j];
        BL_UNROLL
        for (int i = 0; i < LinesB::count * lane_vectors; ++i) {
          const int line = i / lane_vectors, v = i % lane_vectors;
          stream_four_words((u32*)mine.vectors[line][v].words,
                            panel.vector_at(u64(first) + further, v, LinesB::distance(line)));
        }
        if constexpr (Packed::scaled) {
          BL_UNROLL
          for (int line = 0; line < LinesC::count; ++line) {
            mine.scales[line] = gpu::load_run<Packed::scales_per_step, vector_bytes>(
                panel.scales_at(u64(first) + further, LinesC::distance(line)));
          }
        }
      });
    }
  }

  template <class Word, int N>
  BL_INLINE static void copy_words(Word (&to)[N], const Word (&from)[N], bool keep) {
    using Field = Bits<sizeof(Word)>;
    BL_UNROLL
    for (int i = 0; i < N; ++i)
      to[i] = bit_cast<Word>(Field(copied_if(keep, bit_cast<Field>(from[i]))));
  }

  // Frees the registers that loads arrive in. An NVIDIA wave can wait only for all of its loads, so
  // they come in batches rather than round a ring. Steps past the end become zero.
  BL_INLINE static void take_weights(Step (&taken)[ahead], const Step (&loaded)[ahead],
                                     const Streams& streams, u32 first) {
    BL_TILE_LOOP
    for (int s = 0; s < ahead; ++s) {
      const bool inside = first + s * waves_k < streams.end;
      for_each_stream([&](int which, int j) BL_LAMBDA {
        const Loaded& from = loaded[s][which][j];
        Loaded& to = taken[s][which][j];
        BL_UNROLL
        for (int i = 0; i < LinesB::count * lane_vectors; ++i) {
          const int line = i / lane_vectors, v = i % lane_vectors;
          copy_words(to.vectors[line][v].words, from.vectors[line][v].words, inside);
        }
        BL_UNROLL
        for (int line = 0; line < LinesC::count * Packed::scaled; ++line)
          copy_words(to.scales[line].words, from.scales[line].words, inside);
      });
    }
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
        Block::add_scaled(sums, unscaled, [&](int which, int j, int line) BL_LAMBDA {
          return loaded[which][j].scales[line].get(scale);
        });
      }
    }
  }

  BL_INLINE static void multiply(Sums& sums, const Arguments& args, const Share<P, Packed>& share) {
    gpu::TileLoader<TypeA, block_m, Policy.block_k, Policy.a_pitch, 1, Policy.a, true, true,
                    BL_THREADS>
        loader;
    const auto stage = [](int index)
                           BL_LAMBDA { return (Scalar<TypeA>*)lds() + index * stage_size; };
    const Streams streams(args, share);
    u32 step = share.first_step() + wave_k();
    auto a = share.a(args);
    Step loaded[ahead] = {}, taken[ahead];
    // Packed weights never change, so they can set out while the previous kernel still runs.
    load_weights(loaded, streams, step);
    await_previous_kernel();
    admit_next_kernel();
    const auto advance = [&]() BL_LAMBDA {
      take_weights(taken, loaded, streams, step);
      load_weights(loaded, streams, step += ahead * waves_k);
    };

    gpu::for_each_slab<Policy.stages, Policy.block_k>(
        share.depth,
        [&](int depth, int index) BL_LAMBDA {
          loader.start(a, share.rows, depth, stage(index));
          a = a.from(0, Policy.block_k);
        },
        [&](int depth, int index) BL_LAMBDA { loader.finish(depth, stage(index)); },
        [&](int, int index) BL_LAMBDA {
          BL_TILE_LOOP
          for (int i = 0; i < slab_steps; ++i) {
            if (i > 0 && i % ahead == 0) advance();
            multiply_step(sums, taken[i % ahead],
                          stage(index) + (i * waves_k + wave_k()) * Packed::step);
          }
        },
        advance, gpu::Nothing{});
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const auto share = Block::share_of(args, group);
    Sums sums = {};
    multiply(sums, args, share);
    Block::write(sums, args, share);
  }
};

}  // namespace batchlas::flatmm
