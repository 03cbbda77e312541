// Builds, saves, loads and submits one SYCL kernel.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <sycl/sycl.hpp>
#include <utility>
#include <vector>

namespace batchlas {

// (include name, text) pairs: the run-time compiler reads nothing from the file system.
using Headers = std::vector<std::pair<std::string, std::string>>;

// Every kernel takes one struct by value and runs over a one-dimensional grid.
struct Launch {
  std::string_view arguments;
  std::size_t groups;
  std::size_t group_size;
};

sycl::kernel build_kernel(const sycl::queue& queue, const std::string& name,
                          const std::string& source, const Headers& headers,
                          const std::vector<std::string>& options);

// The device's machine code. Both directions need an OpenCL device.
std::string native_binary(const sycl::queue& queue, const sycl::kernel& kernel);
sycl::kernel load_kernel(const sycl::queue& queue, const std::string& name,
                         std::string_view binary);

// A name such as "amd_gpu_gfx942" or "x86_64".
std::string architecture(const sycl::device& device);

sycl::event submit(sycl::queue& queue, const sycl::kernel& kernel, const Launch& launch,
                   const std::vector<sycl::event>& dependencies);

}  // namespace batchlas
