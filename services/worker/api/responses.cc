#include "services/worker/api/responses.h"

#include <spdlog/spdlog.h>

#include "absl/strings/cord.h"
#include "proto/limits.h"
#include "services/common/http_errors.h"
#include "services/worker/api/answer_shape.h"
#include "services/worker/api/reply_parts.h"
#include "services/worker/api/response_items.h"

namespace memshift {
namespace {

class Responses final : public Protocol {
 public:
  Responses(const ServedModel& model, ResponseStore store)
      : Protocol(model), store_(std::move(store)) {}

  std::string Whole(const Answers& answers) override { return DumpInOrder(Finish(answers)); }

  std::string End(const Answers& answers) override {
    const OrderedJson response = Finish(answers);
    Send("response." + response["status"].get<std::string>(), {{"response", response}});
    return TakeEvents();
  }

  // Some clients wait for the first of these events, and others for the second.
  std::string Failure(const absl::Status& status) override {
    OrderedJson error = ParseInOrder(ErrorBody(status)).value()["error"];
    OrderedJson response = Envelope("failed");
    response["error"] = {{"code", "server_error"}, {"message", error["message"]}};
    Send("error", {{"code", error["code"]},
                   {"message", error["message"]},
                   {"param", error["param"]},
                   {"error", error}});
    Send("response.failed", {{"response", std::move(response)}});
    return TakeEvents();
  }

 protected:
  void ReadFields(JsonFields& fields, ChatRequest& request) override {
    body_ = &fields.json();
    user_ = request.prefill.prompt().user();
    stores_ = fields.Switch("store").value_or(true);
    ReadDecoding(fields, model_, {"max_output_tokens"}, request);
    ReadStops(fields, "stop", request);
    sampling_ = request.sampling;
    ReadConversation(fields, request.chat());
    NameNotes(request.chat());
    ReadLogprobs(fields, request);
    // A prompt past the context is refused whatever `truncation` says, and so loses nothing.
    fields.Ignore({"stream_options", "max_tool_calls", "truncation", "context_management",
                   "client_metadata"});
    fields.AllowOnly("background", false);

    Thinking thinking;
    fields.Object("reasoning", [&](JsonFields& reasoning) {
      thinking.effort = reasoning.Text("effort");
      reasoning.IgnoreOthers();
    });
    ReadTemplateVariables(fields, thinking, request);
    AnswerShape shape;
    fields.Objects("tools", [&](JsonFields& tool) {
      tool.AllowOnly("type", "function");
      shape.AddFlatTool(tool, "parameters");
    });
    shape.ReadOpenAiChoice(fields);
    fields.Object("text", [&](JsonFields& text) {
      text.Ignore({"verbosity"});
      text.Object("format", [&](JsonFields& format) { shape.ReadFormat(format); });
    });
    // A finished message of the assistant is followed by a new one, as at OpenAI.
    const OrderedJson& status =
        items_.empty() ? FieldOf(items_, "") : FieldOf(items_.back(), "status");
    if (status != "in_progress" && status != "incomplete") shape.continues = false;
    shape.Apply(fields, model_.format, request);
  }

  void BeginAnswer(const Answer& /*answer*/) override {
    for (const char* type : {"response.created", "response.in_progress"})
      Send(type, {{"response", Envelope("in_progress")}});
  }

  void OpenBlock(const AnswerBlock& block) override {
    Send("response.output_item.added",
         {{"output_index", index_}, {"item", ItemOf(id_, block, false)}});
    if (!block.is_call())
      SendOf(block, "response.content_part.added", {{"part", ContentPartOf(block, false)}});
  }

  void AddText(const AnswerBlock& block, std::string_view text) override {
    OrderedJson fields{{"delta", text}};
    if (block.kind == AnswerBlock::Kind::kText) fields["logprobs"] = Logprobs(TakeLogprobs());
    SendOf(block, TextEvent(block) + ".delta", std::move(fields));
  }

  void CloseBlock(const AnswerBlock& block) override {
    OrderedJson fields{{block.is_call() ? "arguments" : "text", block.text}};
    if (block.is_call()) fields["name"] = block.name;
    if (block.kind == AnswerBlock::Kind::kText) fields["logprobs"] = OrderedJson::array();
    SendOf(block, TextEvent(block) + ".done", std::move(fields));
    if (!block.is_call())
      SendOf(block, "response.content_part.done", {{"part", ContentPartOf(block, true)}});
    Send("response.output_item.done",
         {{"output_index", index_++}, {"item", ItemOf(id_, block, true)}});
  }

