// Copies one operand's slab from global memory to LDS, with all of a work-group's items.
#pragma once

#include "gpu/run.hpp"
#include "gpu/team.hpp"
#include "problem.hpp"

namespace batchlas::gpu {

// How an operand can be read. Its rows are its M or N axis, and its columns are K.
struct Access {
  bool along_k;   // neighbours in memory follow K
  int vector;     // elements in one load
  int alignment;  // of each load's address, in bytes
  bool fixed;     // the strides are compiled in
  bool reused;    // many groups in a row read it, and L1 can hold it
};

// One of several equal shares of a slab's loads. Any other index has none.
struct Part {
  int index, count;
};

// Sixteen bytes of narrow elements at any address, read as the two aligned chunks around them.
// A chunk is read only if it holds a valid element, so it lies in the array's own page.
template <class T>
struct StraddlingLoad {
  static constexpr int count = widest_access / sizeof(Scalar<T>);
  u32 low[4], high[4];
  u32 skip;

  // `from` is `first` plus `offset`: kept apart, so that loads of equal alignment share the work.
  BL_INLINE void start(const Scalar<T>* first, i64 offset, int valid, bool wanted) {
    skip = (u32(u64(first)) + u32(offset * sizeof *first)) % widest_access;
    const u32* chunks = (const u32*)((const Scalar<T>*)((const char*)first - skip) + offset);
    load_four_words_if(wanted && valid > 0, low, chunks);
    load_four_words_if(wanted && int(skip + valid * sizeof *first) > widest_access, high,
                       chunks + 4);
  }

  // Elements from `kept` on become zero. The others may be anything if they were not valid.
  BL_INLINE Run<T, count> finish(int kept) const {
    // By value: a choice between two elements would be compiled as an index, into memory.
    const auto pick = [](bool first, u32 x, u32 y) BL_LAMBDA { return first ? x : y; };
    u32 words[8];
    BL_UNROLL
    for (int i = 0; i < 4; ++i) words[i] = low[i], words[4 + i] = high[i];
    BL_UNROLL
    for (int i = 0; i < 6; ++i) words[i] = pick(skip & 8, words[i + 2], words[i]);
    BL_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = pick(skip & 4, words[i + 1], words[i]);
    Run<T, count> run;
    BL_UNROLL
    for (int i = 0; i < 4; ++i) {
      run.words[i] = (u64(words[i + 1]) << 32 | words[i]) >> (skip % 4 * 8);
      run.words[i] &= u64(~0u) >> 8 * least(most(4 * i + 4 - kept * int(sizeof(Scalar<T>)), 0), 4);
    }
    return run;
  }
};

template <class T, int N, int Alignment>
struct PlainLoad {
  Run<T, N> run;
  BL_INLINE void start(const Scalar<T>* first, i64 offset, int valid, bool wanted) {
    run = load_run<N, Alignment>(first + offset, wanted ? valid : 0);
  }
  BL_INLINE Run<T, N> finish(int) const { return run; }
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
  static constexpr bool mask_lines = along_k ? MaskRows : MaskK;
  static constexpr bool mask_length = along_k ? MaskK : MaskRows;
  static constexpr bool wide_in_lds =
      vector == 1 || (element_stride == 1 && line_stride % vector == 0);
  static constexpr bool aligned = Source.alignment >= bytes;
  static constexpr bool asynchronous = wide_in_lds && aligned && bytes >= 4;
  static constexpr bool straddles = !aligned && bytes == widest_access && sizeof(Scalar<T>) < 4;
  static constexpr int period = straddles ? widest_access / Source.alignment : 1;
  using Loaders = Team<Grid{lines, across, bytes, period}, Threads>;

  Choose<straddles, StraddlingLoad<T>, PlainLoad<T, vector, Source.alignment>>
      pending_[asynchronous ? 1 : Loaders::steps];
  // Where this work-item reads in line `reached_`.
  const Scalar<T>* first_;
  int reached_;

  BL_INLINE static Scalar<T>* in_lds(Scalar<T>* stage, Step at) {
    Scalar<T>* first = stage + at.line * line_stride + at.slot * vector * element_stride;
    return first + at.down * line_stride + at.along * vector * element_stride;
  }
  BL_INLINE static bool has_line(Step at, int count) {
    return !mask_lines || at.line < count - at.down;
  }
  BL_INLINE static int valid_in(Step at, int length) {
    return mask_length ? least(most(length - (at.slot + at.along) * vector, 0), vector) : vector;
  }

  // A copy of part of a vector takes several more instructions, and is needed only where K ends.
  template <bool SplitVector>
  BL_INLINE void start_loads(Matrix<T> source, int line_count, int length, Scalar<T>* stage,
                             Part part) {
    Loaders::for_each_step([&](Step at) BL_LAMBDA {
      if (at.index * part.count / Loaders::steps != part.index) return;
      if (at.index == 0) first_ = source.at(at.line, at.slot * vector), reached_ = 0;
      // Unless the offsets are constants, compilers would keep two registers for each.
      if (!Source.fixed && !straddles && at.along == 0)
        first_ = opaque_global(first_ + (at.down - reached_) * source.row), reached_ = at.down;
      const i64 offset = (at.down - reached_) * source.row + at.along * vector * source.col;
      const bool in_lines = has_line(at, line_count);
      if constexpr (!asynchronous) {
        pending_[at.index].start(first_, offset, valid_in(at, length), at.inside && in_lines);
      } else if constexpr (SplitVector) {
        if (at.inside && in_lines)
          copy_async<bytes, Source.reused>(in_lds(stage, at), first_ + offset,
                                           valid_in(at, length) * sizeof *stage);
      } else {
        const bool in_length = !mask_length || at.slot * vector < length - at.along * vector;
        copy_async_if<bytes, Source.reused>(at.inside && (along_k ? in_lines : in_length),
                                            in_lds(stage, at), first_ + offset,
                                            along_k ? in_length : in_lines);
      }
    });
  }

  BL_INLINE void finish_loads(int depth, Scalar<T>* stage) const {
    Loaders::for_each_step([&](Step at) BL_LAMBDA {
      const auto& load = pending_[at.index];
      auto run = load.finish(along_k && depth < Depth ? valid_in(at, depth) : vector);
      if (straddles && !along_k && depth < Depth && !has_line(at, depth)) run = {};
      if (!at.inside) return;
      Scalar<T>* to = in_lds(stage, at);
      if constexpr (wide_in_lds) {
        store_run<widest_access>(to, run);
      } else {
        BL_UNROLL
        for (int e = 0; e < vector; ++e) to[e * element_stride] = run.get(e);
      }
    });
  }

 public:
  // `rows` and `depth` are how much of the slab lies inside the matrix. Parts start in order.
  BL_INLINE void start(Matrix<T> slab, int rows, int depth, Scalar<T>* stage, Part part = {0, 1}) {
    if constexpr (!along_k) {
      start_loads<false>(slab.transposed(), depth, rows, stage, part);
    } else if (asynchronous && MaskK && depth % vector) {
      start_loads<asynchronous>(slab, rows, depth, stage, part);
    } else {
      start_loads<false>(slab, rows, depth, stage, part);
    }
  }

  BL_INLINE void finish(int depth, Scalar<T>* stage) const {
    if constexpr (!asynchronous) {
      // Apart, so that whole slabs do without masks.
      straddles && MaskK && depth < Depth ? finish_loads(depth, stage) : finish_loads(Depth, stage);
    }
  }
};

}  // namespace batchlas::gpu
