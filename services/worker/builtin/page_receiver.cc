#include "services/worker/builtin/page_receiver.h"

#include <algorithm>

namespace memshift {

// Up to the next page that the stream sends.
absl::Status PageReceiver::TakeHeld() {
  for (int next = paged_.pages.size();
       next < named_.pages_size() && named_.pages(next).parts() == 0; ++next) {
    const auto found = std::ranges::find(held_, named_.pages(next).id(), &PageRows::id);
    if (found == held_.end()) return DataLoss("the stream leaves out a page that is not held");
    paged_.pages.push_back(*found);
  }
  return absl::OkStatus();
}

absl::Status PageReceiver::Take(std::string part) {
  RETURN_IF_ERROR(TakeHeld());
  const int next = paged_.pages.size();
  if (next == named_.pages_size()) return DataLoss("the stream has more pages than it names");
  parts_.push_back(std::move(part));
  if (std::ssize(parts_) < named_.pages(next).parts()) return absl::OkStatus();
  ASSIGN_OR_RETURN(paged_.pages.emplace_back(),
                   PageRows::FromParts(model_, std::exchange(parts_, {})));
  return absl::OkStatus();
}

absl::StatusOr<PagedRows> PageReceiver::Finish() {
  RETURN_IF_ERROR(TakeHeld());
  if (named_.live_before_size() != named_.paged_places_size())
    return DataLoss("the session's paged rows do not add up");
  for (int i = 0, least = 0; i < named_.paged_places_size(); least = named_.live_before(i++)) {
    const size_t place = named_.paged_places(i);
    if (place / kPageTokens >= paged_.pages.size() || named_.live_before(i) < least ||
        named_.live_before(i) > named_.positions_size()) {
      return DataLoss("the session's paged rows do not add up");
    }
    paged_.rows.push_back({named_.live_before(i), named_.paged_places(i)});
  }
  return std::move(paged_);
}

}  // namespace memshift
