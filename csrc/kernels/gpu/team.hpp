// How a work-group steps over lines of memory: as a rectangle, so that each work-item keeps its
// place in a line, and all its addresses are a constant away from its first.
#pragma once

#include "meta.hpp"

namespace batchlas::gpu {

struct Grid {
  int lines, slots;  // a slot is what one work-item moves at a time
  int slot_bytes;
  int period = 1;  // lines so far apart are equally aligned, which saves working that out again
};

// A work-item's first line and slot, and the constants that lead from there to one step's.
struct Step {
  int index, line, slot, down, along;
  bool inside;  // the grid
};

template <Grid G, int Threads>
class Team {
  struct Shape {
    int passes, across, lines;
    constexpr int steps() const { return ceil_div(G.lines, lines) * passes; }
    constexpr int cost() const { return steps() * (lines < G.lines && lines % G.period ? 2 : 1); }
  };

  // A narrower rectangle may leave fewer idle, but must still move whole 64-byte pieces.
  static constexpr Shape best_shape() {
    Shape best = {};
    const int fewest = ceil_div(G.slots, Threads);
    for (int passes = fewest; passes <= most(fewest, 4); ++passes) {
      const int across = ceil_div(G.slots, passes), lines = least(Threads / across, G.lines);
      if (passes > fewest && G.slots / passes * G.slot_bytes < 64) break;
      const Shape options[] = {{passes, across, lines}, {passes, across, lines - lines % G.period}};
      for (const Shape& x : options) {
        if (x.lines && (!best.lines || x.cost() < best.cost())) best = x;
      }
    }
    return best;
  }
  static constexpr int passes = best_shape().passes, across = best_shape().across,
                       lines = best_shape().lines;

 public:
  static constexpr int steps = best_shape().steps();

  // The loop is unrolled for so many steps, or rather for the whole lines that they cover.
  template <int Unroll = steps>
  BL_INLINE static void for_each_step(const auto& visit) {
    const u32 thread = local_id();
    if (thread >= lines * across) return;
    const int line = thread / across, slot = thread % across;
    constexpr int unroll = Unroll >= steps ? steps : Unroll > 1 ? round_up(Unroll, passes) : 1;
#pragma unroll unroll
    for (int i = 0; i < steps; ++i) {
      const int down = i / passes * lines, along = i % passes * across;
      const bool inside = (G.lines % lines == 0 || line + down < G.lines) &&
                          (G.slots % across == 0 || slot + along < G.slots);
      visit(Step{i, line, slot, down, along, inside});
    }
  }
};

}  // namespace batchlas::gpu
