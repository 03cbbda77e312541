// Writing finished sums to C: straight from registers, or through LDS for wide stores.
#pragma once

#include "epilogue.hpp"
#include "gpu/run.hpp"
#include "gpu/team.hpp"

namespace batchlas::gpu {

// Finishes the first `valid` of N sums that lie side by side from (row, col) on, and writes them
// `stride` apart. With a stride of 1, Alignment bytes is what is known of the address.
// In LDS, `to` may hold the values of D tensor number StagedD.
template <int N, int Alignment, bool InLds, int StagedD = -1, class P>
BL_INLINE void write_run(const auto& args, const Item<P>& item, i64 row, i64 col, int valid,
                         const auto& sum_at, Scalar<typename P::Out>* to, i64 stride) {
  const auto result = [&](int e, auto old) BL_LAMBDA {
    return finish(sum_at(e), args, item, row, col + e, false, 1, {StagedD, &old});
  };
  if constexpr (Alignment > alignof(Scalar<typename P::Out>)) {
    if (valid >= N && (stride == 1 || N == 1)) {
      Run<typename P::Out, N> run, old = {};
      if constexpr (StagedD >= 0) old = load_run<N, Alignment>(to);
      BL_UNROLL
      for (int e = 0; e < N; ++e) run.set(e, result(e, old.get(e)));
      InLds ? store_run<Alignment>(to, run) : store_run_globally<Alignment>(to, run);
      return;
    }
  }
  BL_UNROLL
  for (int e = 0; e < N; ++e) {
    if (e < valid) to[e * stride] = result(e, StagedD >= 0 ? to[e] : Scalar<typename P::Out>{});
  }
}

// Some `lines` of `length` elements, in global memory and in LDS. Each element lies as far past a
// 16-byte boundary in the one as in the other. Lines and Length bound the two counts, and Aligned
// says that lines start and end on such boundaries.
template <int Lines, int Length, bool Aligned, int Threads, class T>
struct StagedLines {
  Scalar<T>*staged, *global;
  int pitch;
  i64 stride;
  int lines, length;

  static constexpr int size = sizeof(Scalar<T>), vector = widest_access / size;
  static constexpr int period = Aligned ? 1 : vector;

  // Calls visit(line in LDS, line in global memory, slot, elements past a boundary, wanted).
  template <int Slots, int SlotBytes>
  BL_INLINE void for_each_slot(const auto& visit) const {
    Team<Grid{Lines, Slots, SlotBytes, period},
         Threads>::template for_each_step<BL_EMULATED ? 1 : 16>([&](Step at) BL_LAMBDA {
      Scalar<T>* first = global + at.line * stride;
      const u32 address = u32(u64(first)) + u32(at.down * stride * size);
      visit([&](int e) BL_LAMBDA { return staged + at.line * pitch + e + at.down * pitch; },
            [&](int e) BL_LAMBDA { return first + e + at.down * stride; }, at.slot + at.along,
            Aligned ? 0 : int(address % widest_access / size),
            at.inside && at.line < lines - at.down);
    });
  }

  // Starts to copy to LDS, in the aligned 16-byte pieces that hold the lines.
  BL_INLINE void copy_in() const {
    for_each_slot<ceil_div(Length + !Aligned * (vector - 1), vector), widest_access>(
        [&](auto in_lds, auto in_memory, int slot, int past, bool wanted) BL_LAMBDA {
          const int at = slot * vector - past;
          copy_async_if<widest_access>(wanted && at < length, in_lds(at), in_memory(at), true);
        });
  }

  // In 16-byte stores, with single elements only at the ends.
  BL_INLINE void copy_out() const {
    for_each_slot<ceil_div(Length, vector), widest_access>(
        [&](auto in_lds, auto in_memory, int slot, int past, bool wanted) BL_LAMBDA {
          const int at = (-past & (vector - 1)) + slot * vector;
          if (wanted && at + vector <= length) {
            store_run_globally<widest_access>(in_memory(at),
                                              load_run<vector, widest_access>(in_lds(at)));
          }
        });
    if constexpr (!Aligned && vector > 1) {
      for_each_slot<2 * vector, size>(
          [&](auto in_lds, auto in_memory, int slot, int past, bool wanted) BL_LAMBDA {
            const int head = least(-past & (vector - 1), length);
            const int tail = length - u32(length - head) % vector;
            const int at = slot < vector ? slot : tail + slot - vector;
            if (wanted && at < (slot < vector ? head : length)) *in_memory(at) = *in_lds(at);
          });
    }
  }
};

// Finishes a tile's sums from LDS, with neighbouring work-items on neighbouring outputs. The
// epilogue's own loads are then whole lines, and many of them are under way before any store.
template <int TileCols, int Pitch, int Threads, class P>
BL_INLINE void finish_staged(const auto& args, const Item<P>& item,
                             const Scalar<typename P::Sum>* sums, i64 row0, i64 col0, int rows,
                             int cols) {
  constexpr int together = BL_EMULATED ? 2 : 64 / most(sizeof *sums, 4);
  const auto c = item.c(args).from(row0, col0);
  BL_ROLLED
  for (u32 first = local_id(); first < rows * TileCols; first += together * Threads) {
    Scalar<typename P::Out> results[together];
    BL_UNROLL
    for (int i = 0; i < together; ++i) {
      const u32 index = first + i * Threads;
      const int row = least(int(index / TileCols), rows - 1),
                col = least(int(index % TileCols), cols - 1);
      results[i] = finish(sums[row * Pitch + col], args, item, row0 + row, col0 + col);
    }
    BL_UNROLL
    for (int i = 0; i < together; ++i) {
      const u32 index = first + i * Threads;
      const int row = index / TileCols, col = index % TileCols;
      if (row < rows && col < cols) *c.at(row, col) = results[i];
    }
  }
}

// Where in an aligned LDS buffer to stage what will be copied to `to`.
template <class T>
BL_INLINE Scalar<T>* staging_for(const Scalar<T>* to, char* buffer) {
  return (Scalar<T>*)(buffer + u32(u64(to)) % widest_access);
}

}  // namespace batchlas::gpu
