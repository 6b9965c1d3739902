#pragma once

#include <map>

#include "core/reuse/encoder.h"
#include "core/reuse/prefill.h"
#include "tests/support/backends.h"
#include "tests/support/random_model.h"

namespace memshift {

// A corrector's parts on a small random model. Notes are named by letters.
class Reuser {
 public:
  struct Piece {
    std::vector<TokenId> tokens;
    std::string note;  // empty for plain text
  };

  explicit Reuser(Backend& backend, const ModelConfig& config = SmallConfig())
      : model(RandomModel(backend, config)),
        scheduler(*model),
        memory(Must(KvMemory::Create(*model, {12000, 3000, 3000, 1 << 20}))),
        encoder(scheduler, *memory, RandomTokens(20, 99)) {}

  static Piece Text(int tokens, int seed = 0) { return {RandomTokens(tokens, 1000 + seed)}; }

  Piece Note(char name, int tokens = 40) {
    Piece piece{RandomTokens(tokens, name), std::string(1, name)};
    if (!chunks.contains(piece.note))
      chunks[piece.note] = Must(encoder.Encode({piece.tokens}, Uninterrupted))[0];
    return piece;
  }

  PrefillResult Run(const std::vector<Piece>& pieces, PrefillOptions options = {}) {
    Prompt prompt;
    for (const auto& [tokens, note] : pieces) {
      const int first = prompt.tokens.size();
      prompt.tokens.insert(prompt.tokens.end(), tokens.begin(), tokens.end());
      // Each piece of text ends a message.
      const int start = prompt.texts.empty() ? 0 : prompt.texts.back().end();
      if (note.empty() || &tokens == &pieces.back().tokens) {
        prompt.texts.push_back({start, static_cast<int>(prompt.tokens.size()) - start});
      }
      if (!note.empty())
        prompt.memories.push_back({first, static_cast<int>(tokens.size()), note, note});
    }
    if (options.tenant.empty()) options.tenant = "tenant";
    const auto fetch = [&](const std::vector<int>& wanted) {
      std::vector<std::shared_ptr<const Chunk>> found;
      for (const int index : wanted) {
        const auto chunk = chunks.find(prompt.memories[index].key);
        found.push_back(chunk == chunks.end() ? nullptr : chunk->second);
      }
      return found;
    };
    PrefillResult result = Must(Prefill(scheduler, *memory, prompt, options, {.fetch = fetch}));
    const PrefillReport& report = result.report;
    EXPECT_EQ(report.exact_tokens + report.session_tokens + report.repaired_tokens +
                  report.probe_tokens + report.fresh_tokens,
              prompt.tokens.size());
    EXPECT_EQ(result.rows.size(), prompt.tokens.size());
    return result;
  }

  std::vector<Bf16> Layer(const PrefillResult& result, int layer, int first = 0,
                          int count = -1) const {
    return ReadLayer(memory->pool(), layer, result.rows.slots().subspan(first, count));
  }

  // Between two results' KV, as a share of the first's size.
  double Distance(const PrefillResult& a, const PrefillResult& b, int layer) const {
    const auto left = Layer(a, layer);
    const auto right = Layer(b, layer);
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < left.size(); ++i) {
      error += std::pow(ToFloat(left[i]) - ToFloat(right[i]), 2);
      size += std::pow(ToFloat(left[i]), 2);
    }
    return std::sqrt(error / size);
  }

  std::unique_ptr<Model> model;
  Scheduler scheduler;
  std::unique_ptr<KvMemory> memory;
  ChunkEncoder encoder;
  std::map<std::string, std::shared_ptr<const Chunk>> chunks;
};

inline PrefillOptions Repairing(const std::string& method, double ratio = 0.1) {
  return {.method = Must(FindMethod(method)), .ratio = ratio};
}

}  // namespace memshift
