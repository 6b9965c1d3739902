// What AnswerReader does within a call. Arguments are passed on as the model writes them, less
// the blanks between values, so a number keeps its digits.
#include <algorithm>
#include <map>
#include <utility>

#include "core/text/chat/answer_reader.h"
#include "core/text/chat/json_schema.h"

namespace memshift {
namespace {

constexpr size_t kLongestName = 256;  // also of a key, and of an object up to its arguments

bool IsBlankByte(char byte) { return kBlanks.find(byte) != kBlanks.npos; }

bool IsBareByte(char byte) {
  return std::string_view("{}[]:,\"").find(byte) == std::string_view::npos;
}

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// As it stands within a JSON string.
std::string Escaped(std::string_view text) {
  const std::string quoted = DumpInOrder(text);
  return quoted.substr(1, quoted.size() - 2);
}

// Pairs have no quotes, so only the tool's schema tells the text "12" from the number.
std::string ValueAsJson(std::string_view written, const std::set<std::string>& types) {
  static const std::map<std::string_view, std::string_view> kPython{
      {"True", "true"}, {"False", "false"}, {"None", "null"}};
  std::string_view text = Trimmed(written);
  if (const auto found = kPython.find(text); found != kPython.end()) text = found->second;
  const auto value = ParseInOrder(text);
  if (!value.ok() ||
      (types.contains("string") && (value->is_string() || !types.contains(TypeOf(*value))))) {
    return DumpInOrder(written);
  }
  return value->is_structured() ? DumpInOrder(*value) : std::string(text);
}

}  // namespace

bool AnswerReader::JsonScan::Take(char byte) {
  if (quoted) {
    quoted = escaped || byte != '"';
    escaped = !escaped && byte == '\\';
    return static_cast<unsigned char>(byte) >= ' ';
  }
  if (depth == 0 && byte != '{') return false;
  quoted = byte == '"';
  depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
  constexpr std::string_view kBare = R"({}[]":,+-.0123456789Etruefalsn)";
  return depth < kMostJsonDepth && (IsBlankByte(byte) || kBare.find(byte) != kBare.npos);
}

bool AnswerReader::AtOpening() {
  const Fit fit = Take(syntax_.opening());
  if (fit == Fit::kNo) Consume(trigger_.size());
  return fit == Fit::kYes ? BeginBody() : fit == Fit::kNo && GiveUp();
}

bool AnswerReader::BeginBody() {
  step_ = syntax_.writes_objects() ? &AnswerReader::InObject : &AnswerReader::InName;
  return true;
}

// The arguments are passed on as they come if the name stands before them.
bool AnswerReader::InObject() {
  std::string& object = attempt_->held;
  JsonScan& scan = attempt_->scan;
  if (object.empty() && !SkipBlanks()) return false;
  while (!rest_.empty()) {
    if (rest_[0] == '{' && scan.depth == 1 && !scan.quoted && object.size() < kLongestName) {
      const OrderedJson head = ParseInOrder(object + "{}}").value_or(OrderedJson());
      const OrderedJson& name = FieldOf(head, "name");
      const bool has_key = head.contains("arguments") || head.contains("parameters");
      if (head.size() == 2 && has_key && name.is_string() && BeginCall(name.get<std::string>())) {
        scan = {};
        step_ = &AnswerReader::InArguments;
        return true;
      }
    }
    if (!scan.Take(rest_[0])) return GiveUp();
    object += Consume(1);
    if (scan.depth == 0) return ReadWholeObject() || GiveUp();
  }
  return false;
}

bool AnswerReader::ReadWholeObject() {
  const OrderedJson object = ParseInOrder(attempt_->held).value_or(OrderedJson());
  const OrderedJson& name = FieldOf(object, "name");
  if (!name.is_string()) return false;
  // Models mix up the two keys, and some write the arguments as a string, as OpenAI does.
  OrderedJson arguments =
      object.value("arguments", object.value("parameters", OrderedJson::object()));
  if (arguments.is_string()) {
    arguments = ParseInOrder(arguments.get<std::string>()).value_or(OrderedJson());
  }
  if (!arguments.is_object() || !BeginCall(name.get<std::string>())) return false;
  blocks_.back().text = DumpInOrder(arguments);
  return EndCall();
}

