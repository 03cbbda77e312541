// Copies one operand's slab from global memory to LDS, with all of a work-group's items.
#pragma once

#include "gpu/run.hpp"
#include "problem.hpp"

namespace batchlas::gpu {

// How an operand can be read. Its rows are its M or N axis, and its columns are K.
struct Access {
  bool along_k;   // neighbours in memory follow K
  int vector;     // elements in one load
  int alignment;  // of each load's address, in bytes
};

// Sixteen bytes of narrow elements at any address, read as the two aligned chunks around them.
// A chunk is read only if it holds a valid element, so it lies in the array's own page.
template <class T>
struct StraddlingLoad {
  static constexpr int count = widest_access / sizeof(Scalar<T>);
  using Words = Chunk<widest_access, widest_access>;
  Words low, high;
  int skip, valid_bytes;

  BL_INLINE void start(const Scalar<T>* from, int valid) {
    skip = u64(from) % widest_access;
    valid_bytes = valid * sizeof *from;
    const Words* chunks = (const Words*)((const char*)from - skip);
    low = valid > 0 ? chunks[0] : Words{};
    high = skip + valid_bytes > widest_access ? chunks[1] : Words{};
  }

  // Unless ZeroTail, elements past the valid ones are whatever followed them in memory.
  template <bool ZeroTail>
  BL_INLINE Run<T, count> finish() const {
    // By value: a choice between two elements would be compiled as an index, into memory.
    const auto pick = [](bool first, u32 x, u32 y) BL_LAMBDA { return first ? x : y; };
    u32 words[8];
    BL_UNROLL
    for (int i = 0; i < 4; ++i) {
      words[i] = low.words[i / 2] >> (i % 2 * 32), words[4 + i] = high.words[i / 2] >> (i % 2 * 32);
    }
    BL_UNROLL
    for (int i = 0; i < 6; ++i) words[i] = pick(skip & 8, words[i + 2], words[i]);
    BL_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = pick(skip & 4, words[i + 1], words[i]);
    Run<T, count> run;
    BL_UNROLL
    for (int i = 0; i < 4; ++i) {
      run.words[i] = (u64(words[i + 1]) << 32 | words[i]) >> (skip % 4 * 8);
      if constexpr (ZeroTail) {
        run.words[i] &= u64(~0u) >> 8 * least(most(4 * i + 4 - valid_bytes, 0), 4);
      }
    }
    return run;
  }
};

template <class T, int N, int Alignment>
struct PlainLoad {
  Run<T, N> run;
  BL_INLINE void start(const Scalar<T>* from, int valid) {
    run = load_run<N, Alignment>(from, valid);
  }
  template <bool>
  BL_INLINE Run<T, N> finish() const {
    return run;
  }
};

// The slab is Rows by Depth, and element (i, k) goes to i * RowStride + k * KStride. What lies
// past K becomes zero; rows outside the matrix may hold anything, since no output uses them.
// `start` begins the loads and `finish` completes them, apart from asynchronous copies, so that
// arithmetic in between hides their latency.
template <class T, int Rows, int Depth, int RowStride, int KStride, Access Source, bool MaskRows,
          bool MaskK, int Threads>
class TileLoader {
  static constexpr int vector = Source.vector, bytes = vector * sizeof(Scalar<T>);
  // A line follows the axis that is contiguous in global memory.
  static constexpr bool along_k = Source.along_k;
  static constexpr int lines = along_k ? Rows : Depth, across = (along_k ? Depth : Rows) / vector;
  static constexpr int line_stride = along_k ? RowStride : KStride;
  static constexpr int element_stride = along_k ? KStride : RowStride;
  // Work-items form a rectangle that steps over the slab, so each keeps its place in a line.
  static constexpr int lines_at_once(int passes) {
    return least(Threads / ceil_div(across, passes), lines);
  }
  static constexpr int loads_with(int passes) {
    return ceil_div(lines, lines_at_once(passes)) * passes;
  }
  // A narrower rectangle may leave fewer idle, but must still read whole 64-byte pieces.
  static constexpr int best_passes() {
    int best = ceil_div(across, Threads);
    for (int passes = best + 1; passes <= 4 && across / passes * bytes >= 64; ++passes) {
      if (loads_with(passes) < loads_with(best)) best = passes;
    }
    return best;
  }
  static constexpr int passes_across = best_passes(), team_across = ceil_div(across, passes_across);
  static constexpr int team_lines = lines_at_once(passes_across), loads = loads_with(passes_across);
  static constexpr bool wide_in_lds =
      vector == 1 || (element_stride == 1 && line_stride % vector == 0);
  static constexpr bool aligned = Source.alignment >= bytes;
  static constexpr bool asynchronous = wide_in_lds && aligned && bytes >= 4;

