// Matrix-vector and dot products: a team of lanes shares one row of A along K, straight from global
// memory, and adds up its sums by shuffles. A team of several waves is a whole group, and meets in
// LDS.
#pragma once

#include "atoms/fma.hpp"
#include "gpu/output.hpp"

namespace batchlas::gpu {

struct DotPolicy {
  int lanes, tile_rows, tile_cols;
  int vector;  // elements in one load; above 1, both operands are contiguous along K
  int a_alignment, b_alignment;
};

template <class P, DotPolicy Policy>
struct Dot {
  using Arguments = typename P::template Arguments<1>;
  using Accumulator = Widened<typename P::Sum>;
  static constexpr int lanes = Policy.lanes, vector = Policy.vector;
  static constexpr int rows = Policy.tile_rows, cols = Policy.tile_cols;

  // Only work-item `output` gets the total.
  BL_INLINE static Scalar<Accumulator> across_waves(Scalar<Accumulator> sum, int output) {
    constexpr int waves = lanes / BL_WAVE_SIZE;
    auto* parts = (Scalar<Accumulator>*)lds() + output * waves;
    if (local_id() % BL_WAVE_SIZE == 0) parts[local_id() / BL_WAVE_SIZE] = sum;
    barrier();
    sum = parts[0];
    BL_ROLLED
    for (int wave = 1; wave < waves && local_id() == output; ++wave) sum = sum + parts[wave];
    return sum;
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const i64 m = P::m(args), n = P::n(args);
    const int lane = u32(local_id()) % lanes;
    i64 index = group * (BL_THREADS / lanes) + u32(local_id()) / lanes;
    const i64 col0 = take_digit(index, ceil_div(n, cols)) * cols;
    const i64 row0 = take_digit(index, ceil_div(m, rows)) * rows;
    // Spare teams sum nothing, but take part in the shuffles.
    const i64 k = index < args.items ? P::k(args, index) : 0;
    const Item<P> item(args, index);

    Scalar<Accumulator> sums[rows][cols] = {};
    const auto add = [&](i64 k0, int valid) BL_LAMBDA {
      Run<typename P::B, vector> b[cols];
      BL_UNROLL
      for (int j = 0; j < cols; ++j) {
        b[j] = load_run<vector, Policy.b_alignment>(item.b(args).at(k0, least(col0 + j, n - 1)),
                                                    valid);
      }
      BL_UNROLL
      for (int i = 0; i < rows; ++i) {
        const auto a = load_run<vector, Policy.a_alignment>(
            item.a(args).at(least(row0 + i, m - 1), k0), valid);
        BL_UNROLL
        for (int e = 0; e < vector; ++e) {
          BL_UNROLL
          for (int j = 0; j < cols; ++j) {
            multiply_add(sums[i][j], as_input<P, Accumulator, P::facts.conjugate_a>(a.get(e)),
                         as_input<P, Accumulator, P::facts.conjugate_b>(b[j].get(e)));
          }
        }
      }
    };
    i64 k0 = lane * vector;
    constexpr int unroll = rows * cols > 4 ? 2 : 4;
#pragma unroll unroll
    for (; k0 + vector <= k; k0 += lanes * vector) add(k0, vector);
    if (vector > 1 && k0 < k) add(k0, k - k0);

    BL_UNROLL
    for (int i = 0; i < rows; ++i) {
      BL_UNROLL
      for (int j = 0; j < cols; ++j) {
        auto sum = sums[i][j];
        BL_UNROLL
        for (int distance = least(lanes, BL_WAVE_SIZE) / 2; distance > 0; distance /= 2) {
          sum = sum + shuffle(sum, (local_id() % BL_WAVE_SIZE) ^ distance);
        }
        if constexpr (lanes > BL_WAVE_SIZE) sum = across_waves(sum, i * cols + j);
        if (lane == (i * cols + j) % lanes && index < args.items && row0 + i < m && col0 + j < n) {
          *item.c(args).at(row0 + i, col0 + j) = finish(sum, args, item, row0 + i, col0 + j);
        }
      }
    }
  }
};

}  // namespace batchlas::gpu
