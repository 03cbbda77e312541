// Writing finished sums to C.
#pragma once

#include "cpu/blocks.hpp"
#include "epilogue.hpp"

namespace batchlas::cpu {

// Writes a block of sums that starts at (row0, col0) of the item's C, whatever C's strides.
template <int N, class P, class Accumulator>
BL_INLINE void write_block(const auto& args, const Item<P>& item, Matrix<Accumulator> sums,
                           i64 row0, i64 col0, int rows, int cols) {
  // C may be one of the epilogue's inputs: then no output can be computed twice.
  constexpr bool repeat = P::facts.d_tensors == 0;
  auto c = item.c(args).from(row0, col0);
  const bool down = c.col != 1 && c.row == 1;
  if (down) c = c.transposed(), sums = sums.transposed();
  const int lines = down ? cols : rows, length = down ? rows : cols;
  const auto write = [&](int line, int at, auto values) BL_LAMBDA {
    store(c.at(line, at),
          finish(values, args, item, row0 + (down ? at : line), col0 + (down ? line : at), down));
  };

  int done = 0;
  if (c.col == 1 && length >= N) {
    done = repeat ? length : length / N * N;
    read_block<N, N, repeat>(
        sums, lines, done, [](auto values) BL_LAMBDA { return values; },
        [&](int line, int, int at, auto values) BL_LAMBDA { write(line, at, values); });
  }
  if (done == length) return;
  BL_ROLLED
  for (int line = 0; line < lines; ++line) {
    for (int at = done; at < length; ++at) write(line, at, *sums.at(line, at));
  }
}

// Writes a gap-free C as one run of whole cache lines, across rows and matrices. Only whole lines
// can bypass the cache, which saves reading C before it is overwritten.
template <class P, class Accumulator>
class OutputStream {
  using Out = typename P::Out;
  static constexpr int line = cache_line / sizeof(Scalar<Out>);
  static constexpr int lanes = most(least(BL_VECTOR_BYTES / int(sizeof(Scalar<Out>)), line), 1);

 public:
  // Sums held back until there are enough to be worth a flush.
  static constexpr int slack = 8 * line;

  // Starts at row `row0` of the item. The epilogue's tensors are laid out like C.
  BL_INLINE OutputStream(Scalar<Accumulator>* buffer, const Item<P>& item, i64 row0, bool bypass)
      : buffer_(buffer), end_(buffer), item_(item), row0_(row0), bypass_(bypass) {}

  BL_INLINE Scalar<Accumulator>* end() const { return end_; }

  BL_INLINE void append(const auto& args, int count) {
    end_ += count;
    if (end_ >= buffer_ + slack) flush(args, false);
  }

  BL_INLINE void close(const auto& args) {
    flush(args, true);
    finish_streaming();
  }

 private:
  BL_INLINE void flush(const auto& args, bool all) {
    Scalar<Out>* c = item_.c(args).at(row0_, 0) + written_;
    const auto result = [&]<int N>(Int<N>, int at) BL_LAMBDA {
      return finish(load<N>(buffer_ + at), args, item_, row0_, written_ + at);
    };
    const int count = end_ - buffer_;
    const int ragged = all ? count : (-u64(c) % cache_line) / sizeof(Scalar<Out>);
    int at = 0;
    BL_ROLLED
    for (; at < ragged; ++at) c[at] = result(Int<1>{}, at);
    if (all) return;

    const auto write_lines = [&](auto write) BL_LAMBDA {
      BL_ROLLED
      for (; at + line <= count; at += line) {
        BL_UNROLL
        for (int i = 0; i < line; i += lanes) write(c + at + i, result(Int<lanes>{}, at + i));
      }
    };
    if (bypass_) {
      write_lines([](auto* to, auto values) BL_LAMBDA { store_streaming(to, values); });
    } else {
      write_lines([](auto* to, auto values) BL_LAMBDA { store(to, values); });
    }
    __builtin_memcpy(buffer_, buffer_ + at, line * sizeof *buffer_);
    end_ -= at;
    written_ += at;
  }

  Scalar<Accumulator>*buffer_, *end_;
  Item<P> item_;
  i64 row0_, written_ = 0;
  bool bypass_;
};

}  // namespace batchlas::cpu
