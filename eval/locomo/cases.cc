#include "eval/locomo/cases.h"

#include <algorithm>
#include <random>

#include "base/file.h"
#include "client/cpp/memory_client.h"
#include "fmt/ranges.h"
#include "proto/limits.h"
#include "services/node/scratch_node.h"

namespace memshift {
namespace {

absl::StatusOr<std::vector<LocomoConversation>> ReadChosen(const LocomoSample& sample) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(sample.data));
  auto conversations = ParseLocomo(text);
  RETURN_IF_ERROR(Annotate(conversations.status(), sample.data));
  std::vector<std::string> ids;
  for (const LocomoConversation& conversation : *conversations) {
    if (std::ranges::count(ids, conversation.id) > 0) {
      return InvalidArgument("{}: [{}].sample_id is used twice", sample.data, ids.size());
    }
    ids.push_back(conversation.id);
  }
  for (const std::string& id : sample.conversations) {
    if (std::ranges::count(ids, id) > 0) continue;
    return InvalidArgument("{} has no conversation \"{}\", only {}", sample.data, id,
                           fmt::join(ids, ", "));
  }
  std::erase_if(*conversations, [&](const LocomoConversation& conversation) {
    return !sample.conversations.empty() &&
           std::ranges::count(sample.conversations, conversation.id) == 0;
  });
  return conversations;
}

// Indices of a conversation and of its question.
std::vector<std::pair<size_t, size_t>> Draw(const std::vector<LocomoConversation>& conversations,
                                            std::optional<int> limit) {
  std::vector<std::pair<size_t, size_t>> drawn;
  std::mt19937 random(1);
  for (size_t c = 0; c < conversations.size(); ++c) {
    for (size_t q = 0; q < conversations[c].questions.size(); ++q) {
      drawn.emplace_back(c, q);
      // std::shuffle differs between libraries.
      std::swap(drawn.back(), drawn[random() % drawn.size()]);
    }
  }
  drawn.resize(std::min<size_t>(drawn.size(), limit.value_or(drawn.size())));
  std::ranges::sort(drawn);
  return drawn;
}

absl::Status Store(const MemoryClient& store, const v1::Owner& owner,
                   const std::vector<std::string>& memories) {
  for (size_t first = 0; first < memories.size(); first += kMaxBatchNotes) {
    v1::BatchPutMemoriesRequest request;
    request.set_skip_encoding(true);
    for (size_t i = first; i < std::min(memories.size(), first + kMaxBatchNotes); ++i) {
      v1::Memory& memory = *request.add_memories();
      *memory.mutable_owner() = owner;
      memory.set_id(fmt::format("{:08}", i));
      memory.set_text(memories[i]);
    }
    ASSIGN_OR_RETURN(const auto response, store.BatchPut(request));
    for (const auto& result : response.results()) {
      if (result.error_code() != 0) return InvalidArgument("{}", result.error_message());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<LocomoCase>> LoadLocomoCases(const LocomoSample& sample) {
  ASSIGN_OR_RETURN(const auto conversations, ReadChosen(sample));
  const auto drawn = Draw(conversations, sample.limit);
  if (drawn.empty()) return InvalidArgument("{} has no question of categories 1 to 4", sample.data);
  ASSIGN_OR_RETURN(const ScratchNode scratch,
                   ScratchNode::Start({.roles = {.corrector = false, .worker = false}}));
  const MemoryClient store(scratch.node->grpc_address());
  std::vector<LocomoCase> cases;
  std::optional<size_t> stored;
  for (const auto& [c, q] : drawn) {
    const LocomoConversation& conversation = conversations[c];
    const std::string place = sample.data + ": " + conversation.id;
    const v1::Owner owner = UserOwner(std::to_string(c));
    if (std::exchange(stored, c) != c) {
      const bool graph = sample.shape == "graph";
      const auto memories = graph ? GraphMemories(conversation) : NoteMemories(conversation);
      if (memories.empty()) {
        return InvalidArgument("{} has no {}", place,
                               graph ? "session_summary or observation" : "turns");
      }
      RETURN_IF_ERROR(Annotate(Store(store, owner, memories), place));
    }
    LocomoCase& made = cases.emplace_back(
        LocomoCase{fmt::format("{}/{}", conversation.id, q), conversation.questions[q]});
    const auto found = store.Search(owner, made.question.text, sample.top_k);
    RETURN_IF_ERROR(Annotate(found.status(), place));
    for (const auto& hit : found->hits()) made.memories.push_back(hit.memory().text());
  }
  return cases;
}

}  // namespace memshift
