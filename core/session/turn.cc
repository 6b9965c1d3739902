// A turn carries over what it can, is admitted, and takes the rest of the transcript in steps.
#include "core/session/turn.h"

#include <algorithm>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "core/reuse/prompt_prefixes.h"
#include "core/session/manifest.h"
#include "core/session/steps.h"

namespace memshift {
namespace {

class Turn final : public AdmittedPrompt {
 public:
  Turn(const SessionContext& context, SessionTable::Hold& hold, const Transcript& transcript,
       const TurnOptions& options, const Interrupt& interrupt, TurnResult& result)
      : context_(context),
        hold_(hold),
        transcript_(transcript),
        options_(options),
        interrupt_(interrupt),
        result_(result) {}

  absl::Status Admit() {
    RETURN_IF_ERROR(CheckLimits());
    if (rule_.has_second_tier && reuse_.mode != Mode::kFull) FetchPages();
    const absl::Time start = absl::Now();
    const int expected = std::min(capacity_, std::min(size_, budget_) + reuse_.spare_rows);
    ASSIGN_OR_RETURN(rows_,
                     context_.scheduler.Admit(context_.memory.evictor(), reuse_.tenant, expected,
                                              interrupt_, [this] { return Claim(); }));
    result_.prefill.spare = rows_.Share(rows_.size() - spare_, spare_);
    rows_.Truncate(rows_.size() - spare_);
    report_.queue_time = absl::Now() - start;
    wanted_ = WantedMemories(
        context_.model(), transcript_.prompt, reuse_, report_, [&](const PromptMemory& note) {
          const auto stale = std::ranges::lower_bound(stale_, note.first, {}, &StaleToken::token);
          return note.first >= session_->places.size() &&
                 (stale == stale_.end() || stale->token >= note.end());
        });
    return absl::OkStatus();
  }

  absl::StatusOr<PrefillResult> Compute(const Chunks& chunks,
                                        const OnLayer& /*on_layer*/) override {
    {
      SlotMap map(context_, hold_.name(), *session_, std::move(rows_), held_, result_.report);
      if (!retry_) {
        const absl::Time admitted = absl::Now();
        const absl::Duration waited = report_.queue_time;
        RETURN_IF_ERROR(Steps({context_, options_, interrupt_, wanted_, chunks, *session_, map,
                               tier_, stale_, budget_, reserve_},
                              result_)
                            .Run());
        session_->resumes = false;
        report_.compute_time = absl::Now() - admitted - (report_.queue_time - waited);
      }
      result_.live = session_->LiveTokens();
      for (const int32_t token : result_.live) {
        if (token < std::min(kept_, asked_before_) && !map.IsNew(session_->places[token].slot)) {
          result_.unchanged.push_back(token);
        }
        result_.positions.push_back(session_->places[token].position);
      }
      if (!retry_) ShareExactPrefix(map);
    }
    if (rule_.has_second_tier) RETURN_IF_ERROR(FinishSecondTier());
    report_.session_tokens = size_ - report_.exact_tokens - report_.repaired_tokens -
                             report_.probe_tokens - report_.fresh_tokens;
    result_.prefill.rows = session_->rows.Share(session_->rows.slots());
    result_.prefill.logits = session_->logits;
    result_.prefill.stale = StalePassages(reuse_, session_->StaleTokens());
    result_.version = session_->version;
    return std::move(result_.prefill);
  }

 private:
  absl::Status CheckLimits() {
    if (rule_.needs_head && context_.head == nullptr) {
      return InvalidArgument("{} needs a trained head: give the corrector --retention-head",
                             rule_.name);
    }
    const int fixed = std::ranges::count(transcript_.Fixed(), true);
    int pinned = 0;
    bool has_pins = false;
    for (const MessageSpan& span : transcript_.messages) {
      if (span.pinned) pinned += span.end - span.first;
      has_pins |= span.pinned && span.role != Role::kSystem;
    }
    if (options_.budget > 0 && has_pins && pinned > options_.budget) {
      return InvalidArgument("the system and pinned messages have {} tokens, but kv_budget is {}",
                             pinned, options_.budget);
    }
    const int least = options_.budget > 0 ? fixed : size_;
    if (least > limit_) {
      return OutOfRange("{} tokens of the prompt must stay whole, but the model's context is {}",
                        least, limit_);
    }
    budget_ = options_.budget == 0 ? size_ : options_.budget;
    if (rule_.has_second_tier && !options_.reads_pages && budget_ < size_) WidenBudget();
    if (size_ > limit_) budget_ = std::min(budget_, limit_ - limit_ / 4);
    result_.report.over_budget = options_.budget > 0 && fixed > options_.budget;
    if (const int rows = std::min(size_, std::max(budget_, fixed)); rows > capacity_) {
      return ResourceExhausted(
          "the session needs KV for {} tokens, but the pool holds {}: raise --kv-pool", rows,
          capacity_);
    }
    return absl::OkStatus();
  }

