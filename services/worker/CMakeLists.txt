memshift_library(worker memshift_client memshift_reuse memshift_services_common absl::random_random
                 CURL::libcurl)
