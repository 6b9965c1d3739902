#include "services/memory_store/metadata_filter.h"

#include <algorithm>

#include "base/status.h"
#include "proto/limits.h"

namespace memshift {

absl::StatusOr<MetadataFilter> MetadataFilter::Parse(const std::string& text) {
  MetadataFilter filter;
  if (text.empty()) return filter;
  // Comparing recurses, but no deeper than the shallower side.
  bool too_deep = false;
  const auto measure = [&](int depth, auto /*event*/, auto& /*value*/) {
    too_deep |= depth > kMaxJsonDepth;
    return !too_deep;
  };
  nlohmann::json parsed;
  if (text.size() <= kMaxMetadataBytes) parsed = nlohmann::json::parse(text, measure, false);
  if (too_deep || !parsed.is_object()) {
    return InvalidArgument("a metadata filter is a JSON object of up to {} bytes, {} deep",
                           kMaxMetadataBytes, kMaxJsonDepth);
  }
  filter.wanted_ = parsed.get<nlohmann::json::object_t>();
  return filter;
}

bool MetadataFilter::Passes(const std::string& metadata) const {
  if (empty()) return true;
  const nlohmann::json fields = nlohmann::json::parse(metadata, nullptr, false);
  return std::ranges::all_of(wanted_, [&](const auto& wanted) {
    const auto found = fields.find(wanted.first);
    return found != fields.end() && *found == wanted.second;
  });
}

}  // namespace memshift
