memshift_library(session memshift_reuse absl::cleanup absl::random_random nlohmann_json::nlohmann_json)
