cmake_minimum_required(VERSION 3.21)
project(batchlas LANGUAGES CXX)

option(BATCHLAS_SYCL "Build the SYCL back end (CPUs and Intel GPUs)" ON)

# Kernels are compiled at run time, so their headers are part of the package.
install(DIRECTORY csrc/kernels DESTINATION batchlas)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)

function(add_extension name)
  pybind11_add_module(${name} NO_EXTRAS ${ARGN})
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  target_include_directories(${name} PRIVATE csrc)
  install(TARGETS ${name} DESTINATION batchlas)
endfunction()

add_extension(_arrays csrc/bindings/arrays_module.cpp)
target_compile_definitions(_arrays PRIVATE NPY_TARGET_VERSION=NPY_2_0_API_VERSION)
target_link_libraries(_arrays PRIVATE Python::NumPy)

if(NOT BATCHLAS_SYCL)
  return()
endif()

# Sets `variable` to the path of the installed file of `distribution` that ends in `suffix`.
function(find_in_distribution variable distribution suffix)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import importlib.metadata as m; print(next(f.locate().resolve() for f in m.files('${distribution}') if str(f).endswith('${suffix}')))"
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${path}" PARENT_SCOPE)
endfunction()

find_in_distribution(sycl_library intel-sycl-rt /libsycl.so.9)
find_in_distribution(dpctl_header dpctl /dpctl4pybind11.hpp)
cmake_path(GET sycl_library PARENT_PATH runtime_lib)
cmake_path(GET dpctl_header PARENT_PATH dpctl_include)

add_extension(_sycl csrc/bindings/sycl_module.cpp csrc/runtime/kernel.cpp)
target_compile_definitions(_sycl PRIVATE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING CL_TARGET_OPENCL_VERSION=300)
target_include_directories(_sycl SYSTEM PRIVATE "${runtime_lib}/../include" "${dpctl_include}")
target_link_libraries(_sycl PRIVATE "${sycl_library}" "${runtime_lib}/libOpenCL.so.1")

# The runtime lies in <prefix>/lib. Its libOpenCL has no search path of its own, and inherits
# ours only from an old-style RPATH.
set_target_properties(_sycl PROPERTIES INSTALL_RPATH "$ORIGIN/../../..")
target_link_options(_sycl PRIVATE LINKER:--disable-new-dtags)
