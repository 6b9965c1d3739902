#pragma once

#include "services/worker/api/reply_parts.h"

namespace memshift {

// What Chat Completions and Completions share: a reply is a list of choices, and so is each event.
class ChoicesProtocol : public Protocol {
 public:
  std::string Whole(const Answers& answers) override {
    OrderedJson reply = Envelope(names_.whole);
    for (const Answer& answer : answers) {
      const size_t index = reply["choices"].size();
      reply["choices"].push_back(
          Choice(index, WholeChoice(index, answer), answer.report().finish_reason));
    }
    reply["usage"] = CompletionUsage(answers);
    reply["memshift"] = ReuseReport(answers.front().report());
    return DumpInOrder(reply);
  }

  std::string End(const Answers& answers) override {
    if (include_usage_) {
      OrderedJson chunk = Envelope(names_.chunk);
      chunk["usage"] = CompletionUsage(answers);
      chunk["memshift"] = ReuseReport(answers.front().report());
      Emit(chunk);
    }
    return TakeEvents() + "data: [DONE]\n\n";
  }

 protected:
  struct Names {
    const char* id_prefix;
    const char* whole;
    const char* chunk;
  };

  ChoicesProtocol(const ServedModel& model, Names names) : Protocol(model), names_(names) {}

  // All of a choice but its index and its finish reason.
  virtual OrderedJson WholeChoice(int index, const Answer& answer) = 0;

  void ReadChoiceFields(JsonFields& fields, ChatRequest& request) {
    ReadDecoding(fields, model_, {"max_tokens", "max_completion_tokens"}, request);
    ReadStops(fields, "stop", request);
    request.choices = fields.Integer("n", 1, kMostChoices).value_or(1);
    fields.AllowOnly("best_of", request.choices);
    fields.Object("stream_options", [&](JsonFields& options) {
      include_usage_ = options.Switch("include_usage").value_or(false);
      options.IgnoreOthers();
    });
  }

  // `finished` is the answer that this chunk ends, or null.
  void EmitChunk(const OrderedJson& choice, const Answer* finished = nullptr) {
    OrderedJson chunk = Envelope(names_.chunk);
    chunk["choices"].push_back(Choice(answer_index(), choice,
                                      finished != nullptr ? finished->report().finish_reason : ""));
    if (include_usage_) chunk["usage"] = nullptr;
    if (finished != nullptr) chunk["memshift"] = ReuseReport(finished->report());
    Emit(chunk);
  }

 private:
  OrderedJson Envelope(const char* object) const {
    return {{"id", names_.id_prefix + id_},
            {"object", object},
            {"created", created_},
            {"model", model_.name},
            {"choices", OrderedJson::array()}};
  }

  static OrderedJson Choice(int index, const OrderedJson& fields,
                            const std::string& finish_reason) {
    OrderedJson choice{{"index", index}};
    choice.update(fields);
    choice["finish_reason"] = finish_reason.empty() ? OrderedJson() : OrderedJson(finish_reason);
    return choice;
  }

  const Names names_;
  bool include_usage_ = false;
};

}  // namespace memshift
