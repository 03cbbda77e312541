// A list of matrices as addresses, sizes and strides, and lists of products as a kernel's tasks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <ranges>
#include <span>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace lists {

using Word = std::int64_t;
// A position in a list, or `nowhere`.
using Index = std::ptrdiff_t;
inline constexpr Index nowhere = -1;

inline Word ceil_div(Word x, Word y) { return x <= y ? x > 0 : (x + y - 1) / y; }

// Strides count elements, and are zero along an axis with no second element.
struct Matrix {
  Word address, rows, cols, row, col;

  bool operator==(const Matrix&) const = default;
  bool empty() const { return rows == 0 || cols == 0; }

  // False if one stride steps over all that the other covers, as in any slice.
  bool may_overlap_itself() const {
    const Word down = std::abs(row), across = std::abs(col);
    if (empty()) return false;
    if ((rows > 1 && !down) || (cols > 1 && !across)) return true;
    return rows > 1 && cols > 1 && down <= across * (cols - 1) && across <= down * (rows - 1);
  }
};

// From the lowest byte to just past the highest.
struct Span {
  Word low, high;
};

struct Matrices {
  std::vector<Matrix> each;
  Word element_bytes;

  bool operator==(const Matrices&) const = default;
  Index size() const { return each.size(); }

  Index first_where(const auto& test) const {
    for (Index i = 0; i < size(); ++i) {
      if (test(i)) return i;
    }
    return nowhere;
  }

  Span span_of(const Matrix& x) const {
    const Word down = (x.rows - 1) * x.row, across = (x.cols - 1) * x.col, zero = 0;
    return {x.address + (std::min(down, zero) + std::min(across, zero)) * element_bytes,
            x.address + (std::max(down, zero) + std::max(across, zero) + 1) * element_bytes};
  }

  // Every bit that is set in an address, and the same for the two strides. A stride's bits come
  // with whether it is 1 wherever it matters.
  auto common_bits() const {
    Word addresses = 0, rows = 0, cols = 0;
    bool unit_rows = true, unit_cols = true;
    for (const Matrix& x : each) {
      addresses |= x.address, rows |= x.row, cols |= x.col;
      unit_rows &= x.row == 1 || x.rows <= 1, unit_cols &= x.col == 1 || x.cols <= 1;
    }
    return std::tuple(addresses, std::tuple(rows, unit_rows), std::tuple(cols, unit_cols));
  }
};

// The memory that a list of outputs covers.
class Footprint {
  // By their low ends. Each high end is the highest so far.
  std::vector<Span> spans_;

 public:
  bool has_repeats = false, has_broadcasts = false;

  explicit Footprint(const Matrices& outputs) {
    spans_.reserve(outputs.size());
    for (const Matrix& x : outputs.each) {
      if (!x.empty()) spans_.push_back(outputs.span_of(x));
      has_broadcasts |= x.may_overlap_itself();
    }
    if (!std::ranges::is_sorted(spans_, {}, &Span::low)) std::ranges::sort(spans_, {}, &Span::low);
    for (std::size_t i = 1; i < spans_.size(); ++i) {
      has_repeats |= spans_[i].low == spans_[i - 1].low;
      spans_[i].high = std::max(spans_[i].high, spans_[i - 1].high);
    }
  }

  bool meets(const Matrices& others) const {
    return !spans_.empty() && std::ranges::any_of(others.each, [&](const Matrix& x) {
      const auto [low, high] = others.span_of(x);
      if (x.empty() || high <= spans_.front().low || low >= spans_.back().high) return false;
      return std::ranges::lower_bound(spans_, high, {}, &Span::low)[-1].high > low;
    });
  }
};

// The sizes of A[i] @ B[i] for each i.
struct Products {
  struct Sizes {
    Word m, n, k;

    bool operator==(const Sizes&) const = default;
    // In multiply-adds, with the cost of storing each output and of starting a task.
    double work() const { return double(m) * n * (k + 8) + 1600; }
  };
  std::vector<Sizes> each;
  double work = 0;
  // The means of M, N and K, weighted by work, and how many such products would do it all.
  std::array<double, 4> typical = {};
  Word longest_k = 0;

  Products(const Matrices& a, const Matrices& b) : each(a.size()) {
    double m = 0, n = 0, k = 0;
    for (Index i = 0; i < a.size(); ++i) {
      const Sizes x = each[i] = {a.each[i].rows, b.each.at(i).cols, a.each[i].cols};
      const double share = x.work();
      work += share, m += x.m * share, n += x.n * share, k += x.k * share;
      longest_k = std::max(longest_k, x.k);
    }
    const Sizes mean = {Word(m / work), Word(n / work), Word(k / work)};
    typical = {m / work, n / work, k / work, work / mean.work()};
  }

  bool operator==(const Products& other) const { return each == other.each; }

  Index first_misfit_of_b(const Matrices& b) const {
    return b.first_where([&](Index i) { return b.each[i].rows != each.at(i).k; });
  }

  // With `may_broadcast`, an axis of one element fits any size.
  Index first_misfit_of_output(const Matrices& c, bool may_broadcast) const {
    const auto differs = [&](Word x, Word wanted) {
      return x != wanted && !(may_broadcast && x == 1);
    };
    for (std::size_t i = 0; i < each.size(); ++i) {
      const Matrix& x = c.each.at(c.size() > 1 ? i : 0);
      if (differs(x.rows, each[i].m) || differs(x.cols, each[i].n)) return i;
    }
    return nowhere;
  }

