#include "services/worker/builtin/kv_receiver.h"

#include <map>

#include "client/cpp/token_ranges.h"
#include "services/worker/builtin/page_receiver.h"

namespace memshift {

absl::StatusOr<DeliveredKv> KvReceiver::Receive(const CorrectorClient& corrector,
                                                const v1::PrefillRequest& request,
                                                DeviceImports* imports) {
  DeliveredKv delivered;
  PromptKv& kv = delivered.kv;
  std::optional<PageReceiver> pages;
  const auto on_header = [&](const v1::PrefillHeader& header) {
    header_ = header;
    pages.emplace(*runtime_.model, header_.session(), held_pages_);
    RETURN_IF_ERROR(CheckHeader(request.has_session() && !runtime_.config.is_hybrid()));
    kv = {.tokens = {header.plan().token_ids().begin(), header.plan().token_ids().end()},
          .positions = {header.session().positions().begin(), header.session().positions().end()}};
    return Admit(kv);
  };
  const auto on_block = [this](const v1::KvBlock& block, std::span<const std::byte> payload) {
    const auto slots = std::span(sent_slots_).subspan(block.first_token(), block.tokens());
    return pool_.pool().Write({block.layer(), slots, {0, header_.heads()}}, payload.data());
  };
  PrefillReader reader{on_header, on_block, caller_.interrupt};
  reader.on_page_part = [&](std::string part) { return pages->Take(std::move(part)); };
  if (imports != nullptr)
    reader.open_device_memory = std::bind_front(&DeviceImports::Open, imports);
  ASSIGN_OR_RETURN(const v1::PrefillTrailer trailer, corrector.Prefill(request, reader));

  if (trailer.logits_size() != runtime_.config.vocabulary)
    return DataLoss("the stream lacks its logits");
  ASSIGN_OR_RETURN(kv.paged, pages->Finish());
  kv.logits.assign(trailer.logits().begin(), trailer.logits().end());
  for (const v1::TokenRange& range : trailer.stale())
    kv.stale.push_back({range.first_token(), range.tokens()});
  kv.exact_tokens = trailer.report().exact_tokens();
  delivered.report = trailer.report();
  delivered.transfer = header_.has_device_memory()  ? "cuda_ipc"
                       : header_.uses_shared_ring() ? "shared_memory"
                                                    : "inline";
  return delivered;
}

absl::Status KvReceiver::CheckHeader(bool of_session) const {
  const v1::PlanResponse& plan = header_.plan();
  if (plan.model_fingerprint() != runtime_.model->fingerprint() ||
      KvShape{plan.layout().layers(), header_.heads(), plan.layout().head_dim()} !=
          runtime_.config.kv() ||
      plan.layout().state_rows() != runtime_.config.state_rows()) {
    return FailedPrecondition("the corrector runs another model than this worker's {}",
                              runtime_.name);
  }
  const auto& positions = header_.session().positions();
  if (plan.token_ids().empty() || positions.empty() == of_session)
    return DataLoss("the stream is not of this request");
  const int end = of_session ? *positions.rbegin() + 1 : plan.token_ids_size();
  if (end <= runtime_.config.context) return absl::OkStatus();
  return OutOfRange("the prompt has {} tokens, but the worker's context is {}", end,
                    runtime_.config.context);
}

// A session's rows are those that are left from its last turn, and those that the stream sends.
absl::Status KvReceiver::Admit(PromptKv& kv) {
  const v1::SessionRows& session = header_.session();
  const int count = header_.has_session() ? kv.positions.size() : kv.tokens.size();
  const int state_rows = runtime_.config.state_rows();
  const int least = count + state_rows;
  const int wanted = std::max(least, std::min(least + spare_rows_, pool_.pool().rows().capacity()));
  std::map<int32_t, int32_t> slot_of;  // by token
  bool lost = false;
  const auto claim = [&]() -> Scheduler::Claim {
    if (!session.is_delta()) return {{}, wanted};
    const auto held = find_held_();
    lost = held == nullptr;
    if (lost) return {{}, 0};
    const auto dropped = FromRanges(session.dropped(), held->tokens.back() + 1);
    std::vector<int32_t> slots;
    for (size_t i = 0; i < held->tokens.size() && slots.size() < count; ++i) {
      if (std::ranges::binary_search(dropped, held->tokens[i])) continue;
      slot_of[held->tokens[i]] = slots.emplace_back(held->rows.slots()[i]);
    }
    return {held->rows.Share(slots), wanted};
  };
  ASSIGN_OR_RETURN(
      kv.rows, runtime_.scheduler->Admit(pool_, caller_.tenant, wanted, caller_.interrupt, claim));
  if (lost) return Aborted("the worker no longer holds the session's last turn");
  sent_slots_.assign(kv.rows.slots().begin() + slot_of.size(), kv.rows.slots().begin() + count);
  kv.state = kv.rows.Share(wanted - state_rows, state_rows);
  kv.rows.Truncate(wanted - state_rows);
  std::ranges::copy(kv.state.slots(), std::back_inserter(sent_slots_));
  if (!header_.has_session()) return absl::OkStatus();

  const auto sent = FromRanges(session.sent(), kv.tokens.size());
  for (size_t i = 0; i < std::min(sent.size(), sent_slots_.size()); ++i)
    slot_of[sent[i]] = sent_slots_[i];
  if (sent.size() != sent_slots_.size() || slot_of.size() != count)
    return DataLoss("the session's rows do not add up");
  std::vector<int32_t> slots;
  for (const auto& [token, slot] : slot_of) {
    kv.live.push_back(token);
    slots.push_back(slot);
  }
  slots.insert(slots.end(), kv.rows.slots().begin() + count, kv.rows.slots().end());
  kv.rows = kv.rows.Share(slots);
  return absl::OkStatus();
}

}  // namespace memshift
