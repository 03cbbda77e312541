// batchlas._sycl: the SYCL runtime, in terms of dpctl's queues and events.
//
// Everything that can block releases the GIL: other libraries' host tasks need it to finish.
#include <pybind11/gil_safe_call_once.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <dpctl4pybind11.hpp>

#include "runtime/calling_thread.hpp"
#include "runtime/kernel.hpp"

namespace {

// dpctl converts sycl::kernel by copying it, which a launch should not pay for.
struct Kernel {
  sycl::kernel handle;
};

using WithoutGil = py::call_guard<py::gil_scoped_release>;

// dpctl's conversions set up a C++ static on first use, and run Python meanwhile. A second thread
// would wait for that static with the GIL held. It needs a device, so it cannot be done on import.
void prepare_conversions() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<void*> once;
  once.call_once_and_store_result([] { return &dpctl::detail::dpctl_capi::get(); });
}

}  // namespace

PYBIND11_MODULE(_sycl, module) {
  module.def("prepare_conversions", &prepare_conversions);

  py::class_<Kernel>(module, "Kernel");

  using batchlas::opencl::CallingThreadKernel;
  py::class_<CallingThreadKernel>(module, "CallingThreadKernel")
      .def(py::init([](const sycl::queue& queue, const Kernel& kernel) {
        return std::make_unique<CallingThreadKernel>(queue, kernel.handle);
      }))
      .def("run", &CallingThreadKernel::run, WithoutGil());

  module.def("architecture", &batchlas::architecture);

  module.def("is_complete", [](const sycl::event& event) {
    return event.get_info<sycl::info::event::command_execution_status>() ==
           sycl::info::event_command_status::complete;
  });

  module.def("is_idle", [](const sycl::queue& queue) { return queue.khr_empty(); }, WithoutGil());

  module.def("owner_count", [](const dpctl::memory::usm_memory& memory) {
    return memory.get_smart_ptr_owner().use_count();
  });

  module.def(
      "build",
      [](const sycl::queue& queue, const std::string& name, const std::string& source,
         const batchlas::Headers& headers, const std::vector<std::string>& options) {
        return Kernel{batchlas::build_kernel(queue, name, source, headers, options)};
      },
      WithoutGil());

  module.def("native_binary", [](const sycl::queue& queue, const Kernel& kernel) {
    return py::bytes(batchlas::native_binary(queue, kernel.handle));
  });

  module.def(
      "load",
      [](const sycl::queue& queue, const std::string& name, std::string_view binary) {
        return Kernel{batchlas::load_kernel(queue, name, binary)};
      },
      WithoutGil());

  module.def(
      "submit",
      [](sycl::queue& queue, const Kernel& kernel, std::string_view arguments, std::size_t groups,
         std::size_t group_size, const std::vector<sycl::event>& dependencies) {
        return batchlas::submit(queue, kernel.handle, {arguments, groups, group_size},
                                dependencies);
      },
      WithoutGil());

  module.def(
      "run",
      [](sycl::queue& queue, const Kernel& kernel, std::string_view arguments, std::size_t groups,
         std::size_t group_size) {
        batchlas::submit(queue, kernel.handle, {arguments, groups, group_size}, {})
            .wait_and_throw();
      },
      WithoutGil());
}
