// What an assistant might have noted about an invented user.
#pragma once

#include <span>

namespace memshift {

std::span<const char* const> DemoNotes();

struct DemoQuestion {
  const char* text;
  const char* value;  // that a right answer has
};

std::span<const DemoQuestion> DemoQuestions();

}  // namespace memshift
