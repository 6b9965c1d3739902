#include "core/reuse/encoding_context.h"

#include <algorithm>

#include "base/file.h"

namespace memshift {
namespace {

constexpr char kSystemPrompt[] =
    "You are a helpful assistant. Use the notes from earlier conversations to answer.";

// A user's format is unknown, so these are in several: a list, JSON, prose and labelled lines.
constexpr char kInventedNotes[] =
    "Notes:\n"
    "- Prefers aisle seats on long flights, and is saving for a trip to Peru (noted 2021-11-04).\n"
    "{\"id\": 412, \"topic\": \"work\", \"text\": \"The quarterly report is due on Friday; Priya "
    "reviews it first.\"}\n"
    "On 3 March 2022, Tomas told Ingrid that the bicycle shop on Mill Lane had closed. She "
    "suggested a place near the station, and they agreed to ride there on Sunday.\n"
    "Date: 4:15 pm, 18 June 2022\n"
    "Ingrid said: Thanks, Tomas! I finally tried your lentil soup last week, and my brother loved "
    "it. How is the new job going?\n"
    "Tags: soup, recipe, family\n"
    "Date: 9:40 am, 2 October 2022\n"
    "Tomas said: It's been busy, but I'm really enjoying it. Yesterday we took the kids hiking by "
    "the lake. It was great to get outside!\n"
    "Tags: work, hiking, children\n";

}  // namespace

absl::StatusOr<std::vector<TokenId>> RenderEncodingContext(const Runtime& runtime,
                                                           std::string_view invented_notes) {
  const ChatMessage chat[] = {{"system", {{kSystemPrompt}}},
                              {"user", {{std::string(invented_notes)}, {"note", /*memory=*/0}}}};
  auto segments = runtime.chat_template->Render(chat);
  // Some templates refuse a system message, and a base model has no template.
  if (!segments.ok()) segments = runtime.chat_template->Render(std::span(chat).last(1));
  if (absl::IsFailedPrecondition(segments.status())) {
    ASSIGN_OR_RETURN(auto tokens, runtime.tokenizer->EncodeText(invented_notes));
    if (const auto start = runtime.tokenizer->bos()) tokens.insert(tokens.begin(), *start);
    return tokens;
  }
  RETURN_IF_ERROR(segments.status());
  return segments->front().tokens;
}

absl::StatusOr<std::vector<TokenId>> LoadEncodingContext(const Runtime& runtime,
                                                         const std::string& source, int pool_rows) {
  if (source == "none") return std::vector<TokenId>();
  std::string notes = kInventedNotes;
  if (source != "default") {
    ASSIGN_OR_RETURN(notes, ReadFile(source));
  }
  auto context = RenderEncodingContext(runtime, notes);
  RETURN_IF_ERROR(Annotate(context.status(), "the encoding context"));
  if (source == "default") {
    const size_t most = std::min(pool_rows, runtime.model->config().context) / 2;
    context->resize(std::min(context->size(), most));
  }
  return context;
}

}  // namespace memshift
