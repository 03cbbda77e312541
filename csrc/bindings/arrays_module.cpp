// batchlas._arrays: looks at arrays where Python would take longer than multiplying them.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "bindings/dlpack.hpp"

namespace py = pybind11;

namespace {

using Word = std::int64_t;

// Arrays of one kind agree in all of this, and differ only in their addresses.
struct Kind {
  Word python_type, element_type, device, flags, rank;
  std::array<Word, 2> shape = {}, strides = {};

  bool operator==(const Kind&) const = default;

  void take_axes(const auto* all_sizes, const auto* all_strides) {
    for (int axis = 0; axis < 2 && axis < rank; ++axis) {
      shape[axis] = all_sizes[axis], strides[axis] = all_strides[axis];
    }
  }

  struct Hash {
    std::size_t operator()(const Kind& x) const {
      std::size_t hash = 0;
      for (Word word : {x.shape[0], x.shape[1], x.strides[0], x.strides[1]})
        hash = hash * 1000003 + word;
      return hash;
    }
  };
};

// Returns each array's address and kind, and the first array of each kind. `describe` fills in an
// array's kind and returns its address.
py::tuple classify(const py::list& arrays, const auto& describe) {
  std::unordered_map<Kind, Word, Kind::Hash> known;
  const py::ssize_t count = arrays.size();
  py::array_t<Word> addresses(count), kinds(count);
  Word *address = addresses.mutable_data(), *number = kinds.mutable_data();
  py::list samples;
  for (py::ssize_t i = 0; i < count; ++i) {
    const py::object array = arrays[i];
    Kind kind{reinterpret_cast<Word>(Py_TYPE(array.ptr())), 0, 0, 0, 0};
    address[i] = describe(array, kind);
    const auto [entry, is_new] = known.try_emplace(kind, known.size());
    if (is_new) samples.append(array);
    number[i] = entry->second;
  }
  return py::make_tuple(addresses, kinds, samples);
}

Word address_of(const py::array& array) { return reinterpret_cast<Word>(array.data()); }

py::tuple classify_numpy(const py::list& arrays) {
  return classify(arrays, [](const py::object& object, Kind& kind) {
    const py::array array = object;
    const py::dtype type = array.dtype();
    kind.element_type = type.num() << 8 | type.byteorder();
    kind.flags = array.flags(), kind.rank = array.ndim();
    kind.take_axes(array.shape(), array.strides());
    return address_of(array);
  });
}

// `tests` are functions of an array, for what DLPack does not say.
py::tuple classify_exchanged(const py::list& arrays, const py::capsule& capsule,
                             const std::vector<py::object>& tests) {
  const auto describe = dlpack::describer_in(capsule);
  return classify(arrays, [&](const py::object& array, Kind& kind) {
    dlpack::Tensor tensor;
    if (describe(array.ptr(), &tensor)) throw py::error_already_set();
    kind.element_type = tensor.element_type, kind.rank = tensor.rank;
    kind.device = Word(tensor.device_type) << 32 | tensor.device_id;
    kind.take_axes(tensor.shape, tensor.strides);
    for (const py::object& test : tests) {
      const auto passed =
          py::reinterpret_steal<py::object>(PyObject_CallOneArg(test.ptr(), array.ptr()));
      if (!passed) throw py::error_already_set();
      kind.flags = kind.flags << 1 | (passed.ptr() == Py_True);
    }
    return reinterpret_cast<Word>(tensor.data) + Word(tensor.byte_offset);
  });
}

// Of two lists or tuples. It does not touch the items themselves.
bool have_same_items(const py::handle& x, const py::handle& y) {
  const auto items = [](const py::handle& sequence) {
    if (!PyList_Check(sequence.ptr()) && !PyTuple_Check(sequence.ptr()))
      throw py::type_error("a list or tuple is needed");
    return std::span(PySequence_Fast_ITEMS(sequence.ptr()),
                     PySequence_Fast_GET_SIZE(sequence.ptr()));
  };
  return std::ranges::equal(items(x), items(y));
}

}  // namespace

PYBIND11_MODULE(_arrays, module) {
  module.def("address_of", &address_of);
  module.def("classify_numpy", &classify_numpy);
  module.def("classify_exchanged", &classify_exchanged);
  module.def("have_same_items", &have_same_items);
}
