// Selects the platform: ids, barrier, LDS, shuffles, asynchronous copies and 16-bit floats.
#pragma once

#define BL_UNROLL _Pragma("unroll")
#define BL_ROLLED _Pragma("unroll 1")

namespace batchlas {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

}  // namespace batchlas

#if defined(__SYCL_DEVICE_ONLY__)
#include "platform/sycl.hpp"
#elif defined(__HIP__)
#include "platform/hip.hpp"
#else
#include "platform/cuda.hpp"
#endif
