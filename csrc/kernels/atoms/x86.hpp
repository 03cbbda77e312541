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

// Lane i of the result is the entry of `table` that the low bits of lane i of `indices` name.
template <class T, int N>
BL_INLINE Lanes<T, N> look_up(Lanes<T, N> table, Lanes<u32, 16> indices) {
  if constexpr (N == 32) {
    asm("vpermw %2, %1, %0" : "=vr"(table) : "v"(indices), "v"(table));
  } else {
    asm("vpermps %2, %1, %0" : "=vr"(table) : "v"(indices), "v"(table));
  }
  return table;
}

// An atom's operand from words of narrower values: field `part` of each word, or for a Word of two
// elements, of each half word.
template <class Atom, class From, int N>
BL_INLINE Pack<typename Atom::Word, N> operand_from(Pack<u32, N> words, int part) {
  using Element = typename Atom::Element;
  using Result = Pack<typename Atom::Word, N>;
  constexpr int bits = bits_of<From>, count = N * Atom::depth, width = 32 / Atom::depth;
  using Fields = Lanes<Choose<width == 32, i32, i16>, count>;
  const auto integers = [&]<class V>(V x, int size, int field) BL_LAMBDA {
    return (x << V(size - bits * (field + 1))) >> V(size - bits);
  };
  if constexpr (same<From, Element>) {
    return bit_cast<Result>(words);
  } else if constexpr (same<From, bf16>) {
    return bit_cast<Result>(part ? words.v & 0xffff0000u : words.v << 16);
  } else if constexpr (same<From, f16>) {
    return convert<f32>(Pack<f16, N>{cast_lanes<u16, N>(words.v >> 16 * part)});
  } else if constexpr (same<Element, i16> || same<Element, i32>) {
    return bit_cast<Result>(integers(bit_cast<Fields>(words), width, part));
  } else if constexpr (bits == 4 && N == 16 && BL_VECTOR_BYTES == 64) {
    Pack<i4, count> every;
    BL_UNROLL
    for (int i = 0; i < count; ++i) every.v[i] = i % 16;
    return bit_cast<Result>(
        look_up<Lane<Element>, count>(convert<Element>(every).v, words.v >> 4 * part));
  } else {
    // Small integers are exact in the high half of a float.
    const auto floats = [&](int field) BL_LAMBDA {
      return bit_cast<Lanes<u32, N>>(
          cast_lanes<f32, N>(integers(bit_cast<Lanes<i32, N>>(words), 32, field)));
    };
    if constexpr (Atom::depth == 1) return bit_cast<Result>(floats(part));
    return bit_cast<Result>(floats(part) >> 16 | floats(part + 16 / bits));
  }
}

}  // namespace batchlas::x86
