#include "services/worker/api/reply_parts.h"

#include "services/common/durations.h"

namespace memshift {
namespace {

double Milliseconds(absl::Duration time) { return absl::ToInt64Microseconds(time) / 1000.0; }

// Each token but the last was fed back, and attended to all before it and to itself.
int64_t DecodeReads(const AnswerReport& report) {
  const int64_t steps = report.completion_tokens - 1;
  return steps * report.prompt.prefill.live_tokens() + steps * (steps + 1) / 2 +
         std::llround(report.paged_reads);
}

OrderedJson GuardJson(const v1::GuardReport& guard) {
  OrderedJson json{{"setting", guard.setting()}};
  if (!guard.cause().empty()) json["cause"] = guard.cause();
  json["chosen_tokens"] = guard.chosen_tokens();
  json["steps"] = OrderedJson::array();
  for (const v1::GuardStep& step : guard.steps()) {
    json["steps"].push_back({{"reason", step.reason()},
                             {"answer_token", step.answer_token()},
                             {"tokens", step.tokens()}});
  }
  return json;
}

}  // namespace

OrderedJson ReuseReport(const AnswerReport& report) {
  const v1::PrefillReport& prefill = report.prompt.prefill;
  OrderedJson json{{"exact_tokens", prefill.exact_tokens()},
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
                 {"paged_tokens", session.paged_tokens()},
                 {"resumed_tokens", session.resumed_tokens()},
                 {"kv_reads", session.kv_reads() + DecodeReads(report)},
                 {"over_budget", session.over_budget()},
                 {"budget_raised", session.budget_raised()}});
  }
  if (prefill.has_fallback()) {
    json["fallback"] = {{"reason", prefill.fallback().reason()},
                        {"detail", prefill.fallback().detail()}};
  }
  return json;
}

TokenCounts::TokenCounts(const Protocol::Answers& answers) {
  for (size_t i = 0; i < answers.size(); ++i) {
    const AnswerReport& report = answers[i].report();
    completion += report.completion_tokens;
    reasoning += report.reasoning_tokens;
    if (i % answers[i].request().choices != 0) continue;
    prompt += report.prompt.tokens;
    cached += report.CachedTokens();
  }
}

OrderedJson CompletionUsage(const Protocol::Answers& answers) {
  const TokenCounts tokens(answers);
  return {{"prompt_tokens", tokens.prompt},
          {"completion_tokens", tokens.completion},
          {"total_tokens", tokens.prompt + tokens.completion},
          {"prompt_tokens_details", {{"cached_tokens", tokens.cached}}},
          {"completion_tokens_details", {{"reasoning_tokens", tokens.reasoning}}}};
}

OrderedJson LogprobList(const Tokenizer& tokenizer, std::span<const TokenLogprobs> tokens) {
  const auto describe = [&](const Logprob& logprob) {
    const std::string_view bytes = tokenizer.TokenBytes(logprob.token);
    return OrderedJson{{"token", bytes},
                       {"logprob", std::max(logprob.value, kLeastLogprob)},
                       {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  OrderedJson list = OrderedJson::array();
  for (const TokenLogprobs& token : tokens) {
    OrderedJson& top = list.emplace_back(describe(token.drawn))["top_logprobs"] =
        OrderedJson::array();
    for (const Logprob& other : token.top) top.push_back(describe(other));
  }
  return list;
}

std::string TextOf(std::span<const AnswerBlock> blocks, AnswerBlock::Kind kind) {
  std::string text;
  for (const AnswerBlock& block : blocks) {
    if (block.kind == kind) text += block.text;
  }
  return text;
}

}  // namespace memshift
