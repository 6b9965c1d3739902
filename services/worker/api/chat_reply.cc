#include "services/worker/api/chat_reply.h"

#include "absl/time/clock.h"
#include "base/secret.h"
#include "services/common/durations.h"
#include "services/common/http_errors.h"

namespace memshift {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kLeastLogprob = -9999;  // as OpenAI's

// A token may end inside a character.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Event(const Json& json) { return "data: " + Dump(json) + "\n\n"; }

double Milliseconds(absl::Duration time) { return absl::ToInt64Microseconds(time) / 1000.0; }

Json CallJson(const ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

Json Usage(const AnswerReport& report) {
  return {{"prompt_tokens", report.prompt.tokens},
          {"completion_tokens", report.completion_tokens},
          {"total_tokens", report.prompt.tokens + report.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", report.prompt.prefill.exact_tokens()}}}};
}

// Each token but the last was fed back, and attended to all before it and to itself.
int64_t DecodeReads(const AnswerReport& report) {
  const int64_t steps = report.completion_tokens - 1;
  return steps * report.prompt.prefill.live_tokens() + steps * (steps + 1) / 2;
}

Json GuardJson(const v1::GuardReport& guard) {
  Json json{{"setting", guard.setting()}};
  if (!guard.cause().empty()) json["cause"] = guard.cause();
  json["chosen_tokens"] = guard.chosen_tokens();
  json["steps"] = Json::array();
  for (const v1::GuardStep& step : guard.steps()) {
    json["steps"].push_back({{"reason", step.reason()},
                             {"answer_token", step.answer_token()},
                             {"tokens", step.tokens()}});
  }
  return json;
}

Json Report(const AnswerReport& report) {
  const v1::PrefillReport& prefill = report.prompt.prefill;
  Json json{{"exact_tokens", prefill.exact_tokens()},
            {"session_tokens", prefill.session_tokens()},
            {"repaired_tokens", prefill.repaired_tokens()},
            {"probe_tokens", prefill.probe_tokens()},
            {"fresh_tokens", prefill.fresh_tokens()},
            {"chunk_hits", prefill.chunk_hits()},
            {"chunk_misses", prefill.chunk_misses()},
            {"live_tokens", prefill.live_tokens()},
            {"kv_bytes", prefill.kv_bytes()},
            {"transfer", report.prompt.transfer},
            {"stage_ms",
             {{"plan", Milliseconds(FromProto(prefill.plan_time()))},
              {"queue", Milliseconds(FromProto(prefill.queue_time()))},
              {"fetch", Milliseconds(FromProto(prefill.fetch_time()))},
              {"compute", Milliseconds(FromProto(prefill.compute_time()))},
              {"transfer", Milliseconds(report.transfer_time)},
              {"decode", Milliseconds(report.decode_time)}}}};
  if (prefill.has_guard()) json["guard"] = GuardJson(prefill.guard());
  if (report.prompt.loaded_tokens) json["loaded_tokens"] = *report.prompt.loaded_tokens;
  if (prefill.has_session()) {
    const v1::SessionReport& session = prefill.session();
    json.update({{"dropped_tokens", session.dropped_tokens()},
                 {"recalled_tokens", session.recalled_tokens()},
                 {"moved_tokens", session.moved_tokens()},
                 {"kv_reads", session.kv_reads() + DecodeReads(report)},
                 {"over_budget", session.over_budget()}});
  }
  if (prefill.has_fallback()) {
    json["fallback"] = {{"reason", prefill.fallback().reason()},
                        {"detail", prefill.fallback().detail()}};
  }
  return json;
}

}  // namespace

ChatReply::ChatReply(const ModelText& model, const ChatRequest& request)
    : model_(model),
      logprobs_(request.top_logprobs.has_value()),
      include_usage_(request.include_usage),
      id_("chatcmpl-" + NewSecret()),
      created_(absl::ToUnixSeconds(absl::Now())) {}

Json ChatReply::Envelope(const char* object) const {
  return {{"id", id_},
          {"object", object},
          {"created", created_},
          {"model", model_.name},
          {"choices", Json::array()}};
}

Json ChatReply::Chunk(Json delta) const {
  Json chunk = Envelope("chat.completion.chunk");
  chunk["choices"].push_back({{"index", 0},
                              {"delta", std::move(delta)},
                              {"logprobs", nullptr},
                              {"finish_reason", nullptr}});
  if (include_usage_) chunk["usage"] = nullptr;
  return chunk;
}

Json ChatReply::Logprobs(const AnswerPart& part) const {
  if (!logprobs_) return nullptr;
  const auto describe = [&](const Logprob& logprob) {
    const std::string_view bytes = model_.tokenizer->TokenBytes(logprob.token);
    return Json{{"token", bytes},
                {"logprob", std::max(logprob.value, kLeastLogprob)},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const TokenLogprobs& token : part.logprobs) {
    Json& top = content.emplace_back(describe(token.drawn))["top_logprobs"] = Json::array();
    for (const Logprob& other : token.top) top.push_back(describe(other));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

std::string ChatReply::Whole(const AnswerPart& answer, const AnswerReport& report) const {
  Json message{{"role", "assistant"}, {"content", answer.text}, {"refusal", nullptr}};
  if (answer.text.empty() && !answer.calls.empty()) message["content"] = nullptr;
  for (const ToolCall& call : answer.calls) message["tool_calls"].push_back(CallJson(call));
  Json reply = Envelope("chat.completion");
  reply["choices"].push_back({{"index", 0},
                              {"message", std::move(message)},
                              {"logprobs", Logprobs(answer)},
                              {"finish_reason", report.finish_reason}});
  reply["usage"] = Usage(report);
  reply["memshift"] = Report(report);
  return Dump(reply);
}

std::string ChatReply::PartEvent(const AnswerPart& part, bool first) {
  Json delta = Json::object();
  if (first) delta["role"] = "assistant";
  if (!part.text.empty()) delta["content"] = part.text;
  for (const ToolCall& call : part.calls) {
    delta["tool_calls"].emplace_back(CallJson(call))["index"] = calls_++;
  }
  Json chunk = Chunk(std::move(delta));
  if (!part.logprobs.empty()) chunk["choices"][0]["logprobs"] = Logprobs(part);
  return Event(chunk);
}

std::string ChatReply::LastEvents(const AnswerReport& report) const {
  Json finish = Chunk(Json::object());
  finish["choices"][0]["finish_reason"] = report.finish_reason;
  finish["memshift"] = Report(report);
  std::string events = Event(finish);
  if (include_usage_) {
    finish["choices"].clear();
    finish["usage"] = Usage(report);
    events += Event(finish);
  }
  return events + "data: [DONE]\n\n";
}

std::string ErrorEvent(const absl::Status& status) { return "data: " + ErrorBody(status) + "\n\n"; }

std::string ModelBody(const std::string& model, int64_t created, int context) {
  return Dump({{"id", model},
               {"object", "model"},
               {"created", created},
               {"owned_by", "memshift"},
               {"max_model_len", context}});
}

}  // namespace memshift
