#include "core/text/chat/call_reader.h"

#include <algorithm>
#include <utility>

#include "core/text/chat/ordered_json.h"

namespace memshift {
namespace {

constexpr int kMostCallDepth = 64;

bool IsJsonBlank(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

// The length of the longest end of `text` with which `marker` starts.
size_t MarkerOverlap(std::string_view text, std::string_view marker) {
  size_t size = std::min(text.size(), marker.size());
  while (!text.ends_with(marker.substr(0, size))) --size;
  return size;
}

}  // namespace

CallReader::CallReader(CallFormat format, std::vector<std::string> tools, bool opened)
    : format_(std::move(format)),
      tools_(std::move(tools)),
      state_(opened || format_.marker.empty() ? State::kBeforeObject : State::kText) {}

CallReader::Found CallReader::Push(std::string_view text) {
  Found found;
  for (const char byte : text) Take(byte, found);
  return found;
}

std::string CallReader::Flush() {
  const std::string held = std::exchange(held_, "");
  const size_t overlap = MarkerOverlap(held, format_.end_marker);
  const bool trimmings = state_ == State::kText
                             ? std::all_of(held.begin(), held.end() - overlap, IsJsonBlank)
                             : state_ == State::kBeforeObject && format_.marker.empty();
  return after_call_ && trimmings ? "" : held;
}

void CallReader::Take(char byte, Found& found) {
  if (state_ == State::kText) return TakeText(byte, found);
  if (state_ == State::kBeforeObject) {
    const std::string_view separators = after_call_ ? ",;]" : "[";
    if (IsJsonBlank(byte) || (format_.marker.empty() && separators.find(byte) != separators.npos)) {
      held_ += byte;
      return;
    }
    state_ = State::kObject;
    object_start_ = held_.size();
    depth_ = 0;
  }
  if (!FollowObject(byte)) {
    GiveUp(found);
    return TakeText(byte, found);
  }
  held_ += byte;
  if (depth_ == 0 && !TakeCall(found)) GiveUp(found);
}

// Finds where an object ends, and leaves its grammar to the parser. False for a byte that no JSON
// has there, so that prose is not held back and a broken call does not hide the next.
bool CallReader::FollowObject(char byte) {
  using enum State;
  if (state_ != kObject) {
    state_ = state_ == kEscape ? kString : byte == '\\' ? kEscape : byte == '"' ? kObject : kString;
    return static_cast<unsigned char>(byte) >= ' ';
  }
  if (depth_ == 0 && byte != '{') return false;
  if (byte == '"') state_ = kString;
  depth_ += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
  constexpr std::string_view kBare = R"({}[]":,+-.0123456789Etruefalsn)";
  return depth_ <= kMostCallDepth && (IsJsonBlank(byte) || kBare.find(byte) != kBare.npos);
}

// Blanks are held too, since those before a call belong to it.
void CallReader::TakeText(char byte, Found& found) {
  if (format_.marker.empty()) {
    found.text += byte;
    return;
  }
  held_ += byte;
  if (IsJsonBlank(byte) && (held_.size() == 1 || IsJsonBlank(held_.end()[-2]))) return;
  if (held_.ends_with(format_.marker)) {
    state_ = State::kBeforeObject;
    return;
  }
  if (after_call_ && held_.ends_with(format_.end_marker)) return held_.clear();
  size_t shown =
      held_.size() - std::max(MarkerOverlap(held_, format_.marker),
                              after_call_ ? MarkerOverlap(held_, format_.end_marker) : 0);
  while (shown > 0 && IsJsonBlank(held_[shown - 1])) --shown;
  found.text.append(held_, 0, shown);
  held_.erase(0, shown);
  after_call_ = after_call_ && shown == 0;
}

bool CallReader::TakeCall(Found& found) {
  using Json = nlohmann::ordered_json;
  const std::optional<Json> object = ParseInOrder(std::string_view(held_).substr(object_start_));
  if (!object) return false;
  const auto tool = std::ranges::find_if(
      tools_,
      [name = object->value("name", Json())](const std::string& one) { return name == one; });
  if (tool == tools_.end()) return false;
  // Models mix up the two keys, and some write the arguments as a string, as OpenAI does.
  Json arguments = object->value("arguments", object->value("parameters", Json::object()));
  if (arguments.is_string())
    arguments = ParseInOrder(arguments.get<std::string>()).value_or(Json());
  if (!arguments.is_object()) return false;
  found.calls.push_back({.name = *tool, .arguments = arguments.dump()});
  held_.clear();
  after_call_ = true;
  state_ = format_.marker.empty() ? State::kBeforeObject : State::kText;
  return true;
}

void CallReader::GiveUp(Found& found) {
  found.text += std::exchange(held_, "");
  after_call_ = false;
  state_ = State::kText;
}

}  // namespace memshift
