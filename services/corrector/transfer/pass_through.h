#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/cache.h"
#include "services/corrector/planner.h"

namespace memshift {

// Tells whether an outside engine would be done with a prompt sooner by itself. For that it follows
// what the engine's own cache holds under each salt, as hashes. Threads may share one.
class PassThrough {
 public:
  // Either may be empty, as EngineSalts gives them.
  struct Salts {
    std::string exact;  // of the conversation
    std::string user;
  };

  PassThrough(const ModelConfig& config, const Planner& planner)
      : config_(config), planner_(planner) {}

  bool IsFaster(const v1::EngineCosts& engine, const Salts& salts, std::span<const TokenId> tokens,
                Outlook outlook);

  // How many first tokens were last given under that salt. Nothing if it is new.
  std::optional<int> Held(const std::string& salt, std::span<const TokenId> tokens);
  void NotePrompt(const std::string& tenant, const std::string& salt,
                  std::span<const TokenId> tokens);
  void NoteAnswer(const std::string& salt, int tokens);

 private:
  struct Given {
    std::vector<size_t> hashes;  // of the prompt up to each block's end
    int tokens = 0;
    std::atomic<int> answer_tokens = 0;
  };
  static constexpr int kMostHashes = 1 << 20;

  const ModelConfig& config_;
  const Planner& planner_;
  Cache<Given> by_salt_{kMostHashes};
  std::array<std::atomic<uint64_t>, 32> refusals_{};  // by the prompt's size, in powers of two
};

}  // namespace memshift
