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
  Word misalignment = 0;
  bool splits_elements = false, lacks_memory = false;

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
    if (count != Index(arrays.size())) throw py::value_error("a list changed while it was read");
    const auto item = [&](Index at) {
      return PyList_GET_ITEM(arrays.ptr(), std::min(at, count - 1));
    };
    __builtin_prefetch(item(i + 8));
    const auto array = py::reinterpret_borrow<py::object>(item(i));
    Description found;
    describe(array, found);
    auto& [kind, x] = found;
    kind.python_type = Py_TYPE(array.ptr());
    kind.misalignment = x.address & (element_bytes - 1);
    kind.splits_elements = !x.empty() && (x.row | x.col) & ((1 << shift) - 1);
    kind.lacks_memory = !x.empty() && !x.address;
    if (std::ranges::find(kinds, kind) == kinds.end()) kinds.push_back(kind), samples.append(array);
    matrices.each.push_back({x.address, x.rows, x.cols, x.row >> shift, x.col >> shift});
  }
  return py::make_tuple(std::move(matrices), samples);
}

inline Word address_of(const py::array& array) { return reinterpret_cast<Word>(array.data()); }

inline py::tuple survey_numpy(const py::list& arrays, Word element_bytes) {
  return survey(arrays, element_bytes, true, [](const py::object& object, Description& found) {
    if (!py::isinstance<py::array>(object)) throw py::type_error("a NumPy array is needed");
    const auto array = py::reinterpret_borrow<py::array>(object);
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

inline Word word_in(py::handle number) {
  const Word value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

inline py::handle item_of(py::handle tuple, Word i) {
  PyObject* item = PyTuple_GetItem(tuple.ptr(), i);
  if (!item) throw py::error_already_set();
  return item;
}

// Where in `seen` the first that equals `x` stands. If none does, `x` is added.
inline Word number_in(std::vector<py::object>& seen, const py::object& x) {
  const auto equals = [&](const py::object& other) { return other.is(x) || other.equal(x); };
  const Word number = std::ranges::find_if(seen, equals) - seen.begin();
  if (number == Word(seen.size())) seen.push_back(x);
  return number;
}

// Reads one property of a type's objects, without looking its name up each time.
inline auto property_of(const py::type& type, const char* name) {
  const py::object property = type.attr(name);
  const descrgetfunc get = Py_TYPE(property.ptr())->tp_descr_get;
  if (!get) throw py::type_error(std::string(name) + " is not a property");
  return [=](py::handle x) { return checked(get(property.ptr(), x.ptr(), type.ptr())); };
}

// Each tuple that CuPy makes costs more than all the rest, so plain strides are not asked for.
inline py::tuple survey_cupy(const py::list& arrays, Word element_bytes, const py::type& ndarray,
                             const py::type& pointer) {
  const auto data = property_of(ndarray, "data"), dtype = property_of(ndarray, "dtype");
  const auto shape = property_of(ndarray, "shape"), strides = property_of(ndarray, "strides");
  const auto is_plain = property_of(ndarray, "_c_contiguous");
  const auto ptr = property_of(pointer, "ptr"), device_id = property_of(pointer, "device_id");
  std::vector<py::object> types;
  return survey(arrays, element_bytes, true, [&](const py::object& array, Description& found) {
    const py::object memory = data(array), sizes = shape(array);
    found.matrix.address = word_in(ptr(memory)), found.kind.device = word_in(device_id(memory));
    found.kind.element_type = number_in(types, dtype(array));
    const py::object steps = is_plain(array).ptr() == Py_True ? py::object() : strides(array);
    const Word rank = PyTuple_Size(sizes.ptr());
    found.take_axes(
        rank, [&](Word axis) { return word_in(item_of(sizes, axis)); },
        [&](Word axis) {
          if (steps) return word_in(item_of(steps, axis));
          return element_bytes * (axis + 1 < rank ? found.matrix.cols : 1);
        });
  });
}

}  // namespace lists
