// Fetches a block of a matrix into cache a few lines at a time, while other work goes on.
#pragma once

#include "cpu/vector.hpp"
#include "problem.hpp"

namespace batchlas::cpu {

struct NoPrefetcher {
  BL_INLINE NoPrefetcher(const auto&, int, int, int) {}
  BL_INLINE void step() {}
};

class Prefetcher {
 public:
  // The block will be covered by `steps` calls of `step`.
  template <class T>
  BL_INLINE Prefetcher(Matrix<T> block, int rows, int cols, int steps) {
    constexpr i64 size = sizeof(Scalar<T>);
    const auto magnitude = [](i64 x) BL_LAMBDA { return x < 0 ? -x : x; };
    if (block.row == 0) rows = least(rows, 1);
    if (block.col == 0) cols = least(cols, 1);
    run_start_ = u64(block.at(block.row < 0 ? rows - 1 : 0, block.col < 0 ? cols - 1 : 0));

    // A run follows the axis with the smaller stride.
    const bool by_rows = rows == 1 || (cols > 1 && magnitude(block.col) <= magnitude(block.row));
    const i64 inner = magnitude(by_rows ? block.col : block.row) * size;
    const i64 run_bytes = ((by_rows ? cols : rows) - 1) * inner + size;
    int runs = by_rows ? rows : cols;
    run_stride_ = magnitude(by_rows ? block.row : block.col) * size;
    line_stride_ = most(inner, cache_line);
    if (inner >= cache_line) {
      lines_per_run_ = by_rows ? cols : rows;
    } else if (runs == 1 || run_stride_ < run_bytes + cache_line) {
      lines_per_run_ = ceil_div((runs - 1) * run_stride_ + run_bytes, cache_line);
      runs = 1;
    } else {
      lines_per_run_ = ceil_div(run_bytes, cache_line) + 1;  // a run may start inside a line
    }
    left_ = rows > 0 && cols > 0 ? runs * lines_per_run_ : 0;
    per_step_ = ceil_div(u32(left_), u32(steps));
    next_ = run_start_, left_in_run_ = runs == 1 ? endless : lines_per_run_;
  }

  BL_INLINE void step() {
    if (left_ <= 0) return;
    left_ -= per_step_;
    for (int i = 0; i < per_step_; ++i) {
      prefetch(next_);
      next_ += line_stride_;
      if (--left_in_run_ == 0) next_ = run_start_ += run_stride_, left_in_run_ = lines_per_run_;
    }
  }

 private:
  static constexpr int endless = -1;
  u64 run_start_, next_;
  i64 run_stride_, line_stride_;
  int lines_per_run_, left_in_run_, left_, per_step_;
};

}  // namespace batchlas::cpu
