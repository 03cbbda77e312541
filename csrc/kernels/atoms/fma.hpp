// The plain multiply-add, on one value or on a vector.
#pragma once

#include "numeric.hpp"

namespace batchlas {

template <class T, int N>
BL_INLINE void multiply_add(Pack<T, N>& c, Pack<T, N> a, Pack<T, N> b) {
  if constexpr (is_complex<T>) {
    c.re = fused_multiply_add(a.re, b.re, c.re);
    c.im = fused_multiply_add(a.re, b.im, c.im);
    c.re = fused_multiply_add(-a.im, b.im, c.re);
    c.im = fused_multiply_add(a.im, b.re, c.im);
  } else if constexpr (is_wide_float<T>) {
    c.v = fused_multiply_add(a.v, b.v, c.v);
  } else {
    c = c + a * b;
  }
}

}  // namespace batchlas
