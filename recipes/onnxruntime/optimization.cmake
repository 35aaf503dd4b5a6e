# -O3 stays where a model's arithmetic is done: in the CPU kernels, in MLAS and in all GPU code.

function(edgebuild_optimize level)
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${level}>")
    endif()
  endforeach()
endfunction()

function(edgebuild_lower_optimization)
  # Schemas, graph rewriting and bindings do their work once, when a model is loaded.
  edgebuild_optimize(-O1 onnx onnxruntime_graph onnxruntime_optimizer onnxruntime_pybind11_state)
  # These run for each node, but have no loops for -O3 to vectorize.
  edgebuild_optimize(-O2 onnxruntime_framework onnxruntime_session)
  # The CUDA provider's host code only launches kernels. To nvcc, -O is the level of that code alone.
  edgebuild_optimize(-O1 onnxruntime_providers_cuda)
  string(REPLACE "-O3" "-O1" flags "${CMAKE_CUDA_FLAGS_RELEASE}")
  set(CMAKE_CUDA_FLAGS_RELEASE "${flags}" CACHE STRING "" FORCE)
endfunction()