bool AnswerReader::InName() {
  if (!SkipBlanks()) return false;
  const size_t end = rest_.substr(0, kLongestName).find_first_of(" \n\t\r<>[\"");
  if (end == rest_.npos) return rest_.size() >= kLongestName && GiveUp();
  if (!BeginCall(rest_.substr(0, end))) return GiveUp();
  Consume(end);
  step_ = &AnswerReader::AfterName;
  return true;
}

bool AnswerReader::AfterName() {
  const Fit fit = Take(syntax_.name_close);
  if (fit == Fit::kSoFar) return false;
  if (fit == Fit::kYes) {
    step_ = syntax_.writes_pairs() ? &AnswerReader::BeforeKey : &AnswerReader::InArguments;
    return true;
  }
  const Fit id = syntax_.id_open.empty() ? Fit::kNo : Take(syntax_.id_open);
  if (id == Fit::kYes) step_ = &AnswerReader::InId;
  return id == Fit::kNo ? GiveUp() : id == Fit::kYes;
}

// A model's own ids repeat, so they are not used.
bool AnswerReader::InId() {
  Consume(rest_.find(syntax_.name_close[0]));
  if (!rest_.empty()) step_ = &AnswerReader::AfterName;
  return !rest_.empty();
}

bool AnswerReader::InArguments() {
  JsonScan& scan = attempt_->scan;
  std::string& arguments = blocks_.back().text;
  if (arguments.empty() && !SkipBlanks()) return false;
  while (!rest_.empty()) {
    if (!scan.Take(rest_[0])) return GiveUp();
    const char byte = Consume(1)[0];
    if (scan.quoted || !IsBlankByte(byte)) {
      // A blank between two bare values stays, or "1 2" would become a number.
      const bool follows_blank = std::exchange(scan.after_blank, false);
      if (follows_blank && IsBareByte(byte) && IsBareByte(arguments.back())) arguments += ' ';
      arguments += byte;
    } else {
      scan.after_blank = true;
    }
    if (scan.depth > 0) continue;
    if (!OrderedJson::accept(arguments)) return GiveUp();
    EndCall();
    if (syntax_.writes_objects()) step_ = &AnswerReader::AfterArguments;
    return true;
  }
  return false;
}

// The rest of the call's own object, which may have an id, or may lack its end.
bool AnswerReader::AfterArguments() {
  const size_t end = rest_.find_first_of("}<]");
  Consume(end == rest_.npos || rest_[end] != '}' ? end : end + 1);
  if (end != rest_.npos) step_ = &AnswerReader::AfterCall;
  return end != rest_.npos;
}

bool AnswerReader::BeforeKey() {
  if (!SkipBlanks()) return false;
  const Fit key = Take(syntax_.key_open);
  if (key == Fit::kYes) {
    step_ = &AnswerReader::InKey;
    return true;
  }
  // Only the first tag of the call's end is needed.
  const std::string& close = syntax_.call_close;
  const Fit end = Take(std::string_view(close).substr(0, close.find('>') + 1));
  if (end != Fit::kYes) return key == Fit::kNo && end == Fit::kNo && GiveUp();
  blocks_.back().text += blocks_.back().text.empty() ? "{}" : "}";
  return EndCall();
}

bool AnswerReader::InKey() {
  const std::string_view close = Trimmed(syntax_.key_close);
  const std::string_view last_tag = close.substr(std::min(close.rfind('\n') + 1, close.size()));
  const size_t end = rest_.substr(0, kLongestName).find(last_tag);
  if (end == rest_.npos) return rest_.size() >= kLongestName && GiveUp();
  const std::string_view head = Consume(end + last_tag.size());
  Attempt& call = *attempt_;
  call.key = Trimmed(head.substr(0, head.find(close[0])));
  call.types = TypesOfField(call.tool->parameters, call.key);
  // DeepSeek says itself whether a value is text.
  if (head.ends_with("string=\"true\">")) call.types = {"string"};
  if (head.ends_with("string=\"false\">")) call.types.clear();
  // A grammar allows blanks around a value, which only free text can have as its own.
  call.value_is_trimmed = LimitsString(call.tool->parameters, call.key);
  call.value_is_text = call.types == std::set<std::string>{"string"} && !call.value_is_trimmed;
  call.value_has_begun = false;
  call.held.clear();
  std::string& arguments = blocks_.back().text;
  arguments +=
      (arguments.empty() ? "{" : ",") + DumpInOrder(call.key) + (call.value_is_text ? ":\"" : ":");
  step_ = &AnswerReader::InValue;
  return true;
}

