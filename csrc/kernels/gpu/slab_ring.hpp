// Walks along K in slabs, which pass through a ring of LDS stages.
#pragma once

#include "meta.hpp"

namespace batchlas::gpu {

struct Nothing {
  BL_INLINE void operator()() const {}
};

// The first three functions take a slab's depth and its stage, and are called for the slabs in
// order. `start` begins the copy to LDS, `finish` completes it, and `multiply` runs once the whole
// group has. `approach` runs before a wave waits for that. With `Spread`, whole slabs are left to
// `multiply_and_start`, which takes a stage for each job.
template <int Stages, int Depth, bool Spread = false>
BL_INLINE void for_each_slab(i64 k, const auto& start, const auto& finish, const auto& multiply,
                             const auto& approach, const auto& multiply_and_start) {
  const int slabs = ceil_div(k, Depth), last_depth = k - i64(slabs - 1) * Depth;
  const auto depth = [&](int slab) BL_LAMBDA { return slab + 1 < slabs ? Depth : last_depth; };
  const auto start_slab = [&](int slab, int stage) BL_LAMBDA {
    if (slab < slabs) start(depth(slab), stage);
    commit_copies();
  };
  const auto finish_slab = [&](int slab, int stage) BL_LAMBDA {
    if (slab < slabs) finish(depth(slab), stage);
  };
  int slab = 0, reading = 0, writing = Stages - 1;
  const auto each_slab_before = [&](int end, const auto& work) BL_LAMBDA {
    BL_ROLLED
    for (; slab < end; ++slab) {
      if constexpr (Stages == 1) {
        if (slab > 0) barrier();
        start_slab(slab, 0), finish_slab(slab, 0);
      }
      approach();
      await_copies<most(Stages - 2, 0)>();
      barrier();
      work();
      writing = reading;
      reading = reading + 1 < Stages ? reading + 1 : 0;
    }
  };

  BL_UNROLL
  for (int i = 0; i < Stages - 1; ++i) start_slab(i, i), finish_slab(i, i);
  if constexpr (Spread) {
    each_slab_before(k / Depth - (Stages - 1), [&]() BL_LAMBDA {
      multiply_and_start(reading, writing);
      commit_copies();
      finish(Depth, writing);
    });
  }
  each_slab_before(slabs, [&]() BL_LAMBDA {
    if constexpr (Stages > 1) start_slab(slab + Stages - 1, writing);
    multiply(depth(slab), reading);
    if constexpr (Stages > 1) finish_slab(slab + Stages - 1, writing);
  });
}

}  // namespace batchlas::gpu
