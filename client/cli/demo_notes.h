// What an assistant might have noted about an invented user.
#pragma once

#include <span>

namespace memshift {

std::span<const char* const> DemoNotes();
std::span<const char* const> DemoQuestions();

}  // namespace memshift