// Where the format sets a value on lines of its own, one line end at each side is not the value's.
bool AnswerReader::InValue() {
  if (rest_.empty()) return false;
  Attempt& call = *attempt_;
  const bool has_own_lines = syntax_.value_close.starts_with('\n');
  if (!std::exchange(call.value_has_begun, true) && has_own_lines && rest_[0] == '\n') Consume(1);
  const std::string_view close = Trimmed(syntax_.value_close);
  const size_t whole = rest_.find(close);
  size_t end = whole;
  if (whole == rest_.npos) {
    for (end = rest_.size() - std::min(rest_.size(), close.size());
         !close.starts_with(rest_.substr(end));)
      ++end;
  }
  const size_t line_end = has_own_lines && rest_.substr(0, end).ends_with('\n') ? 1 : 0;
  call.held += Consume(end - line_end);
  std::string& arguments = blocks_.back().text;
  if (call.value_is_text) arguments += Escaped(std::exchange(call.held, ""));
  if (whole == rest_.npos) return false;
  Consume(line_end + close.size());
  arguments +=
      call.value_is_text
          ? "\""
          : ValueAsJson(call.value_is_trimmed ? Trimmed(call.held) : call.held, call.types);
  step_ = &AnswerReader::BeforeKey;
  return true;
}

// Passes over what closes a call or stands between two, in any order.
bool AnswerReader::AfterCall() {
  if (syntax_.has_channels) {
    step_ = &AnswerReader::InHeader;
    return true;
  }
  if (!SkipBlanks()) return false;
  const std::string_view close = syntax_.call_close;
  bool may_fit = false;
  for (const std::string_view trimming :
       {close, close.substr(close.rfind('\n') + 1), std::string_view(syntax_.separator),
        std::string_view(syntax_.list_close)}) {
    const Fit fit = Trimmed(trimming).empty() ? Fit::kNo : Take(trimming);
    if (fit == Fit::kYes) return true;
    may_fit |= fit == Fit::kSoFar;
  }
  if (may_fit) return false;
  attempt_.emplace();
  const Fit next = !syntax_.call_open.empty() ? Take(syntax_.call_open)
                   : rest_.starts_with('{')   ? Fit::kYes
                                              : Fit::kNo;
  if (next == Fit::kYes) return BeginBody();
  attempt_.reset();
  if (next == Fit::kNo) step_ = &AnswerReader::AtStart;
  return next == Fit::kNo;
}

bool AnswerReader::BeginCall(std::string_view name) {
  const auto tool = std::ranges::find(options_.tools, name, &Tool::name);
  if (tool == options_.tools.end()) return false;
  attempt_->tool = &*tool;
  CloseBlock();
  blocks_.push_back({.kind = AnswerBlock::Kind::kCall, .name = tool->name});
  return true;
}

bool AnswerReader::EndCall() {
  CloseBlock();
  attempt_.reset();
  ++calls_;
  has_parts_ = true;
  step_ = &AnswerReader::AfterCall;
  return true;
}

bool AnswerReader::GiveUp() {
  Attempt call = *std::exchange(attempt_, std::nullopt);
  if (call.tool == nullptr) {
    Show(AnswerBlock::Kind::kText, call.written);
  } else {
    blocks_.back().state = AnswerBlock::State::kMalformed;
    blocks_.back().written = std::move(call.written);
  }
  blanks_.clear();
  step_ = &AnswerReader::InText;
  return true;
}

}  // namespace memshift
