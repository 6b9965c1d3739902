memshift_library(session memshift_reuse absl::cleanup absl::random_random)
