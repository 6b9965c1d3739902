memshift_library(base absl::status absl::statusor absl::time fmt::fmt OpenSSL::Crypto Threads::Threads)
