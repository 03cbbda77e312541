// Large 16-bit products on Hopper. Work-groups stay resident and stride over the tiles. In each,
// one work-item keeps the copy engine filling a ring of LDS stages, while warpgroups multiply 64
// rows apiece and hand their outputs back to the copy engine.
//
// The groups of a cluster take tiles above one another, and share the loading of B.
#pragma once

#include "atoms/wgmma.hpp"
#include "epilogue.hpp"
#include "gpu/tile_order.hpp"
#include "platform/hopper.hpp"

namespace batchlas::gpu {

struct WarpgroupPolicy {
  int tile_m, tile_n, stages, cluster;
  bool a_along_k, b_along_k;
  int staged_d;  // a D tensor that follows each tile's slabs round the ring, or -1
};

template <class P, WarpgroupPolicy Policy>
struct Warpgroup {
  using Arguments = typename P::template Arguments<1>;
  using Atom = Wgmma<typename P::Value, Policy.tile_n, Policy.a_along_k, Policy.b_along_k>;
  using Out = typename P::Out;
  static constexpr int tile_k = 64, stages = Policy.stages, cluster = Policy.cluster;
  static constexpr int warpgroups = Policy.tile_m / box_lines, b_boxes = Policy.tile_n / box_lines;
  static constexpr int box_cols = box_line_bytes / sizeof(Scalar<Out>);

  using Ring = hopper::Ring<stages, cluster>;
  struct Shared {
    struct Stage {
      char a[warpgroups][box_bytes], b[b_boxes][box_bytes];
    } ring[stages];
    char out[warpgroups][2][box_bytes];
    Ring barriers;
  };
  static_assert(sizeof(Shared) == BL_LDS_BYTES && BL_THREADS == warpgroups * 128 + 32);

  // Calls visit(item, first row, first column) for each of this group's tiles.
  BL_INLINE static void for_each_tile(const auto& args, const auto& visit) {
    const i64 down = ceil_div(args.m, cluster * Policy.tile_m);
    const i64 across = ceil_div(args.n, Policy.tile_n);
    BL_ROLLED
    for (u32 index = group_id() / cluster; index < args.items * down * across;
         index += hopper::group_count() / cluster) {
      const Tile tile = tile_at(index, down, across);
      visit(Item<P>(args, tile.item),
            int(tile.row * cluster + group_id() % cluster) * Policy.tile_m,
            int(tile.col) * Policy.tile_n);
    }
  }

  // A stage takes one box for each warpgroup, in the place of A's.
  BL_INLINE static void load_d(const Arguments& args, hopper::Maps maps, Shared& shared,
                               const Item<P>& item, int row0, int col0, typename Ring::Turn& turn) {
    BL_ROLLED
    for (int col = col0; col < col0 + Policy.tile_n; col += box_cols, turn.advance()) {
      auto& stage = shared.ring[turn.stage];
      auto& filled = shared.barriers.filled[turn.stage];
      shared.barriers.await_emptied(turn);
      filled.arrive_and_expect(sizeof stage.a);
      BL_UNROLL
      for (int i = 0; i < warpgroups; ++i) {
        const auto at = hopper::box_at(args, item, tensor_c, true, row0 + i * box_lines, col);
        hopper::load_box<1>(stage.a[i], maps.each[tensor_d], at, filled);
      }
    }
  }

  BL_INLINE static void load(const Arguments& args, hopper::Maps maps, Shared& shared) {
    typename Ring::Turn turn;
    for_each_tile(args, [&](const Item<P>& item, int row0, int col0) {
      BL_ROLLED
      for (int k = 0; k < args.k; k += tile_k, turn.advance()) {
        auto& stage = shared.ring[turn.stage];
        auto& filled = shared.barriers.filled[turn.stage];
        shared.barriers.await_emptied(turn);
        filled.arrive_and_expect(sizeof stage);
        BL_UNROLL
        for (int i = 0; i < warpgroups; ++i) {
          const auto at =
              hopper::box_at(args, item, tensor_a, Policy.a_along_k, row0 + i * box_lines, k);
          hopper::load_box<1>(stage.a[i], maps.each[tensor_a], at, filled);
        }
        BL_UNROLL
        for (int share = 0; share < b_boxes / cluster; ++share) {
          const int j = share * cluster + group_id() % cluster;
          const auto at =
              hopper::box_at(args, item, tensor_b, Policy.b_along_k, col0 + j * box_lines, k);
          hopper::load_box<cluster>(stage.b[j], maps.each[tensor_b], at, filled);
        }
      }
      if constexpr (Policy.staged_d >= 0) load_d(args, maps, shared, item, row0, col0, turn);
    });
  }

