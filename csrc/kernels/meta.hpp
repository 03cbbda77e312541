// The little of the standard library that kernels need: run-time compilers do not ship one.
#pragma once

#include "platform/platform.hpp"

namespace batchlas {

template <class X, class Y>
inline constexpr bool same = false;
template <class X>
inline constexpr bool same<X, X> = true;

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using Choose = typename Choice<Condition, Then, Else>::Type;

template <int Bytes>
using Bits = Choose<(Bytes >= 8), u64, Choose<Bytes == 4, u32, Choose<Bytes == 2, u16, u8>>>;

// Hands a compile-time number to a generic lambda.
template <int N>
struct Int {
  static constexpr int value = N;
};

template <class X, class Y>
BL_INLINE constexpr auto least(X x, Y y) {
  return x < y ? x : y;
}

template <class X, class Y>
BL_INLINE constexpr auto most(X x, Y y) {
  return x < y ? y : x;
}

template <class X, class Y>
BL_INLINE constexpr auto ceil_div(X x, Y y) {
  return (x + y - 1) / y;
}

template <class X, class Y>
BL_INLINE constexpr auto round_up(X x, Y y) {
  return ceil_div(x, y) * y;
}

// The largest power of two that divides x and does not exceed `limit`, itself a power of two.
BL_INLINE constexpr int power_of_two_in(i64 x, int limit) {
  return int((x | limit) & -(x | limit));
}

}  // namespace batchlas
