// How a GPU's work-group deals its block of outputs out to waves, and collects their sums again.
//
// The sums of waves along K meet in LDS, on the way to the epilogue. So do those of split-K slices,
// where the slices' groups form a cluster.
#pragma once

#include "flatmm/arguments.hpp"
#include "flatmm/fragments.hpp"

// An emulated atom, or a CPU, would take minutes to compile what a GPU needs unrolled.
#if BL_EMULATED
#define BL_TILE_LOOP BL_ROLLED
#else
#define BL_TILE_LOOP BL_UNROLL
#endif

namespace batchlas::flatmm {

struct Tiling {
  int block_m, block_n, waves_m, waves_n, waves_k, warp_m, warp_n;
  int slices;    // that meet in one cluster
  bool partial;  // the slices meet in the workspace instead
};

template <class P, class Packed, class Atom, Tiling T>
class Tile {
  using Arguments = ArgumentsFor<P>;
  using Sum = Scalar<typename P::Sum>;
  static constexpr int width = T.waves_n * T.warp_n, quad = 4, quads_across = width / quad;
  using Staged = Sum[T.waves_k][P::facts.sums][T.block_m][width + quad];
  using Quad = Run<typename P::Sum, quad>;

 public:
  static constexpr int staged_bytes = sizeof(Staged);
  static_assert(staged_bytes <= BL_LDS_BYTES);
  static constexpr int atoms_m = T.block_m / T.waves_m / Atom::m;
  static constexpr int atoms_n = T.block_n / T.waves_n / Atom::n;
  static constexpr int matrices = P::facts.sums, waves = T.waves_m * T.waves_n * T.waves_k;
  using Sums = typename Atom::C[matrices][atoms_n][atoms_m];

  BL_INLINE static auto share_of(const Arguments& args, i64 group) {
    return Share<P, Packed>::of(args, group, T.block_m, T.block_n,
                                T.partial ? args.k_batch : T.slices);
  }

  BL_INLINE static int lane() { return u32(local_id()) % Atom::lanes; }
  BL_INLINE static u32 wave() { return u32(local_id()) / Atom::lanes; }
  BL_INLINE static int wave_k() { return wave() / (T.waves_n * T.waves_m); }
  // Waves take warp tiles in turn.
  BL_INLINE static int first_row(int atom) {
    constexpr int turn = T.warp_m / Atom::m;
    return ((atom / turn * T.waves_m + wave() / T.waves_n % T.waves_m) * turn + atom % turn) *
           Atom::m;
  }
  BL_INLINE static int first_col(int atom) {
    constexpr int turn = T.warp_n / Atom::n;
    return ((atom / turn * T.waves_n + wave() % T.waves_n) * turn + atom % turn) * Atom::n;
  }

  // A stream is one atom's columns of one weight matrix.
  BL_INLINE static void for_each_stream(const auto& visit) {
    BL_TILE_LOOP
    for (int i = 0; i < matrices * atoms_n; ++i) visit(i % matrices, i / matrices);
  }

  // Scales apply to float32 sums of exact products, so the weights are never rounded.
  // factor(which, j, line) is the scale of one of this lane's columns.
  BL_INLINE static void add_scaled(Sums& sums, const Sums& unscaled, const auto& factor) {
    for_each_stream([&](int which, int j) BL_LAMBDA {
      for_each_sum([&](int i, int e) BL_LAMBDA {
        const auto scale = factor(which, j, Lines<Atom, side_c>::line_of(e));
        multiply_add(sums[which][j][i].words[e], unscaled[which][j][i].words[e],
                     convert<typename Atom::Accumulator>(scale));
      });
    });
  }

  // One warp tile from each wave passes through LDS at a time, so that stores run along rows.
  BL_INLINE static void write(const Sums& sums, const Arguments& args,
                              const Share<P, Packed>& share) {
    constexpr bool clustered = T.slices > 1;
    int col0 = 0;
    BL_ROLLED
    do {
      barrier();
      if (wave() < waves) stage(sums, col0);
      if constexpr (clustered) {
        lds_cluster_barrier();
      } else {
        barrier();
      }
      write_staged(args, share, col0);
      if constexpr (clustered) relaxed_cluster_barrier();
    } while ((col0 += width) < least(share.cols, T.block_n));
  }

