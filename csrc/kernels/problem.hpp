// What a kernel is told about a product: at compile time (Problem) and at launch (Arguments).
#pragma once

#include "numeric.hpp"

namespace batchlas {

// Marks a size or stride that is not compiled in.
inline constexpr i64 unknown = -(i64(1) << 62);

// Distances in elements: between rows, between columns, and along the innermost batch axis.
struct Strides {
  i64 row = unknown, col = unknown, step = unknown;
};

struct Facts {
  int rank = 1;       // batch axes
  int d_tensors = 0;  // further inputs of the epilogue, shaped like C
  int pointers = 0;   // further addresses, which have no strides of their own
  int scalars = 0;
  int sums = 1;          // for each output: two weight matrices give two
  bool reads_c = false;  // C is one of the D tensors, so no output may be computed twice
  bool conjugate_a = false, conjugate_b = false;
  i64 m = unknown, n = unknown, k = unknown;
  Strides a, b, c;
  // One bit for each D tensor whose stride is known.
  u32 d_row_zero = 0, d_row_one = 0, d_col_zero = 0, d_col_one = 0;
  u64 d_size_logs = 0;  // four bits each: the logarithm of its element's bytes
};

enum Tensor { tensor_a, tensor_b, tensor_c, tensor_d };

// Mirrored word for word by launch.py.
template <int Rank, int Tensors, int FurtherWords, int ScheduleWords>
struct Arguments {
  // What changes between calls: the tensors' addresses, the pointers, and two words a scalar.
  u64 bound[Tensors + FurtherWords];
  i64 m, n, k, items;
  // Split-K makes the slices the outermost batch axis; the last slice may be shorter.
  i64 first_short_item, short_k;
  i64 row_stride[Tensors], col_stride[Tensors];
  i64 extent[Rank];  // innermost first
  i64 batch_stride[Rank][Tensors];
  i64 schedule[ScheduleWords];  // the mainloop's own
};

template <class T>
struct Matrix {
  Scalar<T>* data;
  i64 row, col;

  BL_INLINE Scalar<T>* at(i64 i, i64 j) const { return data + i * row + j * col; }
  BL_INLINE Matrix from(i64 i, i64 j) const { return {at(i, j), row, col}; }
  BL_INLINE Matrix transposed() const { return {data, col, row}; }
};

BL_INLINE constexpr i64 known_or(i64 fact, i64 given) { return fact == unknown ? given : fact; }

// Operands are cast to Value, their products are added up as Sum, and the epilogue's result is
// cast to Out.
template <class A_, class B_, class Value_, class Sum_, class Out_, class Epilogue_, Facts F>
struct Problem {
  using A = A_;
  using B = B_;
  using Value = Value_;
  using Sum = Sum_;
  using Out = Out_;
  using Epilogue = Epilogue_;
  static constexpr Facts facts = F;
  static constexpr int rank = F.rank;
  static constexpr int tensors = tensor_d + F.d_tensors;
  static constexpr int further_words = F.pointers + 2 * F.scalars;
  template <int ScheduleWords>
  using Arguments = batchlas::Arguments<rank, tensors, further_words, ScheduleWords>;

  BL_INLINE static i64 m(const auto& args) { return known_or(F.m, args.m); }
  BL_INLINE static i64 n(const auto& args) { return known_or(F.n, args.n); }
  BL_INLINE static i64 k(const auto& args, i64 item) {
    return known_or(F.k, item < args.first_short_item ? args.k : args.short_k);
  }

  BL_INLINE static Strides strides(const auto& args, int tensor) {
    constexpr Strides a = F.a, b = F.b, c = F.c;
    const auto d = [&](u32 zero, u32 one) BL_LAMBDA {
      return zero >> (tensor - tensor_d) & 1 ? 0 : one >> (tensor - tensor_d) & 1 ? 1 : unknown;
    };
    const Strides fact = tensor == tensor_a   ? a
                         : tensor == tensor_b ? b
                         : tensor == tensor_c
                             ? c
                             : Strides{d(F.d_row_zero, F.d_row_one), d(F.d_col_zero, F.d_col_one)};
    return {known_or(fact.row, args.row_stride[tensor]),
            known_or(fact.col, args.col_stride[tensor]),
            known_or(fact.step, args.batch_stride[0][tensor])};
  }

  template <class T>
  BL_INLINE static Matrix<T> matrix(const auto& args, int tensor, i64 offset) {
    const Strides s = strides(args, tensor);
    return {global_pointer<Scalar<T>>(args.bound[tensor]) + offset, s.row, s.col};
  }
};

// Divides `index` by `extent` and returns the remainder. 32-bit division is several times faster.
BL_INLINE i64 take_digit(i64& index, i64 extent) {
  const i64 whole = index;
  index = (whole | extent) >> 32 ? i64(u64(whole) / u64(extent)) : i64(u32(whole) / u32(extent));
  return whole - index * extent;
}

// One position in the batch, and where each tensor's matrix starts there.
template <class P>
struct Item {
  i64 index[P::rank];
  i64 offset[P::tensors];

  BL_INLINE Item(const auto& args, i64 item) : offset{} {
    BL_UNROLL
    for (int axis = 0; axis < P::rank; ++axis) {
      index[axis] = axis + 1 < P::rank ? take_digit(item, args.extent[axis]) : item;
      move(args, axis, index[axis]);
    }
  }

  template <int Axis = 0>
  BL_INLINE void advance(const auto& args) {
    move(args, Axis, 1);
    if constexpr (Axis + 1 < P::rank) {
      if (++index[Axis] < args.extent[Axis]) return;
      move(args, Axis, -index[Axis]);
      index[Axis] = 0;
      advance<Axis + 1>(args);
    }
  }

  BL_INLINE auto a(const auto& args) const {
    return P::template matrix<typename P::A>(args, tensor_a, offset[tensor_a]);
  }
  BL_INLINE auto b(const auto& args) const {
    return P::template matrix<typename P::B>(args, tensor_b, offset[tensor_b]);
  }
  BL_INLINE auto c(const auto& args) const {
    return P::template matrix<typename P::Out>(args, tensor_c, offset[tensor_c]);
  }

 private:
  BL_INLINE void move(const auto& args, int axis, i64 steps) {
    BL_UNROLL
    for (int t = 0; t < P::tensors; ++t) {
      offset[t] += steps * (axis == 0 ? P::strides(args, t).step : args.batch_stride[axis][t]);
    }
  }
};

// An operand's elements as an instruction takes them.
template <class P, class To, bool Conjugate, class From, int N>
BL_INLINE Pack<To, N> as_input(Pack<From, N> x) {
  return convert<To>(conjugate_if<Conjugate>(convert<typename P::Value>(x)));
}

}  // namespace batchlas
