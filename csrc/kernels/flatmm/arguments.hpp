// What both flatmm mainloops are told, and where their sums go.
#pragma once

#include "epilogue.hpp"
#include "flatmm/packing.hpp"

namespace batchlas::flatmm {

// The pointers and strides of A, B, the output E (tensor C) and the D tensors, and M, N and K, all
// in 64 bits and for a batch. The one schedule word is the columns that a work-group owns.
template <int NumDTensor, int Rank = 1, int FurtherWords = 0>
struct FlatmmKernelArgs : Arguments<Rank, tensor_d + NumDTensor, FurtherWords, 1> {
  i64 k_batch;      // split-K slices
  i64 slice_depth;  // of all but the last, in whole steps
};

template <class P>
using ArgumentsFor = FlatmmKernelArgs<P::facts.d_tensors, P::rank, P::further_words>;

// One work-group's part of the product.
template <class P, class Packed>
struct Share {
  i64 row0, col0, slice, k0, depth;
  int rows, cols;
  Item<P> item;

  // Slices are neighbours, as a cluster needs. Then come groups with the same columns, which find
  // the weights in cache.
  BL_INLINE static Share of(const auto& args, i64 group, int block_m, i64 block_n, i64 slices) {
    // A thin product is short, and can do without the divisions.
    const i64 slice = take_digit(group, slices), k0 = slice * args.slice_depth;
    const i64 row0 = args.m > block_m ? take_digit(group, ceil_div(args.m, block_m)) * block_m : 0;
    const bool lone = args.items == 1;
    const i64 col0 = (lone ? group : take_digit(group, ceil_div(args.n, block_n))) * block_n;
    return {row0,
            col0,
            slice,
            k0,
            least(args.slice_depth, args.k - k0),
            int(least(args.m - row0, block_m)),
            int(least(args.n - col0, block_n)),
            lone ? Item<P>(args, 0) : Item<P>(args, group)};
  }

  BL_INLINE u32 first_step() const { return u64(k0) / Packed::step; }
  BL_INLINE u32 end_step() const { return ceil_div(u64(k0 + depth), Packed::step); }

  BL_INLINE auto a(const auto& args) const { return item.a(args).from(row0, k0); }

  // Of the first or second weight matrix. Past the last panel it is the last again.
  BL_INLINE auto panel(const auto& args, int which, int col) const {
    const auto b = P::template matrix<typename P::B>(args, tensor_b, item.offset[tensor_b]);
    const auto second =
        global_pointer<Scalar<typename P::B>>(args.bound[which ? P::tensors : tensor_b]);
    return Packed::panel(decltype(b){second + item.offset[tensor_b], b.row, b.col}, args.k,
                         col0 + least(col, cols - 1) / panel_cols * panel_cols);
  }

  // Calls store(address, values) for the finished outputs from (row, col) of this share on. With
  // Partial, C is the workspace, and takes each slice's own sums.
  template <bool Partial>
  BL_INLINE void write(const auto& args, const auto& sums, int row, int col, auto store) const {
    auto* to = item.c(args).at(row0 + row, col0 + col);
    if constexpr (Partial) {
      BL_UNROLL
      for (int which = 0; which < P::facts.sums; ++which) {
        store(to + (which * args.k_batch + slice) * args.items * args.m * args.n,
              convert<typename P::Out>(sums[which]));
      }
    } else {
      store(to, finish(sums, args, item, row0 + row, col0 + col));
    }
  }
};

}  // namespace batchlas::flatmm
