#include "services/common/web_pages.h"

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "services/common/address.h"

namespace memshift {
namespace {

// `authority` is a host, with or without a port.
bool NamesThisMachine(const std::string& authority) {
  const std::string lower = absl::AsciiStrToLower(authority);
  const bool has_port = lower.find(':') != lower.npos && !lower.ends_with(']');
  const auto address = ParseAddress(has_port ? lower : lower + ":0");
  return address.ok() && (IsLoopback(*address) || address->host.ends_with(".localhost"));
}

}  // namespace

absl::Status RefuseWebPages(bool checks_host, const HttpExchange& exchange) {
  if (const std::string origin = exchange.Header("Origin"); !origin.empty()) {
    const size_t slashes = origin.find("://");
    if (slashes == origin.npos || !NamesThisMachine(origin.substr(slashes + 3))) {
      return PermissionDenied("a server without --keys takes no request from another Origin");
    }
  }
  const std::string host = exchange.Header("Host");
  if (!checks_host || host.empty() || NamesThisMachine(host)) return absl::OkStatus();
  return PermissionDenied("the Host must be a loopback name: give --keys, or --allow-no-keys");
}

}  // namespace memshift
