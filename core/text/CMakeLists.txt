memshift_library(text memshift_base absl::flat_hash_map absl::strings nlohmann_json::nlohmann_json
                 PkgConfig::icu PkgConfig::pcre2 PkgConfig::utf8proc ${STEMMER_LIBRARY})
target_link_libraries(memshift_text PRIVATE jinja xgrammar)
