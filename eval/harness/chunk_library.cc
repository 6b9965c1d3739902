#include "eval/harness/chunk_library.h"

#include "core/reuse/encoding_context.h"

namespace memshift {

absl::StatusOr<const ChunkEncoder*> ChunkLibrary::Encoder(const std::string& context) {
  if (!encoders_.contains(context)) {
    const int rows = memory_.pool().rows().capacity();
    ASSIGN_OR_RETURN(auto tokens, LoadEncodingContext(runtime_, context, rows));
    encoders_.try_emplace(context, *runtime_.scheduler, memory_, std::move(tokens));
  }
  return &encoders_.at(context);
}

absl::StatusOr<Chunks> ChunkLibrary::Get(const Prompt& prompt, const std::string& context,
                                         Codec codec, const Interrupt& interrupt) {
  ASSIGN_OR_RETURN(const ChunkEncoder* encoder, Encoder(context));
  Cache<const Chunk>& cache = memory_.chunks();
  Chunks chunks(prompt.memories.size());
  std::vector<std::span<const TokenId>> notes;
  std::vector<std::string> keys;
  for (const PromptMemory& note : prompt.memories) {
    notes.push_back(std::span(prompt.tokens).subspan(note.first, note.tokens));
    keys.push_back(encoder->Digest(notes.back()));
  }

  const int most = std::min(encoder->capacity(), runtime_.backend->traits().batch_rows);
  for (size_t next = 0; next < notes.size();) {
    std::vector<size_t> missing;
    std::vector<std::span<const TokenId>> batch;
    for (int tokens = 0; next < notes.size(); ++next) {
      chunks[next] = cache.Find(keys[next], "");
      if (chunks[next] != nullptr || std::ssize(notes[next]) > encoder->capacity()) continue;
      tokens += notes[next].size();
      if (tokens > most && !batch.empty()) break;
      missing.push_back(next);
      batch.push_back(notes[next]);
    }
    if (batch.empty()) break;
    ASSIGN_OR_RETURN(const Chunks encoded, encoder->Encode(batch, interrupt));
    for (size_t i = 0; i < missing.size(); ++i) {
      cache.Insert("", keys[missing[i]], chunks[missing[i]] = encoded[i], encoded[i]->bytes());
    }
  }

  for (size_t i = 0; i < notes.size() && codec != Codec::kBf16; ++i) {
    if (chunks[i] == nullptr) continue;
    const std::string key = keys[i] + CodecName(codec);
    std::shared_ptr<const Chunk> coded = cache.Find(key, "");
    if (coded == nullptr) {
      ASSIGN_OR_RETURN(coded, chunks[i]->Quantized(codec));
    }
    cache.Insert("", key, chunks[i] = coded, coded->bytes());
  }
  return chunks;
}

}  // namespace memshift
