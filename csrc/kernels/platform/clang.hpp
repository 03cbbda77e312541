// What the platforms that Clang compiles have in common: vectors, 16-bit floats, plain copies.
#pragma once

namespace batchlas {

template <class T, int N>
struct LanesOf {
  using Type __attribute__((ext_vector_type(N))) = T;
};
template <class T>
struct LanesOf<T, 1> {
  using Type = T;
};
// N values that one instruction works on.
template <class T, int N>
using Lanes = typename LanesOf<T, N>::Type;

template <class To, int N, class From>
BL_INLINE Lanes<To, N> cast_lanes(From x) {
  if constexpr (N == 1) {
    return To(x);
  } else {
    return __builtin_convertvector(x, Lanes<To, N>);
  }
}

template <class To, class From>
BL_INLINE To bit_cast(From x) {
  return __builtin_bit_cast(To, x);
}

template <class T>
BL_INLINE T fused_multiply_add(T x, T y, T z) {
  return __builtin_elementwise_fma(x, y, z);
}

template <int N>
BL_INLINE Lanes<f32, N> from_f16(Lanes<u16, N> bits) {
  auto values = cast_lanes<f32, N>(bit_cast<Lanes<_Float16, N>>(bits));
#if BL_CPU
  // LLVM may interleave two vectors before it widens them instead of after, and beyond four lanes
  // it then takes the wrong ones. So it must not see where these came from.
  if constexpr (N > 4 && 4 * N <= BL_VECTOR_BYTES) {
    asm("" : "+vr"(values));
  } else if constexpr (N > 4) {
    values.lo = from_f16<N / 2>(bits.lo), values.hi = from_f16<N / 2>(bits.hi);
  }
#endif
  return values;
}

template <int N>
BL_INLINE Lanes<u16, N> to_f16(Lanes<f32, N> x) {
  return bit_cast<Lanes<u16, N>>(cast_lanes<_Float16, N>(x));
}

// Rounds to nearest even. A NaN is made quiet instead, since rounding could carry it to zero.
template <int N>
BL_INLINE Lanes<u16, N> to_bf16(Lanes<f32, N> x) {
  const auto bits = bit_cast<Lanes<u32, N>>(x);
  const auto rounded = x == x ? bits + 0x7fffu + ((bits >> 16) & 1u) : bits | 0x400000u;
  return cast_lanes<u16, N>(rounded >> 16);
}

// Two 16-bit floats to a word. The differences must be exact.
template <bool BFloat>
BL_INLINE u32 subtract_pairs(u32 x, u32 y) {
  if constexpr (BFloat) {
    const auto high = [](u32 word) BL_LAMBDA { return bit_cast<f32>(word & 0xffff0000); };
    return bit_cast<u32>(high(x) - high(y)) | bit_cast<u32>(high(x << 16) - high(y << 16)) >> 16;
  } else {
    return bit_cast<u32>(bit_cast<Lanes<_Float16, 2>>(x) - bit_cast<Lanes<_Float16, 2>>(y));
  }
}

template <class T>
BL_INLINE const T* opaque_global(const T* pointer) {
  return pointer;
}
BL_INLINE u32 copied_if(bool keep, u32 word) { return keep ? word : 0; }
BL_INLINE u32 and_xor(u32 x, u32 mask, u32 bits) { return (x & mask) ^ bits; }

// One of the four pairs of bytes in two words, as the low bytes of a word's halves.
BL_INLINE u32 spread_bytes(u32 low, u32 high, int pair) {
  const u16 bytes = (pair < 2 ? low : high) >> pair % 2 * 16;
  return bit_cast<u32>(cast_lanes<u16, 2>(bit_cast<Lanes<u8, 2>>(bytes)));
}

// From 16-byte aligned global memory that is read only once.
BL_INLINE void stream_four_words(u32* words, const u32* from) {
  __builtin_memcpy(words, __builtin_assume_aligned(from, 16), 16);
}

BL_INLINE void load_four_words_if(bool wanted, u32* words, const u32* from) {
  __builtin_memset(words, 0, 16);
  if (wanted) stream_four_words(words, from);
}

// To 16-byte aligned global memory.
BL_INLINE void store_four_words(u32* to, const u32* words) {
  __builtin_memcpy(__builtin_assume_aligned(to, 16), words, 16);
}

// There is no asynchronous copy: the copy is done when this returns.
template <int Bytes, bool Reused = false>
BL_INLINE void copy_async(void* to_lds, const void* from, int valid_bytes) {
  if (valid_bytes == Bytes) {
    __builtin_memcpy(__builtin_assume_aligned(to_lds, Bytes), __builtin_assume_aligned(from, Bytes),
                     Bytes);
    return;
  }
  BL_ROLLED
  for (int i = 0; i < Bytes; ++i) ((u8*)to_lds)[i] = i < valid_bytes ? ((const u8*)from)[i] : 0;
}
template <int Bytes, bool Reused = false>
BL_INLINE void copy_async_if(bool wanted, void* to_lds, const void* from, bool valid) {
  if (wanted && valid) copy_async<Bytes>(to_lds, from, Bytes);
  if (wanted && !valid) __builtin_memset(__builtin_assume_aligned(to_lds, Bytes), 0, Bytes);
}
BL_INLINE void fetch_into_l2(u64, u32) {}
BL_INLINE void commit_copies() {}
template <int StillPending>
BL_INLINE void await_copies() {}

// Kernels do not overlap.
BL_INLINE void await_previous_kernel() {}
BL_INLINE void admit_next_kernel() {}
BL_INLINE void publish_to_next_kernels() {}

// There are no clusters, so these are never called.
BL_INLINE void lds_cluster_barrier();
BL_INLINE void relaxed_cluster_barrier();
BL_INLINE const char* lds_of(int member);

}  // namespace batchlas
