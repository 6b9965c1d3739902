memshift_library(quality memshift_bench)
file(GLOB values_sources CONFIGURE_DEPENDS values/*.cc)
target_sources(memshift_quality PRIVATE ${values_sources})
