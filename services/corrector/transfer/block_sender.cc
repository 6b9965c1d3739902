#include "services/corrector/transfer/block_sender.h"

#include "absl/time/clock.h"

namespace memshift {
namespace {

// A worker that was killed never closes its rings.
constexpr size_t kMostRings = 64;

void UndoOrder(std::span<const int32_t> order, std::span<Bf16> keys) {
  std::vector<Bf16> ours(order.size());
  for (; !keys.empty(); keys = keys.subspan(order.size())) {
    std::copy_n(keys.begin(), ours.size(), ours.begin());
    for (size_t i = 0; i < order.size(); ++i) keys[order[i]] = ours[i];
  }
}

}  // namespace

std::shared_ptr<SharedRing> RingDirectory::Find(const v1::SharedRing& offer) {
  const MutexLock lock(mutex_);
  std::erase_if(by_nonce_, [](const auto& entry) { return entry.second->closed(); });
  if (const auto found = by_nonce_.find(offer.nonce()); found != by_nonce_.end())
    return found->second;
  auto ring = SharedRing::Open(offer.name(), offer.nonce());
  if (!ring.ok()) return nullptr;
  if (by_nonce_.size() == kMostRings) by_nonce_.clear();
  return by_nonce_[offer.nonce()] = *std::move(ring);
}

void BlockSender::SkipPassedRows(const ModelConfig& config, int rows, int held) {
  if (config.widest_window() == 0 && held == 0) return;
  for (const LayerSpec& layer : config.layers)
    skipped_.push_back(std::max<int>(held, FirstVisible(rows, layer.attention.window)));
}

absl::Status BlockSender::SendHeader(const v1::PlanResponse& plan, const v1::SessionRows* session) {
  v1::PrefillHeader& header = *message_.mutable_header();
  *header.mutable_plan() = plan;
  if (session != nullptr) *header.mutable_session() = *session;
  header.mutable_skipped_rows()->Add(skipped_.begin(), skipped_.end());
  header.set_first_head(heads_.first);
  header.set_heads(heads_.count);
  header.set_uses_shared_ring(ring_ != nullptr);
  if (device_ring_ != nullptr) *header.mutable_device_memory() = device_ring_->description;
  return stream_.write(message_);
}

absl::Status BlockSender::SendLayer(int layer, std::span<const int32_t> slots,
                                    const KeyShift* shift) {
  const int skipped = skipped_.empty() ? 0 : skipped_[layer];
  return SendRows(layer, skipped, slots.subspan(skipped), [&](std::span<Bf16> keys) {
    if (shift != nullptr) shift->Apply(keys);
    if (!key_order_.empty()) UndoOrder(key_order_, keys);
  });
}

absl::Status BlockSender::SendWithState(std::span<const int32_t> slots,
                                        std::span<const int32_t> state) {
  for (int layer = 0; layer < pool_.shape().layers; ++layer) {
    RETURN_IF_ERROR(SendLayer(layer, slots));
    RETURN_IF_ERROR(SendRows(layer, slots.size(), state, [](auto) {}));
  }
  return absl::OkStatus();
}

absl::Status BlockSender::SendRows(int layer, int first_row, std::span<const int32_t> slots,
                                   const std::function<void(std::span<Bf16>)>& amend) {
  const size_t most = device_ring_ != nullptr ? DeviceRing::kSlotBytes : kMaxBlockBytes;
  const size_t step = most / pool_.BlockBytes({layer, slots.first(1), heads_});
  for (size_t first = 0; first < slots.size(); first += step) {
    const KvBlock block{layer, slots.subspan(first, std::min(step, slots.size() - first)), heads_};
    v1::KvBlock& sent = *message_.mutable_block();
    sent.set_layer(layer);
    sent.set_first_token(first_row + first);
    sent.set_tokens(block.slots.size());
    ASSIGN_OR_RETURN(std::byte* const payload, PlacePayload(pool_.BlockBytes(block)));
    RETURN_IF_ERROR(pool_.Read(block, payload));
    amend({reinterpret_cast<Bf16*>(payload), pool_.BlockBytes(block) / kSides / sizeof(Bf16)});
    RETURN_IF_ERROR(stream_.write(message_));
    ++blocks_sent_;
    bytes_sent_ += pool_.BlockBytes(block);
  }
  return absl::OkStatus();
}

absl::Status BlockSender::SendAll(std::span<const int32_t> slots, const ModelConfig& config,
                                  int shift) {
  for (int layer = 0; !slots.empty() && layer < config.depth(); ++layer) {
    const KeyShift moved(config.layers[layer].attention.rope, config.heads.head_dim, shift);
    RETURN_IF_ERROR(SendLayer(layer, slots, shift != 0 ? &moved : nullptr));
  }
  return absl::OkStatus();
}

absl::Status BlockSender::SendPage(const PageRows& page) {
  for (int part = 0; part < page.part_count(); ++part) {
    message_.set_page_part(page.Part(part));
    RETURN_IF_ERROR(stream_.write(message_));
  }
  bytes_sent_ += page.bytes();
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> BlockSender::PlacePayload(size_t bytes) {
  v1::KvBlock& block = *message_.mutable_block();
  if (ring_ == nullptr) {
    block.mutable_data()->resize(bytes);
    return reinterpret_cast<std::byte*>(block.mutable_data()->data());
  }
  RETURN_IF_ERROR(AwaitUnreadBelow(SharedRing::kSlots));
  if (device_ring_ != nullptr) {
    block.set_device_offset(DeviceRing::OffsetOf(blocks_sent_));
    return device_ring_->memory.get() + block.device_offset();
  }
  block.set_ring_offset(SharedRing::OffsetOf(blocks_sent_));
  return ring_->memory() + block.ring_offset();
}

// The next stream gets the device ring, so a trailer promises that this one has been read.
absl::Status BlockSender::Finish() {
  return device_ring_ != nullptr ? AwaitUnreadBelow(1) : absl::OkStatus();
}

absl::Status BlockSender::AwaitUnreadBelow(uint64_t blocks) {
  const auto waiting = stream_.await_reader();
  for (absl::Duration pause = absl::Microseconds(50); blocks_sent_ - ring_->consumed() >= blocks;
       pause = std::min(pause * 1.25, kInterruptPeriod)) {
    RETURN_IF_ERROR(caller_.interrupt());
    absl::SleepFor(pause);
  }
  return absl::OkStatus();
}

}  // namespace memshift
