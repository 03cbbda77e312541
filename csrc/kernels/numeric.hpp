// Element types, and NumPy's conversions and arithmetic on one value or a vector of them.
#pragma once

#include "meta.hpp"

namespace batchlas {

// Types that C++ lacks are tags. A boolean is a byte, and any non-zero byte is true.
struct boolean;
struct f16;
struct bf16;
// A 4-bit integer: arrays hold one to a byte, and packed weights and instructions two.
struct i4;
struct nibble;
template <class Part>
struct Complex;
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class T>
inline constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T>
inline constexpr bool is_int4 = same<T, i4> || same<T, nibble>;

template <class T>
struct Format {
  using Lane = Choose<same<T, boolean> || is_int4<T>, u8, Choose<is_half<T>, u16, T>>;
  static constexpr int parts = 1;
};
template <class Part>
struct Format<Complex<Part>> {
  using Lane = Part;
  static constexpr int parts = 2;
};

template <class T>
using Lane = typename Format<T>::Lane;
template <class T>
inline constexpr bool is_complex = Format<T>::parts == 2;
template <class T>
inline constexpr bool is_wide_float = same<Lane<T>, f32> || same<Lane<T>, f64>;
// The type of T's real part.
template <class T>
using Real = Choose<is_complex<T>, Lane<T>, T>;

// N values of type T in registers. Complex values keep their parts in separate vectors.
template <class T, int N>
struct Pack {
  Lanes<Lane<T>, N> v;
};
template <class Part, int N>
struct Pack<Complex<Part>, N> {
  Lanes<Part, N> re, im;
};

// One value, laid out as it is in an array.
template <class T>
using Scalar = Pack<T, 1>;
template <class T>
inline constexpr int bits_of = same<T, nibble> ? 4 : 8 * sizeof(Scalar<T>);

template <int N, class T>
BL_INLINE Pack<T, N> broadcast(Scalar<T> x) {
  if constexpr (is_complex<T>) {
    return {Lanes<Lane<T>, N>(x.re), Lanes<Lane<T>, N>(x.im)};
  } else {
    return {Lanes<Lane<T>, N>(x.v)};
  }
}

template <int N, class Vector>
BL_INLINE Lanes<u8, N> is_nonzero(Vector x) {
  return cast_lanes<u8, N>(x != 0) & u8(1);
}

template <class To, class From, int N>
BL_INLINE Pack<To, N> convert(Pack<From, N> x) {
  using Part = Lane<To>;
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (is_complex<From> && is_complex<To>) {
    return {cast_lanes<Part, N>(x.re), cast_lanes<Part, N>(x.im)};
  } else if constexpr (is_complex<From> && same<To, boolean>) {
    return {Lanes<u8, N>(is_nonzero<N>(x.re) | is_nonzero<N>(x.im))};
  } else if constexpr (is_complex<From>) {
    return convert<To>(Pack<Lane<From>, N>{x.re});
  } else if constexpr (is_complex<To>) {
    return {convert<Part>(x).v, Lanes<Part, N>(0)};
  } else if constexpr (same<From, boolean>) {
    return convert<To>(Pack<u8, N>{is_nonzero<N>(x.v)});
  } else if constexpr (is_int4<From>) {
    return convert<To>(Pack<i8, N>{Lanes<i8, N>(cast_lanes<i8, N>(x.v << u8(4)) >> i8(4))});
  } else if constexpr (same<From, f16>) {
    return convert<To>(Pack<f32, N>{from_f16<N>(x.v)});
  } else if constexpr (same<From, bf16>) {
    return convert<To>(Pack<f32, N>{bit_cast<Lanes<f32, N>>(cast_lanes<u32, N>(x.v) << 16)});
  } else if constexpr (same<To, boolean>) {
    return {is_nonzero<N>(x.v)};
  } else if constexpr (is_int4<To>) {
    return {Lanes<u8, N>(cast_lanes<u8, N>(x.v) & u8(15))};
  } else if constexpr (same<To, f16>) {
    return {to_f16<N>(convert<f32>(x).v)};
  } else if constexpr (same<To, bf16>) {
    return {to_bf16<N>(convert<f32>(x).v)};
  } else {
    return {cast_lanes<Part, N>(x.v)};
  }
}

template <bool Conjugate, class T, int N>
BL_INLINE Pack<T, N> conjugate_if(Pack<T, N> x) {
  if constexpr (Conjugate && is_complex<T>) x.im = -x.im;
  return x;
}

// Integers and booleans are worked on as unsigned words, which wrap where signed ones may not.
template <class T, int N>
BL_INLINE auto as_unsigned(Pack<T, N> x) {
  return convert<Bits<most(sizeof(Lane<T>), 4)>>(x);
}

// Arithmetic is defined for every type but the 16-bit floats, which are only stored.
template <class T, int N>
BL_INLINE Pack<T, N> operator+(Pack<T, N> x, Pack<T, N> y) {
  if constexpr (is_complex<T>) {
    return {x.re + y.re, x.im + y.im};
  } else if constexpr (is_wide_float<T>) {
    return {x.v + y.v};
  } else {
    return convert<T>(decltype(as_unsigned(x)){as_unsigned(x).v + as_unsigned(y).v});
  }
}

template <class T, int N>
BL_INLINE Pack<T, N> operator*(Pack<T, N> x, Pack<T, N> y) {
  if constexpr (is_complex<T>) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
  } else if constexpr (is_wide_float<T>) {
    return {x.v * y.v};
  } else {
    return convert<T>(decltype(as_unsigned(x)){as_unsigned(x).v * as_unsigned(y).v});
  }
}

// Multiplies by a real factor part by part, so that an infinite part leaves the other alone.
template <class Part, int N>
BL_INLINE Pack<Complex<Part>, N> operator*(Pack<Part, N> factor, Pack<Complex<Part>, N> x) {
  return {factor.v * x.re, factor.v * x.im};
}

// The type in which plain instructions add up sums of type Sum.
template <class Sum>
using Widened = Choose<sizeof(Lane<Sum>) < 4, i32, Sum>;

}  // namespace batchlas