  // Writes a warpgroup's 64 rows box by box, filling one buffer while the other is copied out.
  BL_INLINE static void write(const Arguments& args, hopper::Maps maps, Shared& shared,
                              const Item<P>& item, const typename Atom::Sums& sums, int row0,
                              int col0, int& buffer, typename Ring::Turn& turn) {
    constexpr bool has_d = Policy.staged_d >= 0;
    const int warpgroup = local_id() / 128, thread = local_id() % 128;
    BL_UNROLL
    for (int first = 0; first < Policy.tile_n; first += box_cols, buffer ^= 1) {
      char* box = shared.out[warpgroup][buffer];
      const char* d_box = shared.ring[turn.stage].a[warpgroup];
      if constexpr (has_d) shared.barriers.await_filled(turn);
      BL_UNROLL
      for (int e = first / 2; e < (first + box_cols) / 2; e += 2) {
        const Position at = Atom::c(thread, e);
        const int offset = offset_in_box(at.row, (at.col - first) * sizeof(Scalar<Out>));
        Run<Out, 2> pair, d = {};
        if constexpr (has_d) d = load_run<2, widest_access>((const Scalar<Out>*)(d_box + offset));
        BL_UNROLL
        for (int i = 0; i < 2; ++i) {
          const auto fetched = d.get(i);
          pair.set(i, finish(Scalar<f32>{sums[e + i]}, args, item, least(row0 + at.row, args.m - 1),
                             least(col0 + at.col + i, args.n - 1), false, 1,
                             {Policy.staged_d, &fetched}));
        }
        store_run<widest_access>((Scalar<Out>*)(box + offset), pair);
      }
      hopper::fence_for_copies();
      // The other buffer is written next, so its copy must be over before anyone goes on.
      if (thread == 0) hopper::await_stores<0>();
      hopper::warpgroup_barrier(warpgroup);
      if constexpr (has_d) shared.barriers.release(turn.stage), turn.advance();
      if (thread == 0) {
        hopper::store_box(box, maps.each[tensor_c],
                          hopper::box_at(args, item, tensor_c, true, row0, col0 + first));
      }
    }
  }

  BL_INLINE static void multiply(const Arguments& args, hopper::Maps maps, Shared& shared) {
    const int warpgroup = shuffle_word(local_id() / 128, 0);
    typename Ring::Turn turn;
    int buffer = 0;
    typename Atom::Sums sums = {};
    for_each_tile(args, [&](const Item<P>& item, int row0, int col0) {
      int previous = 0;
      BL_ROLLED
      for (int k = 0; k < args.k; k += tile_k, turn.advance()) {
        const auto& stage = shared.ring[turn.stage];
        shared.barriers.await_filled(turn);
        Atom::start(sums, stage.a[warpgroup], stage.b[0], k > 0);
        await_earlier_batches();
        if (k > 0) shared.barriers.release(previous);
        previous = turn.stage;
      }
      await_batches(sums);
      shared.barriers.release(previous);
      write(args, maps, shared, item, sums, row0 + warpgroup * box_lines, col0, buffer, turn);
    });
    if (local_id() % 128 == 0) hopper::await_stores<0>();
  }

  BL_INLINE static void run(const Arguments& args, i64, hopper::Maps maps) {
    Shared& shared = *(Shared*)lds();
    shared.barriers.create(4 * warpgroups);
    if (shuffle_word(local_id() / 128, 0) < warpgroups) {
      multiply(args, maps, shared);
    } else if (local_id() % 32 == 0) {
      load(args, maps, shared);
    }
    // No group may leave while another can still signal it.
    if constexpr (cluster > 1) cluster_barrier();
  }
};

}  // namespace batchlas::gpu
