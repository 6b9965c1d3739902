#include "eval/locomo/file.h"

#include <map>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "eval/harness/json_place.h"

namespace memshift {
namespace {

constexpr int kAdversarial = 5;

LocomoSession ReadSession(const JsonPlace& sample, const std::string& name) {
  const JsonPlace conversation = sample["conversation"];
  LocomoSession session{.time = conversation[name + "_date_time"].Text()};
  for (const JsonPlace& turn : conversation[name].Items()) {
    session.turns.push_back({turn["speaker"].Text(), turn["text"].Text()});
  }
  if (sample.Has("session_summary") && sample["session_summary"].Has(name + "_summary")) {
    session.summary = sample["session_summary"][name + "_summary"].Text();
  }
  if (!sample.Has("observation") || !sample["observation"].Has(name + "_observation")) {
    return session;
  }
  const JsonPlace by_speaker = sample["observation"][name + "_observation"];
  for (const std::string& speaker : by_speaker.Names()) {
    for (const JsonPlace& observation : by_speaker[speaker].Items()) {
      const auto text_and_evidence = observation.Items();
      if (text_and_evidence.empty()) observation.Refuse("must start with its text");
      session.observations.push_back({speaker, text_and_evidence[0].Text()});
    }
  }
  return session;
}

// A whole number has no point, though a spreadsheet or pandas may have saved it with one.
std::string TextOrNumber(const JsonPlace& place) {
  return place.value().is_number() ? fmt::format("{}", place.value().get<double>()) : place.Text();
}

void ReadQuestion(const JsonPlace& item, std::vector<LocomoQuestion>& questions) {
  int category = 0;
  if (!absl::SimpleAtoi(TextOrNumber(item["category"]), &category) || category < 1 ||
      category > kAdversarial) {
    item["category"].Refuse("must be a whole number from 1 to 5");
  }
  if (category == kAdversarial) return;
  questions.push_back(
      {item["question"].Text(), TextOrNumber(item["answer"]), static_cast<Category>(category)});
}

LocomoConversation ReadConversation(const JsonPlace& sample, size_t index) {
  LocomoConversation conversation{sample.Has("sample_id") ? sample["sample_id"].Text()
                                                          : std::to_string(index)};
  // The file also has dates of sessions that never took place.
  std::map<int, std::string> names;
  for (const std::string& name : sample["conversation"].Names()) {
    constexpr std::string_view kPrefix = "session_";
    if (int number = 0;
        name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &number)) {
      names[number] = name;
    }
  }
  if (names.empty()) sample["conversation"].Refuse("has no session_N");
  for (const auto& [number, name] : names)
    conversation.sessions.push_back(ReadSession(sample, name));
  for (const JsonPlace& item : sample["qa"].Items()) ReadQuestion(item, conversation.questions);
  return conversation;
}

}  // namespace

absl::StatusOr<std::vector<LocomoConversation>> ParseLocomo(std::string_view text) try {
  const JsonPlace::Json document = JsonPlace::Parse(text);
  std::vector<LocomoConversation> conversations;
  for (const JsonPlace& sample : JsonPlace(document).Items()) {
    conversations.push_back(ReadConversation(sample, conversations.size()));
  }
  return conversations;
} catch (const JsonPlace::Fault& fault) {
  return InvalidArgument("{}", fault.what());
}

}  // namespace memshift
