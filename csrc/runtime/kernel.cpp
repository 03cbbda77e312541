#include "runtime/kernel.hpp"

#include "runtime/opencl.hpp"

namespace batchlas {
namespace {

namespace syclex = sycl::ext::oneapi::experimental;
using namespace opencl;

// One value for each device of the program's context.
template <class Value>
std::vector<Value> per_device(cl_program program, cl_program_info name) {
  std::size_t bytes = 0;
  check(clGetProgramInfo(program, name, 0, nullptr, &bytes), "clGetProgramInfo");
  std::vector<Value> values(bytes / sizeof(Value));
  check(clGetProgramInfo(program, name, bytes, values.data(), nullptr), "clGetProgramInfo");
  return values;
}

}  // namespace

sycl::kernel build_kernel(const sycl::queue& queue, const std::string& name,
                          const std::string& source, const Headers& headers,
                          const std::vector<std::string>& options) {
  syclex::include_files files;
  for (const auto& [path, text] : headers) files.add(path, text);
  auto bundle = syclex::create_kernel_bundle_from_source(
      queue.get_context(), syclex::source_language::sycl, source, syclex::properties{files});
  return syclex::build(bundle, {queue.get_device()},
                       syclex::properties{syclex::build_options{options}})
      .ext_oneapi_get_kernel(name);
}

std::string native_binary(const sycl::queue& queue, const sycl::kernel& kernel) {
  const auto handle = owned(native(kernel), clReleaseKernel);
  const auto device = owned(native(queue.get_device()), clReleaseDevice);
  cl_program program = nullptr;
  check(clGetKernelInfo(handle.get(), CL_KERNEL_PROGRAM, sizeof program, &program, nullptr),
        "clGetKernelInfo");

  const auto devices = per_device<cl_device_id>(program, CL_PROGRAM_DEVICES);
  const auto sizes = per_device<std::size_t>(program, CL_PROGRAM_BINARY_SIZES);
  std::string binary;
  std::vector<char*> targets(devices.size());  // a null target skips that device
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (devices[i] != device.get()) continue;
    binary.resize(sizes[i]);
    targets[i] = binary.data();
  }
  check(clGetProgramInfo(program, CL_PROGRAM_BINARIES, targets.size() * sizeof(char*),
                         targets.data(), nullptr),
        "clGetProgramInfo");
  return binary;
}

sycl::kernel load_kernel(const sycl::queue& queue, const std::string& name,
                         std::string_view binary) {
  const auto context = owned(native(queue.get_context()), clReleaseContext);
  const auto device = owned(native(queue.get_device()), clReleaseDevice);
  cl_device_id id = device.get();
  const std::size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());

  cl_int status = CL_SUCCESS;
  const auto program =
      owned(clCreateProgramWithBinary(context.get(), 1, &id, &size, &bytes, nullptr, &status),
            clReleaseProgram);
  check(status, "clCreateProgramWithBinary");
  check(clBuildProgram(program.get(), 1, &id, "", nullptr, nullptr), "clBuildProgram");
  const std::string symbol = "__sycl_kernel_" + name;
  const auto handle =
      owned(clCreateKernel(program.get(), symbol.c_str(), &status), clReleaseKernel);
  check(status, "clCreateKernel");
  return sycl::make_kernel<sycl::backend::opencl>(handle.get(), queue.get_context());
}

std::string architecture(const sycl::device& device) {
  const auto found = device.get_info<syclex::info::device::architecture>();
#define __SYCL_ARCHITECTURE(name, value) \
  if (found == syclex::architecture::name) return #name;
#define __SYCL_ARCHITECTURE_ALIAS(name, value)
#include <sycl/ext/oneapi/experimental/device_architecture.def>
  return "unknown";
}

sycl::event submit(sycl::queue& queue, const sycl::kernel& kernel, const Launch& launch,
                   const std::vector<sycl::event>& dependencies) {
  return queue.submit([&](sycl::handler& handler) {
    handler.depends_on(dependencies);
    handler.set_arg(0, syclex::raw_kernel_arg(launch.arguments.data(), launch.arguments.size()));
    handler.parallel_for(sycl::nd_range<1>(launch.groups * launch.group_size, launch.group_size),
                         kernel);
  });
}

}  // namespace batchlas
