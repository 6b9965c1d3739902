#pragma once

#include <deque>
#include <memory>
#include <string>

#include "absl/time/clock.h"
#include "base/secret.h"
#include "services/worker/answer.h"
#include "services/worker/api/request_fields.h"

namespace memshift {

// One call of one API: reads its body into the request that all share, and writes its reply, whole
// or as server-sent events. For one thread.
class Protocol {
 public:
  using Answers = std::deque<Answer>;

  // `model` must outlive it.
  explicit Protocol(const ServedModel& model) : model_(model) {}
  virtual ~Protocol() = default;

  // Whose request it is. That is known before Read, which may fetch what the user has stored.
  virtual std::string UserOf(const OrderedJson& body) const;
  // A field that cannot be honoured is refused by name. `body` must outlive this object.
  absl::StatusOr<ChatRequest> Read(const OrderedJson& body);

  virtual std::string Whole(const Answers& answers) = 0;

  // The events for what the last of the answers has gained since the last call.
  std::string Advance(const Answers& answers);
  virtual std::string End(const Answers& answers) = 0;
  virtual std::string Failure(const absl::Status& status);

 protected:
  virtual void ReadFields(JsonFields& fields, ChatRequest& request) = 0;

  // Advance calls these, in this order. A block's text may come in many pieces, or in none.
  virtual void BeginAnswer(const Answer& /*answer*/) {}
  virtual void OpenBlock(const AnswerBlock& /*block*/) {}
  virtual void AddText(const AnswerBlock& block, std::string_view text) = 0;
  virtual void CloseBlock(const AnswerBlock& /*block*/) {}
  virtual void EndStep(const Answer& /*answer*/) {}

  // With a name, the event has a line for its type.
  void Emit(const OrderedJson& data, std::string_view name = "");
  std::string TakeEvents() { return std::exchange(events_, ""); }
  // Those of the answer in Advance that no event has had.
  std::span<const TokenLogprobs> TakeLogprobs();
  int answer_index() const { return cursor_.answer; }

  const ServedModel& model_;
  const std::string id_ = NewSecret();
  const int64_t created_ = absl::ToUnixSeconds(absl::Now());

 private:
  // How much of the answers has been sent.
  struct Cursor {
    int answer = -1;
    size_t block = 0;
    std::optional<size_t> bytes;  // of that block, once it is open
    size_t logprobs = 0;
  };

  Cursor cursor_;
  const Answer* current_ = nullptr;
  std::string events_;
};

std::unique_ptr<Protocol> MakeChatCompletions(const ServedModel& model);
std::unique_ptr<Protocol> MakeCompletions(const ServedModel& model);
std::unique_ptr<Protocol> MakeAnthropicMessages(const ServedModel& model);

}  // namespace memshift
