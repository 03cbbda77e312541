// Walks along K in slabs, which pass through a ring of LDS stages.
#pragma once

#include "meta.hpp"

namespace batchlas::gpu {

// Each function takes a slab's depth and its stage, and is called for the slabs in order. `start`
// begins the copy to LDS, `finish` completes it, and `multiply` runs once the whole group has.
// `approach` takes nothing, and runs before a wave waits for that.
template <int Stages, int Depth>
BL_INLINE void for_each_slab(i64 k, const auto& start, const auto& finish, const auto& multiply,
                             const auto&... approach) {
  const int slabs = ceil_div(k, Depth), last_depth = k - i64(slabs - 1) * Depth;
  const auto depth = [&](int slab) BL_LAMBDA { return slab + 1 < slabs ? Depth : last_depth; };
  const auto start_slab = [&](int slab, int stage) BL_LAMBDA {
    if (slab < slabs) start(depth(slab), stage);
    commit_copies();
  };
  const auto finish_slab = [&](int slab, int stage) BL_LAMBDA {
    if (slab < slabs) finish(depth(slab), stage);
  };

  BL_UNROLL
  for (int slab = 0; slab < Stages - 1; ++slab) start_slab(slab, slab), finish_slab(slab, slab);
  BL_ROLLED
  for (int slab = 0, reading = 0, writing = Stages - 1; slab < slabs; ++slab) {
    if constexpr (Stages == 1) {
      if (slab > 0) barrier();
      start_slab(slab, 0), finish_slab(slab, 0);
    }
    (approach(), ...);
    await_copies<most(Stages - 2, 0)>();
    barrier();
    if constexpr (Stages > 1) start_slab(slab + Stages - 1, writing);
    multiply(depth(slab), reading);
    if constexpr (Stages > 1) finish_slab(slab + Stages - 1, writing);
    writing = reading;
    reading = reading + 1 < Stages ? reading + 1 : 0;
  }
}

}  // namespace batchlas::gpu
