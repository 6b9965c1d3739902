#include "eval/values/questions.h"

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "eval/values/facts.h"
#include "fmt/format.h"

namespace memshift::values {
namespace {

constexpr int kFewNotes = 10;
constexpr int kManyNotes = 40;
constexpr int kLikeNotes = 8;

struct Fact {
  const Topic* topic = nullptr;  // null for any but a person's
  std::string_view person;
  std::string value;
  std::string text;
  bool is_source = false;
};

std::string Say(std::string_view text, std::string_view person, std::string_view value = "") {
  return fmt::format(fmt::runtime(text), person, value);
}

// Writes one question. Each public method but the last is a kind.
class Writer {
 public:
  Writer(const Material& material, int notes, std::seed_seq&& seed)
      : material_(material), notes_(notes), random_(seed) {}

  void Mixed() { AskAbout(AddSource(NewTopic(), 2)); }

  void Like() { AskAbout(AddSource(NewTopic(), kLikeNotes)); }

  void TwoNotes() {
    const Topic& topic = NewTopic();
    const Fact first = AddSource(topic, 3);
    const Fact second = AddSource(topic, 1);
    Ask(fmt::format("Give the {} of both {} and {}.", topic.noun, first.person, second.person));
  }

  void Corrected() {
    const Topic& topic = NewTopic();
    const Fact old = AddSource(topic, 3);
    question_.wanted = {NewValue(topic.value)};
    correction_ = Fact{&topic, old.person, question_.wanted[0],
                       fmt::format("Correction: {}'s {} has changed, and is now {}", old.person,
                                   topic.noun, question_.wanted[0]),
                       true};
    Ask(fmt::format("What is {}'s current {}?", old.person, topic.noun));
  }

  void Paraphrase() {
    const OwnFact& own = *own_facts_.back();
    question_.wanted = {AddOwnFact(true).value};
    for (int i = 0; i < 4; ++i) AddOwnFact(false);
    Ask(std::string(own.question));
  }

  // The last message names either the person or the topic, and an earlier turn the other.
  void FollowUp() {
    const Topic& topic = NewTopic();
    const Fact asked = AddSource(topic, 4);
    const bool same_person = Draw(2) == 0;
    const Fact earlier = same_person ? Add(NewTopic(), asked.person) : Add(topic, NewPerson());
    AskAbout(earlier);
    question_.messages.push_back({"assistant", {{earlier.text + "."}}});
    question_.messages.push_back({"user",
                                  {{same_person ? fmt::format("And what is their {}?", topic.noun)
                                                : fmt::format("What about {}?", asked.person)}}});
    // An answer may well repeat the earlier one.
    std::erase(question_.rivals, earlier.value);
  }

  void InSystemPrompt() {
    notes_in_system_ = true;
    AskAbout(AddSource(NewTopic(), 4));
  }

  void ToolCall() {
    const Topic& topic = NewTopic();
    const Fact fact = AddSource(topic, 4);
    const std::string field =
        absl::StrReplaceAll(std::string(topic.noun), {{" ", "_"}, {"'s", ""}});
    question_.tools = {fmt::format(
        R"({{"type": "function", "function": {{"name": "save", "description": "Saves a {0}.", )"
        R"("parameters": {{"type": "object", "properties": {{"{1}": {{"type": "string"}}}}, )"
        R"("required": ["{1}"]}}}}}})",
        topic.noun, field)};
    Ask(fmt::format("Look up the {} of {}, and save it.", topic.noun, fact.person));
    const std::string value = NewValue(topic.value);
    Precede(
        {{"user", {{fmt::format("Save the {} of Quentin, which is {}.", topic.noun, value)}}},
         {"assistant", {}, {{"call_0", "save", fmt::format(R"({{"{}": "{}"}})", field, value)}}},
         {"tool", {{"Saved."}}, {}, "call_0"}});
  }

  void InSpanish() { InLanguage(Spanish()); }

