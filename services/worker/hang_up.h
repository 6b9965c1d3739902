#pragma once

#include <optional>

#include "absl/time/clock.h"

namespace httplib {
struct Request;
}

namespace memshift {

// Tells whether the client of a request has closed its connection. The request must outlive it.
class HangUpWatch {
 public:
  explicit HangUpWatch(const httplib::Request& request) : request_(request) {}

  bool HungUp();

 private:
  const httplib::Request& request_;
  // Finding the socket takes a moment, which a quick request need not spend.
  const absl::Time first_look_ = absl::Now() + absl::Milliseconds(100);
  std::optional<int> socket_;
};

}  // namespace memshift
