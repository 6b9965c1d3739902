#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "core/text/words/stems.h"
#include "services/memory_store/chunks/chunk_record.h"
#include "services/memory_store/files/data_folder.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/keys.h"
#include "services/memory_store/records/note_format.h"
#include "tests/support/status.h"
#include "tests/support/test_folder.h"

namespace memshift {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

// From few letters, among them the keys' own lengths and tags, so that near misses are common.
std::string RandomName(std::mt19937& random) {
  const std::string letters = "\0\1\2sua\xff"s;
  std::string name(random() % 4, '\0');
  for (char& c : name) c = letters[random() % letters.size()];
  return name;
}

TEST(KeysTest, NoOwnerPrefixStartsAnother) {
  std::mt19937 random(1);
  std::map<std::string, std::tuple<std::string, bool, std::string>> owners;
  for (int i = 0; i < 50'000; ++i) {
    const std::tuple names = {RandomName(random), random() % 2 == 0, RandomName(random)};
    const auto& [tenant, is_space, name] = names;
    v1::Owner owner;
    *(is_space ? owner.mutable_space() : owner.mutable_user()) = name;
    ASSERT_EQ(owners.emplace(OwnerPrefix(tenant, owner), names).first->second, names);
  }
  for (auto a = owners.begin(), b = std::next(a); b != owners.end(); a = b++) {
    ASSERT_FALSE(b->first.starts_with(a->first));
  }
}

TEST(KeysTest, HaveTheDocumentedLayout) {
  v1::Owner owner;
  owner.set_user("c");
  EXPECT_EQ(NoteKey(OwnerPrefix("ab", owner), "id"), "n\0\2abu\0\1cid"s);
  EXPECT_EQ(PartKey("name", 2, 3), "pname\0\0\0\0\0\0\0\2\0\3"s);
  EXPECT_EQ(Checksum(""), 0x2D06800538D394C2);
}

TEST(PageTokenTest, RoundTripsAndRefusesAnyOtherText) {
  std::mt19937 random(2);
  for (int i = 0; i < 2000; ++i) {
    const std::string id = RandomName(random) + "x";
    std::string token = EncodePageToken("owner", id);
    ASSERT_EQ(Must(DecodePageToken("owner", token)), id);
    ASSERT_FALSE(DecodePageToken("other", token).ok());
    token[random() % token.size()] = random();
    const auto changed = DecodePageToken("owner", token);
    ASSERT_TRUE(!changed.ok() || *changed == id);
  }
}

TEST(ChunkRecordTest, RoundTripsAndNeverMisreadsACutHead) {
  std::mt19937 random(3);
  for (int i = 0; i < 2000; ++i) {
    ChunkRecord chunk;
    chunk.part_count = 1 + random() % 1024;
    chunk.bytes = random() % (1 << 30);
    for (int n = random() % 4; n > 0; --n) chunk.links[RandomName(random)] = random();
    const std::string head = chunk.EncodeHead();
    ChunkRecord whole;
    Must(whole.DecodeHead(head));
    ASSERT_EQ(whole, chunk);
    const std::string cut = head.substr(0, random() % head.size());
    ChunkRecord part;
    ASSERT_TRUE(!part.DecodeHead(cut).ok() || part.EncodeHead() == cut);
  }
}

TEST(FormatsTest, NewerVersionsAreRefused) {
  EXPECT_THAT(DecodeNote("\2", {}, "a"), FailsWith(FailedPrecondition, "format 2"));
  EXPECT_THAT(DecodeNote("\1\xff", {}, "a"), FailsWith(DataLoss, "damaged"));
  EXPECT_THAT(ChunkRecord().DecodeHead("\3"), FailsWith(FailedPrecondition, "format 3"));
  const TestFolder folder;
  std::ofstream(folder.path() / "FORMAT") << "memshift data 2\n";
  EXPECT_THAT(DataFolder::Open(folder.path()), FailsWith(FailedPrecondition, "format 2"));
}

TEST(DataFolderTest, RefusesAFolderInUseOrOfAnotherProgram) {
  const TestFolder folder;
  const auto first = Must(DataFolder::Open(folder.path() / "new/data"));
  EXPECT_THAT(DataFolder::Open(folder.path() / "new/data"),
              FailsWith(FailedPrecondition, "in use"));
  EXPECT_THAT(DataFolder::Open(folder.path() / "new/data/FORMAT"),
              FailsWith(FailedPrecondition, "Not a directory"));
  std::filesystem::create_directory(folder.path() / "chunks");
  EXPECT_THAT(DataFolder::Open(folder.path()), FailsWith(FailedPrecondition, "not memshift's"));
}

TEST(MetadataTest, KeepsOrderTypesAndDigits) {
  EXPECT_EQ(Must(CompactMetadata(R"( {"n": 9, "s": "9 \\", "z": null, "id": 9007199254740993,
                                     "f": 1.10} )")),
            R"({"n":9,"s":"9 \\","z":null,"id":9007199254740993,"f":1.10})");
  for (const std::string& bad : {"[]"s, "{"s, "{}{}"s, R"({"a":1 2})"s, "{}\0x"s, " "s}) {
    EXPECT_THAT(CompactMetadata(bad), FailsWith(InvalidArgument, "not a JSON object"));
  }
}

TEST(MetadataTest, CompactsAsAJsonPrinterDoes) {
  std::mt19937 random(4);
  const auto text = [&] {
    std::string value(random() % 6, ' ');
    for (char& c : value) c = " \"\\{}\na"[random() % 7];
    return value;
  };
  for (int i = 0; i < 2000; ++i) {
    const nlohmann::json value = {{text(), text()}, {text(), {text(), 1}}};
    ASSERT_EQ(Must(CompactMetadata(value.dump(2))), value.dump());
  }
}

TEST(WordsTest, BothNormalFormsGiveTheSameWordsAtAnyOffset) {
  const auto words = [](const std::string& text) {
    std::vector<std::string> all;
    ForEachWord(text, [&](std::string_view word) { all.emplace_back(word); });
    return all;
  };
  const std::vector<std::pair<std::string, std::string>> forms = {{"\u00C9", "e\u0301"},
                                                                  {"\u304C", "\u304B\u3099"},
                                                                  {"\uD55C", "\u1112\u1161\u11AB"},
                                                                  {"K", "k"},
                                                                  {" ", "-"}};
  std::mt19937 random(5);
  for (int i = 0; i < 200; ++i) {
    std::string composed;
    std::string decomposed;
    for (int n = random() % 300; n > 0; --n) {
      const auto& [one, other] = forms[random() % forms.size()];
      composed += one;
      decomposed += other;
    }
    ASSERT_EQ(words(composed), words(decomposed));
  }
}

}  // namespace
}  // namespace memshift