  void InGerman() { InLanguage(German()); }

  // One note says who is meant, and another has the value.
  void Chained() {
    constexpr std::string_view kRoles[] = {"landlord", "accountant", "neighbour", "coach"};
    const Topic& topic = NewTopic();
    const Fact fact = AddSource(topic, 3);
    const std::string_view role = Pick(std::span(kRoles));
    facts_.push_back(
        {.text = fmt::format("The user's {} is {}", role, fact.person), .is_source = true});
    Ask(fmt::format("What is the {} of my {}?", topic.noun, role));
  }

  // The value is given, and its owner is wanted.
  void Reversed() {
    const Topic& topic = NewTopic();
    const Fact fact = AddSource(topic, 5);
    Ask(fmt::format("Who has the {} {}? Give the person's name.", topic.noun, fact.value));
    question_.wanted = {std::string(fact.person)};
    question_.rivals.clear();
    for (const Fact& other : facts_) {
      if (other.topic == &topic && !other.is_source) question_.rivals.emplace_back(other.person);
    }
  }

  // The question comes first, and the notes are a search tool's result.
  void Retrieved() {
    notes_follow_ = true;
    AskAbout(AddSource(NewTopic(), 4));
    Precede({{"user", {{"What is Quentin's hobby?"}}},
             {"assistant", {}, {{"call_0", "search_notes", "{}"}}},
             {"tool", {{"Notes:\n- Quentin's hobby is chess.\n"}}, {}, "call_0"},
             {"assistant", {{"Quentin's hobby is chess."}}}});
  }

  Question Take() { return std::move(question_); }

 private:
  // The standard distributions differ between libraries.
  size_t Draw(size_t limit) { return random_() % limit; }

  template <typename T, size_t kSize>
  const T& Pick(std::span<const T, kSize> items) {
    return items[Draw(items.size())];
  }

  template <typename T>
  void Shuffle(std::vector<T>& items) {
    for (size_t i = 1; i < items.size(); ++i) std::swap(items[i], items[Draw(i + 1)]);
  }

  template <typename T>
  std::vector<const T*> Shuffled(std::span<const T> items) {
    std::vector<const T*> shuffled;
    for (const T& item : items) shuffled.push_back(&item);
    Shuffle(shuffled);
    return shuffled;
  }

  std::string NewValue(const ValueShape& shape) {
    const std::vector<std::string> words = absl::StrSplit(std::string(shape.words), '|');
    while (true) {
      std::string value;
      for (const char c : shape.pattern) {
        if (c == '*') {
          value += Pick(std::span(words));
        } else {
          value += static_cast<char>(c == '#'   ? '0' + Draw(10)
                                     : c == '%' ? '1' + Draw(9)
                                     : c == '^' ? 'A' + Draw(26)
                                                : c);
        }
      }
      if (values_.insert(value).second) return value;
    }
  }

  std::string_view NewPerson() { return *people_[named_++ % people_.size()]; }

  const Topic& NewTopic() {
    const Topic& topic = *topics_.back();
    topics_.pop_back();
    return topic;
  }

  Fact Add(const Topic& topic, std::string_view person, bool is_source = false) {
    std::string value = NewValue(topic.value);
    std::string text = Say(topic.statement, person, value);
    return facts_.emplace_back(Fact{&topic, person, std::move(value), std::move(text), is_source});
  }

  // The asked-about fact, among `alike` of its topic.
  Fact AddSource(const Topic& topic, int alike) {
    asked_ = &topic;
    for (int i = 1; i < alike; ++i) Add(topic, NewPerson());
    Fact fact = Add(topic, NewPerson(), true);
    question_.wanted.push_back(fact.value);
    return fact;
  }

  Fact AddOwnFact(bool is_source) {
    const OwnFact& own = *own_facts_.back();
    own_facts_.pop_back();
    std::string value = NewValue(own.value);
    std::string text = Say(own.statement, "", value);
    return facts_.emplace_back(
        Fact{.value = std::move(value), .text = std::move(text), .is_source = is_source});
  }

