// Hopper's wgmma: four waves multiply 64 by 16 of A by 16 by N of B, and go on while it runs. B is
// read from LDS, and A from LDS or registers. Each wave holds 16 rows of the sums, laid out as N /
// 8 atoms of mma.sync.
#pragma once

#include "atoms/nvidia.hpp"

namespace batchlas::gpu {

// Operands lie in boxes of 64 lines of 128 bytes. Within each 8 lines, the 16-byte chunks of line i
// are permuted by xor with i, as the copy engine's 128-byte swizzle leaves them.
inline constexpr int box_lines = 64, box_line_bytes = 128, box_bytes = box_lines * box_line_bytes;

BL_INLINE int offset_in_box(int line, int byte) {
  return line * box_line_bytes + (byte ^ line % 8 * widest_access);
}

struct MatrixDescriptor {
  u32 low;

  // Of the boxes from `first` on, whose lines follow K or else M or N.
  template <bool AlongK>
  BL_INLINE static MatrixDescriptor of(const char* first) {
    return {lds_address(first) / 16 % (1 << 14) | (AlongK ? 1 : box_bytes / 16) << 16};
  }
  BL_INLINE MatrixDescriptor further(int bytes) const { return {low + bytes / 16}; }
  BL_INLINE u64 bits() const {
    constexpr u64 swizzled = u64(1) << 62, eight_lines = 8 * box_line_bytes;
    return swizzled | eight_lines / 16 << 32 | low;
  }
};

// Of step `step` along K.
template <bool AlongK>
BL_INLINE u64 matrix_descriptor(const char* first, int step) {
  return MatrixDescriptor::of<AlongK>(first)
      .further(step * (AlongK ? 32 : 16 * box_line_bytes))
      .bits();
}

#define BL_TEN(d) \
  "%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9,"
#define BL_FIRST_30 BL_TEN() BL_TEN(1) BL_TEN(2)
#define BL_FIRST_60 BL_FIRST_30 BL_TEN(3) BL_TEN(4) BL_TEN(5)
#define BL_FIRST_90 BL_FIRST_60 BL_TEN(6) BL_TEN(7) BL_TEN(8)
#define BL_FIRST_32 BL_FIRST_30 "%30,%31"
#define BL_FIRST_64 BL_FIRST_60 "%60,%61,%62,%63"
#define BL_FIRST_96 BL_FIRST_90 "%90,%91,%92,%93,%94,%95"
#define BL_FIRST_128 \
  BL_FIRST_90 BL_TEN(9) BL_TEN(10) BL_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"
#define BL_SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define BL_SUMS_16(i) BL_SUMS_4(i), BL_SUMS_4(i + 4), BL_SUMS_4(i + 8), BL_SUMS_4(i + 12)
#define BL_SUMS_32(i) BL_SUMS_16(i), BL_SUMS_16(i + 16)
#define BL_SUMS_64(i) BL_SUMS_32(i), BL_SUMS_32(i + 32)

// Operand number `add` follows the sums, and BL_WGMMA_INPUTS follow that. `factors` and
// `transposes` name them.
#define BL_WGMMA_OF(type, n, sums, add, factors, transposes, ...)                        \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #add                             \
               ", 0;\n"                                                                  \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" sums \
               "}, " factors ", keep, 1, 1, " transposes "; }"                           \
               : __VA_ARGS__                                                             \
               : "r"(int(accumulate)), BL_WGMMA_INPUTS)
#define BL_WGMMA(...)                 \
  if constexpr (same<Input, f16>) {   \
    BL_WGMMA_OF("f16", __VA_ARGS__);  \
  } else {                            \
    BL_WGMMA_OF("bf16", __VA_ARGS__); \
  }

// Instructions are started in batches.
BL_INLINE void begin_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
BL_INLINE void end_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
BL_INLINE void await_earlier_batches() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// `sums` is any array of floats.
BL_INLINE void await_batches(auto& sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  BL_UNROLL
  for (int i = 0; i < sizeof sums / 4; ++i)
    asm volatile("" : "+f"(((f32*)sums)[i])::"memory");  // keeps reads after the wait
}

