#include "services/memory_store/chunks/session_pages.h"

#include "services/common/word_print.h"
#include "tests/services/memory_store/chunk_calls.h"

namespace memshift {
namespace {

TEST(SessionPagesTest, AWriteIsRefusedAfterAChangeThatWouldHaveDroppedIt) {
  using Event = v1::NoteEvent;
  const auto refuses = [](Event::Kind kind, const std::string& owner, const std::string& id,
                          const std::string& text = "something else entirely") {
    ChangeLog changes(4);
    v1::ChunkHeader page = Header(1, 1);
    page.mutable_name()->set_session("trip");
    page.set_words(PrintOfText("Her key is under the flowerpot, she said."));
    *page.add_attended() = Header(1, 1, "home").note();
    page.set_cursor(Must(changes.Read("", absl::ZeroDuration())).cursor);
    Event event;
    event.set_kind(kind);
    event.set_tenant("tenant");
    owner == "team" ? event.mutable_owner()->set_space(owner)
                    : event.mutable_owner()->set_user(owner);
    event.set_id(id);
    event.set_words(PrintOfNote(text));
    changes.Append(event);
    Must(SessionPages::CheckUnchanged(changes, "another tenant", page));
    const bool refused = absl::IsAborted(SessionPages::CheckUnchanged(changes, "tenant", page));
    for (int i = 0; i < 4; ++i) changes.Append({});
    EXPECT_THAT(SessionPages::CheckUnchanged(changes, "tenant", page),
                FailsWith(Aborted, "taken back"));
    return refused;
  };
  EXPECT_TRUE(refuses(Event::KIND_EDITED, "ana", "home"));
  EXPECT_TRUE(refuses(Event::KIND_DELETED, "ana", "key", "key under the flowerpot"));
  EXPECT_TRUE(refuses(Event::KIND_DELETED, "team", "key", "key under the flowerpot"));
  EXPECT_TRUE(refuses(Event::KIND_ERASED, "team", ""));
  EXPECT_TRUE(refuses(Event::KIND_SESSION_DROPPED, "ana", "trip"));
  EXPECT_FALSE(refuses(Event::KIND_CREATED, "ana", "home"));
  EXPECT_FALSE(refuses(Event::KIND_DELETED, "ana", "key"));
  EXPECT_FALSE(refuses(Event::KIND_DELETED, "bo", "home", "key under the flowerpot"));
  EXPECT_FALSE(refuses(Event::KIND_ERASED, "bo", ""));
  EXPECT_FALSE(refuses(Event::KIND_SESSION_DROPPED, "ana", "work"));
}

}  // namespace
}  // namespace memshift