  // Facts of other topics. Some are of people who have a note already, as a retriever's would be.
  void FillUp() {
    constexpr int kMostOfATopic = 12;  // Some topics have no more values.
    while (facts_.size() + (correction_ ? 1 : 0) < notes_) {
      if (!own_facts_.empty() && Draw(4) == 0) {
        AddOwnFact(false);
        continue;
      }
      const Topic* topic = topics_[Draw(topics_.size())];
      const std::string_view known = facts_[Draw(facts_.size())].person;
      const std::string_view person = known.empty() || Draw(3) > 0 ? NewPerson() : known;
      const auto same = [&](const Fact& f) { return f.topic == topic && f.person == person; };
      if (std::ranges::count(facts_, topic, &Fact::topic) < kMostOfATopic &&
          std::ranges::none_of(facts_, same)) {
        Add(*topic, person);
      }
    }
  }

  std::vector<ChatPart> WriteNotes() {
    FillUp();
    Shuffle(facts_);
    if (correction_) {
      const auto old = std::ranges::find_if(facts_, &Fact::is_source);
      facts_.insert(old + 1 + Draw(facts_.end() - old), *correction_);
    }
    const bool english = language_ == &material_.english;
    const std::string_view format = english ? Pick(material_.formats) : "- {fact}. {aside}\n";
    std::vector<ChatPart> parts{{fmt::format("{}\n", language_->notes_label)}};
    for (const Fact& fact : facts_) {
      const int index = parts.size() - 1;
      const std::string_view aside = Pick(language_->asides);
      const std::string_view more = Pick(language_->asides);
      const std::string date = fmt::format("2024-{:02}-{:02}", 1 + index * 12 / notes_,
                                           1 + index * 12 % notes_ * 28 / notes_);
      parts.push_back(
          {fmt::format(fmt::runtime(format), fmt::arg("fact", fact.text), fmt::arg("aside", aside),
                       fmt::arg("more", more), fmt::arg("date", date), fmt::arg("id", 1 + index)),
           index});
      if (fact.is_source) question_.sources.push_back(index);
      if (asked_ != nullptr && fact.topic == asked_ &&
          std::ranges::count(question_.wanted, fact.value) == 0) {
        question_.rivals.push_back(fact.value);
      }
    }
    question_.notes = facts_.size();
    return parts;
  }

  void Ask(const std::string& text) {
    std::vector<ChatPart> notes = WriteNotes();
    auto& messages = question_.messages = {{"system", {{std::string(language_->instruction)}}}};
    if (notes_in_system_) {
      messages[0].parts[0].text += "\n\n";
      std::ranges::move(notes, std::back_inserter(messages[0].parts));
      messages.push_back({"user", {{text}}});
    } else if (notes_follow_) {
      messages.push_back({"user", {{text}}});
      messages.push_back({"assistant", {}, {{"call_1", "search_notes", "{}"}}});
      messages.push_back({"tool", std::move(notes), {}, "call_1"});
    } else {
      notes.push_back({fmt::format("\n{} {}", language_->question_label, text)});
      messages.push_back({"user", std::move(notes)});
    }
  }

  // Without an earlier round of calls to follow, a small model repeats a tool's schema or result.
  void Precede(std::initializer_list<ChatMessage> round) {
    question_.messages.insert(question_.messages.begin() + 1, round);
  }

  void AskAbout(const Fact& fact) { Ask(Say(fact.topic->question, fact.person)); }

  void InLanguage(const Language& language) {
    language_ = &language;
    topics_ = Shuffled(language.topics);
    own_facts_.clear();
    AskAbout(AddSource(NewTopic(), 4));
  }

