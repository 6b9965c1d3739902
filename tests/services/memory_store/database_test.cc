#include "services/memory_store/files/database.h"

#include <gtest/gtest.h>

#include "services/memory_store/records/embedded/embedded_records.h"
#include "services/memory_store/records/note_format.h"
#include "services/memory_store/search/ranking.h"
#include "tests/support/status.h"
#include "tests/support/test_folder.h"

namespace memshift {
namespace {

TEST(NoteDatabase, FiltersLeaveOutPostingsAndHideNoRow) {
  const TestFolder folder;
  const auto db = Must(OpenDatabase(folder.path(), NoteDatabaseOptions(/*compress=*/true)));
  const IndexKeys index("ana");
  std::vector<std::string> keys = {NoteKey("ana", "a"), index.TermList("a"), "i"};
  for (uint64_t term = 0; term < 1000; ++term) keys.push_back(index.Posting(term, "a"));
  for (const std::string& key : keys) Must(FromRocks(db->Put({}, key, key)));
  Must(FromRocks(db->Flush({})));

  rocksdb::TablePropertiesCollection tables;
  Must(FromRocks(db->GetPropertiesOfAllTables(&tables)));
  ASSERT_EQ(tables.size(), 1);
  EXPECT_LT(tables.begin()->second->num_filter_entries, 10);

  const RowReader rows(db);
  for (const std::string& key : keys) EXPECT_EQ(Must(rows.Get(key)), key);
  const auto count = [&](const std::string& prefix) {
    int found = 0;
    Must(rows.Scan(prefix, "", [&](std::string_view, std::string_view) { return ++found > 0; }));
    return found;
  };
  EXPECT_EQ(count(NoteKey("ana", "")), 1);
  EXPECT_EQ(count(index.prefix()), 1001);
  EXPECT_EQ(count(index.Posting(7, "")), 1);
}

TEST(NoteDatabase, AnIndexOfOlderTermsIsUpdatedAtTheStart) {
  const TestFolder folder;
  v1::Memory note;
  note.mutable_owner()->set_user("ana");
  note.set_id("a");
  note.set_text("older terms");
  const OwnerName owner{"acme", note.owner()};
  Must(Must(Must(OpenEmbeddedRecords({folder.path()}))->Begin({}))
           ->Commit({.notes = {{"acme", {}, note}}}));
  note.set_text("İzmir");
  {
    const auto db = Must(OpenDatabase(folder.path(), NoteDatabaseOptions(/*compress=*/true)));
    Must(FromRocks(db->Put({}, NoteKey(owner.prefix(), "a"), EncodeNote(note))));
    Must(FromRocks(db->Delete({}, kTermsVersionKey)));
  }
  const auto records = Must(OpenEmbeddedRecords({folder.path()}));
  const auto reader = Must(records->Latest());
  EXPECT_EQ(Must(ScoreNotes(*reader, owner, "izmir", Uninterrupted)).size(), 1);
  EXPECT_EQ(Must(ScoreNotes(*reader, owner, "older", Uninterrupted)).size(), 0);
  const Totals totals = Must(reader->Indexed(owner));
  EXPECT_EQ(std::pair(totals.notes, totals.size), std::pair(int64_t{1}, int64_t{1}));
}

}  // namespace
}  // namespace memshift
