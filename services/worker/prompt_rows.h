#pragma once

#include <memory>
#include <vector>

#include "memshift/v1/corrector.pb.h"
#include "services/worker/decode_pool.h"

namespace memshift {

// A prompt's rows in the worker's pool: those that a stream sends, and for a session those that are
// left from its last turn.
struct PromptRows {
  // Has room for an answer of `answer_rows` more. ABORTED if the stream builds on rows that the
  // pool has given up since the request was made.
  static absl::StatusOr<PromptRows> Admit(DecodePool& pool, const std::string& tenant,
                                          const v1::PrefillRequest& request,
                                          const v1::PrefillHeader& header, int answer_rows,
                                          const Interrupt& interrupt);

  static int CountOf(const v1::PrefillHeader& header) {
    return header.has_session() ? header.session().positions_size()
                                : header.plan().token_ids_size();
  }

  std::unique_ptr<DecodePool::Lease> lease;  // starts with the prompt's rows, in order
  std::vector<int32_t> sent_slots;           // for the stream's blocks
  HeldTurns::Turn turn;                      // of a session, to be held once the stream is whole
};

inline HeldTurns::Key SessionKeyOf(const std::string& tenant, const v1::PrefillRequest& request) {
  return {tenant, request.prompt().user(), request.session().id()};
}

}  // namespace memshift
