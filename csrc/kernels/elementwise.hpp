// The functions that an epilogue may call, with NumPy's names and meanings.
//
// Operands have one type, which is never a 16-bit float. Booleans arrive as bytes that are 0 or 1,
// and comparisons give such bytes.
#pragma once

#include "numeric.hpp"

namespace batchlas::elementwise {

#define BL_UNARY(name)      \
  template <class T, int N> \
  BL_INLINE auto name(Pack<T, N> x)
#define BL_BINARY(name)     \
  template <class T, int N> \
  BL_INLINE auto name(Pack<T, N> x, Pack<T, N> y)

template <class T, int N>
BL_INLINE Pack<T, N> like(Pack<T, N>, auto lanes) {
  return {Lanes<T, N>(lanes)};
}

template <int N>
BL_INLINE Pack<u8, N> truth(auto mask) {
  return {is_nonzero<N>(mask)};
}

template <class T, int N>
BL_INLINE Pack<T, N> where(Pack<u8, N> condition, Pack<T, N> x, Pack<T, N> y) {
  const auto mask = cast_lanes<Bits<sizeof(Lane<T>)>, N>(condition.v) != 0;
  if constexpr (is_complex<T>) {
    return {mask ? x.re : y.re, mask ? x.im : y.im};
  } else {
    return {mask ? x.v : y.v};
  }
}

BL_UNARY(real) { return convert<Real<T>>(x); }
BL_UNARY(imag) {
  if constexpr (is_complex<T>) {
    return Pack<Real<T>, N>{x.im};
  } else {
    return Pack<T, N>{};
  }
}

// Comparisons and logic.

BL_UNARY(logical_not) { return truth<N>(x.v == T(0)); }
BL_BINARY(bitwise_and) { return like(x, x.v & y.v); }
BL_BINARY(bitwise_or) { return like(x, x.v | y.v); }
BL_BINARY(bitwise_xor) { return like(x, x.v ^ y.v); }
BL_UNARY(invert) { return like(x, ~x.v); }
BL_BINARY(less) { return truth<N>(x.v < y.v); }
BL_BINARY(less_equal) { return truth<N>(x.v <= y.v); }
BL_BINARY(greater) { return truth<N>(x.v > y.v); }
BL_BINARY(greater_equal) { return truth<N>(x.v >= y.v); }
BL_BINARY(equal) { return truth<N>((real(x).v == real(y).v) & (imag(x).v == imag(y).v)); }
BL_BINARY(not_equal) { return logical_not(equal(x, y)); }
BL_UNARY(isnan) { return not_equal(x, x); }
BL_UNARY(isfinite) { return equal(x * Pack<T, N>{}, Pack<T, N>{}); }
BL_UNARY(isinf) {
  const auto part = [](auto p) BL_LAMBDA { return less(isfinite(p), equal(p, p)); };
  return bitwise_or(part(real(x)), part(imag(x)));
}
BL_BINARY(maximum) { return like(x, (x.v > y.v) | (x.v != x.v) ? x.v : y.v); }
BL_BINARY(minimum) { return like(x, (x.v < y.v) | (x.v != x.v) ? x.v : y.v); }
BL_BINARY(fmax) { return like(x, (x.v > y.v) | (y.v != y.v) ? x.v : y.v); }
BL_BINARY(fmin) { return like(x, (x.v < y.v) | (y.v != y.v) ? x.v : y.v); }

// The platform's mathematics.

#define BL_FROM_PLATFORM_1(name, theirs)                                                       \
  BL_UNARY(name) {                                                                             \
    if constexpr (is_wide_float<T>)                                                            \
      x.v = in_pieces<N>([](auto p, auto) BL_LAMBDA { return BL_MATH(theirs)(p); }, x.v, x.v); \
    return x;                                                                                  \
  }
#define BL_FROM_PLATFORM_2(name, theirs)                                                        \
  BL_BINARY(name) {                                                                             \
    return like(x, in_pieces<N>([](auto p, auto q) BL_LAMBDA { return BL_MATH(theirs)(p, q); }, \
                                x.v, y.v));                                                     \
  }

// Mathematical libraries take vectors of up to 16 lanes.
template <int N, class Vector>
BL_INLINE Vector in_pieces(auto function, Vector x, Vector y) {
  if constexpr (N <= 16) {
    return function(x, y);
  } else {
    x.lo = in_pieces<N / 2>(function, x.lo, y.lo), x.hi = in_pieces<N / 2>(function, x.hi, y.hi);
    return x;
  }
}

// clang-format off
BL_FROM_PLATFORM_1(floor, floor) BL_FROM_PLATFORM_1(ceil, ceil) BL_FROM_PLATFORM_1(trunc, trunc)
BL_FROM_PLATFORM_1(rint, rint) BL_FROM_PLATFORM_1(sqrt, sqrt) BL_FROM_PLATFORM_1(cbrt, cbrt)
BL_FROM_PLATFORM_1(exp, exp) BL_FROM_PLATFORM_1(exp2, exp2) BL_FROM_PLATFORM_1(expm1, expm1)
BL_FROM_PLATFORM_1(log, log) BL_FROM_PLATFORM_1(log2, log2) BL_FROM_PLATFORM_1(log10, log10)
BL_FROM_PLATFORM_1(log1p, log1p) BL_FROM_PLATFORM_1(erf, erf)
BL_FROM_PLATFORM_1(sin, sin) BL_FROM_PLATFORM_1(cos, cos) BL_FROM_PLATFORM_1(tan, tan)
BL_FROM_PLATFORM_1(sinh, sinh) BL_FROM_PLATFORM_1(cosh, cosh) BL_FROM_PLATFORM_1(tanh, tanh)
BL_FROM_PLATFORM_1(arcsin, asin) BL_FROM_PLATFORM_1(arccos, acos) BL_FROM_PLATFORM_1(arctan, atan)
BL_FROM_PLATFORM_1(arcsinh, asinh) BL_FROM_PLATFORM_1(arccosh, acosh)
BL_FROM_PLATFORM_1(arctanh, atanh)
BL_FROM_PLATFORM_2(arctan2, atan2) BL_FROM_PLATFORM_2(hypot, hypot) BL_FROM_PLATFORM_2(power, pow)
BL_FROM_PLATFORM_2(fmod, fmod) BL_FROM_PLATFORM_2(copysign, copysign)
;
// clang-format on

// Arithmetic.

BL_UNARY(positive) { return x; }
BL_UNARY(conjugate) { return conjugate_if<true>(x); }
BL_UNARY(negative) {
  if constexpr (is_complex<T>) {
    return Pack<T, N>{-x.re, -x.im};
  } else if constexpr (is_wide_float<T>) {
    return like(x, -x.v);
  } else {
    return invert(x) + like(x, 1);
  }
}
BL_BINARY(add) { return x + y; }
BL_BINARY(subtract) { return x + negative(y); }
template <class X, class Y, int N>
BL_INLINE auto multiply(Pack<X, N> x, Pack<Y, N> y) {
  if constexpr (is_complex<X> && !is_complex<Y>) {
    return y * x;
  } else {
    return x * y;
  }
}
BL_UNARY(square) { return x * x; }
BL_UNARY(signbit) { return less(copysign(like(x, 1), x), like(x, 0)); }
BL_UNARY(absolute) {
  if constexpr (is_complex<T>) {
    return hypot(real(x), imag(x));
  } else if constexpr (is_wide_float<T>) {
    return copysign(x, like(x, 1));
  } else {
    return where(less(x, like(x, 0)), negative(x), x);
  }
}
BL_UNARY(sign) {
  return like(x, x.v > T(0) ? like(x, 1).v : x.v < T(0) ? like(x, -1).v : (x + like(x, 0)).v);
}

BL_BINARY(divide) {
  if constexpr (is_complex<T>) {
    // Scaled by the divisor's larger part, so that its square neither overflows nor vanishes.
    const auto scale = maximum(absolute(real(y)), absolute(imag(y))).v;
    const Pack<T, N> unit{y.re / scale, y.im / scale}, product = x * conjugate(unit);
    const auto norm = y.re * unit.re + y.im * unit.im;
    return where(equal(y, {}), Pack<T, N>{x.re / scale, x.im / scale},
                 Pack<T, N>{product.re / norm, product.im / norm});
  } else {
    return like(x, x.v / y.v);
  }
}
BL_UNARY(reciprocal) { return divide(convert<T>(like(real(x), 1)), x); }

// The quotient rounded down, and what is left, which has the divisor's sign.
BL_BINARY(divmod) {
  const auto zero = like(x, 0), one = like(x, 1);
  struct {
    Pack<T, N> quotient, rest;
  } result;
  auto& [quotient, rest] = result;
  if constexpr (is_wide_float<T>) {
    rest = fmod(x, y);
    quotient = where(equal(y, zero), divide(x, y), rint(divide(subtract(x, rest), y)));
  } else {
    // Dividing by 0, or the lowest number by -1, would trap.
    const auto minus_one = bitwise_and(less(y, zero), equal(y, negative(one)));
    const auto safe = where(bitwise_or(equal(y, zero), minus_one), one, y);
    quotient = where(minus_one, negative(x), where(equal(y, zero), zero, divide(x, safe)));
    rest = like(x, x.v % safe.v);
  }
  const auto past = bitwise_and(greater(absolute(sign(rest)), zero),
                                bitwise_xor(less(rest, zero), less(y, zero)));
  quotient = where(past, subtract(quotient, one), quotient);
  rest = where(past, rest + y, rest);
  return result;
}
BL_BINARY(floor_divide) { return divmod(x, y).quotient; }
BL_BINARY(remainder) { return divmod(x, y).rest; }

// Counts past the type's width shift everything out.
BL_UNARY(is_shift) {
  return bitwise_and(greater_equal(x, like(x, 0)), less(x, like(x, 8 * sizeof(T))));
}
BL_BINARY(left_shift) {
  return where(is_shift(y), like(x, x.v << (y.v & T(8 * sizeof(T) - 1))), like(x, 0));
}
BL_BINARY(right_shift) {
  const auto all_out = negative(convert<T>(less(x, like(x, 0))));
  return where(is_shift(y), like(x, x.v >> (y.v & T(8 * sizeof(T) - 1))), all_out);
}

// The exponent is the same in every lane, and not negative.
BL_BINARY(power_by_scalar) {
  struct Elements {
    T value[N];
  };
  const T exponent = bit_cast<Elements>(y).value[0];
  if constexpr (is_wide_float<T>) {
    if (exponent == T(0.5)) return sqrt(x);
    if (exponent > 4 || exponent != T(int(exponent))) return power(x, y);
  }
  auto result = like(x, 1);
  for (u64 bits = exponent; bits; bits /= 2, x = x * x) {
    if (bits % 2) result = result * x;
  }
  return result;
}

// Activations.

BL_UNARY(sigmoid) { return like(x, T(1) / (T(1) + exp(negative(x)).v)); }
BL_UNARY(silu) { return like(x, x.v / (T(1) + exp(negative(x)).v)); }

// The coefficients start with the constant.
template <int N>
BL_INLINE Pack<f32, N> polynomial(Pack<f32, N> x, f32 first, auto... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return like(x, first);
  } else {
    return {fused_multiply_add(polynomial(x, rest...).v, x.v, like(x, first).v)};
  }
}

