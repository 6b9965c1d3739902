#include "core/text/chat/json_prefix.h"

#include "absl/strings/ascii.h"

namespace memshift {

bool JsonPrefix::Push(char byte) {
  if (state_ <= State::kAfterValue) return Between(byte);
  if (state_ <= State::kHex) return InString(byte);
  if (state_ != State::kWord) return InNumber(byte);
  if (byte != word_left_.front()) return false;
  word_left_.remove_prefix(1);
  return !word_left_.empty() || Go(State::kAfterValue);
}

bool JsonPrefix::Go(State state) {
  state_ = state;
  return true;
}

bool JsonPrefix::Between(char byte) {
  using enum State;
  if (complete()) return false;
  if (IsJsonBlank(byte)) return true;
  if ((state_ == kFirstKey || state_ == kFirstValue || state_ == kAfterValue) && Close(byte)) {
    return true;
  }
  in_key_ = state_ == kFirstKey || state_ == kKey;
  if (in_key_) return byte == '"' && Go(kString);
  if (state_ == kColon) return byte == ':' && Go(kValue);
  if (state_ == kAfterValue) return byte == ',' && Go(InList() ? kValue : kKey);
  return (state_ != kStart || byte == '{') && StartValue(byte);
}

bool JsonPrefix::Close(char byte) {
  if (byte != (InList() ? ']' : '}')) return false;
  lists_ &= ~(uint64_t{1} << --depth_);
  return Go(State::kAfterValue);
}

bool JsonPrefix::StartValue(char byte) {
  using enum State;
  if (byte == '{' || byte == '[') {
    if (depth_ == kMostDepth) return false;
    lists_ |= static_cast<uint64_t>(byte == '[') << depth_++;
    return Go(byte == '[' ? kFirstValue : kFirstKey);
  }
  if (byte == '"') return Go(kString);
  for (const std::string_view word : {"true", "false", "null"}) {
    word_left_ = word.substr(1);
    if (byte == word.front()) return Go(kWord);
  }
  state_ = kMinus;
  return byte == '-' || InNumber(byte);
}

bool JsonPrefix::InString(char byte) {
  using enum State;
  if (state_ == kHex) return absl::ascii_isxdigit(byte) && (--hex_left_ > 0 || Go(kString));
  if (state_ == kEscape) {
    hex_left_ = 4;
    return std::string_view(R"("\/bfnrtu)").find(byte) != std::string_view::npos &&
           Go(byte == 'u' ? kHex : kString);
  }
  if (byte == '"') return Go(in_key_ ? kColon : kAfterValue);
  return byte == '\\' ? Go(kEscape) : static_cast<unsigned char>(byte) >= ' ';
}

bool JsonPrefix::InNumber(char byte) {
  using enum State;
  const bool digit = absl::ascii_isdigit(byte);
  if (state_ == kMinus) return digit && Go(byte == '0' ? kZero : kInteger);
  if (state_ == kPoint) return digit && Go(kFraction);
  if (state_ == kExponentMark && (byte == '+' || byte == '-')) return Go(kExponentSign);
  if (state_ == kExponentMark || state_ == kExponentSign) return digit && Go(kExponent);
  if (digit) return state_ != kZero;
  if (byte == '.') return (state_ == kZero || state_ == kInteger) && Go(kPoint);
  if (byte == 'e' || byte == 'E') return state_ != kExponent && Go(kExponentMark);
  return Go(kAfterValue) && Between(byte);
}

}  // namespace memshift
