// SYCL, through what <sycl/sycl.hpp> wraps. Including that header would cost two seconds a kernel
// and need the system's C++ headers at run time.
#pragma once

#define BL_INLINE __attribute__((always_inline)) inline
#define BL_OUTLINE __attribute__((noinline))
#define BL_LAMBDA __attribute__((always_inline))
#define BL_MATH(name) __spirv_ocl_##name

#if BL_WAVE_SIZE > 1
#define BL_WAVE_ATTRIBUTE [[sycl::reqd_sub_group_size(BL_WAVE_SIZE)]]
#else
#define BL_WAVE_ATTRIBUTE
#endif

// Names, then values. Unless it is told, AMD's compiler leaves registers for 1,024 work-items.
#ifdef __AMDGCN__
#define BL_QUOTED(x) #x
#define BL_TEXT(x) BL_QUOTED(x)
#define BL_PROPERTIES                                       \
  "sycl-nd-range-kernel", "amdgpu-flat-work-group-size", 1, \
      BL_TEXT(BL_THREADS) "," BL_TEXT(BL_THREADS)
#else
#define BL_PROPERTIES "sycl-nd-range-kernel", 1
#endif

// The CPU's compiler widens a kernel across work-items even if it has only one. That takes most of
// its time, and can slow the kernel. It leaves alone a kernel in which a loop has two entrances.
BL_INLINE void refuse_widening() {
#if BL_THREADS == 1 && BL_CPU
  int zero = 0;
  asm volatile("" : "+r"(zero));
  if (zero & 1) goto second;
first:
  asm volatile("# first" : "+r"(zero));
second:
  asm volatile("# second" : "+r"(zero));
  if (zero) goto first;
#endif
}

#define BL_KERNEL(Kernel)                                                                      \
  extern "C" __attribute__((sycl_device, always_inline))                                       \
  [[__sycl_detail__::add_ir_attributes_function(BL_PROPERTIES)]] [[sycl::reqd_work_group_size( \
      BL_THREADS)]] BL_WAVE_ATTRIBUTE void                                                     \
  batchlas_kernel(Kernel::Arguments arguments) {                                               \
    refuse_widening();                                                                         \
    Kernel::run(arguments, batchlas::group_id());                                              \
  }

__attribute__((sycl_device)) unsigned long __spirv_BuiltInWorkgroupId(int);
__attribute__((sycl_device)) unsigned long __spirv_BuiltInLocalInvocationId(int);

#include "platform/clang.hpp"

namespace batchlas {

// SYCL's library for AMD GPUs has named these differently from one release to the next.
#ifdef __AMDGCN__
BL_INLINE i64 group_id() { return __builtin_amdgcn_workgroup_id_x(); }
BL_INLINE int local_id() { return __builtin_amdgcn_workitem_id_x(); }
#else
BL_INLINE i64 group_id() { return __spirv_BuiltInWorkgroupId(0); }
BL_INLINE int local_id() { return __spirv_BuiltInLocalInvocationId(0); }
#endif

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

struct [[__sycl_detail__::wg_scope]] Lds {
  alignas(16) char bytes[BL_LDS_BYTES ? BL_LDS_BYTES : 1];
};
// AMD's compiler refuses LDS that has an initial value.
[[clang::loader_uninitialized]] static Lds group_lds;

BL_INLINE char* lds() { return group_lds.bytes; }

}  // namespace batchlas
