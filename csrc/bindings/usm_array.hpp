// dpnp's arrays as its C interface lays them out, which `_usmarray.h` publishes for dpnp 0.20.
// Its Python interface takes microseconds for each array that it describes or makes.
#pragma once

#include "bindings/survey.hpp"

namespace lists {

struct UsmArray {
  static constexpr int c_contiguous = 1, writable = 4;

  PyObject head;
  void* methods;
  char* data;
  int rank;
  Py_ssize_t *shape, *strides;  // from PyMem_Malloc; a contiguous array may have no strides
  int element_type, flags;
  PyObject *memory, *array_namespace, *weak_references;
};

class UsmArrays {
  static constexpr const char* wrapped_ = "_array_obj";
  py::type usm_ndarray_, wrapper_;

  static PyTypeObject* c_type(const py::type& type) {
    return reinterpret_cast<PyTypeObject*>(type.ptr());
  }
  static py::object blank(const py::type& type) {
    return checked(c_type(type)->tp_alloc(c_type(type), 0));
  }
  bool is_plain(py::handle x) const { return PyObject_TypeCheck(x.ptr(), c_type(usm_ndarray_)); }

  UsmArray& fields_of(py::handle x) const {
    if (!is_plain(x)) throw py::type_error("a usm_ndarray is needed");
    return *reinterpret_cast<UsmArray*>(x.ptr());
  }

  static Py_ssize_t* copy_of(const Py_ssize_t* values, int count) {
    if (!values) return nullptr;
    Py_ssize_t* copy = PyMem_New(Py_ssize_t, count);
    if (!copy) throw std::bad_alloc();
    std::copy_n(values, count, copy);
    return copy;
  }

  py::object moved_view(const UsmArray& from, Word bytes) const {
    py::object view = blank(usm_ndarray_);
    UsmArray& to = fields_of(view);
    to.methods = from.methods, to.data = from.data + bytes, to.rank = from.rank;
    to.element_type = from.element_type, to.flags = from.flags;
    to.memory = Py_NewRef(from.memory), to.array_namespace = Py_NewRef(from.array_namespace);
    to.shape = copy_of(from.shape, from.rank), to.strides = copy_of(from.strides, from.rank);
    return view;
  }

 public:
  // `wrapper` is dpnp.ndarray, which holds a usm_ndarray and nothing else.
  UsmArrays(const py::type& usm_ndarray, const py::type& wrapper)
      : usm_ndarray_(usm_ndarray), wrapper_(wrapper) {
    if (c_type(usm_ndarray)->tp_basicsize != sizeof(UsmArray))
      throw py::import_error("batchlas needs dpnp 0.20, and this dpnp's arrays differ from those");
  }

  py::tuple survey(const py::list& arrays, Word element_bytes, const py::type& memory) const {
    const auto unwrap = property_of(wrapper_, wrapped_),
               queue_of = property_of(memory, "sycl_queue");
    std::vector<py::object> queues;
    const auto describe = [&](const py::object& array, Description& found) {
      const py::object usm = is_plain(array) ? array : unwrap(array);
      const UsmArray& x = fields_of(usm);
      found.matrix.address = reinterpret_cast<Word>(x.data);
      found.kind.element_type = x.element_type, found.kind.flags = x.flags & UsmArray::writable;
      found.kind.device = number_in(queues, queue_of(x.memory));
      found.take_axes(
          x.rank, [&](Word axis) { return x.shape[axis]; },
          [&](Word axis) -> Word {
            if (x.strides) return x.strides[axis];
            const bool is_last = axis + 1 == x.rank;
            if (x.flags & UsmArray::c_contiguous) return is_last ? 1 : found.matrix.cols;
            return is_last ? found.matrix.rows : 1;
          });
    };
    return lists::survey(arrays, element_bytes, false, describe);
  }

  // `count` arrays like `first`, each `step` bytes past the one before, in the same memory.
  py::list repeated(const py::object& first, Word count, Word step) const {
    const py::str wrapped(wrapped_);
    const py::object usm = is_plain(first) ? first : py::getattr(first, wrapped);
    py::list arrays;
    for (Word i = 0; i < count; ++i) {
      const py::object view = moved_view(fields_of(usm), i * step);
      const py::object array = usm.is(first) ? view : blank(wrapper_);
      if (!array.is(view)) py::setattr(array, wrapped, view);
      arrays.append(array);
    }
    return arrays;
  }
};

}  // namespace lists
