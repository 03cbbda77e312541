// Packs weights and their scales, or unpacks them.
//
// A is the plain matrix, M by N, and B its scales, K by N. C is the packed buffer.
#pragma once

#include "flatmm/packing.hpp"
#include "gpu/run.hpp"
#include "problem.hpp"

namespace batchlas::flatmm {

template <class P, class Packed, bool Unpack>
struct Packer {
  using Arguments = typename P::template Arguments<2>;
  using Vector = gpu::Run<typename Packed::Weight, Packed::vector>;

  // Moves one column's share of one step. Inside says that all of it lies in the matrix.
  template <bool Inside>
  BL_INLINE static void move(const Arguments& args, const Item<P>& item, i64 step, int lane_group,
                             i64 col) {
    const auto panel = Packed::panel(item.c(args), args.m, col / panel_cols * panel_cols);
    auto* stored =
        (Scalar<typename Packed::Weight>*)panel.vector_at(step, lane_group, col % panel_cols);
    Vector vector = Unpack ? gpu::load_run<Packed::vector, vector_bytes>(stored) : Vector{};
    BL_UNROLL
    for (int field = 0; field < Packed::vector; ++field) {
      const i64 row = step * Packed::step + Packed::row_in_step(lane_group, field);
      const bool inside = Inside || (row < args.m && col < args.n);
      auto* plain = item.a(args).at(row, col);
      if constexpr (Unpack) {
        if (inside) *plain = convert<typename P::A>(vector.get(field));
      } else {
        vector.set(field,
                   convert<typename Packed::Weight>(inside ? *plain : Scalar<typename P::A>{}));
      }
    }
    if constexpr (!Unpack) gpu::store_run<vector_bytes>(stored, vector);

    if (Packed::scaled && lane_group < Packed::scales_per_step &&
        step % Packed::steps_per_scale == 0) {
      const i64 row = step / Packed::steps_per_scale * Packed::scales_per_step + lane_group;
      auto& scale = panel.scales_at(step, col % panel_cols)[lane_group];
      auto* plain = item.b(args).at(row, col);
      const bool inside = row < args.k && col < args.n;
      if constexpr (Unpack) {
        if (inside) *plain = convert<typename P::B>(scale);
      } else {
        scale = convert<typename Packed::Scale>(inside ? *plain : Scalar<typename P::B>{});
      }
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const auto [per_group, along_k] = args.schedule;
    const i64 steps = ceil_div(args.m, Packed::step), panels = ceil_div(args.n, panel_cols);
    const i64 end = least((group + 1) * per_group, args.items * panels * steps);
    for (i64 unit = group * per_group; unit < end; ++unit) {
      // Successive steps of panels follow the plain matrix's order in memory.
      i64 index = unit;
      const i64 inner = take_digit(index, along_k ? steps : panels);
      const i64 outer = take_digit(index, along_k ? panels : steps);
      const i64 step = along_k ? inner : outer, col0 = (along_k ? outer : inner) * panel_cols;
      const Item<P> item(args, index);
      const bool inside = (step + 1) * Packed::step <= args.m && col0 + panel_cols <= args.n;
      BL_ROLLED
      for (u32 i = local_id(); i < lane_groups * panel_cols; i += BL_THREADS) {
        (inside ? move<true>(args, item, step, i / panel_cols, col0 + i % panel_cols)
                : move<false>(args, item, step, i / panel_cols, col0 + i % panel_cols));
      }
    }
    publish_to_next_kernels();
  }
};

}  // namespace batchlas::flatmm
