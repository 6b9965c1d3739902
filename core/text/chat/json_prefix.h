#pragma once

#include <cstdint>
#include <string_view>

namespace memshift {

// Follows a JSON object a byte at a time, for a reader that must know where it ends.
class JsonPrefix {
 public:
  static constexpr int kMostDepth = 64;

  // False if no object starts so, after which the state is of no use.
  bool Push(char byte);
  bool complete() const { return state_ == State::kAfterValue && depth_ == 0; }

 private:
  enum class State : uint8_t {
    kStart,
    kFirstKey,
    kKey,
    kColon,
    kFirstValue,
    kValue,
    kAfterValue,
    // Within a value or a key:
    kString,
    kEscape,
    kHex,
    kWord,
    kMinus,
    kZero,
    kInteger,
    kPoint,
    kFraction,
    kExponentMark,
    kExponentSign,
    kExponent,
  };

  bool Between(char byte);
  bool StartValue(char byte);
  bool InString(char byte);
  bool InNumber(char byte);
  bool Close(char byte);
  bool Go(State state);
  bool InList() const { return (lists_ >> (depth_ - 1) & 1) != 0; }

  State state_ = State::kStart;
  bool in_key_ = false;
  int depth_ = 0;
  uint64_t lists_ = 0;  // a bit for each open container
  int hex_left_ = 0;
  std::string_view word_left_;
};

inline bool IsJsonBlank(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

}  // namespace memshift
