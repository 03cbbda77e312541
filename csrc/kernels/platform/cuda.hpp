// NVIDIA GPUs, through NVRTC.
#pragma once

#define BL_INLINE __device__ __forceinline__
#define BL_OUTLINE __device__ __noinline__
#define BL_LAMBDA
#define BL_MATH(name) ::name

#define BL_KERNEL(Kernel)                                                      \
  extern "C" __global__ void __launch_bounds__(BL_THREADS, BL_RESIDENT_GROUPS) \
      batchlas_kernel(const __grid_constant__ Kernel::Arguments arguments) {   \
    batchlas::run_in_order<Kernel>(arguments);                                 \
  }

namespace batchlas {

// A thread works on one value at a time.
template <class T, int N>
using Lanes = T;

template <class To, int N, class From>
BL_INLINE To cast_lanes(From x) {
  return To(x);
}

template <class To, class From>
BL_INLINE To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From));
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

BL_INLINE f32 fused_multiply_add(f32 x, f32 y, f32 z) { return __fmaf_rn(x, y, z); }
BL_INLINE f64 fused_multiply_add(f64 x, f64 y, f64 z) { return __fma_rn(x, y, z); }

template <int N>
BL_INLINE f32 from_f16(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

template <int N>
BL_INLINE u16 to_f16(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

template <int N>
BL_INLINE u16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 bits = bit_cast<u32>(x);
  return x == x ? (bits + 0x7fff + ((bits >> 16) & 1)) >> 16 : 0x7fff;
#endif
}

// Two 16-bit floats to a word. The differences must be exact.
template <bool BFloat>
BL_INLINE u32 subtract_pairs(u32 x, u32 y) {
  if constexpr (!BFloat) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    constexpr u32 minus_ones = 0xbf80bf80;
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(x) : "r"(y), "r"(minus_ones));
  } else {
    const auto high = [](u32 word) { return bit_cast<f32>(word & 0xffff0000); };
    x = bit_cast<u32>(high(x) - high(y)) | bit_cast<u32>(high(x << 16) - high(y << 16)) >> 16;
  }
  return x;
}

// The word or zero, copied here and now: compilers would otherwise move the copy, or repeat it.
BL_INLINE u32 copied_if(bool keep, u32 word) {
  asm volatile("mul.lo.u32 %0, %1, %2;" : "=r"(word) : "r"(word), "r"(keep ? gridDim.z : 0));
  return word;
}

// (x & mask) ^ bits. With two constants, the compiler would take two instructions.
BL_INLINE u32 and_xor(u32 x, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

// One of the four pairs of bytes in two words, as the low bytes of a word's halves.
BL_INLINE u32 spread_bytes(u32 low, u32 high, int pair) {
  return __byte_perm(low, high, 0x1100 + 0x2222 * pair);
}

BL_INLINE i64 group_id() { return blockIdx.x; }
BL_INLINE int local_id() {
  __builtin_assume(threadIdx.x < BL_THREADS);
  return threadIdx.x;
}
BL_INLINE void barrier() { __syncthreads(); }

// The value that another lane of this wave holds.
BL_INLINE u32 shuffle_word(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }

template <class T>
BL_INLINE T* global_pointer(u64 address) {
  // NVRTC 13.0 never finishes compiling __cvta_global_to_generic here, and fails on some T*.
  void* pointer = (void*)address;
  __builtin_assume(__isGlobal(pointer));
  return (T*)pointer;
}

// The same address, of which the compiler forgets how it came about.
template <class T>
BL_INLINE const T* opaque_global(const T* global) {
  u64 address = u64(global);
  asm("" : "+l"(address));
  return global_pointer<T>(address);
}

// To 16-byte aligned global memory. Left to itself, the compiler often splits such a store.
BL_INLINE void store_four_words(u32* to, const u32* words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// From 16-byte aligned global memory. Unless `wanted`, the words are left undefined, at no cost.
BL_INLINE void load_four_words_if(bool wanted, u32* words, const u32* from) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0;\n@p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
      : "l"(__cvta_generic_to_global(from)), "r"(int(wanted)));
}