template <class Input, int N, bool AAlongK, bool BAlongK>
struct Wgmma {
  using Sums = f32[N / 2];

  BL_INLINE static constexpr Position c(int thread, int e) {
    const Position at = Mma<f16, 16, 16>::c(thread % 32, e % 4);
    return {thread / 32 * 16 + at.row, e / 4 * 8 + at.col};
  }

  // Starts the four steps of one slab, as one batch. Without `add`, it overwrites the sums.
  BL_INLINE static void start(Sums& c, const char* a, const char* b, bool add) {
    begin_batch();
    BL_UNROLL
    for (int step = 0; step < 4; ++step) {
      const u64 a_descriptor = matrix_descriptor<AAlongK>(a, step);
      const u64 b_descriptor = matrix_descriptor<BAlongK>(b, step);
      const bool accumulate = add || step > 0;
#define BL_WGMMA_INPUTS "l"(a_descriptor), "l"(b_descriptor), "n"(int(!AAlongK)), "n"(int(!BAlongK))
      if constexpr (N == 64) {
        BL_WGMMA(64, BL_FIRST_32, 32, "%33, %34", "%35, %36", BL_SUMS_32(0))
      } else if constexpr (N == 128) {
        BL_WGMMA(128, BL_FIRST_64, 64, "%65, %66", "%67, %68", BL_SUMS_64(0))
      } else if constexpr (N == 192) {
        BL_WGMMA(192, BL_FIRST_96, 96, "%97, %98", "%99, %100", BL_SUMS_64(0), BL_SUMS_32(64))
      } else {
        BL_WGMMA(256, BL_FIRST_128, 128, "%129, %130", "%131, %132", BL_SUMS_64(0), BL_SUMS_64(64))
      }
    }
    end_batch();
  }
};

// Each wave gives 16 rows of A as mma.sync takes them. B's lines follow K.
template <class Input, int N>
struct WgmmaFromRegisters {
  using A = typename Mma<Input, 16, 16>::A;

  // `operands` is any array of A, which must be complete by now.
  BL_INLINE static void begin_batch(auto& operands) {
    BL_UNROLL
    for (int i = 0; i < sizeof operands / 4; ++i) asm volatile("" : "+r"(((u32*)operands)[i]));
    gpu::begin_batch();
  }

  BL_INLINE static void start(typename Mma<Input, 16, 16>::C (&sums)[N / 8], const A& a,
                              MatrixDescriptor b, bool accumulate) {
    f32* c = (f32*)sums;
#undef BL_WGMMA_INPUTS
#define BL_WGMMA_INPUTS \
  "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "l"(b.bits())
    if constexpr (N == 8) {
      BL_WGMMA(8, "%0,%1,%2,%3", 4, "{%5,%6,%7,%8}, %9", "0", BL_SUMS_4(0))
    } else if constexpr (N == 16) {
      BL_WGMMA(16, "%0,%1,%2,%3,%4,%5,%6,%7", 8, "{%9,%10,%11,%12}, %13", "0", BL_SUMS_4(0),
               BL_SUMS_4(4))
    } else if constexpr (N == 32) {
      BL_WGMMA(32, BL_TEN() "%10,%11,%12,%13,%14,%15", 16, "{%17,%18,%19,%20}, %21", "0",
               BL_SUMS_16(0))
    } else if constexpr (N == 64) {
      BL_WGMMA(64, BL_FIRST_32, 32, "{%33,%34,%35,%36}, %37", "0", BL_SUMS_32(0))
    } else if constexpr (N == 128) {
      BL_WGMMA(128, BL_FIRST_64, 64, "{%65,%66,%67,%68}, %69", "0", BL_SUMS_64(0))
    } else {
      BL_WGMMA(256, BL_FIRST_128, 128, "{%129,%130,%131,%132}, %133", "0", BL_SUMS_64(0),
               BL_SUMS_64(64))
    }
  }
};

}  // namespace batchlas::gpu
