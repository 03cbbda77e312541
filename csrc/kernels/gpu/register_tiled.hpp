// The register-tiled GEMM. A work-group owns one tile of C and walks along K in slabs, which pass
// through a ring of LDS stages. Each wave keeps a grid of atoms' sums in registers.
//
// With the plain multiply-add as the atom, a "wave" is a single work-item.
#pragma once

#include "atoms/emulator.hpp"
#include "gpu/fringe.hpp"
#include "gpu/output.hpp"
#include "gpu/slab_ring.hpp"
#include "gpu/tile_loader.hpp"
#include "gpu/tile_order.hpp"

namespace batchlas::gpu {

struct RegisterTilePolicy {
  int tile_m, tile_n, tile_k, thread_tile_rows, thread_tile_cols;
  int fringe_m, fringe_n;
  int unroll_k, stages;
  int pad_a, pad_b;
  bool a_by_rows, b_by_rows;  // in LDS

  constexpr int local_rows() const { return (tile_m - fringe_m) / thread_tile_rows; }
  constexpr int local_cols() const { return (tile_n - fringe_n) / thread_tile_cols; }
  constexpr int threads_per_group() const { return local_rows() * local_cols(); }
  constexpr int tile_a_stride() const { return (a_by_rows ? tile_k : tile_m) + pad_a; }
  constexpr int tile_b_stride() const { return (b_by_rows ? tile_n : tile_k) + pad_b; }
  constexpr int stage_a_size() const { return tile_a_stride() * (a_by_rows ? tile_m : tile_k); }
  constexpr int stage_b_size() const { return tile_b_stride() * (b_by_rows ? tile_k : tile_n); }
};

enum Store { store_direct, store_rows, store_aligned_rows, store_whole, store_sums };

struct TileGemmTraits {
  bool pad_m, pad_n, pad_k;
  Access a, b;
  int c_alignment;  // of each row's start, in bytes
  Store store;      // all but the first go through LDS
  bool transpose_c;
  int staged_d;  // a D tensor that lies as C does, and is copied to C's place in LDS; or -1
  int c_offset;  // of that place, in bytes: 0, or past the stages
  bool fetch_ahead, spread_loads;
  bool skip_m, skip_n;  // a wave leaves out its last atoms if they lie outside C
};

template <class P, class BaseAtom, RegisterTilePolicy Policy, TileGemmTraits Traits>
struct RegisterTiled {
  using Arguments = typename P::template Arguments<Traits.fetch_ahead ? 1 + 2 * P::tensors : 1>;
  using Atom = Choose<Traits.transpose_c, Transposed<BaseAtom>, BaseAtom>;
  using TypeA = typename P::A;
  using TypeB = typename P::B;
  using Out = typename P::Out;

  static constexpr int tile_m = Policy.tile_m, tile_n = Policy.tile_n, tile_k = Policy.tile_k;
  static constexpr int threads = Policy.threads_per_group(), stages = Policy.stages;
  static constexpr int parts = Format<typename P::Value>::parts;

  // How many adjacent columns of one atom a lane holds, and how many in all.
  static constexpr int lane_values = length<typename Atom::C>;
  static constexpr int count_in_first_row(bool adjacent) {
    int count = 0;
    for (int e = 0; e < lane_values; ++e) {
      count += Atom::c(0, e).row == 0 && (!adjacent || Atom::c(0, e).col == e);
    }
    return count;
  }
  static constexpr int lane_run = count_in_first_row(true), lane_cols = count_in_first_row(false);
  static constexpr int atoms_m = Policy.thread_tile_rows / (lane_values / lane_cols);
  static constexpr int atoms_n = Policy.thread_tile_cols / lane_cols;
  static constexpr int core_m = tile_m - Policy.fringe_m, core_n = tile_n - Policy.fringe_n;
  static constexpr int waves_m = core_m / Atom::m / atoms_m, waves_n = core_n / Atom::n / atoms_n;
  static constexpr bool fringed = Policy.fringe_m || Policy.fringe_n;

  using A = StagedOperand<P, TypeA, P::facts.conjugate_a, core_m, Policy.a_by_rows,
                          Policy.tile_a_stride(), Atom::m, waves_m>;
  using B = StagedOperand<P, TypeB, P::facts.conjugate_b, core_n, !Policy.b_by_rows,
                          Policy.tile_b_stride(), Atom::n, waves_n>;
  struct Sums {
    typename Atom::C core[atoms_m][atoms_n][parts];
    Choose<fringed, Fringe<typename P::Sum, Atom, A, B, Policy.fringe_m, Policy.fringe_n>, Nothing>
        fringe;
  };

