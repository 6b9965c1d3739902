#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/chat/answer_format.h"
#include "core/text/chat/tools.h"

namespace memshift {

// One stretch of an answer. Only the last of them grows.
struct AnswerBlock {
  enum class Kind { kThought, kText, kCall };
  // A call may turn out not to be one, after its start has been shown.
  enum class State { kOpen, kClosed, kMalformed, kCutOff };

  bool is_call() const { return kind == Kind::kCall; }

  Kind kind;
  std::string text;  // of a call, its arguments as JSON
  State state = State::kOpen;
  std::string name;     // of a call's tool
  std::string written;  // of a malformed call, all that the model wrote
  std::string id;       // for the caller to give
};

// The blocks as a whole reply has them: a malformed call is text, and a cut one is left out.
std::vector<AnswerBlock> Settled(std::vector<AnswerBlock> blocks);

// Parts an answer into thoughts, text and calls as it is written, in the same way however it is
// cut into pieces. It holds back only what may yet be a marker. An answer with no thought and no
// call is one text, byte for byte.
class AnswerReader {
 public:
  struct Options {
    AnswerStart start = AnswerStart::kFree;
    std::span<const Tool> tools;  // that may be called
    bool text_is_data = false;    // Once text has begun, nothing in it is a marker.
    bool is_plain = false;        // Nothing in it is a marker.
    bool one_call = false;        // It reads no further than the first.
  };

  // `format` and the tools must outlive it.
  AnswerReader(const AnswerFormat& format, const Options& options);

  void Push(std::string_view text);
  // `cut` is for an answer that has run out of tokens.
  void Finish(bool cut);

  std::vector<AnswerBlock>& blocks() { return blocks_; }
  bool in_thought() const { return step_ == &AnswerReader::InThought; }
  bool is_done() const { return options_.one_call && calls_ > 0; }
  int calls() const { return calls_; }

 private:
  // Each reads from `rest_`, and returns false once it needs more.
  using Step = bool (AnswerReader::*)();
  enum class Fit { kNo, kSoFar, kYes };

  // Finds where a JSON object ends, and leaves its grammar to the parser.
  struct JsonScan {
    // False for a byte that no JSON has there, so that prose is not held back and a broken call
    // does not hide the next.
    bool Take(char byte);

    int depth = 0;
    bool quoted = false;
    bool escaped = false;
    bool after_blank = false;
  };

  // In answer_reader.cc.
  bool AtStart();
  bool InHeader();
  bool InThought();
  bool InText();
  Fit Take(std::string_view marker);
  std::string_view Consume(size_t bytes);
  bool SkipBlanks();
  std::optional<size_t> ReadUpTo(std::span<const std::string_view> markers, AnswerBlock::Kind kind);
  void Show(AnswerBlock::Kind kind, std::string_view text);
  void CloseBlock();

  // In call_reading.cc.
  bool AtOpening();
  bool InObject();
  bool InName();
  bool InId();
  bool AfterName();
  bool InArguments();
  bool BeforeKey();
  bool InKey();
  bool InValue();
  bool AfterArguments();
  bool AfterCall();
  bool BeginBody();
  bool BeginCall(std::string_view name);
  bool ReadWholeObject();
  bool EndCall();
  bool GiveUp();
  bool InCall() const { return attempt_.has_value(); }

  const AnswerFormat& format_;
  const CallFormat& syntax_ = format_.calls;
  const Options options_;
  const std::string trigger_ = syntax_.trigger();
  std::vector<AnswerBlock> blocks_;
  int calls_ = 0;

  Step step_ = &AnswerReader::AtStart;
  std::string buffer_;
  std::string_view rest_;   // of it, what no step has read
  std::string blanks_;      // They are shown only if more text follows them.
  bool has_parts_ = false;  // A thought or a call has been read, so leading blanks mean nothing.
  bool muted_ = false;      // within a thought that began amid text

  // What may be a call.
  struct Attempt {
    std::string written;
    const Tool* tool = nullptr;  // set once its block is open
    std::string held;            // an object, a name, a key or a value
    JsonScan scan;
    std::string key;
    std::set<std::string> types;  // that its value may have
    bool value_is_trimmed = false;
    bool value_is_text = false;  // and so is passed on as it comes
    bool value_has_begun = false;
  };
  std::optional<Attempt> attempt_;
};

}  // namespace memshift
