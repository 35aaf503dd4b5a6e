# Leaves out CUDA kernels that the GPU or the model cannot use. Each step first checks that the release is laid out as
# it expects, and otherwise leaves the kernels in.

# Each group has its own sources, and operators that no graph optimizer ever puts into a model.
set(EDGEBUILD_ORT_OPTIONAL_OPERATORS
  "Q?MoE"
  "BeamSearch|WhisperBeamSearch|GreedySearch|Sampling"
  "DecoderMasked[A-Za-z]+"
  "LongformerAttention|QOrdered[A-Za-z]+|QuantizeWithOrder|DequantizeWithOrder"
  "SparseAttention"
)
set(EDGEBUILD_ORT_OPTIONAL_SOURCES
  "/contrib_ops/cuda/(moe/|quantization/moe_)"
  "/contrib_ops/cuda/transformers/(beam_search|greedy_search|sampling|generation_)"
  "/contrib_ops/cuda/bert/(fastertransformer_decoder_attention/|decoder_masked_)"
  "/contrib_ops/cuda/(bert/longformer_|quantization/qordered_ops/)"
  "/contrib_ops/cuda/sparse/"
)
list(JOIN EDGEBUILD_ORT_OPTIONAL_SOURCES "|" EDGEBUILD_ORT_OPTIONAL_SOURCES)

function(edgebuild_leave_out_kernels provider)
  edgebuild_leave_out_fmha_of_other_gpus(${provider})
  if(EDGEBUILD_ORT_HEAD_SIZES)
    edgebuild_leave_out_flash_attention(${provider})
  endif()
  if(EDGEBUILD_ORT_WITHOUT_OPTIONAL_OPERATORS)
    edgebuild_leave_out_operators(${provider})
  endif()
endfunction()

# Memory-efficient attention has one file for each GPU generation, and a GPU takes the newest that it can.
function(edgebuild_leave_out_fmha_of_other_gpus provider)
  edgebuild_sources(${provider} "/cutlass_fmha/fmha_sm[0-9]+\\.cu$" files)
  if(NOT files OR NOT onnxruntime_USE_MEMORY_EFFICIENT_ATTENTION OR NOT CMAKE_CUDA_ARCHITECTURES MATCHES "^[0-9]")
    return()
  endif()
  list(SORT files COMPARE NATURAL ORDER DESCENDING)
  string(REGEX MATCHALL "[0-9]+" unserved "${CMAKE_CUDA_ARCHITECTURES}")
  set(stubs "")
  foreach(file IN LISTS files)
    string(REGEX REPLACE ".*_sm([0-9]+)\\.cu$" "\\1" generation "${file}")
    set(needed OFF)
    foreach(sm IN LISTS unserved)
      if(sm GREATER_EQUAL generation)
        set(needed ON)
        list(REMOVE_ITEM unserved ${sm})
      endif()
    endforeach()
    if(NOT needed)
      edgebuild_remove_sources(${provider} "${file}")
      string(APPEND stubs "EDGEBUILD_LEFT_OUT(${generation})\n")
    endif()
  endforeach()
  file(READ "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fmha_stubs.cc.in" template)
  string(CONFIGURE "${template}" text @ONLY)
  edgebuild_add_generated_source(${provider} fmha_stubs.cc "${text}")
endfunction()

function(edgebuild_leave_out_flash_attention provider)
  edgebuild_sources(${provider} "/flash_attention/flash_api\\.cc$" api)
  if(NOT api OR NOT onnxruntime_USE_FLASH_ATTENTION)
    return()
  endif()
  file(READ "${api}" api_text)
  set(dispatch "run_mha_fwd_<elem_type, kHeadDim>.*run_mha_fwd_splitkv_dispatch<elem_type, kHeadDim>")
  set(question "bool is_supported\\(const cudaDeviceProp& dprops, (size_t|int) head_size")
  if(NOT api_text MATCHES "${dispatch}" OR NOT api_text MATCHES "${question}")
    message(STATUS "edgebuild: this release dispatches flash attention in another way, so all of it is compiled")
    return()
  endif()
  set(size_type "${CMAKE_MATCH_1}")

  # Only head sizes with a kernel of their own are kept. The others use memory-efficient attention.
  set(head_sizes "")
  set(kept "")
  foreach(size IN LISTS EDGEBUILD_ORT_HEAD_SIZES)
    edgebuild_sources(${provider} "/flash_attention/flash_fwd_(split_)?hdim${size}_fp16_" files)
    if(files)
      string(APPEND head_sizes "${size}, ")
      list(APPEND kept ${files})
    endif()
  endforeach()
  edgebuild_sources(${provider} "/flash_attention/flash_fwd_" all)
  edgebuild_remove_sources(${provider} "${api}" ${all})
  set_property(TARGET ${provider} APPEND PROPERTY SOURCES ${kept})
  # These cut the variants of each kernel to a third. flash_api.cc.in refuses the calls that would need the others.
  set_property(SOURCE ${kept} APPEND PROPERTY COMPILE_DEFINITIONS
    FLASHATTENTION_DISABLE_SOFTCAP FLASHATTENTION_DISABLE_UNEVEN_K)
  set_property(GLOBAL PROPERTY EDGEBUILD_ORT_FLASH_IS_TRIMMED ON)

  set(softcap "false")
  if(api_text MATCHES "params\\.softcap")
    set(softcap "params.softcap > 0")
  endif()
  file(READ "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/flash_api.cc.in" template)
  string(CONFIGURE "${template}" text @ONLY)
  edgebuild_add_generated_source(${provider} flash_api.cc "${text}")
endfunction()

# An operator with no CUDA kernel runs on the CPU if it can. If not, ORT refuses the model and names the operator.
function(edgebuild_leave_out_operators provider)
  edgebuild_sources(${provider} "/cuda_contrib_kernels\\.cc$" table)
  if(NOT table)
    return()
  endif()
  file(READ "${table}" text)
  list(JOIN EDGEBUILD_ORT_OPTIONAL_OPERATORS "|" operators)
  string(REGEX REPLACE "BuildKernelCreateInfo<[^<>\n]*, (${operators})\\)>," "" text "${text}")
  edgebuild_sources(${provider} "${EDGEBUILD_ORT_OPTIONAL_SOURCES}" optional)
  edgebuild_remove_sources(${provider} "${table}" ${optional})
  edgebuild_add_generated_source(${provider} cuda_contrib_kernels.cc "${text}")
endfunction()