  // One matrix for each output, from as many or from one.
  Matrices broadcast(const Matrices& d) const {
    Matrices result{{}, d.element_bytes};
    result.each.reserve(each.size());
    for (std::size_t i = 0; i < each.size(); ++i) {
      const Matrix& x = d.each.at(d.size() > 1 ? i : 0);
      result.each.push_back({x.address, each[i].m, each[i].n, x.row, x.col});
    }
    return result;
  }

  // New outputs in one array, as a stack for each shape. Returns their matrices, each stack's
  // count, M and N, and each output's place among all the stacks' matrices.
  auto stacked(Word element_bytes) const {
    const auto hash = [](std::pair<Word, Word> x) { return x.first * 1000003 + x.second; };
    std::unordered_map<std::pair<Word, Word>, Word, decltype(hash)> numbers;
    std::vector<std::array<Word, 3>> stacks;
    std::vector<Word> places;
    for (const auto [m, n, k] : each) {
      const auto [entry, is_new] = numbers.try_emplace({m, n}, stacks.size());
      if (is_new) stacks.push_back({0, m, n});
      ++stacks[entry->second][0];
      places.push_back(entry->second);
    }
    struct Next {
      Word place, element;
    };
    std::vector<Next> next = {{0, 0}};
    for (const auto [count, m, n] : stacks)
      next.push_back({next.back().place + count, next.back().element + count * m * n});
    Matrices outputs{std::vector<Matrix>(each.size()), element_bytes};
    for (std::size_t i = 0; i < each.size(); ++i) {
      const auto [m, n, k] = each[i];
      Next& free = next[places[i]];
      outputs.each[i] = {free.element * element_bytes, m, n, m > 1 ? n : 0, n > 1};
      places[i] = free.place++, free.element += m * n;
    }
    return std::tuple(std::move(outputs), std::move(stacks), std::move(places));
  }

  // Room for the sums of slices of K that are `depth` deep, with each output's side by side: so
  // a matrix's column stride is its count of slices. Returns the matrices, and their bytes in all.
  auto partial_sums(Word depth, Word element_bytes) const {
    Matrices sums{{}, element_bytes};
    Word bytes = 0;
    for (const auto [m, n, k] : each) {
      const Word slices = ceil_div(k, depth);
      sums.each.push_back({bytes, m, n, n * slices, slices});
      bytes += m * n * slices * element_bytes;
    }
    return std::tuple(std::move(sums), bytes);
  }

  // The products that add those up: their K counts slices.
  Products of_slices(Word depth) const {
    Products sums = *this;
    for (Sizes& x : sums.each) x.k = ceil_div(x.k, depth);
    return sums;
  }
};

// Cuts products into tiles and, with a depth, into slices of K.
class Tasks {
  const Products& products_;
  // A, B, C and each D.
  std::span<const Matrices* const> tensors_;
  Products::Sizes most_;

  Word slices_of(Word k) const { return most_.k ? ceil_div(k, most_.k) : 1; }

  // The words of `Task` in ragged.hpp.
  void write(Word* task, std::size_t product, Word row0, Word col0, Word slice) const {
    const auto [m, n, k] = products_.each[product];
    const Word k0 = slice * most_.k, count = tensors_.size();
    task[0] = std::min(m - row0, most_.m), task[1] = std::min(n - col0, most_.n);
    task[2] = most_.k ? std::min(k - k0, most_.k) : k;
    for (Word t = 0; t < count; ++t) {
      const Matrix& x = tensors_[t]->each[product];
      const Word elements =
          (t == 1 ? k0 : row0) * x.row + (t == 0 ? k0 : col0) * x.col + (t == 2 ? slice : 0);
      task[3 + t] = x.address + elements * tensors_[t]->element_bytes;
      task[3 + count + t] = x.row, task[3 + 2 * count + t] = x.col;
    }
  }

 public:
  Word count = 0, words_each;

  Tasks(const Products& products, std::span<const Matrices* const> tensors, Products::Sizes most)
      : products_(products), tensors_(tensors), most_(most), words_each(3 + 3 * tensors.size()) {
    for (const auto [m, n, k] : products.each)
      count += ceil_div(m, most.m) * ceil_div(n, most.n) * slices_of(k);
  }

  void write_all(Word* tasks) const {
    for (std::size_t i = 0; i < products_.each.size(); ++i) {
      const auto [m, n, k] = products_.each[i];
      for (Word slice = 0; slice < slices_of(k); ++slice) {
        for (Word row0 = 0; row0 < m; row0 += most_.m) {
          for (Word col0 = 0; col0 < n; col0 += most_.n, tasks += words_each)
            write(tasks, i, row0, col0, slice);
        }
      }
    }
  }

  // Where each of so many runs of equal work starts, and where the last one ends.
  void write_starts(const Word* tasks, Word runs, Word* starts) const {
    const auto work = [&](Word i) {
      const Word* task = tasks + i * words_each;
      return Products::Sizes{task[0], task[1], task[2]}.work();
    };
    double total = 0, done = 0;
    for (Word i = 0; i < count; ++i) total += work(i);
    for (Word run = 0, i = 0; run < runs; ++run) {
      while (i < count && done + work(i) / 2 < total * run / runs) done += work(i++);
      starts[run] = i;
    }
    starts[runs] = count;
  }
};

}  // namespace lists
