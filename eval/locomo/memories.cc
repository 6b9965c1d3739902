#include "eval/locomo/cases.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "absl/strings/ascii.h"
#include "fmt/format.h"

namespace memshift {
namespace {

constexpr size_t kShortestKeyword = 4;

// With the times that each occurs.
std::map<std::string, int> Words(std::span<const Remark> turns) {
  std::map<std::string, int> words;
  for (const Remark& turn : turns) {
    std::string word;
    for (const char c : turn.text + ' ') {
      if (absl::ascii_isalnum(c)) {
        word += absl::ascii_tolower(c);
        continue;
      }
      if (word.size() >= kShortestKeyword) ++words[word];
      word.clear();
    }
  }
  return words;
}

class Keywords {
 public:
  explicit Keywords(const LocomoConversation& conversation) {
    for (const LocomoSession& session : conversation.sessions) {
      for (const Remark& turn : session.turns) {
        ++turns_;
        for (const auto& [word, count] : Words({&turn, 1})) ++turns_with_[word];
      }
    }
  }

  std::string Of(std::span<const Remark> turns, size_t most) const {
    std::vector<std::pair<double, std::string>> ranked;
    for (const auto& [word, count] : Words(turns)) {
      ranked.emplace_back(-count * std::pow(std::log(turns_ / turns_with_.at(word)), 2), word);
    }
    std::ranges::sort(ranked);
    std::string list;
    for (size_t i = 0; i < std::min(most, ranked.size()); ++i) {
      list += (i > 0 ? ", " : "") + ranked[i].second;
    }
    return list;
  }

 private:
  double turns_ = 0;
  std::map<std::string, int> turns_with_;
};

}  // namespace

std::vector<std::string> NoteMemories(const LocomoConversation& conversation) {
  const Keywords keywords(conversation);
  std::vector<std::string> notes;
  for (const LocomoSession& session : conversation.sessions) {
    const std::string topic = keywords.Of(session.turns, 2);
    for (const Remark& turn : session.turns) {
      notes.push_back(fmt::format("Time: {}\n{}: {}\nContext: a talk about {}\nKeywords: {}\n",
                                  session.time, turn.speaker, turn.text, topic,
                                  keywords.Of({&turn, 1}, 3)));
    }
  }
  return notes;
}

std::vector<std::string> GraphMemories(const LocomoConversation& conversation) {
  std::vector<std::string> units;
  for (const LocomoSession& session : conversation.sessions) {
    if (!session.summary.empty()) {
      units.push_back(fmt::format("[Session, {}] {}\n", session.time, session.summary));
    }
    for (const auto& [speaker, text] : session.observations) {
      units.push_back(fmt::format("[{}, {}] {}\n", speaker, session.time, text));
    }
  }
  return units;
}

}  // namespace memshift
