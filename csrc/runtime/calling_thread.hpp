// Runs a CPU's kernel on the calling thread alone, for a fraction of an ordinary launch's cost
// (cl_intel_exec_by_local_thread). SYCL cannot wrap such a queue for a sub-device.
#pragma once

#include <CL/cl_ext.h>

#include <mutex>
#include <string_view>

#include "runtime/opencl.hpp"

namespace batchlas::opencl {

class CallingThreadKernel {
  Owned<cl_command_queue> queue_;
  // OpenCL keeps the arguments in the kernel object, so this one is not shared with SYCL.
  Owned<cl_kernel> kernel_;
  std::mutex arguments_in_use_;

  static Owned<cl_command_queue> queue_like(const sycl::queue& other) {
    const cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES,
                                              CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL, 0};
    cl_int status = CL_SUCCESS;
    const auto queue = clCreateCommandQueueWithProperties(
        owned(native(other.get_context()), clReleaseContext).get(),
        owned(native(other.get_device()), clReleaseDevice).get(), properties, &status);
    check(status, "clCreateCommandQueueWithProperties");
    return owned(queue, clReleaseCommandQueue);
  }

  static Owned<cl_kernel> copy_of(const sycl::kernel& kernel) {
    cl_int status = CL_SUCCESS;
    const auto copy = clCloneKernel(owned(native(kernel), clReleaseKernel).get(), &status);
    check(status, "clCloneKernel");
    return owned(copy, clReleaseKernel);
  }

 public:
  // No other thread may be submitting the kernel meanwhile.
  CallingThreadKernel(const sycl::queue& queue, const sycl::kernel& kernel)
      : queue_(queue_like(queue)), kernel_(copy_of(kernel)) {}

  // Each group is one work-item. They have all run when this returns.
  void run(std::string_view arguments, std::size_t groups) {
    const std::size_t group_size = 1;
    const std::scoped_lock lock(arguments_in_use_);
    check(clSetKernelArg(kernel_.get(), 0, arguments.size(), arguments.data()), "clSetKernelArg");
    check(clEnqueueNDRangeKernel(queue_.get(), kernel_.get(), 1, nullptr, &groups, &group_size, 0,
                                 nullptr, nullptr),
          "clEnqueueNDRangeKernel");
  }
};

}  // namespace batchlas::opencl
