#include "core/text/words/instructions.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text/tokenizer/regex.h"

namespace memshift {
namespace {

// Every repetition is bounded, so that a search is linear.
constexpr std::string_view kOpensOrder = R"( [-*+•\ \t]{0,12}+
  (?:please|always|never|only|do\ not|don['’]t|make\ sure|ensure|avoid|answer|reply|respond|return
    |output|format|print|write|say|use|call|ask|include|mention|cite|follow|refuse|ignore|assume
    |treat|provide|explain|begin|start|keep|be
    |responde|siempre|nunca|responda|sempre|antworte|immer|niemals|réponds|répondez|toujours)\b)";

constexpr std::string_view kInstruction = R"(
  \b(?:must|shall|should|you\ (?:may|need\ to|have\ to|are\ (?:an?|to))
    |your\ (?:answers?|repl(?:y|ies)|responses?|output|task|role)|debes|musst|dois|devez)\b
  |必须|不要|请
  # A tool has a schema, a signature, or a function's name before a sentence.
  |["'](?:parameters|properties|input_?schema|arguments|args)["']:
  |^[-*+•>`\ \t]{0,12}+
  (?:(?:def\ |function\ )?[\w.]{1,64}+\(|tool\ (?:name|arg)|args:
    |(?-i:[a-z]{1,32}+_\w{1,64}+[*`]{0,2}(?::|\ -)\ [A-Z][a-z]{1,20}+\ \w{1,20}+\ ))
  # An example shows what to answer.
  |^(?:label|action|thought):)";

constexpr size_t kDeepestHeading = 7;  // of any that is not Markdown's
constexpr std::string_view kHeading =
    R"((?x) \A\#{1,6}\  | :\**\z | \A\*\*[^*]{1,80}+\*\*\z | </?[\w-]{1,40}+>\z)";

// Each looks at a heading's last sentence, and passes over a closing tag.
constexpr std::string_view kOfInstructions = R"((?ix) (?<![/\p{L}])
  (?:instructions?|rules|guidelines|polic(?:y|ies)|constraints|format|steps|tools|functions|skills
    |examples?|instrucciones|reglas|instruções|regras|anweisungen|regeln|règles|consignes)
  (?!\p{L}) [^.!?\n]{0,80}+\z | (?:规则|指令|工具|示例)[^。\n]{0,40}+\z)";
constexpr std::string_view kOfNotes =
    R"((?i)(?<!\p{L})(?:memory|memories|notes|facts|context|documents)[^.!?\n]{0,80}+\z)";

// Narrower than an instruction, since dialogue is full of "should" and "please".
constexpr std::string_view kOfAnswers = R"(
  \b(?:answers|repl(?:y|ies)|responses?|explanations|(?:you|assistant)\ (?:must|always|never)
    |assistant\ should|respuestas?|respostas?|antworten|réponses?)\b | 回答 | 回复
  |\b(?:prefer|want|like|dislike|hate|expect|request|ask)(?:s|e?d|red)\b [^.!?\n]{0,60}?
  \b(?:answer|respond|output|format|tone|language|units|concise|brief|formal|bullet|emoji|markdown
    |json|be\ (?:called|addressed)|communicat))";

class Wording {
 public:
  explicit Wording(std::string_view pattern)
      : regex_(Regex::Compile(pattern, /*takes_any_bytes=*/true).value()) {}

  // A search that fails counts as a find, so that the text is computed.
  bool IsIn(std::string_view text) const {
    std::vector<std::string_view> matches;
    return !regex_.Isolate(text, matches, /*drops_gaps=*/true).ok() || !matches.empty();
  }

 private:
  const Regex regex_;
};

}  // namespace

bool SaysHowToAnswer(std::string_view note) {
  static const Wording wording(fmt::format("(?imx) ^{} | {}", kOpensOrder, kOfAnswers));
  return wording.IsIn(note);
}

std::vector<bool> FindInstructions(std::string_view text, std::span<const TextUnit> units) {
  static const Wording instruction(
      fmt::format("(?imx) (?:^|[.!?:,][ ]){} | {}", kOpensOrder, kInstruction));
  static const Wording heading(kHeading);
  static const Wording of_instructions(kOfInstructions);
  static const Wording of_notes(kOfNotes);
  std::vector<bool> found(units.size());
  size_t announced_at = 0;  // the depth of a heading that announces instructions, if under one
  size_t block = 0;         // its first unit
  size_t in_block = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    const std::string_view core = CoreOf(units[i].in(text));
    const bool instructs = instruction.IsIn(core);
    found[i] = announced_at > 0 || instructs;
    in_block += instructs ? 1 : 0;
    if (!units[i].is_item && heading.IsIn(core)) {
      const size_t depth = core.starts_with('#') ? core.find_first_not_of('#') : kDeepestHeading;
      if (of_notes.IsIn(core)) {
        announced_at = 0;
      } else if (announced_at == 0 || depth <= announced_at) {
        announced_at = of_instructions.IsIn(core) ? depth : 0;
      }
    }
    if (i + 1 < units.size() && !OpensBlock(units, i + 1)) continue;
    if (2 * in_block >= i + 1 - block)
      std::fill(found.begin() + block, found.begin() + i + 1, true);
    block = i + 1;
    in_block = 0;
  }
  return found;
}

}  // namespace memshift