  static constexpr int a_bytes = round_up(Policy.stage_a_size() * A::size, widest_access);
  static constexpr int b_bytes = round_up(Policy.stage_b_size() * B::size, widest_access);
  static_assert(threads == BL_THREADS && threads == waves_m * waves_n * Atom::lanes);
  static_assert(stages * (a_bytes + b_bytes) == BL_LDS_BYTES ||
                    (Traits.store != store_direct && stages * (a_bytes + b_bytes) < BL_LDS_BYTES),
                "Python and C++ disagree about the stage sizes");

  BL_INLINE static Scalar<TypeA>* stage_a(int stage) {
    return (Scalar<TypeA>*)(lds() + stage * (a_bytes + b_bytes));
  }
  BL_INLINE static Scalar<TypeB>* stage_b(int stage) {
    return (Scalar<TypeB>*)(lds() + stage * (a_bytes + b_bytes) + a_bytes);
  }

  // Neighbouring waves lie along the accumulator's rows.
  BL_INLINE static Place my_place() {
    const u32 lane = u32(local_id()) % Atom::lanes, wave = u32(local_id()) / Atom::lanes;
    if (Traits.transpose_c) return {int(lane), int(wave % waves_m), int(wave / waves_m)};
    return {int(lane), int(wave / waves_n), int(wave % waves_n)};
  }

  // One atom's depth of a staged slab, for the first Down by Across of the wave's atoms.
  template <int Down, int Across>
  BL_INLINE static void multiply_step(Sums& sums, int stage, int k) {
    const A slab_a{stage_a(stage)};
    const B slab_b{stage_b(stage)};
    const auto [lane, wave_row, wave_col] = my_place();
    const auto in_a = [](int l, int e) BL_LAMBDA { return Atom::a(l, e); };
    const auto in_b = [](int l, int e) BL_LAMBDA { return Atom::b(l, e); };
    typename Atom::A a[atoms_m][parts];
    typename Atom::B b[atoms_n][parts];
    BL_UNROLL
    for (int i = 0; i < Down; ++i) slab_a.template load<Atom>(a[i], wave_row, i, k, lane, in_a);
    BL_UNROLL
    for (int j = 0; j < Across; ++j) slab_b.template load<Atom>(b[j], wave_col, j, k, lane, in_b);
    if constexpr (fringed)
      sums.fringe.template multiply_step<Down, Across>(slab_a, slab_b, my_place(), k);
    // A complex product is four real ones; the last takes the negated imaginary part of B.
    BL_UNROLL
    for (int product = 0; product < parts * parts; ++product) {
      const int a_part = product / 2, b_part = product % 2;
      BL_UNROLL
      for (int j = 0; j < Across; ++j) {
        auto factor = b[j][b_part];
        if constexpr (parts == 2) {
          BL_UNROLL
          for (auto& x : factor.words) x.v = product == 3 ? -x.v : x.v;
        }
        BL_UNROLL
        for (int i = 0; i < Down; ++i)
          Atom::run(sums.core[i][j][a_part ^ b_part], a[i][a_part], factor);
      }
    }
  }

  // Past `depth` the slab is zero, so a few steps too many do no harm.
  template <int Down, int Across>
  BL_INLINE static void multiply_steps(Sums& sums, int stage, int depth) {
    constexpr int together = most(Atom::k, power_of_two_in(tile_k | Policy.unroll_k, 4));
    constexpr int unroll = ceil_div(Policy.unroll_k, together);
    const auto steps = [&](int k) BL_LAMBDA {
      BL_UNROLL
      for (int i = 0; i < together; i += Atom::k) multiply_step<Down, Across>(sums, stage, k + i);
    };
    if (!Traits.pad_k || depth > tile_k - together) {
#pragma unroll unroll
      for (int k = 0; k < tile_k; k += together) steps(k);
    } else {
      BL_ROLLED
      for (int k = 0; k < depth; k += together) steps(k);
    }
  }

  // Calls go(atoms down, atoms across), with the counts of this wave's atoms that matter.
  BL_INLINE static void with_live_atoms(int rows, int cols, const auto& go) {
    const Place place = my_place();
    A::template with_live_atoms<Traits.skip_m>(place.wave_row, rows, [&](auto down) BL_LAMBDA {
      B::template with_live_atoms<Traits.skip_n>(place.wave_col, cols,
                                                 [&](auto across) BL_LAMBDA { go(down, across); });
    });
  }

