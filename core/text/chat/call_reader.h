#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/text/chat/tools.h"

namespace memshift {

// Takes the tool calls out of an answer as it is written. It holds back what may yet be a call, and
// gives it back as text if it proves malformed, names no offered tool or is cut off.
class CallReader {
 public:
  struct Found {
    std::string text;
    std::vector<ToolCall> calls;  // with no ids
  };

  // `opened` is for a prompt that ends with the format's opening.
  CallReader(CallFormat format, std::vector<std::string> tools, bool opened);

  Found Push(std::string_view text);
  // What was held back.
  std::string Flush();

 private:
  enum class State { kText, kBeforeObject, kObject, kString, kEscape };

  void Take(char byte, Found& found);
  void TakeText(char byte, Found& found);
  bool FollowObject(char byte);
  bool TakeCall(Found& found);
  void GiveUp(Found& found);

  const CallFormat format_;
  const std::vector<std::string> tools_;
  State state_;
  std::string held_;
  size_t object_start_ = 0;  // in held_
  int depth_ = 0;
  bool after_call_ = false;  // Nothing but a call's trimmings has come since the last one.
};

}  // namespace memshift
