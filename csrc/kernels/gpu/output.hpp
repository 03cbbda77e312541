// Writing finished sums to C: straight from registers, or through LDS for wide stores.
#pragma once

#include "epilogue.hpp"
#include "gpu/run.hpp"

namespace batchlas::gpu {

// Finishes the first `valid` of N sums that lie side by side from (row, col) on, and writes them
// `stride` apart. With a stride of 1, Alignment bytes is what is known of the address.
template <int N, int Alignment, bool InLds, class P>
BL_INLINE void write_run(const auto& args, const Item<P>& item, i64 row, i64 col, int valid,
                         const auto& sum_at, Scalar<typename P::Out>* to, i64 stride) {
  if constexpr (Alignment > alignof(Scalar<typename P::Out>)) {
    if (valid >= N && (stride == 1 || N == 1)) {
      Run<typename P::Out, N> run;
      BL_UNROLL
      for (int e = 0; e < N; ++e) run.set(e, finish(sum_at(e), args, item, row, col + e));
      InLds ? store_run<Alignment>(to, run) : store_run_globally<Alignment>(to, run);
      return;
    }
  }
  BL_UNROLL
  for (int e = 0; e < N; ++e) {
    if (e < valid) to[e * stride] = finish(sum_at(e), args, item, row, col + e);
  }
}

// Copies `lines` runs of `length` elements from LDS to global memory in 16-byte stores, with
// single elements only at the ends. Each element must lie as far past a 16-byte boundary in LDS
// as in global memory. Lines and Length bound the two; Aligned says that runs have no loose ends.
template <int Lines, int Length, bool Aligned, int Threads, class T>
BL_INLINE void copy_out(const Scalar<T>* staged, int pitch, Scalar<T>* to, i64 stride, int lines,
                        int length) {
  constexpr int size = sizeof(Scalar<T>), vector = widest_access / size;
  const auto for_each = [&]<int Across>(Int<Across>, const auto& visit) BL_LAMBDA {
    constexpr int rounds = ceil_div(Lines * Across, Threads);
#pragma unroll 4
    for (int round = 0; round < rounds; ++round) {
      const u32 index = local_id() + round * Threads;
      const int line = Lines > 1 ? index / Across : 0;
      if (line >= lines) break;
      Scalar<T>* run = to + line * stride;
      const int head = Aligned ? 0 : least(int(-u32(u64(run)) % widest_access / size), length);
      visit(staged + line * pitch, run, head, int(index - line * Across));
    }
  };
  for_each(Int<ceil_div(Length, vector)>{}, [&](const Scalar<T>* from, Scalar<T>* run, int head,
                                                int chunk) BL_LAMBDA {
    const int at = head + chunk * vector;
    if (at + vector > length) return;
    store_run_globally<widest_access>(run + at, load_run<vector, widest_access>(from + at));
  });
  if constexpr (!Aligned && vector > 1) {
    for_each(Int<2 * vector>{},
             [&](const Scalar<T>* from, Scalar<T>* run, int head, int e) BL_LAMBDA {
               const int tail = length - u32(length - head) % vector;
               const int at = e < vector ? e : tail + e - vector;
               if (at < (e < vector ? head : length)) run[at] = from[at];
             });
  }
}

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