  void WidenBudget() {
    const int context = std::min(limit_, options_.reader_context);
    const int room = context - std::min(options_.answer_tokens, context / 4) - 1;
    const bool fits = size_ <= std::min(room, capacity_);
    // A turn that moves its rows holds them twice, beside its new ones.
    const int rows = fits ? size_ : std::min({room, context - context / 4, capacity_ / 4});
    result_.report.is_widened = rows > budget_;
    budget_ = std::max(budget_, rows);
  }

  // Before the admission, which others wait for. Rows from the store are quantized, so a turn that
  // would otherwise be exact takes none.
  void FetchPages() {
    const absl::Time start = absl::Now();
    const bool prunes = size_ > budget_;
    auto pages = hold_.Pages(/*of_live=*/prunes);
    PageStore* const store = context_.pages.StoreOf(hold_.name());
    if (!pages && store != nullptr && (prunes || reuse_.mode == Mode::kRepair)) {
      stored_ = ReadManifest(store->ReadManifest(hold_.name()), reuse_.tenant, context_.pages);
      if (stored_) pages = PagesOf(stored_->places, /*of_live=*/true);
    }
    if (pages) tier_.Fetch(*pages);
    result_.fetch_time = absl::Now() - start;
  }

  // All that follows a lost row has attended to it, so the transcript is computed from there.
  void ForgetLostPages(Session& session) const {
    for (TokenPlace& place : session.places) {
      if (size_ > budget_ && !tier_.Has(place)) place.page = nullptr;
    }
    const int lost = tier_.FirstLost(session.places, size_);
    if (lost == session.places.size()) return;
    session.places.resize(lost);
    session.logits.clear();
    session.answer = {};
  }

  absl::Status FinishSecondTier() {
    if (options_.reads_pages) {
      ASSIGN_OR_RETURN(result_.paged, tier_.Dead(session_->places));
      result_.report.paged_tokens = result_.paged.rows.size();
    }
    if (reuse_.mode == Mode::kFull || context_.pages.StoreOf(hold_.name()) == nullptr)
      return absl::OkStatus();
    // A row that finds no page is computed again if the session ever resumes.
    tier_.Save(session_->places, /*all=*/false).IgnoreError();
    tier_.Store(*session_, options_.cursor);
    return absl::OkStatus();
  }

  // Runs while no other request is being admitted.
  Scheduler::Claim Claim() {
    Session& session = *(session_ = &hold_.Claim());
    if (reuse_.mode == Mode::kFull) session = {};
    if (session.places.empty() && stored_) session = *std::exchange(stored_, std::nullopt);
    result_.previous_version = session.version;
    result_.previous_live = session.LiveTokens();
    if (rule_.has_second_tier) ForgetLostPages(session);
    asked_before_ = session.resumes ? 0 : session.places.size();
    retry_ = IsRetry();
    if (!retry_) AppendAnswer(session);
    const int most = retry_ ? size_ : size_ - WatchedTokens();
    stale_ = CarryOver(transcript_,
                       {most, reuse_.mode == Mode::kRepair, size_ > budget_, reuse_.Repairer()},
                       session);
    kept_ = session.places.size();
    shared_before_ = session.exact_tokens;
    if (!retry_) {
      absl::BitGen random;
      session.version = fmt::format("{:016x}{:016x}", random(), random());
      session.logits.clear();
      session.budget = options_.budget;
      session.most_live = budget_;
      session.retention = rule_.name;
      TakeCachedPrefix(most);
      if (session.resumes)
        result_.report.resumed_tokens = std::max(0, kept_ - session.exact_tokens) + stale_.size();
    }
    report_.exact_tokens = session.exact_tokens;
    return ClaimRows();
  }

  bool IsRetry() const {
    const Session& session = *session_;
    const bool must_be_exact = reuse_.mode != Mode::kRepair && size_ <= budget_;
    return !session.logits.empty() && (!must_be_exact || session.exact_tokens >= size_) &&
           session.transcript.prompt.tokens == transcript_.prompt.tokens &&
           session.transcript.messages == transcript_.messages &&
           session.budget == options_.budget && session.most_live == budget_ &&
           session.retention == rule_.name &&
           (session.repaired_by.empty() || session.repaired_by == reuse_.Repairer());
  }

  // The last tokens, which must be computed: for their logits, or for the rule to watch.
  int WatchedTokens() const {
    if (options_.budget == 0) return 1;
    const int latest = size_ - transcript_.latest;
    return rule_.watch.rows == Retention::kLatestMessage ? latest
                                                         : std::clamp(rule_.watch.rows, 1, latest);
  }

