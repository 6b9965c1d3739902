#include "services/worker/api/protocol.h"

#include "base/status.h"
#include "services/common/http_errors.h"

namespace memshift {

std::string Protocol::UserOf(const OrderedJson& body) const {
  const OrderedJson& user = FieldOf(body, "user");
  return user.is_string() ? user.get<std::string>() : "";
}

absl::StatusOr<ChatRequest> Protocol::Read(const OrderedJson& body) {
  ChatRequest request;
  request.prefill.mutable_prompt()->set_user(UserOf(body));
  absl::Status status;
  if (JsonFields fields(body, "", status); status.ok()) {
    fields.Text("user");
    ReadFields(fields, request);
  }
  RETURN_IF_ERROR(status);
  return request;
}

std::string Protocol::Advance(const Answers& answers) {
  current_ = &answers.back();
  if (cursor_.answer + 1 != answers.size()) {
    cursor_ = {static_cast<int>(answers.size()) - 1};
    BeginAnswer(*current_);
  }
  const std::vector<AnswerBlock>& blocks = current_->blocks();
  for (; cursor_.block < blocks.size(); ++cursor_.block, cursor_.bytes.reset()) {
    // A call that has failed before any of it was sent goes as a whole reply has it.
    std::vector<AnswerBlock> settled;
    const AnswerBlock* block = &blocks[cursor_.block];
    if (!cursor_.bytes && block->state != AnswerBlock::State::kOpen) {
      settled = Settled({*block});
      if (settled.empty()) continue;
      block = settled.data();
    }
    if (!cursor_.bytes) OpenBlock(*block);
    const size_t sent = std::exchange(cursor_.bytes, block->text.size()).value_or(0);
    if (sent < block->text.size()) AddText(*block, std::string_view(block->text).substr(sent));
    if (block->state == AnswerBlock::State::kOpen) break;
    CloseBlock(*block);
  }
  EndStep(*current_);
  return TakeEvents();
}

std::string Protocol::Failure(const absl::Status& status) {
  return "data: " + ErrorBody(status) + "\n\n";
}

void Protocol::Emit(const OrderedJson& data, std::string_view name) {
  if (!name.empty()) events_ += fmt::format("event: {}\n", name);
  events_ += "data: " + DumpInOrder(data) + "\n\n";
}

std::span<const TokenLogprobs> Protocol::TakeLogprobs() {
  const std::span<const TokenLogprobs> all = current_->logprobs();
  return all.subspan(std::exchange(cursor_.logprobs, all.size()));
}

}  // namespace memshift
