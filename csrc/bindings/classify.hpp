// Sorts a list of NumPy arrays into kinds. In Python this takes longer than multiplying them.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace batchlas {

// Returns each array's address and kind, and the position of the first array of each kind. Kinds
// differ in class, type, flags, rank, or in the sizes or strides of the first two axes.
inline pybind11::tuple classify_arrays(const pybind11::sequence& arrays) {
  namespace py = pybind11;
  using Key = std::array<std::int64_t, 7>;
  const auto hash = [](const Key& key) {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(key.data()), sizeof key});
  };
  std::unordered_map<Key, std::int64_t, decltype(hash)> known;
  const py::ssize_t count = py::len(arrays);
  py::array_t<std::int64_t> addresses(count), kinds(count);
  std::vector<py::ssize_t> firsts;
  for (py::ssize_t i = 0; i < count; ++i) {
    const auto array = arrays[i].cast<py::array>();
    const py::dtype type = array.dtype();
    Key key{reinterpret_cast<std::int64_t>(Py_TYPE(array.ptr())),
            type.num() << 8 | type.byteorder(), std::int64_t(array.flags()) << 8 | array.ndim()};
    for (int axis = 0; axis < 2 && axis < array.ndim(); ++axis) {
      key[3 + axis] = array.shape()[axis], key[5 + axis] = array.strides()[axis];
    }
    const auto [entry, is_new] = known.try_emplace(key, firsts.size());
    if (is_new) firsts.push_back(i);
    addresses.mutable_data()[i] = reinterpret_cast<std::int64_t>(array.data());
    kinds.mutable_data()[i] = entry->second;
  }
  return py::make_tuple(addresses, kinds, firsts);
}

}  // namespace batchlas
