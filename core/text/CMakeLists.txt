memshift_library(text memshift_base absl::flat_hash_map nlohmann_json::nlohmann_json
                 PkgConfig::pcre2 PkgConfig::utf8proc ${STEMMER_LIBRARY})
file(GLOB jinja_sources CONFIGURE_DEPENDS jinja/*.cc)
target_sources(memshift_text PRIVATE ${jinja_sources})
