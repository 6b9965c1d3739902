memshift_library(base absl::status absl::statusor absl::synchronization absl::time fmt::fmt
                 OpenSSL::Crypto Threads::Threads)