 private:
  // The instructions are this request's alone, and the items are the whole conversation's.
  void ReadConversation(JsonFields& fields, v1::Chat& chat) {
    if (fields.Any("instructions") != nullptr) {
      v1::ChatMessage& system = *chat.add_messages();
      system.set_role("system");
      ReadContent(fields, "instructions", system);
    }
    if (const auto id = fields.Text("previous_response_id"); id && fields.ok()) {
      for (const OrderedJson& item : Recall(fields, "previous_response_id", *id)) {
        AddItem(item, "previous_response_id", fields.status(), chat);
      }
    }
    if (const OrderedJson* text = fields.Any("input"); text != nullptr && text->is_string()) {
      AddItem({{"type", "message"}, {"role", "user"}, {"content", *text}}, "input", fields.status(),
              chat);
    } else {
      fields.Objects("input", [&](JsonFields& item) {
        item.IgnoreOthers();
        const bool refers =
            item.Text("type").value_or(item.json().contains("role") ? "" : "item_reference") ==
            "item_reference";
        AddItem(refers ? Referred(item) : item.json(), item.place(), item.status(), chat);
      });
    }
    if (chat.messages().empty()) fields.Refuse("input", "is missing");
  }

  void AddItem(const OrderedJson& item, const std::string& place, absl::Status& status,
               v1::Chat& chat) {
    JsonFields fields(item, place, status);
    if (status.ok()) ReadResponseItem(fields, chat);
    if (!stores_ && !items_.empty()) items_.clear();  // Only the last is looked at.
    items_.push_back(item);
  }

  // The items of a stored response and of all before it. Another user's is as good as unknown.
  const OrderedJson& Recall(JsonFields& fields, const char* name, const std::string& id) {
    const auto [place, is_new] = recalled_.try_emplace(id, OrderedJson::array());
    if (!is_new) return place->second;
    absl::StatusOr<v1::StoredResponse> stored = store_.Get(id);
    if (absl::IsNotFound(stored.status()) || (stored.ok() && stored->user() != user_)) {
      absl::Status missing =
          NotFound("{} names no stored response of this user: {:.64}", fields.Place(name), id);
      missing.SetPayload(kFieldPayload, absl::Cord(fields.Place(name)));
      fields.Fail(missing);
    }
    fields.Fail(stored.status());
    if (!fields.ok()) return place->second;
    CountRecalled(fields, name, stored->items().size());
    put_.add_built_on(id);
    return place->second = ParseInOrder(stored->items()).value_or(OrderedJson::array());
  }

  void CountRecalled(JsonFields& fields, const char* name, size_t bytes) {
    recalled_bytes_ += bytes;
    if (recalled_bytes_ > 4 * kMaxChatBytes)
      fields.Refuse(name, "recalls too much: use previous_response_id");
  }

  OrderedJson Referred(JsonFields& reference) {
    const std::string id = reference.NeededText("id");
    if (!reference.ok()) return {};
    for (const OrderedJson& item : Recall(reference, "id", ResponseOfItem(id))) {
      if (FieldOf(item, "id") != id) continue;
      CountRecalled(reference, "id", DumpInOrder(item).size());
      return item;
    }
    reference.Refuse("id", "names no item of its response");
    return {};
  }

  // Deleting any of them deletes the response.
  void NameNotes(const v1::Chat& chat) {
    for (const v1::ChatMessage& message : chat.messages()) {
      for (const v1::Part& part : message.parts()) {
        const v1::MemoryReference& memory = part.memory();
        if (memory.id().empty() || (memory.space().empty() && user_.empty())) continue;
        v1::MemoryName& name = *put_.mutable_response()->add_notes();
        name.set_id(memory.id());
        memory.space().empty() ? name.mutable_owner()->set_user(user_)
                               : name.mutable_owner()->set_space(memory.space());
        if (part.text().empty()) *put_.add_read_notes() = name;
      }
    }
  }

  static void ReadLogprobs(JsonFields& fields, ChatRequest& request) {
    const auto top = fields.Integer("top_logprobs", 0, kMostTopLogprobs);
    const OrderedJson* include = fields.Any("include");
    if (include != nullptr && std::find(include->begin(), include->end(),
                                        "message.output_text.logprobs") != include->end()) {
      request.top_logprobs = top.value_or(0);
    }
  }

  OrderedJson Logprobs(std::span<const TokenLogprobs> tokens) const {
    return tokens.empty() ? OrderedJson::array() : LogprobList(*model_.tokenizer, tokens);
  }

