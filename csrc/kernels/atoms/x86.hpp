// The CPU's multiply-adds. Each lane holds one Word: `depth` Elements that follow each other in K.
#pragma once

#include "atoms/fma.hpp"
#include "cpu/vector.hpp"

namespace batchlas::x86 {

template <class Sum>
struct Fma {
  using Element = Widened<Sum>;
  using Word = Element;
  using Accumulator = Element;
  static constexpr int depth = 1;

  template <int N>
  BL_INLINE static void run(Pack<Accumulator, N>& c, Pack<Word, N> a, Pack<Word, N> b) {
    multiply_add(c, a, b);
  }
};

// vpmaddwd, which the compiler recognises in this form.
template <class Sum>
struct Int16Pairs {
  using Element = i16;
  using Word = u32;
  using Accumulator = u32;
  static constexpr int depth = 2;

  template <int N>
  BL_INLINE static void run(Pack<u32, N>& c, Pack<u32, N> a, Pack<u32, N> b) {
    // Hides that `a` is a broadcast, which would be widened before the pattern is matched.
    if constexpr (N >= 4 && N * 4 <= BL_VECTOR_BYTES) asm("" : "+vr"(a.v));
    const auto widen = [](Lanes<u32, N> x) BL_LAMBDA {
      return cast_lanes<i32, 2 * N>(bit_cast<Lanes<i16, 2 * N>>(x));
    };
    const auto products = bit_cast<Lanes<u32, 2 * N>>(widen(a.v) * widen(b.v));
    c.v += products.even + products.odd;
  }
};

// Four booleans to a word. The sum is non-zero where any product is.
template <class Sum>
struct BoolQuads {
  using Element = u8;
  using Word = u32;
  using Accumulator = u32;
  static constexpr int depth = 4;

  template <int N>
  BL_INLINE static void run(Pack<u32, N>& c, Pack<u32, N> a, Pack<u32, N> b) {
    c.v |= a.v & b.v;
  }
};

// vdpbf16ps, which flushes subnormals. Other CPUs do the same two steps in the same order.
template <class Sum>
struct BFloatPairs {
  using Element = bf16;
  using Word = u32;
  using Accumulator = f32;
  static constexpr int depth = 2;

  template <int N>
  BL_INLINE static void run(Pack<f32, N>& c, Pack<u32, N> a, Pack<u32, N> b) {
    if constexpr (BL_AVX512_BF16 && N >= 4 && N * 4 <= BL_VECTOR_BYTES) {
      // The front end knows no x86 register classes, and takes an output only with an "r".
      asm("vdpbf16ps %2, %1, %0" : "+vr"(c.v) : "v"(a.v), "v"(b.v));
    } else {
      using Floats = Lanes<f32, N>;
      c.v = fused_multiply_add(bit_cast<Floats>(a.v & 0xffff0000u),
                               bit_cast<Floats>(b.v & 0xffff0000u), c.v);
      c.v = fused_multiply_add(bit_cast<Floats>(a.v << 16), bit_cast<Floats>(b.v << 16), c.v);
    }
  }
};

}  // namespace batchlas::x86
