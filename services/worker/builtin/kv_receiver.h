#pragma once

#include <functional>

#include "services/common/corrector_api.h"
#include "services/worker/builtin/device_imports.h"

namespace memshift {

// The prompt rows of a session's last turn, so that the next is sent only what is new. They are
// used only if the corrector names their version, so nothing that it has withdrawn is ever served.
struct HeldTurn {
  std::string version;
  std::vector<int32_t> tokens;  // of the prompt, rising
  Rows rows;                    // of each
  std::vector<PageRows::Handle> pages;
};

// Takes one prefill stream into a worker's own pool.
class KvReceiver {
 public:
  // Gives the turn of the request's `held_version`, or null.
  using FindHeld = std::function<std::shared_ptr<const HeldTurn>()>;

  KvReceiver(const Runtime& runtime, Evictor& pool, const Caller& caller, int spare_rows,
             FindHeld find_held, std::vector<PageRows::Handle> held_pages)
      : runtime_(runtime),
        pool_(pool),
        caller_(caller),
        spare_rows_(spare_rows),
        find_held_(std::move(find_held)),
        held_pages_(std::move(held_pages)) {}

  // ABORTED if the stream builds on rows that the pool has given up since the request was made.
  // `imports` is null for a worker that takes no device memory.
  absl::StatusOr<DeliveredKv> Receive(const CorrectorClient& corrector,
                                      const v1::PrefillRequest& request, DeviceImports* imports);

  // Of the last stream.
  const v1::PrefillHeader& header() const { return header_; }

 private:
  absl::Status CheckHeader(bool of_session) const;
  absl::Status Admit(PromptKv& kv);

  const Runtime& runtime_;
  Evictor& pool_;
  const Caller& caller_;
  const int spare_rows_;
  const FindHeld find_held_;
  const std::vector<PageRows::Handle> held_pages_;
  v1::PrefillHeader header_;
  std::vector<int32_t> sent_slots_;  // for the stream's blocks
};

}  // namespace memshift
