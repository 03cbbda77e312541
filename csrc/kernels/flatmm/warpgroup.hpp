// flatmm on Hopper. One wave keeps the copy engine filling a ring of LDS stages with weights and
// activations. Warpgroups take 64 columns of weights into registers, widen them there, and multiply
// them by the activations with wgmma: so the instruction's 64 rows are the output's columns.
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
  using Arguments = ArgumentsFor<P>;
  static constexpr bool starts_early = true;

  static constexpr Tiling tiling = Policy.tiling;
  using Input = typename P::A;
  using Atom = gpu::WgmmaFromRegisters<Input, tiling.block_m>;
  using Block = Tile<P, Packed, gpu::Transposed<gpu::Mma<Input, 16, 16>>, tiling>;
  using Sums = typename Block::Sums;
  using Scales = Run<typename Packed::Scale, Packed::scales_per_step>;

  static constexpr int matrices = Block::matrices, panels = tiling.waves_n, stages = Policy.stages;
  static constexpr int box_k = gpu::box_line_bytes / 2, boxes = Policy.block_k / box_k;
  static constexpr int slab_steps = Policy.block_k / Packed::step;
  static constexpr int turn_k = Policy.turn_k;

  struct alignas(1024) Stage {
    char activations[boxes][tiling.block_m][gpu::box_line_bytes];
    char weights[matrices][panels][slab_steps][step_bytes];
  };
  using StagedScales = Scales[matrices][panels][slab_steps][panel_cols];
  static constexpr int slab_bytes = sizeof(Stage) + Packed::scaled * sizeof(StagedScales);
  using Ring = hopper::Ring<stages, 1>;
  // The last bytes of LDS. The share would take registers that the sums need.
  struct Control {
    Share<P, Packed> share;
    Ring ring;
  };
  static_assert(stages * slab_bytes + sizeof(Control) <= BL_LDS_BYTES);
  static_assert(Block::staged_bytes + sizeof(Control) <= BL_LDS_BYTES);
  static_assert(BL_THREADS == (Block::waves + 1) * 32);

  BL_INLINE static Stage& stage(int index) { return ((Stage*)lds())[index]; }
  BL_INLINE static Control& control() { return ((Control*)(lds() + BL_LDS_BYTES))[-1]; }
  BL_INLINE static Ring& ring() { return control().ring; }
  BL_INLINE static StagedScales& scales(int index) {
    return ((StagedScales*)&stage(stages))[index];
  }

  // The maps are of the activations, and then of each matrix's weights and scales, by place in a
  // step, step, and panel. They span all items, and all groups of a ragged product.
  BL_INLINE static void load(const Arguments& args, hopper::Maps maps,
                             const Share<P, Packed> share) {
    // Where arithmetic sets the pace, the first activations must not queue behind many weights.
    constexpr int most_early = Packed::bits == 16 && tiling.block_m <= 64 ? stages : 2;
    constexpr int slabs_that_hide_a_start = 5;
    const int slabs = ceil_div(int(share.depth), Policy.block_k);
    const auto lines_in = [&]<class T>(T, int tensor, i64 elements, i64 stride) {
      const u64 bytes = args.bound[tensor] - maps.origins[tensor] + elements * sizeof(T);
      return bytes ? bytes / u64(stride * sizeof(T)) : 0;
    };
    const i64 row0 = share.row0 + lines_in(Scalar<Input>{}, tensor_a, 0, args.row_stride[tensor_a]);
    const u64 col0 = share.col0 + lines_in(Scalar<typename P::B>{}, tensor_b,
                                           share.item.offset[tensor_b], args.col_stride[tensor_b]);
    const int panel = col0 / panel_cols;
    const auto copy_weights = [&](int slab, int index) {
      const u32 step = share.first_step() + slab * slab_steps;
      auto& filled = ring().filled[index];
      filled.arrive_and_expect(slab_bytes);
      BL_UNROLL
      for (int which = 0; which < matrices; ++which) {
        const hopper::TensorMap* map = maps.each + 1 + which * (1 + Packed::scaled);
        hopper::load_box<1>(stage(index).weights[which], map[0], {0, int(step), {panel, 0}},
                            filled);
        if constexpr (Packed::scaled) {
          const int row = step / Packed::steps_per_scale;
          hopper::load_box<1>(scales(index)[which], map[1], {0, row, {panel, 0}}, filled);
        }
      }
    };
    auto at = hopper::box_at(args, share.item, tensor_a, true, row0, share.k0);

    // Packed weights never change, so they can set out while the previous kernel still runs.
    const int early = least(slabs, most_early);
    BL_ROLLED
    for (int slab = 0; slab < early; ++slab) copy_weights(slab, slab);
    await_previous_kernel();
    typename Ring::Turn turn;
    BL_ROLLED
    for (int slab = 0; slab < slabs; ++slab, turn.advance()) {
      if (slab >= slabs - slabs_that_hide_a_start) admit_next_kernel();
      ring().await_emptied(turn);
      if (slab >= early) copy_weights(slab, turn.stage);
      BL_UNROLL
      for (int box = 0; box < boxes; ++box, at.inner += box_k) {
        hopper::load_box<1>(stage(turn.stage).activations[box], maps.each[0], at,
                            ring().filled[turn.stage]);
      }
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

  // From `k` of a staged slab on. The slab starts at `first_step` of the weights.
  BL_INLINE static void multiply_turn(Sums& sums, int index, u32 k, u32 first_step) {
    const Stage& staged = stage(index);
    constexpr int blocks = turn_k / Packed::block, step_blocks = Packed::step / Packed::block;
    constexpr int blocks_per_scale =
        Packed::scaled ? step_blocks / Packed::scales_per_step : blocks;
    const int panel = Block::first_col(0) / panel_cols, step = k / Packed::step;
    Fetched fetched[turn_k / Packed::step][matrices];
    BL_UNROLL
    for (int i = 0; i < turn_k / Packed::step * matrices; ++i) {
      const int later = i / matrices, which = i % matrices;
      fetched[later][which].fetch(staged.weights[which][panel][step + later]);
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
          return scales(index)[which][panel][row][line * 8 + Block::lane() / 4].get(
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
        multiply_turn(sums, turn.stage, k, first_step);
      ring().release(turn.stage);
      first_step += slab_steps;
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group, hopper::Maps maps) {
    auto& share = control().share;
    if (local_id() == 32) share = Block::share_of(args, group);
    ring().create(Block::waves);
    Sums sums = {};
    if (shuffle_word(Block::wave(), 0) < Block::waves) {
      multiply(sums, share);
    } else {
      if (Block::lane() == 0) load(args, maps, share);
      __syncwarp();
    }
    Block::write(sums, args, Share<P, Packed>(share));
  }
};

}  // namespace batchlas::flatmm
