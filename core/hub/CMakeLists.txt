memshift_library(hub memshift_base absl::cleanup absl::strings CURL::libcurl nlohmann_json::nlohmann_json)
