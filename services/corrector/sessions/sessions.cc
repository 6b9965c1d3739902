#include "services/corrector/sessions/sessions.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "client/cpp/token_ranges.h"
#include "proto/limits.h"
#include "services/common/running_work.h"
#include "services/corrector/sessions/session_messages.h"

namespace memshift {
namespace {

constexpr int kUsualPageSize = 100;

google::protobuf::Timestamp ToTimestamp(absl::Time time) {
  return google::protobuf::util::TimeUtil::MillisecondsToTimestamp(absl::ToUnixMillis(time));
}

v1::Session Summarize(const SessionView& view) {
  v1::Session session;
  session.set_user(view.name.user);
  session.set_id(view.name.id);
  session.set_tokens(view.tokens);
  session.set_live_tokens(view.live.size());
  session.set_kv_budget(view.budget);
  session.set_retention(view.retention);
  *session.mutable_update_time() = ToTimestamp(view.last_turn);
  *session.mutable_expire_time() = ToTimestamp(view.expiry);
  return session;
}

v1::Session WithSpans(const SessionView& view) {
  v1::Session session = Summarize(view);
  for (const MessageSpan& span : view.messages) {
    v1::SessionMessage& message = *session.add_messages();
    message.set_index(span.message);
    message.mutable_range()->set_first_token(span.first);
    message.mutable_range()->set_tokens(span.end - span.first);
    *message.mutable_live() = ToRanges({std::ranges::lower_bound(view.live, span.first),
                                        std::ranges::lower_bound(view.live, span.end)});
    message.set_pinned(span.pinned);
  }
  return session;
}

// A corrector may still hold a session that has gone on in another.
void AddLater(const v1::ReadSessionsResponse& others, std::map<std::string, v1::Session>& by_id) {
  for (const v1::Session& other : others.sessions()) {
    v1::Session& known = by_id[other.id()];
    if (known.update_time() < other.update_time()) known = other;
  }
}

}  // namespace

Sessions::Sessions(const Runtime& runtime, KvMemory& memory, const StoreCalls& calls,
                   const ChunkClient& store, std::unique_ptr<RetentionHead> head,
                   const CorrectorOptions& options)
    : head_(std::move(head)),
      directory_(calls),
      stored_(*runtime.model, store),
      pages_(options.recall_cache, &stored_),
      table_(memory, {.ttl = options.session_ttl}),
      context_{*runtime.scheduler, memory, pages_, head_.get()} {}

void Sessions::RecordTurn(const SessionName& name) {
  if (const auto view = table_.Find(name)) directory_.Record(name, WithSpans(*view));
}

void Sessions::Erase(const v1::NoteEvent& erasure) {
  const auto concerned = [&](const SessionName& name) {
    return Concerns(erasure, name.tenant, name.user);
  };
  table_.WithdrawWhere(concerned);
  directory_.Forget(concerned);
  stored_.Flush();
}

std::function<void()> Sessions::OnDropped(const v1::NoteEvent& event) {
  if (event.corrector() == directory_.own_id()) return nullptr;
  const auto dropped = std::bind_front(
      std::equal_to(), SessionName{event.tenant(), event.owner().user(), event.id()});
  table_.WithdrawWhere(dropped);
  return [this, dropped] { directory_.Forget(dropped); };
}

absl::StatusOr<v1::ListSessionsResponse> Sessions::List(const Caller& caller,
                                                        const v1::ListSessionsRequest& request) {
  SessionName after{caller.tenant, request.user()};
  if (!absl::WebSafeBase64Unescape(request.page_token(), &after.id)) {
    return InvalidArgument("the page token is not one that a listing gave");
  }
  if (request.page_size() < 0) return InvalidArgument("the page size is negative");
  const int count = request.page_size() == 0 ? kUsualPageSize
                                             : std::min<int>(request.page_size(), kMaxBatchNotes);
  std::map<std::string, v1::Session> sessions;
  for (const SessionView& view : table_.List(after, count + 1))
    sessions[view.name.id] = Summarize(view);
  ASSIGN_OR_RETURN(const auto others,
                   directory_.Others({after.tenant, after.user, after.id + '\0'}, count + 1));
  AddLater(others, sessions);
  v1::ListSessionsResponse response;
  for (const auto& [id, session] : sessions) {
    if (response.sessions_size() < count) {
      *response.add_sessions() = session;
    } else {
      response.set_next_page_token(absl::WebSafeBase64Escape(response.sessions(count - 1).id()));
    }
  }
  return response;
}

absl::StatusOr<v1::GetSessionResponse> Sessions::Get(const Caller& caller,
                                                     const v1::GetSessionRequest& request) {
  const SessionName name{caller.tenant, request.user(), request.id()};
  RETURN_IF_ERROR(CheckSessionName(name));
  std::map<std::string, v1::Session> sessions;
  if (const auto view = table_.Find(name)) sessions[name.id] = WithSpans(*view);
  const auto others = directory_.Others(name, 1);
  if (sessions.empty()) RETURN_IF_ERROR(others.status());
  if (others.ok()) AddLater(*others, sessions);
  if (!sessions.contains(name.id)) return NotFound("the user has no session \"{}\"", name.id);
  v1::GetSessionResponse response;
  *response.mutable_session() = sessions[name.id];
  return response;
}

absl::StatusOr<v1::DeleteSessionResponse> Sessions::Delete(
    const Caller& caller, const v1::DeleteSessionRequest& request) {
  const SessionName name{caller.tenant, request.user(), request.id()};
  RETURN_IF_ERROR(CheckSessionName(name));
  ASSIGN_OR_RETURN(const auto hold, table_.Open(name, context_.memory.version(), caller.interrupt));
  hold->End();
  RETURN_IF_ERROR(directory_.Drop(name));
  RETURN_IF_ERROR(stored_.DropSession(name));
  return v1::DeleteSessionResponse();
}

}  // namespace memshift
