// Many small matrices per work-group, with every size compiled in. The group copies its matrices
// to LDS in wide loads, a few work-items multiply each in registers, and the results leave in
// wide stores.
#pragma once

#include "atoms/fma.hpp"
#include "gpu/output.hpp"

namespace batchlas::gpu {

// How one operand of the group lies in LDS. Its rows are its M or N axis, and its columns are K.
struct Staging {
  bool along_k;           // neighbours in memory follow K
  bool gap_free;          // the group's matrices are one run of global memory
  int vector, alignment;  // of one copy, in elements and in bytes
  int pitch, step;        // between lines and between matrices; a step of 0 shares one matrix
  int offset;             // in bytes
};

struct SmallPolicy {
  int matrices, thread_tile_rows, thread_tile_cols, unroll_k;
  int k_slice;  // split-K, within the work-item
  Staging a, b;
  int c_alignment;  // of each row's start, in bytes
  int c_offset;     // in LDS, or -1 to store from registers
};

template <class P, SmallPolicy Policy>
struct Small {
  using Arguments = typename P::template Arguments<1>;
  using Accumulator = Widened<typename P::Sum>;
  using Out = typename P::Out;
  static constexpr int m = P::facts.m, n = P::facts.n, k = P::facts.k, threads = BL_THREADS;
  static constexpr int tile_rows = Policy.thread_tile_rows, tile_cols = Policy.thread_tile_cols;
  static constexpr int row_threads = ceil_div(m, tile_rows), col_threads = ceil_div(n, tile_cols);
  static constexpr int team = row_threads * col_threads;
  // A work-item's rows alternate with its neighbours'. So do its columns, unless they are adjacent
  // in LDS and one load can hold them.
  static constexpr int col_run = Policy.b.along_k ? 1 : tile_cols;

  template <Staging S, int Rows, class T>
  BL_INLINE static void copy_in(const auto& matrix_of, int count) {
    constexpr int lines = S.along_k ? Rows : k, length = S.along_k ? k : Rows;
    constexpr int across = ceil_div(length, S.vector), bytes = S.vector * sizeof(Scalar<T>);
    constexpr int matrices = S.step ? Policy.matrices : 1;
    constexpr int copies =
        S.gap_free ? ceil_div(matrices * Rows * k, S.vector) : matrices * lines * across;
    if (!S.step) count = 1;
    const Matrix<T> first = matrix_of(0);
#pragma unroll 8
    for (int round = 0; round < ceil_div(copies, threads); ++round) {
      const u32 index = local_id() + round * threads;
      Scalar<T>* to = (Scalar<T>*)(lds() + S.offset);
      const Scalar<T>* from;
      int valid;
      if constexpr (S.gap_free) {
        valid = count * Rows * k - int(index * S.vector);
        from = first.data + index * S.vector;
        to += index * S.vector + index / across * (S.pitch - length);
      } else {
        const int matrix = index / (lines * across), line = index / across % lines;
        const int at = index % across * S.vector;
        valid = matrix < count ? length - at : 0;
        from = S.along_k ? matrix_of(matrix).at(line, at) : matrix_of(matrix).at(at, line);
        to += matrix * S.step + line * S.pitch + at;
      }
      if (valid <= 0) continue;
      if constexpr (bytes >= 4 && S.alignment >= bytes) {
        copy_async<bytes>(to, from, least(valid, S.vector) * sizeof *to);
      } else {
        store_run<widest_access>(to, load_run<S.vector, S.alignment>(from, valid));
      }
    }
  }

  // Steps along K that are read from LDS together.
  static constexpr int together = power_of_two_in(Policy.unroll_k | Policy.k_slice | k, 4);