  BL_INLINE static void multiply(Sums& sums, Matrix<TypeA> a, Matrix<TypeB> b, int rows, int cols,
                                 i64 k) {
    TileLoader<TypeA, tile_m, tile_k, A::row_stride, A::k_stride, Traits.a, Traits.pad_m,
               Traits.pad_k, threads>
        load_a;
    TileLoader<TypeB, tile_n, tile_k, B::row_stride, B::k_stride, Traits.b, Traits.pad_n,
               Traits.pad_k, threads>
        load_b;
    for_each_slab<stages, tile_k, Traits.spread_loads>(
        k,
        [&](int depth, int stage) BL_LAMBDA {
          load_a.start(a, rows, depth, stage_a(stage));
          load_b.start(b, cols, depth, stage_b(stage));
          a = a.from(0, tile_k), b = b.from(0, tile_k);
        },
        [&](int depth, int stage) BL_LAMBDA {
          load_a.finish(depth, stage_a(stage));
          load_b.finish(depth, stage_b(stage));
        },
        [&](int depth, int stage) BL_LAMBDA {
          with_live_atoms(rows, cols, [&]<int Down, int Across>(Int<Down>, Int<Across>) BL_LAMBDA {
            multiply_steps<Down, Across>(sums, stage, depth);
          });
        },
        Nothing{},
        // Loads share a queue with reads of LDS, so a burst of them would stall the arithmetic.
        [&](auto reading, int writing) BL_LAMBDA {
          with_live_atoms(rows, cols, [&]<int Down, int Across>(Int<Down>, Int<Across>) BL_LAMBDA {
            // They all start in the slab's first half, to have landed by its end.
            constexpr int steps = tile_k / Atom::k, shares = most(steps / 2, 1);
            BL_UNROLL
            for (int i = 0; i < steps; ++i) {
              multiply_step<Down, Across>(sums, reading, i * Atom::k);
              load_a.start(a, rows, tile_k, stage_a(writing), {i, shares});
              load_b.start(b, cols, tile_k, stage_b(writing), {i, shares});
            }
          });
          a = a.from(0, tile_k), b = b.from(0, tile_k);
        });
  }

  // Calls visit(row, col, place in `target`, sum_at) for each of this work-item's runs of sums in
  // the first `rows`.
  static constexpr int run_length = lane_run * B::turn;
  template <bool MaskRows>
  BL_INLINE static void for_each_run(const Sums& sums, int rows, auto target, const auto& visit) {
    const auto [lane, wave_row, wave_col] = my_place();
    BL_UNROLL
    for (int i = 0; i < atoms_m; ++i) {
      BL_UNROLL
      for (int first = 0; first < lane_values; first += lane_run) {
        const Position at = Atom::c(lane, first);
        const Position own = {A::wave_start(wave_row) + at.row, B::wave_start(wave_col) + at.col};
        const int row = own.row + A::atom_start(i);
        if (MaskRows && row >= rows) continue;
        BL_UNROLL
        for (int j = 0; j < atoms_n; j += B::turn) {
          const int col = own.col + B::atom_start(j);
          const auto sum_at = [&](int e) BL_LAMBDA {
            const auto& sum = sums.core[i][j + e / lane_run];
            const int index = first + e % lane_run;
            if constexpr (parts == 2) {
              return Scalar<Complex<typename Atom::Accumulator>>{sum[0].get(index).v,
                                                                 sum[1].get(index).v};
            } else {
              return sum[0].get(index);
            }
          };
          visit(row, col, target.from(own.row, own.col).at(A::atom_start(i), B::atom_start(j)),
                sum_at);
        }
      }
    }
  }

  // Finishes this work-item's sums into `target`, which is the tile of C or its copy in LDS.
  template <bool MaskRows, bool MaskCols>
  BL_INLINE static void write(const Arguments& args, const Item<P>& item, const Sums& sums,
                              i64 row0, i64 col0, int rows, int cols, Matrix<Out> target) {
    for_each_run<MaskRows>(
        sums, rows, target, [&](int row, int col, auto* to, const auto& sum_at) BL_LAMBDA {
          write_run<run_length, Traits.c_alignment, Traits.store != store_direct, Traits.staged_d>(
              args, item, row0 + row, col0 + col, MaskCols ? cols - col : run_length, sum_at, to,
              target.col);
        });
    if constexpr (fringed) {
      sums.fringe.for_each_sum(my_place(), [&](int row, int col, auto sum) BL_LAMBDA {
        if ((MaskRows && row >= rows) || (MaskCols && col >= cols)) return;
        write_run<1, 1, Traits.store != store_direct, Traits.staged_d>(
            args, item, row0 + row, col0 + col, 1, [&](int) BL_LAMBDA { return sum; },
            target.at(row, col), 1);
      });
    }
  }

