// From finished sums to stored values.
//
// An epilogue is a struct whose `apply(inputs, sum0, sum1)` calls the functions of elementwise.hpp
// on the sums, `scalar<T>(inputs, index)` and `tensor<T>(inputs, index)`. It is generated.
#pragma once

#include "problem.hpp"

namespace batchlas {

// Reads up to N values that lie `stride` apart. The CPU's vector code adds the forms for N > 1.
template <class T>
BL_INLINE Scalar<T> load_strided(Int<1>, const Scalar<T>* first, i64, int) {
  return *first;
}

// One D tensor's value, if a kernel has read it already.
struct Fetched {
  int tensor = -1;
  const void* value = nullptr;
};

// The epilogue's inputs for N outputs that start at (row, col) and run along a row, or down a
// column. Only the first `count` of them are inside the matrix.
template <class P, class Args, int N>
struct EpilogueInputs {
  const Args& args;
  const Item<P>& item;
  i64 row, col;
  bool down;
  int count;
  Fetched fetched;
};

template <class T, class P, class Args, int N>
BL_INLINE Pack<T, N> scalar(const EpilogueInputs<P, Args, N>& inputs, int index) {
  struct Words {
    u64 low, high;
  };
  struct Values {
    Scalar<T> value[sizeof(Words) / sizeof(Scalar<T>)];
  };
  const u64* words = &inputs.args.bound[P::tensors + P::facts.pointers + 2 * index];
  return broadcast<N>(bit_cast<Values>(Words{words[0], words[1]}).value[0]);
}

template <class T, class P, class Args, int N>
BL_INLINE Pack<T, N> tensor(const EpilogueInputs<P, Args, N>& inputs, int index) {
  if constexpr (N == 1 && same<T, typename P::Out>) {
    if (index == inputs.fetched.tensor) return *(const Scalar<T>*)inputs.fetched.value;
  }
  const int t = tensor_d + index;
  const auto d = P::template matrix<T>(inputs.args, t, inputs.item.offset[t]);
  return load_strided(Int<N>{}, d.at(inputs.row, inputs.col), inputs.down ? d.row : d.col,
                      inputs.count);
}

// One vector of sums for each weight matrix.
template <class P, class Args, class Accumulator, int N, int Sums>
BL_INLINE auto finish(const Pack<Accumulator, N> (&sums)[Sums], const Args& args,
                      const Item<P>& item, i64 row, i64 col, bool down = false, int count = N,
                      Fetched fetched = {}) {
  using Sum = typename P::Sum;
  const EpilogueInputs<P, Args, N> inputs{args, item, row, col, down, count, fetched};
  return convert<typename P::Out>(
      P::Epilogue::apply(inputs, convert<Sum>(sums[0]), convert<Sum>(sums[Sums - 1])));
}

template <class P, class Args, class Accumulator, int N>
BL_INLINE auto finish(Pack<Accumulator, N> sum, const Args& args, const Item<P>& item, i64 row,
                      i64 col, bool down = false, int count = N, Fetched fetched = {}) {
  const Pack<Accumulator, N> sums[] = {sum};
  return finish(sums, args, item, row, col, down, count, fetched);
}

}  // namespace batchlas