  // Reads Count rows, RowStep apart from `row0` on, in loads as wide as the staging allows. Tiles
  // that overhang a matrix read harmless neighbours.
  template <Staging S, class T, bool Conjugate, int RowStep, int Count>
  BL_INLINE static void read(Scalar<Accumulator> (&tile)[together][Count], int matrix, int row0,
                             int k0) {
    constexpr int adjacent = S.along_k ? together : RowStep == 1 ? Count : 1;
    constexpr int run =
        power_of_two_in(adjacent | S.pitch | S.step, widest_access / sizeof(Scalar<T>));
    const Matrix<T> staged{(Scalar<T>*)(lds() + S.offset) + matrix * S.step,
                           S.along_k ? S.pitch : 1, S.along_k ? 1 : S.pitch};
    BL_UNROLL
    for (int depth = 0; depth < together; depth += S.along_k ? run : 1) {
      BL_UNROLL
      for (int i = 0; i < Count; i += S.along_k ? 1 : run) {
        const auto values =
            load_run<run, widest_access>(staged.from(row0, k0).at(i * RowStep, depth));
        BL_UNROLL
        for (int e = 0; e < run; ++e) {
          (S.along_k ? tile[depth + e][i] : tile[depth][i + e]) =
              as_input<P, Accumulator, Conjugate>(values.get(e));
        }
      }
    }
  }

  BL_INLINE static void run(const Arguments& args, i64 group) {
    const i64 first = group * Policy.matrices;
    const int count = least(args.items - first, Policy.matrices);
    const auto item = [&](int matrix) BL_LAMBDA { return Item<P>(args, first + matrix); };
    copy_in<Policy.a, m, typename P::A>([&](int i) BL_LAMBDA { return item(i).a(args); }, count);
    copy_in<Policy.b, n, typename P::B>(
        [&](int i) BL_LAMBDA { return item(i).b(args).transposed(); }, count);
    commit_copies();
    await_copies<0>();
    barrier();

    constexpr bool staged = Policy.c_offset >= 0;
    Scalar<Out>* c = item(0).c(args).data;
    Scalar<Out>* staged_c = staging_for(c, lds() + Policy.c_offset);
    BL_ROLLED
    for (u32 index = local_id(); index < count * team; index += threads) {
      const int matrix = index / team;
      const int row0 = index / col_threads % row_threads, col0 = index % col_threads * col_run;
      const auto col = [&](int j) BL_LAMBDA { return col0 + (col_run > 1 ? j : j * col_threads); };

      Scalar<Accumulator> sums[tile_rows][tile_cols];
      BL_ROLLED
      for (int k0 = 0; k0 < k; k0 += Policy.k_slice) {
        Scalar<Accumulator> slice[tile_rows][tile_cols] = {};
        constexpr int unroll = Policy.unroll_k / together;
#pragma unroll unroll
        for (int depth = k0; depth < least(k0 + Policy.k_slice, k); depth += together) {
          Scalar<Accumulator> a[together][tile_rows], b[together][tile_cols];
          read<Policy.a, typename P::A, P::facts.conjugate_a, row_threads>(a, matrix, row0, depth);
          read<Policy.b, typename P::B, P::facts.conjugate_b, (col_run > 1 ? 1 : col_threads)>(
              b, matrix, col0, depth);
          BL_UNROLL
          for (int step = 0; step < together; ++step) {
            BL_UNROLL
            for (int i = 0; i < tile_rows; ++i) {
              BL_UNROLL
              for (int j = 0; j < tile_cols; ++j) multiply_add(slice[i][j], a[step][i], b[step][j]);
            }
          }
        }
        BL_UNROLL
        for (int i = 0; i < tile_rows; ++i) {
          BL_UNROLL
          for (int j = 0; j < tile_cols; ++j)
            sums[i][j] = k0 ? sums[i][j] + slice[i][j] : slice[i][j];
        }
      }

      const Item<P> mine = item(matrix);
      const auto target = staged ? Matrix<Out>{staged_c + matrix * m * n, n, 1} : mine.c(args);
      BL_UNROLL
      for (int i = 0; i < tile_rows; ++i) {
        const int row = row0 + i * row_threads;
        if (m % tile_rows && row >= m) continue;
        BL_UNROLL
        for (int j = 0; j < tile_cols; j += col_run) {
          write_run<col_run, Policy.c_alignment, staged>(
              args, mine, row, col(j), n % tile_cols ? n - col(j) : col_run,
              [&](int e) BL_LAMBDA { return sums[i][j + e]; }, target.at(row, col(j)), target.col);
        }
      }
    }
    if constexpr (staged) {
      barrier();
      StagedLines<1, Policy.matrices * m * n, false, threads, Out>{staged_c, c, 0,
                                                                   0,        1, count * m * n}
          .copy_out();
    }
  }
};

}  // namespace batchlas::gpu
