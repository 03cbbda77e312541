// A few neighbouring elements that move as one: in one load, one store, or one atom's operand.
#pragma once

#include "numeric.hpp"

namespace batchlas::gpu {

inline constexpr int widest_access = 16;

// Narrow elements share 32-bit words, lowest first, as matrix instructions take them.
template <class T, int N>
struct Run {
  using Element = T;
  static constexpr int bits = bits_of<T>, bytes = N * bits / 8;
  static constexpr int per_word = bits < 32 && bytes % 4 == 0 ? 32 / bits : 1;
  static constexpr int word_count = N / per_word;
  Choose<(per_word > 1), u32, Scalar<T>> words[word_count];

  BL_INLINE Scalar<T> get(int i) const {
    if constexpr (per_word > 1) {
      return {Lane<T>(words[i / per_word] >> (i % per_word * bits))};
    } else {
      return words[i];
    }
  }

  // Elements must be set in order.
  BL_INLINE void set(int i, Scalar<T> x) {
    if constexpr (per_word > 1) {
      const u32 field = Bits<sizeof x>(x.v);
      u32& word = words[i / per_word];
      word = i % per_word ? word | field << (i % per_word * bits) : field;
    } else {
      words[i] = x;
    }
  }
};

template <int Bytes, int Alignment>
struct alignas(Alignment) __attribute__((may_alias)) Chunk {
  Bits<Alignment> words[Bytes / least(Alignment, 8)];
};

// Alignment is what is known of the address, in bytes.
template <int N, int Alignment, class T>
BL_INLINE Run<T, N> load_run(const Scalar<T>* from) {
  using Result = Run<T, N>;
  return bit_cast<Result>(
      *(const Chunk<Result::bytes, power_of_two_in(Result::bytes, Alignment)>*)from);
}

template <int Alignment, class T, int N>
BL_INLINE void store_run(Scalar<T>* to, Run<T, N> run) {
  using Bits = Chunk<sizeof run, power_of_two_in(sizeof run, Alignment)>;
  *(Bits*)to = bit_cast<Bits>(run);
}

// The same, for an address in global memory.
template <int Alignment, class T, int N>
BL_INLINE void store_run_globally(Scalar<T>* to, Run<T, N> run) {
  if constexpr (power_of_two_in(sizeof run, Alignment) == widest_access) {
    const auto bits = bit_cast<Chunk<sizeof run, 4>>(run);
    BL_UNROLL
    for (int i = 0; i < sizeof run / 4; i += 4) store_four_words((u32*)to + i, bits.words + i);
  } else {
    store_run<Alignment>(to, run);
  }
}

// Reads the first `valid` of N elements; the rest are zero.
template <int N, int Alignment, class T>
BL_INLINE Run<T, N> load_run(const Scalar<T>* from, int valid) {
  if (valid >= N) return load_run<N, Alignment>(from);
  Run<T, N> run;
  BL_UNROLL
  for (int i = 0; i < N; ++i) run.set(i, i < valid ? from[i] : Scalar<T>{});
  return run;
}

template <class Value>
BL_INLINE Value shuffle(Value value, int lane) {
  auto bits = bit_cast<Chunk<sizeof value, 4>>(value);
  BL_UNROLL
  for (u32& word : bits.words) word = shuffle_word(word, lane);
  return bit_cast<Value>(bits);
}

}  // namespace batchlas::gpu
