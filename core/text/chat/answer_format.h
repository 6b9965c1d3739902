// How each family of models writes its thoughts and its tool calls.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace memshift {

// Calls stand as   list_open CALL separator CALL ... list_close
// and a CALL is    call_open {"name": ..., "arguments": {...}} call_close
// or, with a name_close,   call_open NAME name_close ARGUMENTS call_close.
// ARGUMENTS is a JSON object or, with a key_open, a run of
//                  key_open KEY key_close VALUE value_close.
// A reader is lenient about the blanks in all of these.
struct CallFormat {
  // The first is Qwen2.5's, which a model that has none of its own is taught.
  static std::span<const CallFormat> All();
  static const CallFormat& Named(std::string_view name);

  std::string opening() const { return list_open + call_open; }
  // The opening's first tag, which announces calls anywhere in an answer. If it is empty, calls are
  // the start of an answer.
  std::string trigger() const;
  bool writes_objects() const { return name_close.empty(); }
  bool writes_pairs() const { return !key_open.empty(); }

  std::string name;
  std::string list_open;
  std::string call_open;
  std::string name_close;
  std::string key_open;
  std::string key_close;
  std::string value_close;
  std::string call_close;
  std::string separator;
  std::string list_close;
  std::string arguments_key = "arguments";
  std::string id_open;         // Announces an id, between the name and name_close.
  std::string style = "json";  // XGrammar's name for the arguments' form
  bool has_channels = false;   // gpt-oss: each part of an answer is a message with a header
};

// Where a prompt leaves the model.
enum class AnswerStart {
  kFree,  // It may think first.
  kInThought,
  kAfterThought,
  kInText,  // It goes on with a message that the client has begun.
  kInCall,  // The prompt ends with the calls' opening.
};

struct AnswerFormat {
  // `tail` is the end of a prompt, with the markers spelled out.
  AnswerStart StartAfter(std::string_view tail, bool continues) const;
  // The texts that it is made of, among which some special tokens may be spelled.
  std::vector<std::string> Markers() const;

  CallFormat calls = CallFormat::All().front();
  bool thinks = false;  // as its template says; a thought is read in any case
  std::string thought_open = "<think>";
  std::string thought_close = "</think>";
  std::string text_open;
  std::string id_prefix = "call_";  // before nine letters and digits
};

// The markers of gpt-oss's messages.
inline constexpr std::string_view kHeaderEnd = "<|message|>";
inline constexpr std::string_view kMessageEnd = "<|end|>";
inline constexpr std::string_view kRecipient = "to=functions.";

inline constexpr std::string_view kBlanks = " \n\t\r";

}  // namespace memshift
