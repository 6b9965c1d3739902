// POST /v1/completions
#include "base/status.h"
#include "services/worker/api/answer_shape.h"
#include "services/worker/api/choices.h"

namespace memshift {
namespace {

constexpr int kUsualCompletionTokens = 16;  // OpenAI's

class Completions final : public ChoicesProtocol {
 public:
  explicit Completions(const ServedModel& model)
      : ChoicesProtocol(model, {"cmpl-", "text_completion", "text_completion"}) {}

 protected:
  void ReadFields(JsonFields& fields, ChatRequest& request) override {
    request.max_tokens = kUsualCompletionTokens;
    ReadChoiceFields(fields, request);
    if (const auto top = fields.Integer("logprobs", 0, kMostTopLogprobs))
      request.top_logprobs = *top;
    echoes_ = fields.Switch("echo").value_or(false);
    if (echoes_ && request.top_logprobs) fields.Refuse("echo", "gives no logprobs of the prompt");
    fields.AllowOnly("suffix", "");
    ReadPrompts(fields, request);
    AnswerShape shape;
    fields.Object("response_format", [&](JsonFields& format) { shape.ReadFormat(format); });
    shape.ReadGuides(fields);
    shape.Apply(fields, model_.format, request);
  }

  OrderedJson WholeChoice(int index, const Answer& answer) override {
    offset_ = 0;
    return {
        {"text", Echo(index, answer) + TextOf(answer.blocks(), AnswerBlock::Kind::kText)},
        {"logprobs", answer.request().top_logprobs ? Logprobs(answer.logprobs()) : OrderedJson()}};
  }

  void BeginAnswer(const Answer& answer) override {
    text_ = Echo(answer_index(), answer);
    offset_ = 0;
  }

  void AddText(const AnswerBlock& /*block*/, std::string_view text) override { text_ += text; }

  void EndStep(const Answer& answer) override {
    const auto logprobs = TakeLogprobs();
    if (text_.empty() && logprobs.empty() && !answer.finished()) return;
    EmitChunk({{"text", std::exchange(text_, "")},
               {"logprobs", logprobs.empty() ? OrderedJson() : Logprobs(logprobs)}},
              answer.finished() ? &answer : nullptr);
  }

 private:
  // One text or one list of ids, or a list of either.
  void ReadPrompts(JsonFields& fields, ChatRequest& request) {
    const bool adds_bos = fields.Switch("add_special_tokens").value_or(true);
    const bool parses_special = fields.Switch("parse_special").value_or(false);
    const OrderedJson* given = fields.Any("prompt");
    if (given == nullptr || given->empty()) return fields.Refuse("prompt", "is missing");
    const bool is_one = !given->is_array() || given->front().is_number();
    if (!is_one && given->size() * request.choices > kMostChoices) {
      return fields.Refuse("prompt", fmt::format("and n ask for over {} answers", kMostChoices));
    }
    for (size_t i = 0; i < (is_one ? 1 : given->size()) && fields.ok(); ++i) {
      const OrderedJson& prompt = is_one ? *given : (*given)[i];
      auto tokens =
          prompt.is_string() ? Tokenize(prompt, adds_bos, parses_special) : ReadIds(prompt);
      if (!tokens.ok()) return fields.Fail(tokens.status());
      if (tokens->empty()) return fields.Refuse("prompt", "is empty");
      request.plain_prompts.push_back(*std::move(tokens));
      prompts_.push_back(&prompt);
    }
  }

  absl::StatusOr<std::vector<TokenId>> Tokenize(const std::string& text, bool adds_bos,
                                                bool parses_special) const {
    const Tokenizer& tokenizer = *model_.tokenizer;
    if (text.size() > model_.context * tokenizer.longest_token_bytes()) {
      return OutOfRange("{} bytes of text are past the model's context", text.size());
    }
    ASSIGN_OR_RETURN(auto tokens, tokenizer.Encode(text, std::vector(text.size(), parses_special),
                                                   TextPlace::kPromptStart));
    if (const auto bos = tokenizer.bos(); bos && adds_bos && (tokens.empty() || tokens[0] != bos)) {
      tokens.insert(tokens.begin(), *bos);
    }
    return tokens;
  }

  absl::StatusOr<std::vector<TokenId>> ReadIds(const OrderedJson& ids) const {
    const auto is_id = [&](const OrderedJson& id) {
      return id.is_number_unsigned() && id.get<uint64_t>() < model_.vocabulary;
    };
    if (ids.is_array() && std::all_of(ids.begin(), ids.end(), is_id))
      return ids.get<std::vector<TokenId>>();
    return FieldError("prompt", "must be a text, the model's token ids, or a list of either");
  }

  std::string Echo(int index, const Answer& answer) const {
    if (!echoes_) return "";
    const OrderedJson& prompt = *prompts_[index / answer.request().choices];
    if (prompt.is_string()) return prompt;
    std::string text;
    for (const TokenId token : prompt) text += model_.tokenizer->TokenBytes(token);
    return text;
  }

  OrderedJson Logprobs(std::span<const TokenLogprobs> tokens) {
    OrderedJson lists;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
      lists[name] = OrderedJson::array();
    for (const TokenLogprobs& token : tokens) {
      const std::string_view bytes = model_.tokenizer->TokenBytes(token.drawn.token);
      lists["tokens"].push_back(bytes);
      lists["token_logprobs"].push_back(std::max(token.drawn.value, kLeastLogprob));
      lists["text_offset"].push_back(offset_);
      offset_ += std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
      OrderedJson& top = lists["top_logprobs"].emplace_back(OrderedJson::object());
      for (const Logprob& other : token.top) {
        top.emplace(std::string(model_.tokenizer->TokenBytes(other.token)),
                    std::max(other.value, kLeastLogprob));
      }
    }
    return lists;
  }

  bool echoes_ = false;
  std::vector<const OrderedJson*> prompts_;
  std::string text_;    // of the step so far
  int64_t offset_ = 0;  // of the next token in the answer, in characters
};

}  // namespace

std::unique_ptr<Protocol> MakeCompletions(const ServedModel& model) {
  return std::make_unique<Completions>(model);
}

}  // namespace memshift
