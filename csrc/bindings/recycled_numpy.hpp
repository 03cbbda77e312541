// New NumPy arrays, in the memory of recent ones that have been freed. They are ordinary arrays
// that own their data: only their allocator (NEP 49) differs. NumPy calls it with the GIL held.
#pragma once

#include <numpy/arrayobject.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

namespace py = pybind11;

class RecycledNumpy {
  struct Block {
    void* data;
    std::size_t size;
  };

  const PyDataMemAllocator usual_;
  const std::size_t most_bytes_, most_blocks_;
  std::vector<Block> kept_;  // oldest first
  PyDataMem_Handler handler_;
  py::capsule capsule_{&handler_, "mem_handler"};

  static const PyDataMemAllocator& default_allocator() {
    if (PyArray_ImportNumPyAPI() < 0) throw py::error_already_set();
    const auto capsule = py::reinterpret_borrow<py::capsule>(PyDataMem_DefaultHandler);
    return capsule.get_pointer<PyDataMem_Handler>()->allocator;
  }
  static RecycledNumpy& from(void* context) { return *static_cast<RecycledNumpy*>(context); }

  void* take(std::vector<Block>::iterator block) {
    void* const data = block->data;
    kept_.erase(block);
    return data;
  }

  std::size_t kept_bytes() const {
    return std::transform_reduce(kept_.begin(), kept_.end(), std::size_t{0}, std::plus{},
                                 std::mem_fn(&Block::size));
  }

  void shrink_to(std::size_t bytes, std::size_t blocks) {
    while (kept_bytes() > bytes || kept_.size() > blocks) {
      const std::size_t size = kept_.front().size;
      usual_.free(usual_.ctx, take(kept_.begin()), size);
    }
  }

  void* allocate(std::size_t size) {
    const auto found = std::ranges::find(kept_.rbegin(), kept_.rend(), size, &Block::size);
    return found == kept_.rend() ? usual_.malloc(usual_.ctx, size) : take(found.base() - 1);
  }

  void keep(void* data, std::size_t size) {
    if (size > most_bytes_) return usual_.free(usual_.ctx, data, size);
    shrink_to(most_bytes_ - size, most_blocks_ - 1);
    kept_.push_back({data, size});
  }

 public:
  // Its arrays may live until the process ends, so it must never be destroyed.
  RecycledNumpy(std::size_t most_bytes, std::size_t most_blocks)
      : usual_(default_allocator()),
        most_bytes_(most_bytes),
        most_blocks_(most_blocks),
        handler_{"batchlas",
                 1,
                 {this, [](void* self, std::size_t size) { return from(self).allocate(size); },
                  [](void* self, std::size_t count, std::size_t size) {
                    return from(self).usual_.calloc(from(self).usual_.ctx, count, size);
                  },
                  [](void* self, void* data, std::size_t size) {
                    return from(self).usual_.realloc(from(self).usual_.ctx, data, size);
                  },
                  [](void* self, void* data, std::size_t size) { from(self).keep(data, size); }}} {
    kept_.reserve(most_blocks);
  }

  // Returns make(), whose arrays come from here unless the user has set an allocator.
  py::object call(const py::function& make) {
    if (!py::reinterpret_steal<py::object>(PyDataMem_GetHandler())
             .is(py::handle(PyDataMem_DefaultHandler)))
      return make();
    Py_XDECREF(PyDataMem_SetHandler(capsule_.ptr()));
    PyObject* made = PyObject_CallNoArgs(make.ptr());
    {
      const py::error_scope failure_of_make;
      Py_XDECREF(PyDataMem_SetHandler(nullptr));
    }
    if (!made) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(made);
  }
};