 private:
  BL_INLINE static void for_each_sum(const auto& visit) {
    constexpr int each = length<typename Atom::C>;
    BL_TILE_LOOP
    for (int i = 0; i < atoms_m * each; ++i) visit(i / each, i % each);
  }

  BL_INLINE static void stage(const Sums& sums, int col0) {
    constexpr int turn = T.warp_n / Atom::n;
    for_each_stream([&](int which, int j) BL_LAMBDA {
      if (j / turn * width != col0) return;
      for_each_sum([&](int i, int e) BL_LAMBDA {
        const Position at = Atom::c(lane(), e);
        (*(Staged*)lds())[wave_k()][which][first_row(i) + at.row][first_col(j % turn) + at.col] =
            convert<typename P::Sum>(sums[which][j][i].get(e));
      });
    });
  }

  BL_INLINE static Quad added(int count, const auto& part) {
    Quad total = part(0);
    BL_UNROLL
    for (int i = 1; i < count; ++i) {
      const Quad next = part(i);
      BL_UNROLL
      for (int e = 0; e < quad; ++e) total.words[e] = total.words[e] + next.words[e];
    }
    return total;
  }

  BL_INLINE static Quad total(int which, int row, int col) {
    return added(T.slices, [&](int slice) BL_LAMBDA {
      const Staged* staged = (const Staged*)lds();
      if constexpr (T.slices > 1) staged = (const Staged*)lds_of(slice);
      return added(T.waves_k, [&](int wave) BL_LAMBDA {
        return gpu::load_run<quad, gpu::widest_access>(&(*staged)[wave][which][row][col]);
      });
    });
  }

  BL_INLINE static void write_quad(const Arguments& args, const Share<P, Packed>& share,
                                   const Quad (&totals)[matrices], int row, int col) {
    constexpr int results = T.partial ? matrices : 1;
    Run<typename P::Out, quad> runs[results];
    Scalar<typename P::Out>* targets[results];
    BL_UNROLL
    for (int e = 0; e < quad; ++e) {
      Sum each[matrices];
      BL_UNROLL
      for (int which = 0; which < matrices; ++which) each[which] = totals[which].get(e);
      int result = 0;
      share.template write<T.partial>(args, each, row, e ? least(col + e, share.cols - 1) : col,
                                      [&](auto* to, auto x) BL_LAMBDA {
                                        if (e == 0) targets[result] = to;
                                        runs[result++].set(e, x);
                                      });
    }
    const i64 stride = share.item.c(args).col;
    BL_UNROLL
    for (int i = 0; i < results; ++i) {
      if (stride == 1 && col + quad <= share.cols && u64(targets[i]) % sizeof runs[i] == 0) {
        gpu::store_run_globally<gpu::widest_access>(targets[i], runs[i]);
      } else {
        BL_UNROLL
        for (int e = 0; e < quad; ++e) {
          if (col + e < share.cols) targets[i][e * stride] = runs[i].get(e);
        }
      }
    }
  }

  // The waves of a cluster's slices take turns. Several quads are read at once, to hide the time
  // that another group's LDS takes.
  BL_INLINE static void write_staged(const Arguments& args, const Share<P, Packed>& share,
                                     int col0) {
    constexpr int threads = T.slices * BL_THREADS, reads = T.slices * T.waves_k * matrices;
    constexpr int together = BL_EMULATED ? 1
                                         : least(ceil_div(T.block_m * quads_across, threads),
                                                 ceil_div(8, most(reads, 2)));
    const u32 end = share.rows * quads_across, slice = T.slices > 1 ? share.slice : 0;
    BL_ROLLED
    for (u32 first = (wave() * T.slices + slice) * Atom::lanes + lane(); first < end;
         first += together * threads) {
      Quad totals[together][matrices];
      BL_UNROLL
      for (int i = 0; i < together * matrices; ++i) {
        const u32 index = least(first + i / matrices * threads, end - 1);
        totals[i / matrices][i % matrices] =
            total(i % matrices, index / quads_across, index % quads_across * quad);
      }
      BL_UNROLL
      for (int i = 0; i < together; ++i) {
        const u32 index = first + i * threads;
        const int col = col0 + index % quads_across * quad;
        if (index < end && col < share.cols)
          write_quad(args, share, totals[i], index / quads_across, col);
      }
    }
  }
};

}  // namespace batchlas::flatmm
