// flatmm on Hopper. One wave keeps the copy engine filling a ring of LDS stages with weights and
// activations. Warpgroups take 64 columns of weights into registers, widen them there, and multiply
// them by the activations with wgmma: so the instruction's 64 rows are the output's columns.
//
// Groups that lie side by side in a cluster share the loading of the activations.
#pragma once

#include "atoms/wgmma.hpp"
#include "flatmm/tile.hpp"
#include "platform/hopper.hpp"

namespace batchlas::flatmm {

struct WarpgroupPolicy {
  Tiling tiling;
  int block_k, stages;
  int turn_k;  // what a warpgroup multiplies before it waits for the sums
};

template <class P, class Packed, WarpgroupPolicy Policy>
struct Warpgroup {
  struct Arguments {
    hopper::TensorMap activations;
    ArgumentsFor<P> problem;
  };
  static constexpr bool starts_early = true;

  static constexpr Tiling tiling = Policy.tiling;
  using Input = typename P::A;
  using Atom = gpu::WgmmaFromRegisters<Input, tiling.block_m>;
  using Block = Tile<P, Packed, gpu::Transposed<gpu::Mma<Input, 16, 16>>, tiling>;
  using Sums = typename Block::Sums;
  using Scales = Run<typename Packed::Scale, Packed::scales_per_step>;

  static constexpr int matrices = Block::matrices, streams = matrices * tiling.waves_n;
  static constexpr int stages = Policy.stages, sharers = tiling.sharers;
  static constexpr int box_k = gpu::box_line_bytes / 2, boxes = Policy.block_k / box_k;
  static constexpr int slab_steps = Policy.block_k / Packed::step;
  static constexpr int turn_k = Policy.turn_k;

  struct alignas(1024) Stage {
    char activations[boxes][tiling.block_m][gpu::box_line_bytes];
    // Each stream's weights, and then its scales.
    char weights[streams][slab_steps * (step_bytes + Packed::scaled * panel_cols * sizeof(Scales))];

    BL_INLINE Scales* scales(int stream) const {
      return (Scales*)&weights[stream][slab_steps * step_bytes];
    }
  };
  using Ring = hopper::Ring<stages, sharers>;
  // The last bytes of LDS. The share would take registers that the sums need.
  struct Control {
    Share<P, Packed> share;
    Ring ring;
  };
  static_assert(stages * sizeof(Stage) + sizeof(Control) <= BL_LDS_BYTES);
  static_assert(Block::staged_bytes + sizeof(Control) <= BL_LDS_BYTES);
  static_assert(BL_THREADS == (Block::waves + 1) * 32 && streams <= 32 && boxes <= 32);

  BL_INLINE static Stage& stage(int index) { return ((Stage*)lds())[index]; }
  BL_INLINE static Control& control() { return ((Control*)(lds() + BL_LDS_BYTES))[-1]; }
  BL_INLINE static Ring& ring() { return control().ring; }
  BL_INLINE static int sharer() { return u32(group_id()) % sharers; }
  BL_INLINE static int first_sharer() {
    return u32(group_id()) % (sharers * tiling.slices) - sharer();
  }

  // Each lane copies one stream of weights, and one box of activations.
  BL_INLINE static void load(const Arguments& arguments, const Share<P, Packed> share) {
    const auto& args = arguments.problem;
    const int lane = Block::lane(), slabs = ceil_div(int(share.depth), Policy.block_k);
    const auto panel = share.panel(args, lane % matrices, lane / matrices * panel_cols);
    const auto copy_weights = [&](int slab, int index) {
      const u32 first = share.first_step() + slab * slab_steps;
      const u32 steps = least(share.end_step() - first, slab_steps);
      const auto* scales = (const char*)panel.scales_at(first, 0);
      const u32 scale_bytes =
          Packed::scaled * ((const char*)panel.scales_at(first + steps - 1, panel_cols) - scales);
      auto& filled = ring().filled[index];
      if (lane == 0) {
        filled.arrive_and_expect(sizeof stage(0).activations +
                                 streams * (steps * step_bytes + scale_bytes));
      }
      if (lane >= streams) return;
      hopper::load_bytes(stage(index).weights[lane], panel.vector_at(first, 0, 0),
                         steps * step_bytes, filled);
      if constexpr (Packed::scaled)
        hopper::load_bytes(stage(index).scales(lane), scales, scale_bytes, filled);
    };
    const int line = sharer() * (tiling.block_m / sharers);
    auto at = hopper::box_at(args, share.item, tensor_a, true, share.row0 + line,
                             share.k0 + lane * box_k);
    const auto copy_activations = [&](int index) {
      if (lane < boxes) {
        hopper::load_box<sharers>(stage(index).activations[lane][line], arguments.activations, at,
                                  ring().filled[index], first_sharer());
      }
      at.inner += Policy.block_k;
    };

    // Packed weights never change, so they can set out while the previous kernel still runs.
    const int early = least(slabs, least(stages, int(args.x_first)));
    BL_ROLLED
    for (int slab = 0; slab < early; ++slab) copy_weights(slab, slab);
    if (args.x_admit >= 9999) admit_next_kernel();
    await_previous_kernel();
    typename Ring::Turn turn;
    BL_ROLLED
    for (int slab = 0; slab < slabs; ++slab, turn.advance()) {
      if (slab + args.x_admit >= slabs - 1) admit_next_kernel();
      ring().await_emptied(turn);
      if (slab >= early) copy_weights(slab, turn.stage);
      copy_activations(turn.stage);
    }
  }

