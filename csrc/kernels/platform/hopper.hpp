// What Hopper adds to the CUDA platform: transaction barriers and bulk tensor copies.
#pragma once

#include "platform/platform.hpp"

namespace batchlas::hopper {

// The driver's description of an array of four dimensions, innermost first.
struct alignas(64) TensorMap {
  u64 words[16];
};

// A launch's maps, and the addresses of the tensors that they start from.
struct Maps {
  const TensorMap* each;
  const u64* origins;
};

// Puts maps in front of a mainloop's arguments.
template <class Mainloop, int Count>
struct WithMaps {
  struct Arguments {
    TensorMap maps[Count];
    typename Mainloop::Arguments problem;
  };
  static constexpr bool starts_early = waits_for_itself<Mainloop>;

  BL_INLINE static void run(const Arguments& arguments, i64 group) {
    if (local_id() == BL_THREADS - 1) {
      BL_UNROLL
      for (const TensorMap& map : arguments.maps)
        asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
    }
    Mainloop::run(arguments.problem, group, Maps{arguments.maps, arguments.problem.bound});
  }
};

struct Coordinates {
  int inner, outer, batch[2];
};

BL_INLINE i64 group_count() { return gridDim.x; }

// Among the 128 work-items of one warpgroup.
BL_INLINE void warpgroup_barrier(int warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// Makes this work-item's writes to LDS visible to the copy engine.
BL_INLINE void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A barrier in LDS whose phase ends when all arrivals, and all bytes announced, have come.
struct Barrier {
  u64 state;

  BL_INLINE void create(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(lds_address(this)), "r"(arrivals)
                 : "memory");
  }

  BL_INLINE void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(lds_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  // Arrives at this barrier's twin in one group of the cluster.
  template <int Cluster>
  BL_INLINE void arrive(int member) {
    if constexpr (Cluster == 1) {
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(lds_address(this)) : "memory");
    } else {
      asm volatile(
          "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;\n"
          "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(lds_address(this)),
          "r"(member)
          : "memory");
    }
  }

  // Returns once the phase of this parity is over.
  BL_INLINE void wait(int parity) {
    asm volatile(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
        "@!over bra again; }" ::"r"(lds_address(this)),
        "r"(parity)
        : "memory");
  }
};

// The barriers of a ring of LDS stages, which the copy engine fills for so many groups at once.
template <int Stages, int Groups>
struct Ring {
  Barrier filled[Stages], emptied[Stages];

  struct Turn {
    int stage = 0, parity = 0;
    BL_INLINE void advance() {
      if (++stage == Stages) stage = 0, parity ^= 1;
    }
  };

  // For all work-items. So many waves of each group will read the stages.
  BL_INLINE void create(int waves) {
    if (local_id() < Stages) {
      filled[local_id()].create(1);
      emptied[local_id()].create(waves * Groups);
      fence_for_copies();
    }
    Groups > 1 ? cluster_barrier() : barrier();
  }

  BL_INLINE void await_emptied(Turn turn) { emptied[turn.stage].wait(turn.parity ^ 1); }
  BL_INLINE void await_filled(Turn turn) { filled[turn.stage].wait(turn.parity); }

  // For all lanes of a wave that is done with the stage.
  BL_INLINE void release(int stage) {
    const int lane = local_id() % 32;
    if (lane < Groups) emptied[stage].template arrive<Groups>(lane);
  }
};

// A map has a single position along an axis that its tensor is broadcast over.
BL_INLINE Coordinates box_at(const auto& args, const auto& item, int tensor, bool along_cols,
                             int row, int col) {
  const auto batch = [&](int axis) {
    return args.batch_stride[axis][tensor] ? int(item.index[axis]) : 0;
  };
  return {along_cols ? col : row, along_cols ? row : col, {batch(0), batch(1)}};
}

// Copies one box to the same place in the LDS of each of the cluster's first Receivers groups, or
// to this group's alone. What lies outside the array arrives as zeros.
template <int Receivers>
BL_INLINE void load_box(void* to, const TensorMap& map, Coordinates at, Barrier& done) {
#define BL_LOAD_BOX(variant, mask)                                                          \
  asm volatile(                                                                             \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" variant \
      " [%0], [%1, {%2, %3, %4, %5}], [%6]" mask ";" ::"r"(lds_address(to)),                \
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch[0]), "r"(at.batch[1]),          \
      "r"(lds_address(&done)), "h"(u16((1 << Receivers) - 1))                               \
      : "memory")
  if constexpr (Receivers == 1) {
    BL_LOAD_BOX("", "");
  } else {
    BL_LOAD_BOX(".multicast::cluster", ", %7");
  }
}

// Starts to copy one box out of LDS. What lies outside the array is dropped.
BL_INLINE void store_box(const void* from, const TensorMap& map, Coordinates at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.inner), "r"(at.outer), "r"(at.batch[0]), "r"(at.batch[1]), "r"(lds_address(from))
      : "memory");
}

// Waits until all of this work-item's stores but the newest few have left LDS.
template <int StillPending>
BL_INLINE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(StillPending) : "memory");
}

}  // namespace batchlas::hopper
