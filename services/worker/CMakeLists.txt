memshift_library(worker memshift_client memshift_reuse memshift_services_common absl::random_random
                 CURL::libcurl)
file(GLOB outside_sources CONFIGURE_DEPENDS outside/*.cc)
target_sources(memshift_worker PRIVATE ${outside_sources})
