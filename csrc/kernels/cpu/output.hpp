// Writing finished sums to C.
#pragma once

#include "cpu/blocks.hpp"
#include "epilogue.hpp"

namespace batchlas::cpu {

// Writes a block of sums that starts at (row0, col0) of the item's C, whatever C's strides.
template <int N, class P, class Accumulator>
BL_INLINE void write_block(const auto& args, const Item<P>& item, Matrix<Accumulator> sums,
                           i64 row0, i64 col0, int rows, int cols) {
  constexpr bool repeat = !P::facts.reads_c;
  auto c = item.c(args).from(row0, col0);
  const bool down = c.col != 1 && c.row == 1;
  if (down) c = c.transposed(), sums = sums.transposed();
  const int lines = down ? cols : rows, length = down ? rows : cols;
  const auto write = [&](int line, i64 at, auto values) BL_LAMBDA {
    store(c.at(line, at),
          finish(values, args, item, row0 + (down ? at : line), col0 + (down ? line : at), down));
  };

  int done = 0;
  if (c.col == 1 && length >= N) {
    done = repeat ? length : length / N * N;
    __builtin_assume(done >= N);
    read_block<N, 2, unknown, repeat>(
        sums, lines, done, [](auto values) BL_LAMBDA { return values; },
        [&](int line, i64, int, i64 at, auto values) BL_LAMBDA { write(line, at, values); });
  }
  if (done == length) return;
  // What is left of a row is less than a vector, and `sums` has room beyond it.
  if (!down && c.col == 1) {
    BL_ROLLED
    for (int line = 0; line < lines; ++line) {
      const auto values = finish(load<N>(sums.at(line, done)), args, item, row0 + line, col0 + done,
                                 false, length - done);
      store_first(c.at(line, done), values, length - done);
    }
    return;
  }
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
  static constexpr int slack = 5 * line;

  // Starts at row `row0` of the item. The epilogue's tensors are laid out like C.
  BL_INLINE OutputStream(Scalar<Accumulator>* buffer, const Item<P>& item, i64 row0, bool bypass)
      : buffer_(buffer), end_(buffer), item_(item), row0_(row0), bypass_(bypass) {}

  BL_INLINE Scalar<Accumulator>* end() const { return end_; }

  BL_INLINE void append(const auto& args, int count) {
    end_ += count;
    if (end_ >= buffer_ + slack) flush(args);
  }

  BL_INLINE void close(const auto& args) {
    write_singly(args, written_ ? head(args) : 0, end_ - buffer_);
    finish_streaming();
  }

 private:
  // Where the buffer's first sum goes.
  BL_INLINE Scalar<Out>* target(const auto& args) const {
    return item_.c(args).at(row0_, 0) + written_;
  }

  // How many outputs come before C's first whole line.
  BL_INLINE int head(const auto& args) const {
    return -u64(item_.c(args).at(row0_, 0)) % cache_line / sizeof(Scalar<Out>);
  }

  template <int N>
  BL_INLINE auto result(const auto& args, int at) const {
    return finish(load<N>(buffer_ + at), args, item_, row0_, written_ + at);
  }

  BL_INLINE void write_singly(const auto& args, int first, int end) const {
    BL_ROLLED
    for (int at = first; at < end; ++at) target(args)[at] = result<1>(args, at);
  }

  BL_INLINE void flush(const auto& args) {
    const int first = head(args), flushed = u32(end_ - buffer_ - first) / line * line;
    if (written_ == 0) write_singly(args, 0, first);
    const auto write_lines = [&](auto write) BL_LAMBDA {
      BL_ROLLED
      for (i64 at = first; at < first + flushed; at += line) {
        BL_UNROLL
        for (int i = 0; i < line; i += lanes) {
          write(target(args) + at + i, result<lanes>(args, at + i));
        }
      }
    };
    if (bypass_) {
      write_lines([](auto* to, auto values) BL_LAMBDA { store_streaming(to, values); });
    } else {
      write_lines([](auto* to, auto values) BL_LAMBDA { store(to, values); });
    }
    // Moving by whole lines keeps the tiles' stores aligned, however C is.
    __builtin_memcpy(buffer_, buffer_ + flushed, 2 * line * sizeof *buffer_);
    end_ -= flushed;
    written_ += flushed;
  }

  Scalar<Accumulator>*buffer_, *end_;
  Item<P> item_;
  i64 row0_, written_ = 0;
  bool bypass_;
};

}  // namespace batchlas::cpu
