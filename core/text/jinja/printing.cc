#include "core/text/jinja/printing.h"

#include "core/text/jinja/error.h"

namespace memshift::jinja {
namespace {

// JSON and Python's repr() differ only in quotes, escapes and the spelling of constants.
class Printer {
 public:
  Printer(bool json, std::optional<int> indent) : json_(json), indent_(indent) {}

  Text Print(const Value& value) && {
    Write(value, 0);
    return std::move(out_);
  }

 private:
  void Write(const Value& value, int depth) {
    switch (value.kind()) {
      case Value::kNone:
        return Put(json_ ? "null" : "None");
      case Value::kBoolean:
        if (value.IsTrue()) return Put(json_ ? "true" : "True");
        return Put(json_ ? "false" : "False");
      case Value::kInteger:
        return out_.Append(std::to_string(value.integer()), kClient);  // A client may have sent it.
      case Value::kFloat:
        return WriteFloat(value.number());
      case Value::kString:
        return WriteString(value.text());
      case Value::kList:
        return WriteItems("[", value.list(), "]", depth,
                          [&](const Value& item) { Write(item, depth + 1); });
      case Value::kDict:
        return WriteItems("{", value.dict(), "}", depth, [&](const auto& entry) {
          WriteString(entry.first);
          Put(": ");
          Write(entry.second, depth + 1);
        });
      case Value::kUndefined:
      case Value::kNamespace:
        Fail("cannot print {}", value.kind_name());
    }
  }

  template <typename Items, typename WriteItem>
  void WriteItems(std::string_view open, const Items& items, std::string_view close, int depth,
                  WriteItem write_item) {
    Put(open);
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) Put(indent_ ? "," : ", ");
      BreakLine(depth + 1);
      write_item(items[i]);
    }
    if (!items.empty()) BreakLine(depth);
    Put(close);
  }

  void WriteFloat(double number) {
    std::string digits = fmt::format("{}", number);
    if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
    out_.Append(digits, kClient);
  }

  void WriteString(const Text& text) {
    const std::string& bytes = text.bytes();
    const auto has = [&](char c) { return bytes.find(c) != std::string::npos; };
    const char quote = json_ || (has('\'') && !has('"')) ? '"' : '\'';
    Put({&quote, 1});
    size_t done = 0;
    for (size_t at = 0; at < bytes.size(); ++at) {
      const std::string escape = Escape(bytes[at], quote);
      if (escape.empty()) continue;
      out_.AppendRange(text, done, at);
      out_.Append(escape, text.OriginAt(at) == kTemplate ? kTemplate : kClient);
      done = at + 1;
    }
    out_.AppendRange(text, done, bytes.size());
    Put({&quote, 1});
  }

  // Empty if the byte stands for itself.
  std::string Escape(char byte, char quote) const {
    if (byte == quote || byte == '\\') return {'\\', byte};
    const auto code = static_cast<unsigned char>(byte);
    if (code >= 0x20 && (json_ || code != 0x7F)) return "";
    const std::string_view named = json_ ? "\n\r\t\b\f" : "\n\r\t";
    if (const size_t at = named.find(byte); at != std::string_view::npos) {
      return {'\\', "nrtbf"[at]};
    }
    return json_ ? fmt::format("\\u{:04x}", code) : fmt::format("\\x{:02x}", code);
  }

  void BreakLine(int depth) {
    if (indent_) Put("\n" + std::string(*indent_ * depth, ' '));
  }

  void Put(std::string_view punctuation) { out_.Append(punctuation, kTemplate); }

  bool json_;
  std::optional<int> indent_;
  Text out_;
};

}  // namespace

Text ToText(const Value& value) {
  if (value.is(Value::kUndefined)) return {};
  if (value.is(Value::kString)) return value.text();
  return Printer(/*json=*/false, std::nullopt).Print(value);
}

Text ToJson(const Value& value, std::optional<int> indent) {
  return Printer(/*json=*/true, indent).Print(value);
}

}  // namespace memshift::jinja
