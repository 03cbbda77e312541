// Adds up split-K slices in their order and runs the epilogue once.
//
// A holds the partial sums, shaped like C, with the k slices `schedule[0]` elements apart. With
// one slice this is a converting copy, and with none it finishes an empty sum. B holds those of a
// second weight matrix.
#pragma once

#include "epilogue.hpp"

namespace batchlas {

// A work-item loads `Together` slices before it adds any, so that it waits for memory once for all.
template <class P, int Threads, int Together>
struct Reduce {
  using Arguments = typename P::template Arguments<2>;

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const i64 slice_stride = args.schedule[0], per_thread = args.schedule[1];
    const i64 outputs = args.items * args.m * args.n;
    const i64 first = group * Threads * per_thread;
    const i64 end = least(outputs, first + Threads * per_thread);
    admit_next_kernel();
    for (i64 output = first + local_id(); output < end;) {
      i64 index = output;
      i64 col = take_digit(index, args.n);
      const i64 row = take_digit(index, args.m);
      const Item<P> item(args, index);
      for (; col < args.n && output < end; col += Threads, output += Threads) {
        Scalar<typename P::Sum> sums[P::facts.sums] = {};
        BL_UNROLL
        for (int which = 0; which < P::facts.sums; ++which) {
          auto& sum = sums[which];
          const auto* partial = (which ? item.b(args) : item.a(args)).at(row, col);
          if (args.k > 0) sum = convert<typename P::Sum>(*partial);
          for (i64 slice = 1; slice < args.k; slice += Together) {
            const int count = least(args.k - slice, Together);
            Scalar<typename P::Sum> terms[Together] = {};
            BL_UNROLL
            for (int i = 0; i < Together; ++i) {
              if (i < count)
                terms[i] = convert<typename P::Sum>(partial[(slice + i) * slice_stride]);
            }
            BL_UNROLL
            for (int i = 0; i < Together; ++i) sum = i < count ? sum + terms[i] : sum;
          }
        }
        *item.c(args).at(row, col) = finish(sums, args, item, row, col);
      }
    }
  }
};

}  // namespace batchlas
