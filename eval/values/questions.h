// Seeded chats whose right answer is a value that stands in one or two of their notes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/text/template/chat_template.h"

namespace memshift::values {

struct Question {
  std::string id;
  std::string_view kind;
  int notes = 0;
  std::vector<ChatMessage> messages;
  std::vector<std::string> tools;   // If there is one, the answer must call it.
  std::vector<std::string> wanted;  // A right answer has all of these,
  std::vector<std::string> rivals;  // and none of these, which like notes hold.
  std::vector<int> sources;         // the notes that a right answer rests on
};

// Room for two values, or a call, in whole sentences.
inline constexpr int kAnswerTokens = 56;

enum class Split { kTuning, kHeldOut };

// The kinds take turns, and every fifth question has 40 notes in place of 10. A larger count gives
// the same questions and more. The held-out split has every kind, and the tuning split only some.
std::vector<Question> MakeQuestions(Split split, int count, uint32_t seed);

// In the order of the prompt.
std::vector<std::string*> NoteTextsOf(Question& question);

// The same with its notes in reverse order, but for the sources: a correction stays the later.
Question Reordered(Question question);

// Whether `text` has `value` in any letter case, and not as part of a longer word or number.
bool HasValue(std::string_view text, std::string_view value);

bool IsRight(const Question& question, std::string_view answer);

}  // namespace memshift::values