  Choose<!aligned && bytes == widest_access && sizeof(Scalar<T>) < 4, StraddlingLoad<T>,
         PlainLoad<T, vector, Source.alignment>>
      pending_[asynchronous ? 1 : loads];

  // Calls visit(load, line, first, line_offset, first_offset): the offsets are the constants that
  // lead from this work-item's first load to this one.
  BL_INLINE static void for_each_load(const auto& visit) {
    const u32 thread = local_id();
    if (thread >= team_lines * team_across) return;
    const int line = thread / team_across, first = thread % team_across * vector;
    BL_UNROLL
    for (int i = 0; i < loads; ++i) {
      const int down = i / passes_across * team_lines,
                along = i % passes_across * team_across * vector;
      const bool inside = (down + team_lines <= lines || line + down < lines) &&
                          (across % team_across == 0 || first + along < across * vector);
      if (inside) visit(i, line, first, down, along);
    }
  }

  BL_INLINE static Scalar<T>* in_lds(Scalar<T>* stage, int line, int first) {
    return stage + line * line_stride + first * element_stride;
  }

  template <bool Edge>
  BL_INLINE void start_loads(Matrix<T> slab, int rows, int depth, Scalar<T>* stage) {
    const Matrix<T> source = along_k ? slab : slab.transposed();
    for_each_load([&](int i, int line, int first, int down, int along) BL_LAMBDA {
      if (Edge && asynchronous && along_k && MaskRows && down >= rows) return;
      int valid = vector;
      if constexpr (Edge && (along_k ? MaskK : MaskRows)) {
        valid = least(most((along_k ? depth : rows) - first - along, 0), vector);
      }
      if constexpr (Edge && (along_k ? MaskRows : MaskK)) {
        if (line >= (along_k ? rows : depth) - down) valid = 0;
      }
      const Scalar<T>* from = source.from(line, first).at(down, along);
      if constexpr (asynchronous) {
        copy_async<bytes>(in_lds(in_lds(stage, line, first), down, along), from,
                          valid * sizeof *stage);
      } else {
        pending_[i].start(from, valid);
      }
    });
  }

  template <bool ZeroTail>
  BL_INLINE void finish_loads(Scalar<T>* stage) const {
    if constexpr (!asynchronous) {
      for_each_load([&](int i, int line, int first, int down, int along) BL_LAMBDA {
        const auto run = pending_[i].template finish<ZeroTail>();
        Scalar<T>* to = in_lds(in_lds(stage, line, first), down, along);
        if constexpr (wide_in_lds) {
          store_run<widest_access>(to, run);
        } else {
          BL_UNROLL
          for (int e = 0; e < vector; ++e) to[e * element_stride] = run.get(e);
        }
      });
    }
  }

 public:
  // `rows` and `depth` are how much of the slab lies inside the matrix.
  BL_INLINE void start(Matrix<T> slab, int rows, int depth, Scalar<T>* stage) {
    if (asynchronous && (!MaskRows || rows == Rows) && (!MaskK || depth == Depth)) {
      start_loads<false>(slab, rows, depth, stage);
    } else {
      start_loads<true>(slab, rows, depth, stage);
    }
  }

  BL_INLINE void finish(int depth, Scalar<T>* stage) const {
    if (along_k && MaskK && depth < Depth) {
      finish_loads<true>(stage);
    } else {
      finish_loads<false>(stage);
    }
  }
};

}  // namespace batchlas::gpu
