#include "services/corrector/prompt/prompt_log.h"

#include "base/secret.h"

namespace memshift {
namespace {

std::string LogKey(const std::string& tenant, const std::string& id) {
  return ScopedName(tenant, {}, id);
}

// For each token, why it is fresh if it is computed. Empty within a memory that had its KV.
std::vector<std::string_view> MissReasons(const Prompt& prompt, const PrefillOptions& options,
                                          const PrefillReport& report,
                                          std::span<const MissedSpan> misses) {
  const bool repairs = options.mode == Mode::kRepair;
  std::vector<std::string_view> reasons(prompt.tokens.size(), repairs ? "not_a_memory" : "mode");
  for (const MissedSpan& miss : misses)
    std::fill_n(reasons.begin() + miss.span.first, miss.span.tokens, miss.reason);
  for (const PromptMemory& memory : prompt.memories) {
    const auto is_its = [&](const MissedSpan& miss) {
      return miss.span == TokenSpan{memory.first, memory.tokens};
    };
    if (!repairs || std::ranges::any_of(misses, is_its)) continue;
    std::fill_n(reasons.begin() + memory.first, memory.tokens,
                report.below_break_even ? "below_break_even" : "");
  }
  return reasons;
}

}  // namespace

std::string PromptLog::Add(const Prompt& prompt, const PrefillOptions& options,
                           const PrefillResult& result, std::span<const MissedSpan> misses) {
  const std::vector<std::string_view> reasons = MissReasons(prompt, options, result.report, misses);
  auto shown = std::make_shared<v1::ShownPrompt>();
  v1::PromptSpan* span = nullptr;
  for (int at = 0; at < prompt.tokens.size(); ++at) {
    const std::string_view reason = result.computed[at] ? reasons[at] : "";
    const std::string_view source = at < result.report.exact_tokens ? "cached"
                                    : !result.computed[at]          ? "reused"
                                    : reason.empty()                ? "recomputed"
                                                                    : "fresh";
    const auto special = tokenizer_.special_tokens().find(prompt.tokens[at]);
    const std::string_view bytes = special != tokenizer_.special_tokens().end()
                                       ? special->second
                                       : tokenizer_.TokenBytes(prompt.tokens[at]);
    const bool ends_character = !bytes.empty() && (bytes[0] & 0xC0) == 0x80;
    if (span == nullptr ||
        (!ends_character && (span->source() != source || span->reason() != reason))) {
      span = shown->add_spans();
      span->set_source(std::string(source));
      span->set_reason(std::string(reason));
    }
    span->mutable_text()->append(bytes);
    span->set_tokens(span->tokens() + 1);
  }

  std::string id = NewSecret();
  const std::string key = LogKey(options.tenant, id);
  const std::vector<Dependency> sources = prompt.Dependencies();
  size_t bytes = shown->SpaceUsedLong();
  for (const Dependency& source : sources) bytes += 2 * source.tag.size();
  prompts_.Insert(options.tenant, key, std::move(shown), bytes);
  for (const Dependency& source : sources) {
    prompts_.Find(key, source.tag);
    if (memory_.WasWithdrawn(source.tag, options.notes_read_at)) prompts_.Erase(key);
  }
  return id;
}

std::shared_ptr<const v1::ShownPrompt> PromptLog::Find(const std::string& tenant,
                                                       const std::string& id) {
  return prompts_.Find(LogKey(tenant, id));
}

}  // namespace memshift