// The chance that a normal variable exceeds |x|, to 2e-7, as 2 to the power of a minimax
// polynomial. That takes a third of erf's time, and has no branch.
template <int N>
BL_INLINE Pack<f32, N> normal_tail(Pack<f32, N> x) {
  const auto size = bit_cast<Pack<f32, N>>(bit_cast<Lanes<u32, N>>(x) & 0x7fffffffu);
  auto power = polynomial(size, -1, -1.15111232f, -0.45913133f, -0.0527622029f, 0.00747593073f,
                          -4.61143325e-4f, -5.30381076e-5f, 1.23112914e-5f, -6.90510603e-7f)
                   .v;
  power = power > -127.f ? power : like(x, -127).v;
  // Adding this rounds the power, and leaves a float's exponent for it in the low bits.
  constexpr f32 rounder = 0x1.8p23f + 127;
  const auto whole = power + rounder;
  const auto fraction = polynomial(like(x, power - (whole - rounder)), 1, 0.693146978f,
                                   0.240222421f, 0.0555073375f, 0.00967151305f, 0.00132647273f);
  return fraction * bit_cast<Pack<f32, N>>(bit_cast<Lanes<u32, N>>(whole) << 23);
}

BL_UNARY(gelu) {
  if constexpr (same<T, f32>) {
    const auto tail = normal_tail(x).v;
    return like(x, x.v * (x.v > T(0) ? T(1) - tail : tail));
  } else {
    return like(x, T(0.5) * x.v * (T(1) + erf(like(x, x.v * T(0.70710678118654752))).v));
  }
}
BL_UNARY(gelu_tanh) {
  return x * sigmoid(like(x, T(1.5957691216057308) * (x.v + T(0.044715) * x.v * x.v * x.v)));
}

}  // namespace batchlas::elementwise
