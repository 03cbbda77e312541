// SYCL, through what <sycl/sycl.hpp> wraps. Including that header would cost two seconds a kernel
// and need the system's C++ headers at run time.
#pragma once

#define BL_INLINE __attribute__((always_inline)) inline
#define BL_OUTLINE __attribute__((noinline))
#define BL_LAMBDA __attribute__((always_inline))

#if BL_WAVE_SIZE > 1
#define BL_WAVE_ATTRIBUTE [[sycl::reqd_sub_group_size(BL_WAVE_SIZE)]]
#else
#define BL_WAVE_ATTRIBUTE
#endif

#define BL_KERNEL(Kernel)                                                                \
  extern "C" __attribute__((sycl_device)) [[__sycl_detail__::add_ir_attributes_function( \
      "sycl-nd-range-kernel",                                                            \
      1)]] [[sycl::reqd_work_group_size(BL_THREADS)]] BL_WAVE_ATTRIBUTE void             \
  batchlas_kernel(Kernel::Arguments arguments) {                                         \
    Kernel::run(arguments);                                                              \
  }

__attribute__((sycl_device)) unsigned long __spirv_BuiltInWorkgroupId(int);
__attribute__((sycl_device)) unsigned long __spirv_BuiltInLocalInvocationId(int);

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
  return cast_lanes<f32, N>(bit_cast<Lanes<_Float16, N>>(bits));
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

BL_INLINE i64 group_id() { return __spirv_BuiltInWorkgroupId(0); }
BL_INLINE int local_id() { return __spirv_BuiltInLocalInvocationId(0); }

inline constexpr unsigned spirv_work_group = 2, spirv_sub_group = 3;

BL_INLINE void barrier() {
  constexpr unsigned acquire_release_on_lds = 0x108;
  __spirv_ControlBarrier(spirv_work_group, spirv_work_group, acquire_release_on_lds);
}

// The value that another lane of this wave holds.
BL_INLINE u32 shuffle_word(u32 word, int lane) {
  return __spirv_GroupNonUniformShuffle(spirv_sub_group, word, unsigned(lane));
}

template <class T>
BL_INLINE T* global_pointer(u64 address) {
  return (T*)(__attribute__((opencl_global)) T*)address;
}

// To 16-byte aligned global memory.
BL_INLINE void store_four_words(u32* to, const u32* words) {
  __builtin_memcpy(__builtin_assume_aligned(to, 16), words, 16);
}

struct [[__sycl_detail__::wg_scope]] Lds {
  alignas(16) char bytes[BL_LDS_BYTES ? BL_LDS_BYTES : 1];
};
static Lds group_lds;

BL_INLINE char* lds() { return group_lds.bytes; }

// SYCL has no per-item asynchronous copy: the copy is done when this returns.
template <int Bytes>
BL_INLINE void copy_async(void* to_lds, const void* from, int valid_bytes) {
  if (valid_bytes == Bytes) {
    __builtin_memcpy(__builtin_assume_aligned(to_lds, Bytes), __builtin_assume_aligned(from, Bytes),
                     Bytes);
    return;
  }
  BL_ROLLED
  for (int i = 0; i < Bytes; ++i) ((u8*)to_lds)[i] = i < valid_bytes ? ((const u8*)from)[i] : 0;
}
BL_INLINE void commit_copies() {}
template <int StillPending>
BL_INLINE void await_copies() {}

}  // namespace batchlas
