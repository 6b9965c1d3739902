#pragma once

#include <span>
#include <string>

#include "base/cache.h"
#include "core/reuse/prefill.h"
#include "memshift/v1/chunk.pb.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

// An engine caches KV under its tokens and a salt, so requests of one salt get each other's. The
// turns of a conversation share one as long as that KV is as good as their own. Threads may share
// this.
class EngineSalts {
 public:
  // The salt of a conversation's exact KV. Empty without a user: the engine's cache would show a
  // caller how far their text agrees with another's. Call it before the prompt's notes are read.
  std::string ForExact(const std::string& tenant, const v1::Prompt& prompt,
                       const v1::SessionOptions& session);
  // The same for all of a user's conversations. No engine is given it.
  std::string ForUser(const std::string& tenant, const std::string& user);
  // The salt of KV that was prefilled so, or empty if it must serve no other request.
  static std::string For(const std::string& exact, const Prompt& prompt,
                         const PrefillOptions& options, const PrefillResult& result);

  // Every user who may know of what the event takes back gets new salts.
  void Withdraw(const v1::NoteEvent& event);
  void Clear() { secrets_.Clear(); }

 private:
  static constexpr int kMostUsers = 50'000;

  Cache<const std::string> secrets_{kMostUsers};
};

}  // namespace memshift