  template <int Pitch>
  BL_INLINE static void stage_sums(const Sums& sums, Scalar<typename P::Sum>* staged) {
    const Matrix<typename P::Sum> target = {staged, Pitch, 1};
    for_each_run<false>(
        sums, tile_m, target, [&](int, int, auto* to, const auto& sum_at) BL_LAMBDA {
          Run<typename P::Sum, run_length> run;
          BL_UNROLL
          for (int e = 0; e < run_length; ++e) run.set(e, convert<typename P::Sum>(sum_at(e)));
          store_run<power_of_two_in(Pitch * sizeof *staged, widest_access)>(to, run);
        });
    if constexpr (fringed) {
      sums.fringe.for_each_sum(
          my_place(), [&](int row, int col, auto sum) BL_LAMBDA { *target.at(row, col) = sum; });
    }
  }

  // Each group asks L2 for a share of what later ones will read. After the count of groups that do,
  // the schedule has each tensor's first byte, and its share in 256ths of a byte.
  BL_INLINE static void fetch_ahead(const Arguments& args, i64 group) {
    if (local_id() != threads - 1 || group >= args.schedule[0]) return;
    BL_UNROLL
    for (int t = 0; t < P::tensors; ++t) {
      const i64 first = args.schedule[1 + 2 * t], share = args.schedule[2 + 2 * t];
      if (t == tensor_c || !share) continue;
      fetch_into_l2((args.bound[t] + first + (group * share >> 8)) & -16, (share / 256 + 31) & -16);
    }
  }

  // The tile of C on its way through LDS, or of a tensor that lies alike.
  BL_INLINE static auto staged_lines(Matrix<Out> tile, i64 n, int rows, int cols) {
    constexpr int vector = widest_access / sizeof(Scalar<Out>);
    constexpr bool whole = Traits.store == store_whole,
                   aligned = Traits.store == store_aligned_rows;
    // An odd number of 16-byte chunks spreads the rows over the banks. Rows that are copied in must
    // not share one.
    constexpr int padded =
        (ceil_div(tile_n, vector) + (Traits.staged_d >= 0 && !aligned) | 1) * vector;
    const int pitch = whole ? n : aligned ? padded : padded + (tile.row & (vector - 1));
    char* place = lds() + Traits.c_offset;
    return StagedLines<whole ? 1 : tile_m, whole ? tile_m * tile_n : tile_n, aligned, threads, Out>{
        aligned ? (Scalar<Out>*)place : staging_for(tile.data, place),
        tile.data,
        pitch,
        tile.row,
        whole ? 1 : rows,
        whole ? rows * cols : cols};
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const i64 m = P::m(args), n = P::n(args);
    const Tile tile = tile_at(group, ceil_div(m, tile_m), ceil_div(n, tile_n));
    const i64 row0 = tile.row * tile_m, col0 = tile.col * tile_n;
    const int rows = Traits.pad_m ? least(m - row0, tile_m) : tile_m;
    const int cols = Traits.pad_n ? least(n - col0, tile_n) : tile_n;
    const Item<P> item(args, tile.item);
    const auto c = item.c(args).from(row0, col0);
    const auto start_copying_d = [&]() BL_LAMBDA {
      constexpr int t = tensor_d + Traits.staged_d;
      const Matrix<Out> d = {P::template matrix<Out>(args, t, item.offset[tensor_c]).data, c.row,
                             1};
      staged_lines(d.from(row0, col0), n, rows, cols).copy_in();
    };
    if constexpr (Traits.fetch_ahead) fetch_ahead(args, group);
    if constexpr (Traits.c_offset > 0) start_copying_d();

    Sums sums = {};
    multiply(sums, item.a(args).from(row0, 0), item.b(args).from(0, col0).transposed(), rows, cols,
             P::k(args, tile.item));

    if constexpr (Traits.store == store_direct) {
      write<Traits.pad_m, Traits.pad_n>(args, item, sums, row0, col0, rows, cols, c);
    } else if constexpr (Traits.store == store_sums) {
      constexpr int pitch = round_up(tile_n, 16) + 8;
      auto* staged = (Scalar<typename P::Sum>*)lds();
      barrier();
      stage_sums<pitch>(sums, staged);
      barrier();
      finish_staged<tile_n, pitch, threads>(args, item, staged, row0, col0, rows, cols);
    } else {
      if constexpr (Traits.c_offset == 0) barrier();
      if constexpr (Traits.c_offset == 0 && Traits.staged_d >= 0) {
        start_copying_d();
        commit_copies();
        await_copies<0>();
        barrier();
      }
      const auto lines = staged_lines(c, n, rows, cols);
      // The buffer holds a whole tile, so masks matter only to the epilogue's own loads.
      constexpr bool masked = P::facts.d_tensors > (Traits.staged_d >= 0);
      write<masked && Traits.pad_m, (masked || Traits.store == store_whole) && Traits.pad_n>(
          args, item, sums, row0, col0, rows, cols, {lines.staged, lines.pitch, 1});
      barrier();
      lines.copy_out();
    }
  }
};

}  // namespace batchlas::gpu
