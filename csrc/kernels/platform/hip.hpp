// AMD GPUs, through hipRTC or Clang. Only the compiler's builtins are used, so no ROCm header is.
#pragma once

#define BL_INLINE __attribute__((device, always_inline)) inline
#define BL_OUTLINE __attribute__((device, noinline))
#define BL_LAMBDA __attribute__((always_inline))
#define BL_MATH(name) ocml::name

#define BL_KERNEL(Kernel)                                                                      \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(BL_THREADS, BL_THREADS))) void \
  batchlas_kernel(const Kernel::Arguments arguments) {                                         \
    Kernel::run(arguments, batchlas::group_id());                                              \
  }

#include "platform/clang.hpp"

namespace batchlas {

BL_INLINE i64 group_id() { return __builtin_amdgcn_workgroup_id_x(); }
BL_INLINE int local_id() { return __builtin_amdgcn_workitem_id_x(); }

BL_INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The value that another lane of this wave holds.
BL_INLINE u32 shuffle_word(u32 word, int lane) {
  return __builtin_amdgcn_ds_bpermute(4 * lane, word);
}

template <class T>
BL_INLINE T* global_pointer(u64 address) {
  return (T*)(__attribute__((address_space(1))) T*)address;
}

BL_INLINE char* lds() {
  alignas(16) __attribute__((shared)) static char bytes[BL_LDS_BYTES ? BL_LDS_BYTES : 1];
  return bytes;
}

// ROCm's device library, which hipRTC links.
namespace ocml {

#define BL_OCML_1(name, T)                                            \
  extern "C" __attribute__((device, const)) T __ocml_##name##_##T(T); \
  BL_INLINE T name(T x) { return __ocml_##name##_##T(x); }
#define BL_OCML_2(name, T)                                               \
  extern "C" __attribute__((device, const)) T __ocml_##name##_##T(T, T); \
  BL_INLINE T name(T x, T y) { return __ocml_##name##_##T(x, y); }
#define BL_OCML(arity, name) BL_OCML_##arity(name, f32) BL_OCML_##arity(name, f64)

// clang-format off
BL_OCML(1, floor) BL_OCML(1, ceil) BL_OCML(1, trunc) BL_OCML(1, rint) BL_OCML(1, sqrt)
BL_OCML(1, cbrt) BL_OCML(1, exp) BL_OCML(1, exp2) BL_OCML(1, expm1) BL_OCML(1, log)
BL_OCML(1, log2) BL_OCML(1, log10) BL_OCML(1, log1p) BL_OCML(1, erf) BL_OCML(1, sin)
BL_OCML(1, cos) BL_OCML(1, tan) BL_OCML(1, sinh) BL_OCML(1, cosh) BL_OCML(1, tanh)
BL_OCML(1, asin) BL_OCML(1, acos) BL_OCML(1, atan) BL_OCML(1, asinh) BL_OCML(1, acosh)
BL_OCML(1, atanh) BL_OCML(2, atan2) BL_OCML(2, hypot) BL_OCML(2, pow) BL_OCML(2, fmod)
BL_OCML(2, copysign)
// clang-format on

}  // namespace ocml
}  // namespace batchlas
