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

  BL_INLINE Run<T, count> finish() const {
    u32 words[8];
    BL_UNROLL
    for (int i = 0; i < 4; ++i) words[i] = low.words[i], words[4 + i] = high.words[i];
    BL_UNROLL
    for (int i = 0; i < 6; ++i) words[i] = skip & 8 ? words[i + 2] : words[i];
    BL_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = skip & 4 ? words[i + 1] : words[i];
    Run<T, count> run;
    BL_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int dropped_bits = 8 * least(most(4 * i + 4 - valid_bytes, 0), 4);
      run.words[i] = u32((u64(words[i + 1]) << 32 | words[i]) >> (skip % 4 * 8)) &
                     u32(u64(~0u) >> dropped_bits);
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
  BL_INLINE Run<T, N> finish() const { return run; }
};

// The slab is Rows by Depth, and element (i, k) goes to i * RowStride + k * KStride. What lies
// outside the matrix becomes zero. `start` begins the loads and `finish` completes them, apart
// from asynchronous copies, so that arithmetic in between hides their latency.
template <class T, int Rows, int Depth, int RowStride, int KStride, Access Source, bool MaskRows,
          bool MaskK, int Threads>
class TileLoader {
  static constexpr int vector = Source.vector, bytes = vector * sizeof(Scalar<T>);
  // A line follows the axis that is contiguous in global memory.
  static constexpr bool along_k = Source.along_k;
  static constexpr int lines = along_k ? Rows : Depth, across = (along_k ? Depth : Rows) / vector;
  static constexpr int line_stride = along_k ? RowStride : KStride;
  static constexpr int element_stride = along_k ? KStride : RowStride;
  static constexpr int loads = ceil_div(lines * across, Threads);
  static constexpr bool wide_in_lds = vector == 1 || (element_stride == 1 && line_stride % vector == 0);
  static constexpr bool aligned = Source.alignment >= bytes;
  static constexpr bool asynchronous = wide_in_lds && aligned && bytes >= 4;

  Choose<!aligned && bytes == widest_access && sizeof(Scalar<T>) < 4, StraddlingLoad<T>,
         PlainLoad<T, vector, Source.alignment>>
      pending_[asynchronous ? 1 : loads];

  BL_INLINE static void for_each_load(const auto& visit) {
    const u32 thread = local_id();
    BL_UNROLL
    for (int i = 0; i < loads; ++i) {
      constexpr bool even = Threads % across == 0;
      const u32 index = thread + i * Threads;
      const int line = even ? thread / across + i * (Threads / across) : index / across;
      const int first = (even ? thread : index) % across * vector;
      if ((i + 1) * Threads <= lines * across || line < lines) visit(i, line, first);
    }
  }

 public:
  // `rows` and `depth` are how much of the slab lies inside the matrix.
  BL_INLINE void start(Matrix<T> slab, int rows, int depth, Scalar<T>* stage) {
    const Matrix<T> source = along_k ? slab : slab.transposed();
    for_each_load([&](int i, int line, int first) BL_LAMBDA {
      int valid = vector;
      if constexpr (along_k ? MaskK : MaskRows) {
        valid = least(most((along_k ? depth : rows) - first, 0), vector);
      }
      if constexpr (along_k ? MaskRows : MaskK) {
        if (line >= (along_k ? rows : depth)) valid = 0;
      }
      if constexpr (asynchronous) {
        copy_async<bytes>(stage + line * line_stride + first * element_stride,
                          source.at(line, first), valid * sizeof *stage);
      } else {
        pending_[i].start(source.at(line, first), valid);
      }
    });
  }

  BL_INLINE void finish(Scalar<T>* stage) const {
    if constexpr (!asynchronous) {
      for_each_load([&](int i, int line, int first) BL_LAMBDA {
        const auto run = pending_[i].finish();
        Scalar<T>* to = stage + line * line_stride + first * element_stride;
        if constexpr (wide_in_lds) {
          store_run<widest_access>(to, run);
        } else {
          BL_UNROLL
          for (int e = 0; e < vector; ++e) to[e * element_stride] = run.get(e);
        }
      });
    }
  }
};

}  // namespace batchlas::gpu
