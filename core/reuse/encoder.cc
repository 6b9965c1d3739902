#include "core/reuse/encoder.h"

#include <algorithm>

#include "base/sha256.h"

namespace memshift {
namespace {

constexpr char kSystemPrompt[] =
    "You are a helpful assistant. Use the notes from earlier conversations to answer.";

// No tenant has an empty name.
constexpr char kContextScope[] = "";

}  // namespace

std::string_view DefaultInventedNotes() {
  return "Notes:\n"
         "On 3 March the user said that the bicycle repair shop on Mill Lane had closed, and asked "
         "where else to get a wheel fixed before the weekend.\n"
         "Time: 4:15 pm on 18 June. Context: a chat about cooking. The user said: I finally tried "
         "the lentil soup recipe, and my brother loved it! Keywords: soup, recipe, family.\n";
}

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

ChunkEncoder::ChunkEncoder(Batcher& batcher, KvMemory& memory, std::vector<TokenId> context)
    : batcher_(batcher),
      memory_(memory),
      context_(std::move(context)),
      context_digest_(FieldHasher().AddArray(std::span(context_)).Finish()) {}

std::string ChunkEncoder::Digest(std::span<const TokenId> note) const {
  return FieldHasher()
      .Add(batcher_.model().fingerprint())
      .Add(context_digest_)
      .Add("bf16")
      .AddArray(note)
      .Finish();
}

int ChunkEncoder::capacity() const {
  return std::min(batcher_.model().config().context, memory_.pool().rows().capacity()) -
         static_cast<int>(context_.size());
}

absl::StatusOr<std::vector<std::shared_ptr<const Chunk>>> ChunkEncoder::Encode(
    const std::vector<std::span<const TokenId>>& notes, const Interrupt& interrupt) const {
  const Model& model = batcher_.model();
  const int start = context_.size();
  int total = 0;
  for (const auto& note : notes) total += note.size();
  if (total > capacity()) {
    return InvalidArgument("cannot encode {} tokens at once: the most is {}", total, capacity());
  }
  const std::vector<PrefixCache::Symbol> symbols(context_.begin(), context_.end());
  int cached = 0;
  ASSIGN_OR_RETURN(const Rows rows, memory_.admission().Admit(start + total, interrupt, [&] {
    Rows prefix = memory_.exact().Match(kContextScope, symbols);
    cached = prefix.size();
    return prefix;
  }));

  // Within a layer all KV is stored before any is attended to, so the context can share the pass.
  PassRequest request{.pool = &memory_.pool(), .background = true, .interrupt = interrupt};
  Sequence context{.slots = rows.slots().first(start), .logit_rows = 0};
  context.Compute(cached, std::span(context_).subspan(cached));
  if (cached < start) request.sequences.push_back(&context);

  std::vector<std::shared_ptr<const Chunk>> chunks;
  std::vector<std::vector<int32_t>> slots(notes.size());
  std::vector<Sequence> sequences(notes.size());
  auto unused = rows.slots().begin() + start;
  for (size_t i = 0; i < notes.size(); unused += notes[i++].size()) {
    ASSIGN_OR_RETURN(auto chunk,
                     Chunk::Create(model.backend(), model.config().kv(), notes[i].size()));
    slots[i].assign(context.slots.begin(), context.slots.end());
    slots[i].insert(slots[i].end(), unused, unused + notes[i].size());
    sequences[i] = {.slots = slots[i], .capture = chunk.get(), .logit_rows = 0};
    sequences[i].Compute(start, notes[i]);
    request.sequences.push_back(&sequences[i]);
    chunks.push_back(std::move(chunk));
  }
  RETURN_IF_ERROR(batcher_.Run(request).status());
  memory_.exact().Insert(kContextScope, symbols, rows);
  return chunks;
}

}  // namespace memshift
