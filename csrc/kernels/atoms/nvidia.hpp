// NVIDIA's mma.sync instructions. Layouts follow the PTX manual's "Matrix Fragments" sections.
#pragma once

#include "atoms/atom.hpp"

namespace batchlas::gpu {

// Lanes form 8 rows of 4. Further elements of a lane lie 8 rows down, then 4 words along K.
template <class Input, class Accumulator_, int M, int K>
struct MmaLayout {
  using Accumulator = Accumulator_;
  using A = Run<Input, M * K / 32>;
  using B = Run<Input, 8 * K / 32>;
  using C = Run<Accumulator, M * 8 / 32>;
  static constexpr int m = M, n = 8, k = K, lanes = 32;
  static constexpr bool block_operands = sizeof(Scalar<Input>) <= 4;

  template <int Rows>
  BL_INLINE static constexpr Position operand(int lane, int e) {
    constexpr int per_word = A::per_word, blocks = Rows / 8;
    const int word = e / per_word;
    return {lane / 4 + word % blocks * 8, (word / blocks * 4 + lane % 4) * per_word + e % per_word};
  }
  BL_INLINE static constexpr Position a(int lane, int e) { return operand<M>(lane, e); }
  BL_INLINE static constexpr Position b(int lane, int e) { return operand<8>(lane, e); }
  BL_INLINE static constexpr Position c(int lane, int e) {
    return {lane / 4 + e / 2 * 8, lane % 4 * 2 + e % 2};
  }

  // ldmatrix: fills each word of `operand` from an 8 by 16-byte block of LDS. Lane i names row i %
  // 8 of block i / 8. Transposed, it reads blocks of 16-bit elements that are stored by columns.
  template <bool Transpose, class Operand>
  BL_INLINE static void load_blocks(Operand& operand, const void* row) {
#ifdef __CUDA_ARCH__
    u32* words = (u32*)operand.words;
    const u32 address = lds_address(row);
#define BL_LDMATRIX(form, ...)                                       \
  if constexpr (Transpose) {                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.trans.shared.b16." form \
                 : __VA_ARGS__                                       \
                 : "r"(address)                                      \
                 : "memory");                                        \
  } else {                                                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.shared.b16." form       \
                 : __VA_ARGS__                                       \
                 : "r"(address)                                      \
                 : "memory");                                        \
  }
    if constexpr (Operand::word_count == 4) {
      BL_LDMATRIX("x4 {%0,%1,%2,%3}, [%4];", "=r"(words[0]), "=r"(words[1]), "=r"(words[2]),
                  "=r"(words[3]))
    } else if constexpr (Operand::word_count == 2) {
      BL_LDMATRIX("x2 {%0,%1}, [%2];", "=r"(words[0]), "=r"(words[1]))
    } else {
      BL_LDMATRIX("x1 {%0}, [%1];", "=r"(words[0]))
    }
#endif
  }
};

template <class Input, int M, int K>
struct Mma;

BL_INLINE u32 operand_register(u32 word) { return word; }
BL_INLINE f64 operand_register(Scalar<f64> x) { return x.v; }
// The instruction would truncate to TF32; half a unit more makes that a rounding.
BL_INLINE u32 operand_register(Scalar<f32> x) {
  const u32 bits = bit_cast<u32>(x.v);
  return x.v - x.v == 0 ? bits + 0x1000 : x.v == x.v ? bits : 0x7fffffff;
}

// The operand lists, named after how many registers C, A and B take.
#define BL_C(kind, i) "+" kind(c.words[i].v)
#define BL_IN(kind, x, i) kind(operand_register(x.words[i]))
#define BL_MMA_2_1_1(sum, in) \
  " {%0,%1}, {%2}, {%3}, {%0,%1};" : BL_C(sum, 0), BL_C(sum, 1) : BL_IN(in, a, 0), BL_IN(in, b, 0)
#define BL_MMA_4_2_1(sum, in)                                     \
  " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" : BL_C(sum, 0), \
                                                    BL_C(sum, 1), \
                                                    BL_C(sum, 2), \
                                                    BL_C(sum, 3)  \
      : BL_IN(in, a, 0), BL_IN(in, a, 1), BL_IN(in, b, 0)
#define BL_MMA_4_4_2(sum, in)                                              \
  " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" : BL_C(sum, 0), \
                                                             BL_C(sum, 1), \
                                                             BL_C(sum, 2), \
                                                             BL_C(sum, 3)  \
      : BL_IN(in, a, 0),                                                   \
        BL_IN(in, a, 1),                                                   \
        BL_IN(in, a, 2),                                                   \
        BL_IN(in, a, 3),                                                   \
        BL_IN(in, b, 0),                                                   \
        BL_IN(in, b, 1)

#ifdef __CUDA_ARCH__
#define BL_MMA_RUN(shape, types, ...)                                      \
  BL_INLINE static void run(C& c, A a, B b) {                              \
    asm volatile("mma.sync.aligned." shape ".row.col." types __VA_ARGS__); \
  }
#else
#define BL_MMA_RUN(...)
#endif

#define BL_MMA(In, Sum, M, K, types, operands)      \
  template <>                                       \
  struct Mma<In, M, K> : MmaLayout<In, Sum, M, K> { \
    BL_MMA_RUN("m" #M "n8k" #K, types, operands)    \
  }

BL_MMA(f16, f32, 16, 8, "f32.f16.f16.f32", BL_MMA_4_2_1("f", "r"));
BL_MMA(f16, f32, 16, 16, "f32.f16.f16.f32", BL_MMA_4_4_2("f", "r"));
BL_MMA(bf16, f32, 16, 16, "f32.bf16.bf16.f32", BL_MMA_4_4_2("f", "r"));
BL_MMA(f32, f32, 16, 8, "f32.tf32.tf32.f32", BL_MMA_4_4_2("f", "r"));
BL_MMA(i8, i32, 8, 16, "s32.s8.s8.s32", BL_MMA_2_1_1("r", "r"));
BL_MMA(u8, i32, 8, 16, "s32.u8.u8.s32", BL_MMA_2_1_1("r", "r"));
BL_MMA(i8, i32, 16, 32, "s32.s8.s8.s32", BL_MMA_4_4_2("r", "r"));
BL_MMA(u8, i32, 16, 32, "s32.u8.u8.s32", BL_MMA_4_4_2("r", "r"));
BL_MMA(f64, f64, 8, 4, "f64.f64.f64.f64", BL_MMA_2_1_1("d", "d"));
BL_MMA(f64, f64, 16, 4, "f64.f64.f64.f64", BL_MMA_4_2_1("d", "d"));
BL_MMA(f64, f64, 16, 8, "f64.f64.f64.f64", BL_MMA_4_4_2("d", "d"));

}  // namespace batchlas::gpu
