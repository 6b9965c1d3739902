// Printing text that someone else wrote. A failed write is left for RunProgram to find.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>

#include "absl/strings/ascii.h"

namespace memshift {

inline void Print(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stdout); }

inline void PrintNow(const std::string& text) {
  Print(text);
  std::fflush(stdout);
}

// For a table: a note cannot break its row, or send the terminal a command.
inline std::string OneLine(std::string text) {
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return text;
}

// The same, but keeping lines and tabs.
inline std::string Harmless(std::string text) {
  std::erase_if(text, [](char c) { return absl::ascii_iscntrl(c) && c != '\n' && c != '\t'; });
  return text;
}

}  // namespace memshift