  // Only where the session has dropped nothing, so that a cache never changes its answers, or where
  // it has no rows at all.
  void TakeCachedPrefix(int most) {
    Session& session = *session_;
    const bool is_bare = session.resumes && session.rows.size() == 0;
    if (session.exact_tokens < kept_ && !is_bare) return;
    PromptPrefixes::Match match = prefixes_.FindExact();
    int cached = std::min(match.exact_tokens, most);
    for (int token = session.exact_tokens; token < std::min(cached, kept_); ++token) {
      if (session.places[token].position != token) cached = token;
    }
    if (cached <= session.exact_tokens) return;
    session.places.resize(std::max(cached, kept_));
    for (int32_t token = session.exact_tokens; token < cached; ++token) {
      session.places[token].slot = match.rows.slots()[token];
      session.places[token].position = token;
      session.places[token].stale = false;
    }
    session.exact_tokens = cached;
    session.rows.Append(std::move(match.rows));
    std::erase_if(stale_, [&](const StaleToken& stale) { return stale.token < cached; });
  }

  Scheduler::Claim ClaimRows() {
    Session& session = *session_;
    std::vector<int32_t> slots;
    for (const int32_t token : session.LiveTokens()) slots.push_back(session.places[token].slot);
    const size_t settled = slots.size();
    const int renewed = NewlyNeeded(reuse_, session.StaleTokens()).size();
    const auto wanted = [&] {
      return retry_ ? 0 : renewed + RowsToFinish(session, stale_, budget_, reserve_, limit_);
    };
    for (const StaleToken& stale : stale_) {
      if (stale.place.live()) slots.push_back(stale.place.slot);
    }
    if (!reuse_.WorthRepairing(context_.model(), stale_.size()) ||
        slots.size() + std::min(wanted(), limit_) > capacity_) {
      stale_.clear();
      slots.resize(settled);
    }
    held_ = slots.size();
    Rows rows = session.rows.Share(slots);
    session.rows = rows.Share(0, settled);
    const int count = std::min(capacity_, held_ + std::min(wanted(), limit_ + budget_));
    spare_ = std::min(reuse_.spare_rows, capacity_ - count);
    return {std::move(rows), count + spare_};
  }

  // The cache gets what is exact and still live, and gives up what this session has dropped.
  void ShareExactPrefix(SlotMap& map) {
    if (reuse_.mode == Mode::kFull) return;
    const int exact = session_->exact_tokens;
    const auto symbols = prefixes_.symbols();
    PrefixCache& cache = context_.memory.exact();
    if (exact < shared_before_) cache.Trim(reuse_.tenant, symbols.first(shared_before_), exact);
    session_->cached_as.assign(symbols.begin(), symbols.begin() + exact);
    prefixes_.KeepExact(map.FirstRows(exact), exact);
    // Sessions that start at the same time have each computed their common prefix.
    map.Adopt(cache.Match(reuse_.tenant, symbols.first(exact)));
  }

  const SessionContext& context_;
  SessionTable::Hold& hold_;
  const Transcript& transcript_;
  const TurnOptions& options_;
  const Interrupt& interrupt_;
  TurnResult& result_;
  const PrefillOptions& reuse_ = options_.reuse;
  const Retention& rule_ = *options_.retention;
  const PromptPrefixes prefixes_{context_.memory, transcript_.prompt, reuse_};
  const int size_ = transcript_.size();
  const int limit_ = context_.model().config().context;
  const int capacity_ = context_.memory.pool().rows().capacity();
  const int reserve_ = std::min(options_.answer_tokens, limit_ / 4);
  int budget_ = 0;

  SecondTier tier_{context_, hold_.name()};
  std::optional<Session> stored_;
  Session* session_ = nullptr;
  bool retry_ = false;
  int kept_ = 0;           // tokens carried over as they were
  int shared_before_ = 0;  // of those, the ones that an earlier turn gave to the exact cache
  int asked_before_ = 0;   // tokens of the last turn's prompt, without its answer
  Rows rows_;
  int spare_ = 0;
  int held_ = 0;  // rows
  std::vector<StaleToken> stale_;
  PrefillReport& report_ = result_.prefill.report;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AdmittedPrompt>> AdmitTurn(
    const SessionContext& context, SessionTable::Hold& hold, const Transcript& transcript,
    const TurnOptions& options, const Interrupt& interrupt, TurnResult& turn) {
  auto admitted = std::make_unique<Turn>(context, hold, transcript, options, interrupt, turn);
  RETURN_IF_ERROR(admitted->Admit());
  return admitted;
}

absl::StatusOr<TurnResult> RunTurn(const SessionContext& context, SessionTable::Hold& hold,
                                   const Transcript& transcript, const TurnOptions& options,
                                   const PrefillHooks& hooks) {
  TurnResult turn;
  ASSIGN_OR_RETURN(const auto admitted,
                   AdmitTurn(context, hold, transcript, options, hooks.interrupt, turn));
  ASSIGN_OR_RETURN(turn.prefill, hooks.FetchAndCompute(*admitted));
  return turn;
}

}  // namespace memshift
