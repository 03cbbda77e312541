// AMD's matrix instructions, each for a 16 by 16 tile. Lane x + 16 g holds values of row x of A,
// and of column x of B and C. Its lane group g decides which.
#pragma once

#include "atoms/atom.hpp"

namespace batchlas::gpu {

enum Family { mfma, wmma_gfx11, wmma_gfx12 };

template <Family F, int Wave, int K, class InputA, class InputB, class Accumulator_>
struct Amd {
  using Accumulator = Accumulator_;
  static constexpr int m = 16, n = 16, k = K, lanes = Wave, groups = Wave / 16;
  // On gfx11 every lane group holds its own copy of both operands.
  static constexpr int per_lane = F == wmma_gfx11 ? K : K / groups, sums = 16 / groups;
  using A = Run<InputA, per_lane>;
  using B = Run<InputB, per_lane>;
  using C = Run<Accumulator, sums>;
  static constexpr bool block_operands = false;

  // gfx12 runs a wave of 64 as two of 32, whose second half takes the later values of each lane.
  BL_INLINE static constexpr int gfx12_start(int g) { return 8 * (g % 2) + 4 * (g / 2); }

  BL_INLINE static constexpr Position a(int lane, int e) {
    const int x = lane % 16, g = lane / 16;
    if (F == wmma_gfx11) return {x, e};
    if (F == mfma) return {x, per_lane * g + e};
    return {x, is_half<InputA> ? 8 * (e / 4) + 4 * g + e % 4 : gfx12_start(g) + e};
  }
  BL_INLINE static constexpr Position b(int lane, int e) { return a(lane, e); }
  BL_INLINE static constexpr Position c(int lane, int e) {
    const int x = lane % 16, g = lane / 16;
    if (F == wmma_gfx11 || same<Accumulator, f64>) return {groups * e + g, x};
    return {(F == mfma ? 4 * g : gfx12_start(g)) + e, x};
  }

#ifdef __AMDGCN__
  template <class T, int N>
  using Vector __attribute__((ext_vector_type(N))) = T;

  // An operand in the type that the builtins take.
  template <class Operand>
  BL_INLINE static auto in(Operand x) {
    if constexpr (same<InputA, f16>) {
      return bit_cast<Vector<_Float16, per_lane>>(x);
    } else if constexpr (same<InputA, bf16>) {
      return bit_cast<Vector<Choose<K == 32, __bf16, i16>, per_lane>>(x);
    } else if constexpr (is_wide_float<InputA>) {
      return x.words[0].v;
    } else if constexpr (sizeof x == 4 || F == mfma) {
      return bit_cast<Choose<sizeof x == 4, i32, i64>>(x);
    } else {
      return bit_cast<Vector<i32, sizeof x / 4>>(x);
    }
  }

  BL_INLINE static void run(C& c, A a, B b) {
    if constexpr (is_half<Accumulator>) {
      // Each 16-bit sum takes the low half of a register.
      Vector<u32, sums> words;
      BL_UNROLL
      for (int e = 0; e < sums; ++e) words[e] = c.get(e).v;
      using Halves = Vector<Choose<same<Accumulator, f16>, _Float16, i16>, 2 * sums>;
      words = bit_cast<Vector<u32, sums>>(instruction(in(a), in(b), bit_cast<Halves>(words)));
      BL_UNROLL
      for (int e = 0; e < sums; ++e) c.set(e, {u16(words[e])});
    } else {
      c = bit_cast<C>(instruction(in(a), in(b), bit_cast<Vector<Accumulator, sums>>(c)));
    }
  }

#define BL_MFMA(name) return __builtin_amdgcn_mfma_##name(a, b, c, 0, 0, 0)
#define BL_WMMA(name, family, ...)                                    \
  {                                                                   \
    if constexpr (Wave == 32) {                                       \
      return __builtin_amdgcn_wmma_##name##_w32##family(__VA_ARGS__); \
    } else {                                                          \
      return __builtin_amdgcn_wmma_##name##_w64##family(__VA_ARGS__); \
    }                                                                 \
  }

  BL_INLINE static auto instruction(auto a, auto b, auto c) {
    constexpr bool half = same<InputA, f16>, brain = same<InputA, bf16>;
    constexpr bool a_signed = !same<InputA, u8>, b_signed = !same<InputB, u8>;
    constexpr bool high_half = false, saturate = false;
    // clang-format off
    if constexpr (F == mfma) {
      if constexpr (half && K == 16) BL_MFMA(f32_16x16x16f16);
      else if constexpr (half) BL_MFMA(f32_16x16x32_f16);
      else if constexpr (brain && K == 16) BL_MFMA(f32_16x16x16bf16_1k);
      else if constexpr (brain) BL_MFMA(f32_16x16x32_bf16);
      else if constexpr (same<InputA, f32>) BL_MFMA(f32_16x16x4f32);
      else if constexpr (same<InputA, f64>) BL_MFMA(f64_16x16x4f64);
      else if constexpr (K == 16) BL_MFMA(i32_16x16x16i8);
      else BL_MFMA(i32_16x16x32_i8);
    } else if constexpr (F == wmma_gfx11) {
      if constexpr (same<Accumulator, f16>) BL_WMMA(f16_16x16x16_f16, , a, b, c, high_half)
      else if constexpr (same<Accumulator, bf16>) BL_WMMA(bf16_16x16x16_bf16, , a, b, c, high_half)
      else if constexpr (half) BL_WMMA(f32_16x16x16_f16, , a, b, c)
      else if constexpr (brain) BL_WMMA(f32_16x16x16_bf16, , a, b, c)
      else if constexpr (same<InputA, nibble>) BL_WMMA(i32_16x16x16_iu4, , a_signed, a, b_signed, b, c, saturate)
      else BL_WMMA(i32_16x16x16_iu8, , a_signed, a, b_signed, b, c, saturate)
    } else {
      if constexpr (half) BL_WMMA(f32_16x16x16_f16, _gfx12, a, b, c)
      else if constexpr (brain) BL_WMMA(f32_16x16x16_bf16, _gfx12, a, b, c)
      else BL_WMMA(i32_16x16x16_iu8, _gfx12, a_signed, a, b_signed, b, c, saturate)
    }
    // clang-format on
  }
#endif
};

}  // namespace batchlas::gpu
