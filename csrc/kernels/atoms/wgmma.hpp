// Hopper's wgmma: four waves multiply 64 by 16 of A by 16 by N of B, both read from LDS, and go on
// while it runs. Each wave holds 16 rows of the sums, laid out as N / 8 atoms of mma.sync.
#pragma once

#include "atoms/nvidia.hpp"

namespace batchlas::gpu {

// Operands lie in boxes of 64 lines of 128 bytes. Within each 8 lines, the 16-byte chunks of line i
// are permuted by xor with i, as the copy engine's 128-byte swizzle leaves them.
inline constexpr int box_lines = 64, box_line_bytes = 128, box_bytes = box_lines * box_line_bytes;

BL_INLINE int offset_in_box(int line, int byte) {
  return line * box_line_bytes + (byte ^ line % 8 * widest_access);
}

// Describes step `step` along K of the boxes from `first` on, whose lines follow K or else M or N.
template <bool AlongK>
BL_INLINE u64 matrix_descriptor(const char* first, int step) {
  constexpr u64 swizzled = u64(1) << 62, eight_lines = 8 * box_line_bytes;
  constexpr u64 fields = swizzled | eight_lines / 16 << 32 | u64(AlongK ? 1 : box_bytes / 16) << 16;
  return fields |
         (lds_address(first) + step * (AlongK ? 32 : 16 * box_line_bytes)) / 16 % (1 << 14);
}

#define BL_TEN(d) \
  "%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9,"
#define BL_FIRST_30 BL_TEN() BL_TEN(1) BL_TEN(2)
#define BL_FIRST_60 BL_FIRST_30 BL_TEN(3) BL_TEN(4) BL_TEN(5)
#define BL_FIRST_90 BL_FIRST_60 BL_TEN(6) BL_TEN(7) BL_TEN(8)
#define BL_FIRST_120 BL_FIRST_90 BL_TEN(9) BL_TEN(10) BL_TEN(11)
#define BL_SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define BL_SUMS_16(i) BL_SUMS_4(i), BL_SUMS_4(i + 4), BL_SUMS_4(i + 8), BL_SUMS_4(i + 12)
#define BL_SUMS_32(i) BL_SUMS_16(i), BL_SUMS_16(i + 16)

// `add`, `a`, `b`, `ta` and `tb` are the numbers of the operands that follow the sums.
#define BL_WGMMA_OF(type, n, sums, add, a, b, ta, tb, ...)                                         \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #add                                       \
               ", 0;\n"                                                                            \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" sums "}, %" #a \
               ", %" #b ", keep, 1, 1, %" #ta ", %" #tb "; }"                                      \
               : __VA_ARGS__                                                                       \
               : "r"(int(accumulate)), "l"(a_descriptor), "l"(b_descriptor), "n"(int(!AAlongK)),   \
                 "n"(int(!BAlongK)))
#define BL_WGMMA(...)                 \
  if constexpr (same<Input, f16>) {   \
    BL_WGMMA_OF("f16", __VA_ARGS__);  \
  } else {                            \
    BL_WGMMA_OF("bf16", __VA_ARGS__); \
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
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    BL_UNROLL
    for (int step = 0; step < 4; ++step) {
      const u64 a_descriptor = matrix_descriptor<AAlongK>(a, step);
      const u64 b_descriptor = matrix_descriptor<BAlongK>(b, step);
      const bool accumulate = add || step > 0;
      if constexpr (N == 64) {
        BL_WGMMA(64, BL_FIRST_30 "%30,%31", 32, 33, 34, 35, 36, BL_SUMS_32(0))
      } else if constexpr (N == 128) {
        BL_WGMMA(128, BL_FIRST_60 "%60,%61,%62,%63", 64, 65, 66, 67, 68, BL_SUMS_32(0),
                 BL_SUMS_32(32))
      } else if constexpr (N == 192) {
        BL_WGMMA(192, BL_FIRST_90 "%90,%91,%92,%93,%94,%95", 96, 97, 98, 99, 100, BL_SUMS_32(0),
                 BL_SUMS_32(32), BL_SUMS_32(64))
      } else {
        BL_WGMMA(256, BL_FIRST_120 "%120,%121,%122,%123,%124,%125,%126,%127", 128, 129, 130, 131,
                 132, BL_SUMS_32(0), BL_SUMS_32(32), BL_SUMS_32(64), BL_SUMS_32(96))
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  // Waits for every batch but the newest.
  BL_INLINE static void await_earlier() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }

  BL_INLINE static void await_all(Sums& c) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    BL_UNROLL
    for (f32& sum : c) asm volatile("" : "+f"(sum)::"memory");  // keeps reads after the wait
  }
};

}  // namespace batchlas::gpu