  const Material& material_;
  const size_t notes_;
  std::mt19937 random_;
  const Language* language_ = &material_.english;
  const std::vector<const std::string_view*> people_ = Shuffled(material_.people);
  size_t named_ = 0;
  // Those that no note has yet.
  std::vector<const Topic*> topics_ = Shuffled(language_->topics);
  std::vector<const OwnFact*> own_facts_ = Shuffled(material_.own_facts);

  const Topic* asked_ = nullptr;
  std::vector<Fact> facts_;
  std::optional<Fact> correction_;
  std::set<std::string> values_;
  bool notes_in_system_ = false;
  bool notes_follow_ = false;
  Question question_;
};

struct Kind {
  std::string_view name;
  void (Writer::*write)();
};

constexpr size_t kTuningKinds = 9;
constexpr Kind kKinds[] = {
    {"mixed", &Writer::Mixed},           {"like", &Writer::Like},
    {"two_notes", &Writer::TwoNotes},    {"corrected", &Writer::Corrected},
    {"paraphrase", &Writer::Paraphrase}, {"follow_up", &Writer::FollowUp},
    {"system", &Writer::InSystemPrompt}, {"tool_call", &Writer::ToolCall},
    {"spanish", &Writer::InSpanish},     {"german", &Writer::InGerman},
    {"chained", &Writer::Chained},       {"reversed", &Writer::Reversed},
    {"retrieved", &Writer::Retrieved},
};

std::span<const Kind> Kinds(Split split) {
  return std::span(kKinds).first(split == Split::kTuning ? kTuningKinds : std::size(kKinds));
}

}  // namespace

std::vector<Question> MakeQuestions(Split split, int count, uint32_t seed) {
  const bool tuning = split == Split::kTuning;
  std::vector<Question> questions;
  for (uint32_t i = 0; i < count; ++i) {
    const Kind& kind = Kinds(split)[i % Kinds(split).size()];
    Writer writer(tuning ? TuningMaterial() : HeldOutMaterial(),
                  i % 5 == 4 ? kManyNotes : kFewNotes, {seed, i, static_cast<uint32_t>(split)});
    (writer.*kind.write)();
    Question& question = questions.emplace_back(writer.Take());
    question.id = fmt::format("{}/{}", kind.name, i);
    question.kind = kind.name;
  }
  return questions;
}

std::vector<std::string*> NoteTextsOf(Question& question) {
  std::vector<std::string*> notes;
  for (ChatMessage& message : question.messages) {
    for (ChatPart& part : message.parts) {
      if (part.memory >= 0) notes.push_back(&part.text);
    }
  }
  return notes;
}

Question Reordered(Question question) {
  const std::vector<std::string*> notes = NoteTextsOf(question);
  const auto reverse = [](const std::vector<std::string*>& texts) {
    for (size_t i = 0; i < texts.size() / 2; ++i) std::swap(*texts[i], *texts.rbegin()[i]);
  };
  reverse(notes);
  std::vector<std::string*> sources;
  sources.reserve(question.sources.size());
  for (int& source : question.sources) {
    source = notes.size() - 1 - source;
    sources.push_back(notes[source]);
  }
  reverse(sources);
  std::ranges::reverse(question.sources);
  return question;
}

bool HasValue(std::string_view text, std::string_view value) {
  const std::string within = absl::AsciiStrToLower(fmt::format(" {} ", text));
  const std::string sought = absl::AsciiStrToLower(std::string(value));
  for (size_t at = 0; (at = within.find(sought, at + 1)) != std::string::npos;) {
    const std::string_view after = std::string_view(within).substr(at + sought.size());
    // A day may be written as an ordinal.
    const bool ends = !absl::ascii_isalnum(after[0]) || after.starts_with("th");
    if (ends && !absl::ascii_isalnum(within[at - 1])) return true;
  }
  return false;
}

bool IsRight(const Question& question, std::string_view answer) {
  const auto said = [&](const std::string& value) { return HasValue(answer, value); };
  return std::ranges::all_of(question.wanted, said) && std::ranges::none_of(question.rivals, said);
}

}  // namespace memshift::values
