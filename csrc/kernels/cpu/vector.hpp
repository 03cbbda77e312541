// Moving vectors between memory and registers. No access touches a byte outside its elements.
#pragma once

#include "numeric.hpp"

namespace batchlas {

inline constexpr int cache_line = 64, page = 4096;

// Unlike Lanes, a vector even where N is 1.
template <class T, int N>
using Vector __attribute__((ext_vector_type(N))) = T;

template <class T, int N>
struct __attribute__((packed, may_alias)) Unaligned {
  Vector<T, N> v;
};

template <class, int... I>
struct Indices {};

// Lane i of the result is lane Pick::from(i) of x followed by y.
template <int Count, class Pick, class V>
BL_INLINE auto permute(V x, V y) {
  return [&]<int... I>(Indices<int, I...>) BL_LAMBDA {
    return __builtin_shufflevector(x, y, Pick::from(I)...);
  }(__make_integer_seq<Indices, int, Count>{});
}

template <int First, int Step>
struct Every {
  static constexpr int from(int i) { return First + Step * i; }
};

// Alternates between two vectors of N lanes, from lane First of each run of Run lanes.
template <int N, int Run, int First>
struct Zip {
  static constexpr int from(int i) { return i / Run * Run + First + i % Run / 2 + i % 2 * N; }
};

// N values as they lie in memory.
template <class T, int N>
using Stored = Vector<Lane<T>, N * Format<T>::parts>;

template <class T, int N>
BL_INLINE Pack<T, N> from_stored(Stored<T, N> x) {
  if constexpr (is_complex<T>) {
    return {x.even, x.odd};
  } else {
    return bit_cast<Pack<T, N>>(x);
  }
}

template <class T, int N>
BL_INLINE Stored<T, N> to_stored(Pack<T, N> x) {
  if constexpr (is_complex<T>) {
    using Part = Vector<Lane<T>, N>;
    return permute<2 * N, Zip<N, 2 * N, 0>>(bit_cast<Part>(x.re), bit_cast<Part>(x.im));
  } else {
    return bit_cast<Stored<T, N>>(x);
  }
}

template <int N, int Count, class T>
BL_INLINE Vector<T, N> load_lanes(const T* p) {
  if constexpr (Count >= N) {
    return ((const Unaligned<T, N>*)p)->v;
  } else if constexpr (Count <= 0) {
    return T(0);
  } else {
    return permute<N, Every<0, 1>>(load_lanes<N / 2, Count>(p),
                                   load_lanes<N / 2, Count - N / 2>(p + N / 2));
  }
}

// Reads Count neighbouring values; the remaining lanes are zero.
template <int N, int Count = N, class T>
BL_INLINE Pack<T, N> load(const Scalar<T>* p) {
  constexpr int parts = Format<T>::parts;
  return from_stored<T, N>(load_lanes<N * parts, Count * parts>((const Lane<T>*)p));
}

// Part by part, so that each can be broadcast straight from memory.
template <class T>
BL_INLINE Scalar<T> load_scalar(const Scalar<T>* p) {
  if constexpr (is_complex<T>) {
    return {((const Lane<T>*)p)[0], ((const Lane<T>*)p)[1]};
  } else {
    return load<1>(p);
  }
}

// Reads N / Run runs of Run neighbouring values, `stride` apart.
template <int N, int Run, class T>
BL_INLINE Stored<T, N> load_runs(const Scalar<T>* p, i64 stride) {
  constexpr int lanes = N * Format<T>::parts;
  if constexpr (N == Run) {
    return load_lanes<lanes, lanes>((const Lane<T>*)p);
  } else {
    return permute<lanes, Every<0, 1>>(load_runs<N / 2, Run>(p, stride),
                                       load_runs<N / 2, Run>(p + N / 2 / Run * stride, stride));
  }
}

// Reads `count` values that lie `stride` apart; the remaining lanes repeat the last.
template <int N, class T>
BL_INLINE Pack<T, N> gather(const Scalar<T>* p, i64 stride, int count) {
  constexpr int parts = Format<T>::parts;
  Stored<T, N> x;
  BL_UNROLL
  for (int i = 0; i < N * parts; ++i) {
    x[i] = ((const Lane<T>*)(p + least(i / parts, count - 1) * stride))[i % parts];
  }
  return from_stored<T, N>(x);
}

template <class T, int N>
BL_INLINE void store(Scalar<T>* p, Pack<T, N> x) {
  ((Unaligned<Lane<T>, N * Format<T>::parts>*)p)->v = to_stored(x);
}

// Whether N values of type T can be moved under a mask, which AVX does only by 32-bit words.
template <class T, int N>
inline constexpr bool maskable =
    N * sizeof(Scalar<T>) >= 16 && N * sizeof(Scalar<T>) <= BL_VECTOR_BYTES &&
    (BL_VECTOR_BYTES == 64 || (BL_VECTOR_BYTES == 32 && sizeof(Scalar<T>) >= 4));

template <int Words>
BL_INLINE auto mask_of_bytes(int bytes) {
  if constexpr (BL_VECTOR_BYTES == 64) {
    return ~u64(0) >> (64 - bytes);
  } else {
    Vector<i32, Words> starts;
    BL_UNROLL
    for (int i = 0; i < Words; ++i) starts[i] = 4 * i;
    return starts < bytes;
  }
}

// Reads the first `count` of N values, at least one. The remaining lanes mean nothing.
// "^Yk" is LLVM's name for k1 to k7. A plain "k" may give k0, and the instruction is then dropped.
template <int N, class T>
BL_INLINE Pack<T, N> load_first(const Scalar<T>* p, int count) {
  if constexpr (maskable<T, N>) {
    constexpr int words = N * sizeof *p / 4;
    const auto mask = mask_of_bytes<words>(count * sizeof *p);
    Vector<u32, words> x;
    if constexpr (BL_VECTOR_BYTES == 64) {
      asm volatile("vmovdqu8 (%1), %0 %{%2%} %{z%}" : "=vr"(x) : "r"(p), "^Yk"(mask) : "memory");
    } else {
      asm volatile("vmaskmovps (%1), %2, %0" : "=vr"(x) : "r"(p), "v"(mask) : "memory");
    }
    return from_stored<T, N>(bit_cast<Stored<T, N>>(x));
  } else {
    return gather<N>(p, 1, count);
  }
}

template <int N, class T>
  requires(N > 1)
BL_INLINE Pack<T, N> load_strided(Int<N>, const Scalar<T>* p, i64 stride, int count) {
  if (stride == 1) return count == N ? load<N>(p) : load_first<N>(p, count);
  if (stride == 0) return broadcast<N>(*p);
  return gather<N>(p, stride, count);
}

template <class T, int N>
BL_INLINE void store_first(Scalar<T>* p, Pack<T, N> values, int count) {
  if constexpr (maskable<T, N>) {
    constexpr int words = N * sizeof *p / 4;
    const auto mask = mask_of_bytes<words>(count * sizeof *p);
    const auto x = bit_cast<Vector<u32, words>>(to_stored(values));
    if constexpr (BL_VECTOR_BYTES == 64) {
      asm volatile("vmovdqu8 %0, (%1) %{%2%}" ::"v"(x), "r"(p), "^Yk"(mask) : "memory");
    } else {
      asm volatile("vmaskmovps %0, %2, (%1)" ::"v"(x), "r"(p), "v"(mask) : "memory");
    }
  } else {
    Scalar<T> all[N];
    store(all, values);
    // In powers of two: the compiler would narrow a conversion to a known count, but SYCL's CPU
    // device converts by library calls, which exist for few widths.
    int at = 0;
    BL_UNROLL
    for (int piece = N; piece > 0; piece /= 2) {
      if (count & piece) __builtin_memcpy(p + at, all + at, piece * sizeof *p), at += piece;
    }
  }
}

// Writes past the caches, to an address aligned to the vector. End with `finish_streaming`.
template <class T, int N>
BL_INLINE void store_streaming(Scalar<T>* p, Pack<T, N> x) {
  __builtin_nontemporal_store(to_stored(x), (Stored<T, N>*)p);
}

BL_INLINE void finish_streaming() { asm volatile("sfence" ::: "memory"); }

// Hides where a pointer came from. The compiler then steps it, and does not recompute it.
template <class T>
BL_INLINE T* opaque(T* pointer) {
  u64 address = u64(pointer);
  asm("" : "+r"(address));
  return (T*)address;
}

BL_INLINE void prefetch(u64 address) { asm volatile("prefetcht0 (%0)" ::"r"(address)); }

template <int Bytes>
BL_INLINE void prefetch_bytes(const void* first) {
  BL_UNROLL
  for (int byte = 0; byte < Bytes; byte += cache_line) prefetch(u64(first) + byte);
  prefetch(u64(first) + Bytes - 1);
}

// Transposes each square of Side by Side lanes that lies across the Side vectors.
template <int Side, class T, int N>
BL_INLINE void transpose_squares(Pack<T, N> (&rows)[Side]) {
  const auto zip = []<int First>(Int<First>, Pack<T, N> x, Pack<T, N> y) BL_LAMBDA {
    using Pick = Zip<N, Side, First>;
    if constexpr (is_complex<T>) {
      return Pack<T, N>{permute<N, Pick>(x.re, y.re), permute<N, Pick>(x.im, y.im)};
    } else {
      return Pack<T, N>{permute<N, Pick>(x.v, y.v)};
    }
  };
  BL_UNROLL
  for (int round = 1; round < Side; round *= 2) {
    Pack<T, N> zipped[Side];
    BL_UNROLL
    for (int i = 0; i < Side / 2; ++i) {
      zipped[2 * i] = zip(Int<0>{}, rows[i], rows[i + Side / 2]);
      zipped[2 * i + 1] = zip(Int<Side / 2>{}, rows[i], rows[i + Side / 2]);
    }
    BL_UNROLL
    for (int i = 0; i < Side; ++i) rows[i] = zipped[i];
  }
}

// The lanes of x and y in turn.
template <class T, int N>
BL_INLINE auto zipped(Pack<T, N> x, Pack<T, N> y) {
  using Whole = Vector<Lane<T>, N>;
  return permute<2 * N, Zip<N, 2 * N, 0>>(bit_cast<Whole>(x), bit_cast<Whole>(y));
}

// The vectors end to end.
template <int Count, class T, int N>
BL_INLINE auto joined(const Pack<T, N> (&vectors)[Count]) {
  Vector<Lane<T>, Count * N> all;
  BL_UNROLL
  for (int i = 0; i < Count * N; ++i) all[i] = vectors[i / N].v[i % N];
  return all;
}

// Zeroes all but the first or the last `count` lanes.
template <class T, int N>
BL_INLINE Pack<T, N> keep_lanes(Pack<T, N> x, int count, bool from_end) {
  using Index = Choose<sizeof(Lane<T>) == 8, i64, i32>;
  Lanes<Index, N> lane = 0;
  if constexpr (N > 1) {
    BL_UNROLL
    for (int i = 0; i < N; ++i) lane[i] = from_end ? N - 1 - i : i;
  }
  const auto kept = lane < Index(count);
  const Lanes<Lane<T>, N> zero = 0;
  if constexpr (is_complex<T>) {
    return {kept ? x.re : zero, kept ? x.im : zero};
  } else {
    return {kept ? x.v : zero};
  }
}

template <class T, int N>
BL_INLINE Scalar<T> add_lanes(Pack<T, N> x) {
  if constexpr (N == 1) {
    return x;
  } else if constexpr (is_complex<T>) {
    return add_lanes(Pack<T, N / 2>{x.re.lo, x.im.lo} + Pack<T, N / 2>{x.re.hi, x.im.hi});
  } else {
    return add_lanes(Pack<T, N / 2>{x.v.lo} + Pack<T, N / 2>{x.v.hi});
  }
}

}  // namespace batchlas
