# Leaves out CUDA kernels that the GPU or the model cannot use. Each step first checks that the release is laid out as
# it expects, and otherwise leaves the kernels in.
#
# The plan sets these for `--ort-kernels model`:
#   EDGEBUILD_ORT_HEAD_SIZES         the model's attention heads
#   EDGEBUILD_ORT_PLAIN_FLASH        whether float16 kernels of exactly those sizes, without a soft cap, will do
#   EDGEBUILD_ORT_WITHOUT_OPERATORS  the recipe's optional operators, if the model has none of them

# The sources of the optional operators.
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
  # The two steps below set these to what they really did.
  set(head_sizes "")
  set(plain_flash OFF)
  set(operators "")
  set(on_cpu "")
  if(EDGEBUILD_ORT_HEAD_SIZES)
    edgebuild_leave_out_flash_attention(${provider})
  endif()
  if(EDGEBUILD_ORT_WITHOUT_OPERATORS)
    edgebuild_leave_out_operators(${provider})
  endif()
  if(head_sizes OR operators)
    foreach(list IN ITEMS head_sizes operators on_cpu)
      list(JOIN ${list} "," ${list})
    endforeach()
    edgebuild_add_source_from_template(${provider} left_out.cc)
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
  edgebuild_add_source_from_template(${provider} fmha_stubs.cc)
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

  set(plain false)
  set(types "(fp16|bf16)")
  if(EDGEBUILD_ORT_PLAIN_FLASH)
    set(plain true)
    set(types fp16)
  endif()
  set(kernel_sizes "")
  set(kept "")
  foreach(size IN LISTS EDGEBUILD_ORT_HEAD_SIZES)
    math(EXPR kernel_size "(${size} + 31) / 32 * 32") # a head takes the next kernel that is large enough
    edgebuild_sources(${provider} "/flash_attention/flash_fwd_(split_)?hdim${kernel_size}_${types}_" files)
    list(APPEND kernel_sizes ${kernel_size})
    list(APPEND kept ${files})
  endforeach()
  list(REMOVE_DUPLICATES kept)
  edgebuild_sources(${provider} "/flash_attention/flash_fwd_" all)
  edgebuild_remove_sources(${provider} "${api}" ${all})
  set_property(TARGET ${provider} APPEND PROPERTY SOURCES ${kept})
  if(plain)
    # These cut the variants of each kernel to a third. flash_api.cc.in refuses the calls that would need the others.
    set_property(SOURCE ${kept} APPEND PROPERTY COMPILE_DEFINITIONS
      FLASHATTENTION_DISABLE_SOFTCAP FLASHATTENTION_DISABLE_UNEVEN_K)
  endif()

  set(softcap "false")
  if(api_text MATCHES "params\\.softcap")
    set(softcap "params.softcap > 0")
  endif()
  list(JOIN kernel_sizes ", " compiled_sizes)
  edgebuild_add_source_from_template(${provider} flash_api.cc)
  set(head_sizes "${kernel_sizes}" PARENT_SCOPE)
  set(plain_flash ${EDGEBUILD_ORT_PLAIN_FLASH} PARENT_SCOPE)
endfunction()

# An operator with no CUDA kernel runs on the CPU if it can. If not, ORT refuses the model and names the operator.
function(edgebuild_leave_out_operators provider)
  edgebuild_sources(${provider} "/cuda_contrib_kernels\\.cc$" table)
  edgebuild_sources(onnxruntime_providers "/cpu_contrib_kernels\\.cc$" cpu_table)
  if(NOT table OR NOT cpu_table)
    return()
  endif()
  file(READ "${table}" text)
  file(READ "${cpu_table}" cpu_text)
  foreach(operator IN LISTS EDGEBUILD_ORT_WITHOUT_OPERATORS)
    set(entry "BuildKernelCreateInfo<[^<>\n]*, ${operator}\\)>,")
    string(REGEX REPLACE "${entry}" "" text "${text}")
    if(cpu_text MATCHES "${entry}")
      list(APPEND on_cpu ${operator})
    endif()
  endforeach()
  edgebuild_sources(${provider} "${EDGEBUILD_ORT_OPTIONAL_SOURCES}" optional)
  edgebuild_remove_sources(${provider} "${table}" ${optional})
  edgebuild_add_generated_source(${provider} cuda_contrib_kernels.cc "${text}")
  set(operators "${EDGEBUILD_ORT_WITHOUT_OPERATORS}" PARENT_SCOPE)
  set(on_cpu "${on_cpu}" PARENT_SCOPE)
endfunction()