  OrderedJson Envelope(const char* status) const {
    OrderedJson response{{"id", std::string(kResponsePrefix) + id_},
                         {"object", "response"},
                         {"created_at", created_},
                         {"status", status},
                         {"model", model_.name},
                         {"output", OrderedJson::array()},
                         {"error", nullptr},
                         {"incomplete_details", nullptr},
                         {"temperature", sampling_.temperature},
                         {"top_p", sampling_.top_p},
                         {"store", stores_}};
    static const OrderedJson kEchoed = OrderedJson::parse(R"({
      "instructions": null, "previous_response_id": null, "max_output_tokens": null, "user": null,
      "reasoning": null, "metadata": {}, "text": {"format": {"type": "text"}}, "tools": [],
      "tool_choice": "auto", "parallel_tool_calls": true})");
    for (const auto& [name, usual] : kEchoed.items()) {
      const OrderedJson& given = FieldOf(*body_, name);
      const bool has_parts = name == "instructions" && !given.is_string();
      response[name] = given.is_null() || has_parts ? usual : given;
    }
    return response;
  }

  OrderedJson Finish(const Answers& answers) {
    const Answer& answer = answers.front();
    const bool is_cut = answer.report().finish_reason == "length";
    OrderedJson response = Envelope(is_cut ? "incomplete" : "completed");
    if (is_cut) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    std::span<const TokenLogprobs> logprobs = answer.logprobs();
    for (const AnswerBlock& block : Settled(answer.blocks())) {
      OrderedJson& item = response["output"].emplace_back(ItemOf(id_, block, true));
      items_.push_back(item);
      if (block.kind == AnswerBlock::Kind::kText)
        item["content"][0]["logprobs"] = Logprobs(std::exchange(logprobs, {}));
    }
    const TokenCounts tokens(answers);
    response["usage"] = {
        {"input_tokens", tokens.prompt},
        {"input_tokens_details", {{"cached_tokens", tokens.cached}, {"cache_write_tokens", 0}}},
        {"output_tokens", tokens.completion},
        {"output_tokens_details", {{"reasoning_tokens", tokens.reasoning}}},
        {"total_tokens", tokens.prompt + tokens.completion}};
    response["memshift"] = ReuseReport(answer.report());
    if (stores_) response["store"] = Store(response);
    return response;
  }

  // The answer is given even if it cannot be kept.
  bool Store(const OrderedJson& response) {
    v1::StoredResponse& stored = *put_.mutable_response();
    stored.set_id(response["id"].get<std::string>());
    stored.set_user(user_);
    stored.set_body(DumpInOrder(response));
    stored.set_items(DumpInOrder(items_));
    const absl::Status status = store_.Put(put_);
    if (!status.ok()) spdlog::warn("a response was not stored: {}", Message(status));
    return status.ok();
  }

  static std::string TextEvent(const AnswerBlock& block) {
    return block.is_call()                          ? "response.function_call_arguments"
           : block.kind == AnswerBlock::Kind::kText ? "response.output_text"
                                                    : "response.reasoning_text";
  }

  void Send(const std::string& type, const OrderedJson& fields) {
    OrderedJson event{{"type", type}, {"sequence_number", sequence_++}};
    event.update(fields);
    Emit(event, type);
  }

  void SendOf(const AnswerBlock& block, const std::string& type, OrderedJson fields) {
    fields.update({{"item_id", ItemId(id_, block)}, {"output_index", index_}});
    if (!block.is_call()) fields["content_index"] = 0;
    Send(type, fields);
  }

  const ResponseStore store_;
  const OrderedJson* body_ = nullptr;
  std::string user_;
  bool stores_ = true;
  SamplingOptions sampling_;
  OrderedJson items_ = OrderedJson::array();
  std::map<std::string, OrderedJson> recalled_;  // the items of stored responses, by id
  size_t recalled_bytes_ = 0;
  v1::PutResponseRequest put_;
  int sequence_ = 0;
  int index_ = 0;  // of the open item
};

}  // namespace

absl::Status ResponseStore::Put(const v1::PutResponseRequest& request) const {
  return Ask<v1::PutResponseResponse>(request).status();
}

absl::StatusOr<v1::StoredResponse> ResponseStore::Get(const std::string& id) const {
  v1::GetResponseRequest request;
  request.set_id(id);
  ASSIGN_OR_RETURN(auto found, Ask<v1::GetResponseResponse>(request));
  return std::move(*found.mutable_response());
}

absl::Status ResponseStore::Delete(const std::string& id) const {
  v1::DeleteResponseRequest request;
  request.set_id(id);
  return Ask<v1::DeleteResponseResponse>(request).status();
}

std::unique_ptr<Protocol> MakeResponses(const ServedModel& model, ResponseStore store) {
  return std::make_unique<Responses>(model, std::move(store));
}

}  // namespace memshift
