// The OpenCL objects beneath SYCL's.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <sycl/backend/opencl.hpp>
#include <sycl/sycl.hpp>
#include <type_traits>

namespace batchlas::opencl {

inline void check(cl_int status, const char* call) {
  if (status != CL_SUCCESS) {
    throw std::runtime_error(std::string(call) + " failed with OpenCL error " +
                             std::to_string(status));
  }
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

// Takes over one reference to an OpenCL object.
template <class Handle>
Owned<Handle> owned(Handle handle, cl_int (*release)(Handle)) {
  return {handle, release};
}

template <class SyclObject>
auto native(const SyclObject& object) {
  return sycl::get_native<sycl::backend::opencl>(object);
}

}  // namespace batchlas::opencl
