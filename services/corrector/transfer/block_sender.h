#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "client/cpp/shared_ring.h"
#include "core/kv/pool.h"
#include "core/model/config.h"
#include "core/model/page_rows.h"
#include "services/common/caller.h"
#include "services/corrector/transfer/device_rings.h"

namespace memshift {

struct StreamWriter {
  std::function<absl::Status(const v1::PrefillResponse&)> write;
  // Called before each wait for the reader. The stream is cut off if the result is held for long.
  std::function<std::shared_ptr<void>()> await_reader = [] { return nullptr; };
};

// The workers' rings that this process has mapped. A worker unlinks its ring after the first use,
// so they are kept from call to call. Threads may share one.
class RingDirectory {
 public:
  // Null if the ring cannot be opened, as when its worker is on another host.
  std::shared_ptr<SharedRing> Find(const v1::SharedRing& offer);

 private:
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<SharedRing>> by_nonce_ GUARDED_BY(mutex_);
};

// Cuts the layers of one request into blocks, and sends them inline or through a ring.
class BlockSender {
 public:
  // With neither, blocks go inline. A device ring comes with a ring.
  struct Route {
    std::shared_ptr<SharedRing> ring;
    std::shared_ptr<const DeviceRing> device_ring;
    std::span<const int32_t> key_order;  // to undo, as ModelConfig has it; not with a device ring
  };

  BlockSender(const KvPool& pool, HeadRange heads, Route route, const StreamWriter& stream,
              const Caller& caller)
      : pool_(pool),
        heads_(heads),
        ring_(std::move(route.ring)),
        device_ring_(std::move(route.device_ring)),
        key_order_(route.key_order),
        stream_(stream),
        caller_(caller) {}

  // Call before the header, for a reader that computes nothing but the last of so many rows and
  // what follows it. A sliding layer then leaves out the rows before that one's window, and every
  // layer the first `held`.
  void SkipPassedRows(const ModelConfig& config, int rows, int held = 0);
  absl::Status SendHeader(const v1::PlanResponse& plan, const v1::SessionRows* session = nullptr);
  absl::Status SendLayer(int layer, std::span<const int32_t> slots,
                         const KeyShift* shift = nullptr);
  // Every layer, with the keys moved by `shift` positions. A shift takes a route with no device
  // ring.
  absl::Status SendAll(std::span<const int32_t> slots, const ModelConfig& config, int shift);
  // Every layer of a hybrid, with the rows of its state behind those of its tokens.
  absl::Status SendWithState(std::span<const int32_t> slots, std::span<const int32_t> state);
  absl::Status SendPage(const PageRows& page);  // inline, whatever the route
  // Call before the trailer.
  absl::Status Finish();
  size_t bytes_sent() const { return bytes_sent_; }

 private:
  // `amend` gets each block's keys before they go.
  absl::Status SendRows(int layer, int first_row, std::span<const int32_t> slots,
                        const std::function<void(std::span<Bf16>)>& amend);
  absl::StatusOr<std::byte*> PlacePayload(size_t bytes);
  absl::Status AwaitUnreadBelow(uint64_t blocks);

  const KvPool& pool_;
  const HeadRange heads_;
  const std::shared_ptr<SharedRing> ring_;
  const std::shared_ptr<const DeviceRing> device_ring_;
  const std::span<const int32_t> key_order_;
  const StreamWriter& stream_;
  const Caller& caller_;
  v1::PrefillResponse message_;   // reused, with its payload's memory
  std::vector<int32_t> skipped_;  // as the header has it
  uint64_t blocks_sent_ = 0;
  size_t bytes_sent_ = 0;
};

}  // namespace memshift
