memshift_library(base absl::flat_hash_set absl::status absl::statusor absl::synchronization absl::time fmt::fmt
                 Iconv::Iconv OpenSSL::Crypto Threads::Threads)
