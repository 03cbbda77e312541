// The little that we use of DLPack's C exchange interface, whose layout is fixed in version 1.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>

namespace dlpack {

struct Tensor {
  void* data;
  std::int32_t device_type, device_id, rank;
  std::uint32_t element_type;  // its code, bits and lanes
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

// Lends a view of a Python object's tensor. On failure it sets a Python error and is not zero.
using Describer = int (*)(void* object, Tensor* view);

struct Exchange {
  std::uint32_t major_version, minor_version;
  const Exchange* older;
  void* for_owned_tensors[3];
  Describer describe;
};

// From an array type's `__dlpack_c_exchange_api__`.
inline Describer describer_in(const pybind11::capsule& capsule) {
  const Exchange* exchange = capsule.get_pointer<Exchange>();
  while (exchange && exchange->major_version != 1) exchange = exchange->older;
  if (!exchange || !exchange->describe)
    throw pybind11::type_error("the arrays do not offer version 1 of DLPack's C interface");
  return exchange->describe;
}

}  // namespace dlpack