// From 16-byte aligned global memory that is read only once. The load stays where it is written,
// well before its use. With ".nc" it could even move above the wait for the previous kernel.
BL_INLINE void stream_four_words(u32* words, const u32* from) {
  asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(__cvta_generic_to_global(from)));
}

BL_INLINE char* lds() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

BL_INLINE u32 lds_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts to copy `valid_bytes` and to zero the rest of the Bytes (4, 8 or 16, so aligned).
// Copies of 16 bytes bypass L1, unless later groups on this unit will read the same memory.
template <int Bytes, bool Reused = false>
BL_INLINE void copy_async(void* to_lds, const void* from, int valid_bytes) {
#if __CUDA_ARCH__ >= 800
  const u64 source = __cvta_generic_to_global(from);
  if constexpr (Bytes == 16 && !Reused) {
    asm volatile(
        "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(lds_address(to_lds)),
        "l"(source), "r"(valid_bytes)
        : "memory");
  } else {
    asm volatile(
        "cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(lds_address(to_lds)),
        "l"(source), "n"(Bytes), "r"(valid_bytes)
        : "memory");
  }
#else
  struct alignas(Bytes) Chunk {
    u32 words[Bytes / 4];
  };
  if (valid_bytes == Bytes) {
    *(Chunk*)to_lds = *(const Chunk*)from;
    return;
  }
  BL_ROLLED
  for (int i = 0; i < Bytes; ++i) ((u8*)to_lds)[i] = i < valid_bytes ? ((const u8*)from)[i] : 0;
#endif
}

// If `wanted`, starts to copy all the Bytes or, unless they are `valid`, to zero them. The masks
// are the instruction's own: as branches, each would repeat the work on the addresses.
template <int Bytes, bool Reused = false>
BL_INLINE void copy_async_if(bool wanted, void* to_lds, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
#define BL_COPY_IF(level)                                                                \
  asm volatile(                                                                          \
      "{ .reg .pred p, zero; setp.ne.b32 p, %3, 0; setp.eq.b32 zero, %4, 0;\n"           \
      "@p cp.async." level                                                               \
      ".shared.global.L2::128B [%0], [%1], %2, zero; }" ::"r"(lds_address(to_lds)),      \
      "l"(__cvta_generic_to_global(from)), "n"(Bytes), "r"(int(wanted)), "r"(int(valid)) \
      : "memory")
  if constexpr (Bytes == 16 && !Reused) {
    BL_COPY_IF("cg");
  } else {
    BL_COPY_IF("ca");
  }
#else
  if (wanted) copy_async<Bytes>(to_lds, from, valid * Bytes);
#endif
}

// Asks for global memory to be brought into L2. Both numbers are multiples of 16.
BL_INLINE void fetch_into_l2(u64 address, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// Closes one set of this thread's copies.
BL_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's sets of copies but the newest few.
template <int StillPending>
BL_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(StillPending) : "memory");
#endif
}

// From Hopper on, a kernel may start before the previous one has ended. Until this returns, it
// may write no global memory, and read only what was published.
BL_INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class Kernel>
inline constexpr bool waits_for_itself = requires { requires Kernel::starts_early; };

template <class Kernel>
BL_INLINE void run_in_order(const typename Kernel::Arguments& arguments) {
  if constexpr (!waits_for_itself<Kernel>) await_previous_kernel();
  Kernel::run(arguments, group_id());
}

// The next kernel may start once every group has said so, or has ended.
BL_INLINE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Lets later kernels read what this group has written, even before they wait.
BL_INLINE void publish_to_next_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.global;\nfence.acq_rel.gpu;" ::: "memory");
  barrier();
  admit_next_kernel();
#endif
}

// The groups of a cluster run at the same time, and can read each other's LDS.
BL_INLINE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// The same, but it shows only what each group has written to its own LDS, and so takes no trip
// to global memory.
BL_INLINE void lds_cluster_barrier() {
#if __CUDACC_VER_MAJOR__ >= 13
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;\n"
      "barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::
          : "memory");
#else
  cluster_barrier();
#endif
}

// The same without waiting for stores to land, for when the others only need to be done reading.
BL_INLINE void relaxed_cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

BL_INLINE const char* lds_of(int member) {
  const char* theirs;
  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(lds()), "r"(member));
  return theirs;
}

}  // namespace batchlas
