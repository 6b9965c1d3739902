memshift_library(cpu memshift_base DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
target_compile_options(memshift_cpu PRIVATE -O3)
# Highway compiles each routine for AVX-512, AVX2 or NEON, and a portable baseline, and picks at run time.
target_compile_definitions(memshift_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
set_target_properties(memshift_cpu PROPERTIES UNITY_BUILD OFF) # Highway includes its file again.
set_source_files_properties(quantize.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# TSan would slow these loops a hundredfold, and they share nothing but their arguments.
set_source_files_properties(attention_math.cc coded_math.cc integer_math.cc page_math.cc panel_math.cc recurrent_ops.cc vector_math.cc
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
