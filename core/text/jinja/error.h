#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "base/status.h"

namespace memshift::jinja {

// Unwinds the parser or the interpreter. Template turns it into a Status, so it never leaves this
// folder.
class Error : public std::runtime_error {
 public:
  explicit Error(const absl::Status& status)
      : std::runtime_error(Message(status)), code_(status.code()) {}

  absl::Status status() const { return {code_, what()}; }

 private:
  absl::StatusCode code_;
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(InvalidArgument(format, std::forward<Args>(args)...));
}

[[noreturn]] inline void Refuse(const std::string& construct) {
  throw Error(Unimplemented("{} is not supported", construct));
}

}  // namespace memshift::jinja
