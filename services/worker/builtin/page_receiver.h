#pragma once

#include <string>
#include <vector>

#include "core/model/model.h"
#include "core/model/page_rows.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

// Takes a turn's second tier from a prefill stream. The arguments must outlive it.
class PageReceiver {
 public:
  // `held` are the request's `held_pages`.
  PageReceiver(const Model& model, const v1::SessionRows& named,
               std::span<const PageRows::Handle> held)
      : model_(model), named_(named), held_(held) {}

  absl::Status Take(std::string part);
  // DATA_LOSS unless every row that the header names is there, and in order.
  absl::StatusOr<PagedRows> Finish();

 private:
  absl::Status TakeHeld();

  const Model& model_;
  const v1::SessionRows& named_;
  const std::span<const PageRows::Handle> held_;
  PagedRows paged_;
  std::vector<std::string> parts_;  // of the next page
};

}  // namespace memshift
