// batchlas._arrays: makes and looks at arrays where Python would take longer than multiplying them.
#include <pybind11/operators.h>
#include <pybind11/stl.h>

#include "bindings/recycled_numpy.hpp"
#include "bindings/survey.hpp"
#include "bindings/usm_array.hpp"

namespace {

using namespace lists;

// Of a list or a tuple.
std::span<PyObject*> items_of(const py::handle& sequence) {
  if (!PyList_Check(sequence.ptr()) && !PyTuple_Check(sequence.ptr()))
    throw py::type_error("a list or tuple is needed");
  return std::span(PySequence_Fast_ITEMS(sequence.ptr()), PySequence_Fast_GET_SIZE(sequence.ptr()));
}

// It does not touch the items themselves.
bool have_same_items(const py::handle& x, const py::handle& y) {
  return std::ranges::equal(items_of(x), items_of(y));
}

py::set types_in(const py::handle& sequence) {
  py::set types;
  py::handle last;
  for (py::handle item : items_of(sequence)) {
    if (!py::type::handle_of(item).is(last)) types.add(last = py::type::handle_of(item));
  }
  return types;
}

// Returns the table that ragged.hpp reads, and its count of tasks or, if `runs` is set, of runs.
py::tuple task_table(const Products& products, const std::vector<const Matrices*>& tensors,
                     Word tile_m, Word tile_n, Word depth, Word runs) {
  for (const Matrices* x : tensors) {
    if (x->each.size() != products.each.size()) throw py::value_error("the lists differ in length");
  }
  const Tasks tasks(products, tensors, {tile_m, tile_n, depth});
  runs = std::min(runs, tasks.count);
  const Word starts = runs ? runs + 1 : 0;
  py::array_t<Word> table(starts + tasks.count * tasks.words_each);
  Word* words = table.mutable_data();
  tasks.write_all(words + starts);
  if (runs) tasks.write_starts(words + starts, runs, words);
  return py::make_tuple(table, runs ? runs : tasks.count);
}

}  // namespace

PYBIND11_MODULE(_arrays, module) {
  module.def("address_of", &address_of);
  module.def("have_same_items", &have_same_items);
  module.def("types_in", &types_in);
  module.def("survey_numpy", &survey_numpy);
  module.def("survey_exchanged", &survey_exchanged);
  module.def("survey_cupy", &survey_cupy);

  py::class_<RecycledNumpy, std::unique_ptr<RecycledNumpy, py::nodelete>>(module, "RecycledNumpy")
      .def(py::init<std::size_t, std::size_t>())
      .def("call", &RecycledNumpy::call);
  py::class_<UsmArrays>(module, "UsmArrays")
      .def(py::init<const py::type&, const py::type&>())
      .def("survey", &UsmArrays::survey)
      .def("repeated", &UsmArrays::repeated);
  py::class_<Matrices>(module, "Matrices")
      .def(py::self == py::self)
      .def("common_bits", &Matrices::common_bits);
  py::class_<Footprint>(module, "Footprint")
      .def(py::init<const Matrices&>())
      .def_readonly("has_repeats", &Footprint::has_repeats)
      .def_readonly("has_broadcasts", &Footprint::has_broadcasts)
      .def("meets", &Footprint::meets);
  py::class_<Products>(module, "Products")
      .def(py::init<const Matrices&, const Matrices&>())
      .def(py::self == py::self)
      .def_readonly("work", &Products::work)
      .def_readonly("typical", &Products::typical)
      .def_readonly("longest_k", &Products::longest_k)
      .def("first_misfit_of_b", &Products::first_misfit_of_b)
      .def("first_misfit_of_output", &Products::first_misfit_of_output)
      .def("broadcast", &Products::broadcast)
      .def("stacked", &Products::stacked)
      .def("partial_sums", &Products::partial_sums)
      .def("of_slices", &Products::of_slices)
      .def("task_table", &task_table);
}
