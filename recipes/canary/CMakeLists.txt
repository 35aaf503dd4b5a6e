cmake_minimum_required(VERSION 3.26)
project(Canary LANGUAGES C CXX)
include(CheckCXXCompilerFlag)

option(USE_CUDA "Build the CUDA library" OFF)
# What the long build that follows demands of the toolchain.
set(CANARY_CXX_STANDARD 17 CACHE STRING "Its C++ standard")
set(CANARY_ORT_HEADERS "" CACHE STRING "The headers of ONNX Runtime that it includes")
set(CANARY_CUDA_HEADERS "" CACHE STRING "The CUDA headers that it includes")
set(CANARY_CUDA_LIBRARIES "" CACHE STRING "The libraries that its CUDA library links")
set(CANARY_MODULE_CUDA_LIBRARIES "" CACHE STRING "The libraries that nvcc's host compiler links its Python module with")
set(CANARY_CUDNN_HOME "" CACHE PATH "Where it takes cuDNN from, unless from the system")
option(CANARY_MODULE_LTO "Whether its Python module is compiled for link-time optimization" OFF)

foreach(needed IN ITEMS lib/libonnxruntime.so include/onnxruntime_c_api.h)
  if(NOT EXISTS "${ORT_HOME}/${needed}")
    message(FATAL_ERROR "The ORT home ${ORT_HOME} has no ${needed}")
  endif()
endforeach()

function(write_includes file)
  list(TRANSFORM ARGN REPLACE "^(.+)$" "#include <\\1>\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" lines)
  file(CONFIGURE OUTPUT "${file}" CONTENT "@lines@" @ONLY)
endfunction()

set(CMAKE_CXX_STANDARD ${CANARY_CXX_STANDARD})
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(package "${CMAKE_BINARY_DIR}/wheel/edgebuild_canary")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${package}")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_native MODULE WITH_SOABI src/module.cpp)
target_include_directories(_native PRIVATE "${ORT_HOME}/include")
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})

if(CANARY_ORT_HEADERS)
  write_includes(ort_headers.cpp ${CANARY_ORT_HEADERS})
  target_sources(_native PRIVATE "${CMAKE_BINARY_DIR}/ort_headers.cpp")
endif()

# pybind11's rule: LTO wherever the C++ compiler can do it, unless the caller has decided.
if(CANARY_MODULE_LTO AND NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  set(CMAKE_REQUIRED_LINK_OPTIONS -flto)
  check_cxx_compiler_flag(-flto compiler_has_lto)
  if(compiler_has_lto)
    target_compile_options(_native PRIVATE -flto -fno-fat-lto-objects)
    target_link_options(_native PRIVATE -flto)
  endif()
endif()

if(USE_CUDA)
  set(CMAKE_CUDA_STANDARD ${CANARY_CXX_STANDARD})
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  enable_language(CUDA)
  if(CANARY_CUDNN_HOME)
    # A wheel of cuDNN has no libcudnn.so, so ONNX Runtime's build takes the library by its whole name too.
    find_library(cudnn NAMES cudnn libcudnn.so.9 libcudnn.so.8 HINTS "${CANARY_CUDNN_HOME}" PATH_SUFFIXES lib64 lib REQUIRED)
    list(TRANSFORM CANARY_CUDA_LIBRARIES REPLACE "^cudnn$" "${cudnn}")
    include_directories(SYSTEM "${CANARY_CUDNN_HOME}/include")
  endif()
  add_library(canary-cuda SHARED src/kernel.cu)
  target_link_libraries(canary-cuda PRIVATE ${CANARY_CUDA_LIBRARIES})
endif()

# The linker must find each library. The loader need not, since the module calls none of them.
if(USE_CUDA AND CANARY_MODULE_CUDA_LIBRARIES)
  set_target_properties(_native PROPERTIES LINKER_LANGUAGE CUDA)
  target_link_libraries(_native PRIVATE -Wl,--as-needed ${CANARY_MODULE_CUDA_LIBRARIES})
endif()

# PTX for one SM takes a single pass of nvcc over these large headers, and still finds one that is missing or unfit.
if(USE_CUDA AND CANARY_CUDA_HEADERS)
  write_includes(cuda_headers.cu ${CANARY_CUDA_HEADERS})
  string(REGEX MATCH "[0-9]+" sm "${CMAKE_CUDA_ARCHITECTURES}")
  add_library(headers OBJECT "${CMAKE_BINARY_DIR}/cuda_headers.cu")
  set_target_properties(headers PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES "${sm}-virtual")
endif()

file(STRINGS VERSION_INFO version)
configure_file(python/setup.py.in wheel/setup.py @ONLY)
configure_file(python/__init__.py "${package}/__init__.py" COPYONLY)
add_custom_target(PyPackageBuild
  COMMAND "${PYTHON_EXECUTABLE}" -m pip wheel --no-deps .
  WORKING_DIRECTORY "${CMAKE_BINARY_DIR}/wheel"
  VERBATIM)
