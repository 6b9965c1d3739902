#pragma once

#include <map>
#include <span>
#include <vector>

#include "core/session/context.h"

namespace memshift {

// The rows of so many contexts, counted back from a transcript's end, stay in the second tier.
inline constexpr int kReachContexts = 4;

// A session's pages during one turn. It holds their rows, so that no cache takes them away. Lists
// of tokens rise.
class SecondTier {
 public:
  SecondTier(const SessionContext& context, SessionName name)
      : context_(context), name_(std::move(name)) {}

  // From host memory, or else from the store. Some may be lost.
  void Fetch(std::span<const std::shared_ptr<const Page>> pages);
  bool Has(const TokenPlace& place) const {
    const auto found = held_.find(place.page);
    return found != held_.end() && place.page_offset < found->second.rows->tokens();
  }
  // The first token in reach that is in neither tier, or the number of places.
  int FirstLost(std::span<const TokenPlace> places, int transcript_tokens) const;
  int FirstInReach(int tokens) const;
  // Takes the pages from dead tokens that are out of reach and not `fixed`, and frees them.
  void ForgetOldest(std::span<TokenPlace> places, const std::vector<bool>& fixed);

  // Gives pages to the live tokens that have none. Unless `all`, the last few wait to fill one.
  absl::Status Save(std::span<TokenPlace> places, bool all);
  // Fills the rows of tokens that it has.
  absl::Status Load(std::span<const TokenPlace> places, std::span<const int32_t> tokens);
  // The dead tokens that it has, with their keys at their present positions.
  absl::StatusOr<PagedRows> Dead(std::span<const TokenPlace> places);

  // For each token, the sum over layers and heads of the softmax, over all paged tokens that are
  // not `kept`, of query . key / sqrt(head_dim). It comes from the scan codes.
  //   queries: [layers, query heads, head_dim], after RoPE
  absl::StatusOr<std::vector<float>> AttentionTo(std::span<const TokenPlace> places,
                                                 const std::vector<bool>& kept,
                                                 std::span<const float> queries);

  // Hands the session to the store, if there is one for it, with the pages that it lacks.
  void Store(const Session& session, const std::string& cursor) const;

 private:
  // The pages of `tokens`, and a row for each, whose `entries_before` is not set.
  absl::StatusOr<PagedRows> Gather(std::span<const TokenPlace> places,
                                   std::span<const int32_t> tokens);
  // `positions` has NaN for the rows that no token has any more.
  absl::StatusOr<PageRows::Handle> At(const std::shared_ptr<const Page>& page,
                                      std::span<const double> positions);

  const SessionContext& context_;
  const SessionName name_;
  std::map<std::shared_ptr<const Page>, PageCache::Copies> held_;
};

}  // namespace memshift
