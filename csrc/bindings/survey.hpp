// Reads a Python list of arrays, each library in the quickest way that it offers.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <bit>

#include "bindings/dlpack.hpp"
#include "bindings/matrices.hpp"

namespace lists {

namespace py = pybind11;

inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Arrays of one kind differ only in their addresses, sizes and strides, so Python need judge only
// one of them.
struct Kind {
  Word element_type = 0, device = 0, flags = 0, rank = 0;
  PyTypeObject* python_type = nullptr;
  bool is_unaligned = false, lacks_memory = false;

  bool operator==(const Kind&) const = default;
};

// One array's `Matrix`, with its last two axes and the strides that its library gives.
struct Description {
  Kind kind;
  Matrix matrix = {0, 1, 1, 0, 0};

  void take_axes(Word rank, const auto& size_at, const auto& stride_at) {
    kind.rank = rank;
    if (rank > 0) matrix.cols = size_at(rank - 1);
    if (rank > 1) matrix.rows = size_at(rank - 2);
    if (matrix.cols > 1) matrix.col = stride_at(rank - 1);
    if (matrix.rows > 1) matrix.row = stride_at(rank - 2);
  }
};

// A long list's objects, and what they point to, have left the cache.
inline void fetch_ahead(const py::list& arrays, Index i) {
  constexpr Index distance = 8, line = 64;
  if (i + 2 * distance >= Index(arrays.size())) return;
  __builtin_prefetch(PyList_GET_ITEM(arrays.ptr(), i + 2 * distance));
#if FETCH
  PyObject* object = PyList_GET_ITEM(arrays.ptr(), i + distance);
  if (Py_TYPE(object)->tp_basicsize < Index(sizeof(PyObject) + sizeof(char*))) return;
  const char* first_member = *reinterpret_cast<char**>(object + 1);
  for (Index at = 0; at < 3 * line; at += line) __builtin_prefetch(first_member + at);
#endif
}

// Returns the matrices, and the first array of each kind.
py::tuple survey(const py::list& arrays, Word element_bytes, bool strides_in_bytes,
                 const auto& describe) {
  const Index count = arrays.size();
  const int shift = strides_in_bytes ? std::countr_zero(std::uint64_t(element_bytes)) : 0;
  Matrices matrices{{}, element_bytes};
  matrices.each.reserve(count);
  std::vector<Kind> kinds;
  py::list samples;
  for (Index i = 0; i < count; ++i) {
    fetch_ahead(arrays, i);
    const py::object array = arrays[i];
    Description found;
    describe(array, found);
    auto& [kind, x] = found;
    kind.python_type = Py_TYPE(array.ptr());
    kind.is_unaligned = !x.empty() && (x.address | x.row | x.col) & ((1 << shift) - 1);
    kind.lacks_memory = !x.empty() && !x.address;
    if (std::ranges::find(kinds, kind) == kinds.end()) kinds.push_back(kind), samples.append(array);
    matrices.each.push_back({x.address, x.rows, x.cols, x.row >> shift, x.col >> shift});
  }
  return py::make_tuple(std::move(matrices), samples);
}

inline Word address_of(const py::array& array) { return reinterpret_cast<Word>(array.data()); }

inline py::tuple survey_numpy(const py::list& arrays, Word element_bytes) {
  return survey(arrays, element_bytes, true, [](const py::object& object, Description& found) {
    const py::array array = object;
    const py::dtype type = array.dtype();
    found.kind.element_type = type.num() << 8 | type.byteorder();
    found.kind.flags = array.writeable();
    found.matrix.address = address_of(array);
    found.take_axes(
        array.ndim(), [&](Word axis) { return array.shape()[axis]; },
        [&](Word axis) { return array.strides()[axis]; });
  });
}

// `tests` are functions of an array, for what DLPack does not say.
inline py::tuple survey_exchanged(const py::list& arrays, Word element_bytes,
                                  const py::capsule& capsule,
                                  const std::vector<py::object>& tests) {
  const auto describe = dlpack::describer_in(capsule);
  return survey(arrays, element_bytes, false, [&](const py::object& array, Description& found) {
    dlpack::Tensor tensor;
    if (describe(array.ptr(), &tensor)) throw py::error_already_set();
    found.kind.element_type = tensor.element_type;
    found.kind.device = Word(tensor.device_type) << 32 | tensor.device_id;
    found.matrix.address = reinterpret_cast<Word>(tensor.data) + Word(tensor.byte_offset);
    found.take_axes(
        tensor.rank, [&](Word axis) { return tensor.shape[axis]; },
        [&](Word axis) { return tensor.strides[axis]; });
    for (const py::object& test : tests) {
      const bool passed = checked(PyObject_CallOneArg(test.ptr(), array.ptr())).ptr() == Py_True;
      found.kind.flags = found.kind.flags << 1 | passed;
    }
  });
}

// `facts_of` gives an array's address, shape and strides, and then what its kind depends on.
inline py::tuple survey_facts(const py::list& arrays, Word element_bytes, bool strides_in_bytes,
                              const py::object& facts_of) {
  const auto word = [](py::handle x) {
    const Word value = PyLong_AsLongLong(x.ptr());
    if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
    return value;
  };
  const auto item = [](const py::tuple& x, Word i) {
    PyObject* found = PyTuple_GetItem(x.ptr(), i);
    if (!found) throw py::error_already_set();
    return py::handle(found);
  };
  std::vector<py::tuple> seen;
  return survey(arrays, element_bytes, strides_in_bytes,
                [&](const py::object& array, Description& found) {
                  const py::tuple facts = checked(PyObject_CallOneArg(facts_of.ptr(), array.ptr()));
                  const py::tuple shape = py::reinterpret_borrow<py::object>(item(facts, 1));
                  const py::tuple strides = py::reinterpret_borrow<py::object>(item(facts, 2));
                  found.matrix.address = word(item(facts, 0));
                  found.take_axes(
                      shape.size(), [&](Word axis) { return word(item(shape, axis)); },
                      [&](Word axis) { return word(item(strides, axis)); });
                  const auto is_alike = [&](const py::tuple& other) {
                    for (std::size_t i = 3; i < facts.size(); ++i) {
                      if (!item(facts, i).equal(item(other, i))) return false;
                    }
                    return true;
                  };
                  found.kind.flags = std::ranges::find_if(seen, is_alike) - seen.begin();
                  if (found.kind.flags == Word(seen.size())) seen.push_back(facts);
                });
}

}  // namespace lists
