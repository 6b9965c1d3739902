// The two requests that the hub client makes. A failed connection is Unavailable, and a 429 or a
// 5xx is tried again up to five times.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/hub/settings.h"

namespace memshift::hub {

struct HttpResponse {
  // Empty if there is no such header. `name` is in lower case.
  std::string Header(const std::string& name) const;

  int code = 0;
  std::map<std::string, std::string> headers;
};

// Follows redirects to a bare path, as for a renamed model, but not those to file storage: the hub
// describes the file in the redirect itself.
absl::StatusOr<HttpResponse> HttpHead(std::string url, const Settings& settings);

// Takes each piece of a body, with its offset in the file.
using BodySink = std::function<absl::Status(uint64_t offset, std::string_view bytes)>;

// Asks for the bytes from `offset` on; a server may start from 0 all the same. Follows redirects,
// and sends the token to the first host only. The body of an error does not reach `sink`.
absl::StatusOr<HttpResponse> HttpGet(const std::string& url, const Settings& settings,
                                     uint64_t offset, const BodySink& sink);

}  // namespace memshift::hub
