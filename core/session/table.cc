#include "core/session/table.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/session/manifest.h"

namespace memshift {

SessionTable::SessionTable(KvMemory& memory, const SessionLimits& limits)
    : memory_(memory), limits_(limits) {
  memory_.evictor().SetSessions({[this] {
                                   const MutexLock lock(mutex_);
                                   return CountIdle(/*in_rows=*/true);
                                 },
                                 [this](const std::string& tenant) {
                                   const MutexLock lock(mutex_);
                                   return EvictOldest(tenant);
                                 }});
}

SessionTable::~SessionTable() { memory_.evictor().SetSessions({}); }

absl::StatusOr<std::unique_ptr<SessionTable::Hold>> SessionTable::Open(const SessionName& name,
                                                                       KvMemory::Version read_at,
                                                                       const Interrupt& interrupt) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[name];
  ++entry.users;
  const auto vacant = [&] { return !entry.held; };
  while (!mutex_.Await(vacant, kInterruptPeriod)) {
    if (absl::Status status = interrupt(); !status.ok()) {
      Leave(name);
      return status;
    }
  }
  entry.held = true;
  std::unique_ptr<Hold> hold(new Hold(*this, name, read_at));
  hold->entry_ = &entry;
  return hold;
}

std::optional<std::vector<std::shared_ptr<const Page>>> SessionTable::Hold::Pages(
    bool of_live) const {
  const MutexLock lock(table_.mutex_);
  if (entry_->session.places.empty()) return std::nullopt;
  return PagesOf(entry_->session.places, of_live);
}

Session& SessionTable::Hold::Claim() {
  const MutexLock lock(table_.mutex_);
  entry_->claimed = true;
  entry_->session.rows.SetIdle(false);
  return entry_->session;
}

void SessionTable::Hold::KeepAnswer(const std::string& version, AnswerKv answer) {
  Session& session = Claim();
  if (session.logits.empty() || session.version != version) return;
  session.tags.insert(answer.tag);
  session.answer = std::move(answer);
  session.answer.rows.SetIdle(true);
}

void SessionTable::Hold::End() {
  Session& session = Claim();
  table_.memory_.exact().Trim(name_.tenant, session.cached_as, session.transcript.SystemEnd());
  session = {};
}

SessionTable::Hold::~Hold() {
  const MutexLock lock(table_.mutex_);
  Session& session = entry_->session;
  const auto withdrawn = [this](const std::string& tag) {
    return table_.memory_.WasWithdrawn(tag, read_at_);
  };
  if (entry_->withdrawn || session.places.empty() || std::ranges::any_of(session.tags, withdrawn)) {
    session = {};
    entry_->view.reset();
  } else if (entry_->claimed) {
    const absl::Time now = absl::Now();
    entry_->view = {name_,
                    now,
                    now + table_.limits_.ttl,
                    session.budget,
                    std::string(session.retention),
                    session.transcript.size(),
                    session.LiveTokens(),
                    session.transcript.messages};
  }
  session.rows.SetIdle(true);
  entry_->held = entry_->claimed = entry_->withdrawn = false;
  table_.Leave(name_);
  while (table_.entries_.size() > table_.limits_.sessions) {
    const Holdings counts = table_.CountIdle(/*in_rows=*/false);
    if (counts.empty()) break;
    table_.EvictOldest(std::ranges::max_element(counts, {}, &Holdings::value_type::second)->first);
  }
}

void SessionTable::Leave(const SessionName& name) {
  const auto found = entries_.find(name);
  if (--found->second.users == 0 && !found->second.view) entries_.erase(found);
}

template <typename Test>
void SessionTable::DropWhere(const Test& test) {
  for (auto place = entries_.begin(); place != entries_.end();) {
    Entry& entry = place->second;
    if (!entry.claimed && entry.view && test(entry)) {
      entry.session = {};
      entry.view.reset();
    }
    place = entry.users == 0 && !entry.view ? entries_.erase(place) : std::next(place);
  }
}

Holdings SessionTable::CountIdle(bool in_rows) const {
  Holdings counts;
  for (const auto& [name, entry] : entries_) {
    if (!entry.claimed && entry.view)
      counts[name.tenant] +=
          in_rows ? entry.view->live.size() + entry.session.answer.rows.size() : 1;
  }
  return counts;
}

bool SessionTable::EvictOldest(const std::string& tenant) {
  const Entry* oldest = nullptr;
  for (const auto& [name, entry] : entries_) {
    if (entry.claimed || !entry.view || name.tenant != tenant) continue;
    if (oldest == nullptr || entry.view->last_turn < oldest->view->last_turn) oldest = &entry;
  }
  DropWhere([&](const Entry& entry) { return &entry == oldest; });
  return oldest != nullptr;
}

void SessionTable::Withdraw(const TagTest& test) {
  const MutexLock lock(mutex_);
  DropWhere([&](const Entry& entry) { return std::ranges::any_of(entry.session.tags, test); });
}

void SessionTable::WithdrawWhere(const std::function<bool(const SessionName&)>& test) {
  const MutexLock lock(mutex_);
  for (auto& [name, entry] : entries_) entry.withdrawn |= entry.claimed && test(name);
  DropWhere([&](const Entry& entry) { return test(entry.view->name); });
}

void SessionTable::DropExpired() {
  const absl::Time now = absl::Now();
  const MutexLock lock(mutex_);
  DropWhere([&](const Entry& entry) { return entry.view->expiry <= now; });
}

std::vector<SessionView> SessionTable::List(const SessionName& after, int count) const {
  const MutexLock lock(mutex_);
  std::vector<SessionView> views;
  for (auto place = entries_.upper_bound(after); place != entries_.end() && views.size() < count;
       ++place) {
    if (place->first.tenant != after.tenant || place->first.user != after.user) break;
    if (const auto& view = place->second.view) views.push_back(*view);
  }
  return views;
}

std::optional<SessionView> SessionTable::Find(const SessionName& name) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? std::nullopt : found->second.view;
}

SessionTable::Usage SessionTable::usage() const {
  const MutexLock lock(mutex_);
  Usage usage;
  for (const auto& [name, entry] : entries_) {
    if (!entry.view) continue;
    ++usage.sessions;
    usage.live_rows += entry.view->live.size();
  }
  return usage;
}

}  // namespace memshift