  // What a lane needs of one step: for each half of a block of K, the four words of an operand.
  // Integers come as whole vectors, of which each of a column's four lanes keeps a pair in a piece.
  struct Fetched {
    Choose<Packed::bits == 16, typename Atom::A, Run<u32, 4>[4]> halves[2];

    BL_INLINE void fetch(const char* step) {
      BL_UNROLL
      for (auto& half : halves) {
        if constexpr (Packed::bits == 16) {
          gpu::Mma<Input, 16, 16>::template load_blocks<false>(half,
                                                               step + Block::lane() * vector_bytes);
        } else {
          BL_UNROLL
          for (int word = 0; word < 4; ++word) {
            half[word] = gpu::load_run<4, vector_bytes>(
                (const Scalar<u32>*)(step + (word * 8 + Block::lane() / 4) * vector_bytes));
          }
        }
        step += step_bytes / 2;
      }
    }

    BL_INLINE typename Atom::A operand(int block, int half) const {
      if constexpr (Packed::bits == 16) {
        return halves[half];
      } else {
        typename Atom::A widened;
        BL_UNROLL
        for (int word = 0; word < 4; ++word) {
          const u32* piece = (const u32*)halves[half][word].words + block * Packed::bits / 4;
          widened.words[word] = pair_from<Input, typename Packed::Weight>(piece, Block::lane() % 4);
        }
        return widened;
      }
    }
  };

  // From `k` of a staged slab on, of which `depth` is inside the slice.
  BL_INLINE static void multiply_turn(Sums& sums, const Stage& staged, u32 k, int depth,
                                      u32 first_step) {
    constexpr int blocks = turn_k / Packed::block, step_blocks = Packed::step / Packed::block;
    constexpr int blocks_per_scale =
        Packed::scaled ? step_blocks / Packed::scales_per_step : blocks;
    const int stream = Block::first_col(0) / panel_cols * matrices, step = k / Packed::step;
    Fetched fetched[turn_k / Packed::step][matrices] = {};
    BL_UNROLL
    for (int i = 0; i < turn_k / Packed::step * matrices; ++i) {
      const int later = i / matrices, which = i % matrices;
      if (later == 0 || int(k) + later * Packed::step < depth)
        fetched[later][which].fetch(staged.weights[stream + which] + (step + later) * step_bytes);
    }

    const auto activations = gpu::MatrixDescriptor::of<true>(staged.activations[k / box_k][0] +
                                                             (turn_k < box_k ? k % box_k * 2 : 0));
    Sums unscaled;
    Sums& target = Packed::scaled ? unscaled : sums;
    BL_UNROLL
    for (int block = 0; block < blocks; ++block) {
      typename Atom::A weights[2 * matrices];
      BL_UNROLL
      for (int i = 0; i < 2 * matrices; ++i)
        weights[i] =
            fetched[block / step_blocks][i % matrices].operand(block % step_blocks, i / matrices);
      Atom::begin_batch(weights);
      BL_UNROLL
      for (int i = 0; i < 2 * matrices; ++i) {
        const int half = i / matrices;
        const int bytes = block / 2 * sizeof staged.activations[0] + (block % 2 * 2 + half) * 32;
        Atom::start(target[i % matrices][0], weights[i], activations.further(bytes),
                    !Packed::scaled || block % blocks_per_scale || half);
      }
      gpu::end_batch();
      if ((block + 1) % blocks_per_scale) continue;
      gpu::await_batches(target);
      if constexpr (Packed::scaled) {
        const u32 row =
            (first_step + step) / Packed::steps_per_scale - first_step / Packed::steps_per_scale;
        Block::add_scaled(sums, unscaled, [&](int which, int, int line) {
          return staged.scales(stream + which)[row * panel_cols + line * 8 + Block::lane() / 4].get(
              block / blocks_per_scale);
        });
      }
    }
  }

  BL_INLINE static void multiply(Sums& sums, const Share<P, Packed>& share) {
    const int first_k = tiling.waves_k > 1 ? shuffle_word(Block::wave_k(), 0) * turn_k : 0;
    u32 first_step = share.first_step();
    typename Ring::Turn turn;
    await_previous_kernel();
    BL_ROLLED
    for (int depth = shuffle_word(share.depth, 0); depth > 0;
         depth -= Policy.block_k, turn.advance()) {
      ring().await_filled(turn);
      BL_ROLLED
      for (int k = first_k; k < least(depth, Policy.block_k); k += tiling.waves_k * turn_k)
        multiply_turn(sums, stage(turn.stage), k, depth, first_step);
      ring().release(turn.stage, first_sharer());
      first_step += slab_steps;
    }
  }

  BL_INLINE static void run(const Arguments& arguments, i64 group) {
    const auto& args = arguments.problem;
    auto& share = control().share;
    if (local_id() == 32) share = Share<P, Packed>::of(args, group, tiling.block_m, sharers);
    ring().create(Block::waves);
    Sums sums = {};
    if (shuffle_word(Block::wave(), 0) < Block::waves) {
      multiply(sums, share);
    } else {
      load(arguments, share);
    }
    Block::write(sums, args, Share<P, Packed>(share));
  }
};

}  // namespace batchlas::flatmm
