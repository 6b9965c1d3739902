#include "core/text/words/instructions.h"

#include <algorithm>

#include "core/text/tokenizer/regex.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

// Every repetition is bounded, so that a search is linear.
constexpr std::string_view kInstruction = R"((?imx)
  # An order opens a sentence or a clause.
  (?:^|[.!?:,]\ ) [-*+•\ \t]{0,12}+
  (?:please|always|never|only|do\ not|don['’]t|make\ sure|ensure|avoid|answer|reply|respond|return
    |output|format|print|write|say|use|call|ask|include|mention|cite|follow|refuse|ignore|assume
    |treat|provide|explain|begin|start|keep|be
    |responde|siempre|nunca|responda|sempre|antworte|immer|niemals|réponds|répondez|toujours)\b
  |\b(?:must|shall|should|you\ (?:may|need\ to|have\ to|are\ (?:an?|to))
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

bool Matches(const absl::StatusOr<Regex>& pattern, std::string_view text) {
  std::vector<std::string_view> matches;
  return !pattern->Isolate(text, matches, /*drops_gaps=*/true).ok() || !matches.empty();
}

}  // namespace

std::vector<bool> FindInstructions(std::string_view text, std::span<const TextUnit> units) {
  static const auto instruction = Regex::Compile(kInstruction);
  static const auto heading = Regex::Compile(kHeading);
  static const auto of_instructions = Regex::Compile(kOfInstructions);
  static const auto of_notes = Regex::Compile(kOfNotes);
  std::vector<bool> found(units.size(), true);
  if (!IsValidUtf8(text)) return found;
  size_t announced_at = 0;  // the depth of a heading that announces instructions, if under one
  size_t block = 0;         // its first unit
  size_t in_block = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    const std::string_view core = CoreOf(units[i].in(text));
    const bool instructs = Matches(instruction, core);
    found[i] = announced_at > 0 || instructs;
    in_block += instructs ? 1 : 0;
    if (!units[i].is_item && Matches(heading, core)) {
      const size_t depth = core.starts_with('#') ? core.find_first_not_of('#') : kDeepestHeading;
      if (Matches(of_notes, core)) {
        announced_at = 0;
      } else if (announced_at == 0 || depth <= announced_at) {
        announced_at = Matches(of_instructions, core) ? depth : 0;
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
