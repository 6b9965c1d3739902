#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/line_reader.h"
#include "cli/byte_size.h"
#include "cli/import/note_row.h"
#include "cli/note_json.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using ::testing::ElementsAre;

std::vector<std::string> Lines(std::string bytes, size_t max_line_bytes = 1 << 20) {
  const File file(fmemopen(bytes.data(), bytes.size(), "r"));
  LineReader reader(file.get(), max_line_bytes);
  std::vector<std::string> lines;
  while (const auto line = Must(reader.Next())) {
    lines.push_back(line->too_long ? "too long" : line->text);
    EXPECT_EQ(line->number, lines.size());
  }
  return lines;
}

absl::StatusOr<NoteRow> Parse(const std::string& line) {
  ASSIGN_OR_RETURN(const Fields fields, SplitJsonObject(line));
  return ReadNoteRow(fields, {});
}

std::string RandomText(std::mt19937& random) {
  const std::vector<std::string> pieces = {"a", "\"", "\\", "{",   "}", ",",
                                           ":", "[",  "\n", "\0"s, "東"};
  std::string text = "x";
  for (int n = random() % 8; n > 0; --n) text += pieces[random() % pieces.size()];
  return text;
}

TEST(ByteSizeTest, ReadsUnitsAndItsOwnOutput) {
  EXPECT_EQ(Must(ParseByteSize("1.5 gb")), 1'500'000'000);
  EXPECT_EQ(Must(ParseByteSize("2Gi")), int64_t{2} << 30);
  for (const char* bad : {"", "MiB", "-1", "1iB", "nan", "1e30", "12 apples"}) {
    EXPECT_THAT(ParseByteSize(bad), FailsWith(InvalidArgument, "not a size"));
  }
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    const int64_t bytes = static_cast<int64_t>(random() % 5000) << random() % 40;
    ASSERT_EQ(Must(ParseByteSize(FormatByteSize(bytes))), bytes);
  }
}

TEST(LineReaderTest, EveryEncodingAndLineEndGivesTheSameLinesAcrossBlocks) {
  const std::vector<std::pair<std::string, std::u16string>> characters = {
      {"a", u"a"}, {"東", u"東"}, {"👩", u"👩"}, {"\u0a0d", u"\u0a0d"}};
  const std::vector<std::string> ends = {"\n", "\r\n", "\r"};
  std::mt19937 random(2);
  for (int round = 0; round < 30; ++round) {
    const std::string& end = ends[round % ends.size()];
    std::vector<std::string> lines(20'000);
    std::string utf8 = round % 2 == 0 ? "\xEF\xBB\xBF" : "";
    std::u16string utf16 = u"\uFEFF";
    for (std::string& line : lines) {
      for (int n = random() % 6; n > 0; --n) {
        const auto& [narrow, wide] = characters[random() % characters.size()];
        line += narrow;
        utf16 += wide;
      }
      utf8 += line + end;
      utf16.append(end.begin(), end.end());
    }
    std::string little;
    std::string big;
    for (const char16_t unit : utf16) {
      little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
      big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
    }
    for (const std::string& bytes : {utf8, little, big}) ASSERT_TRUE(Lines(bytes) == lines);
  }
}

TEST(LineReaderTest, ALongOrBrokenLineLeavesTheOthersWhole) {
  EXPECT_THAT(Lines("a\n" + std::string(200'000, 'x') + "\nb", 10),
              ElementsAre("a", "too long", "b"));
  EXPECT_THAT(Lines("\xFF\xFE\x3D\xD8\n\0z\0\n\0z"s), ElementsAre("\xFF", "z", "\xFF"));
}

TEST(NoteJsonTest, ReadsRowsAsPeopleWriteThem) {
  const NoteRow row = Must(Parse(R"( { "ID": 9007199254740993, " Text ": "tea", "space": null,
      "User": "ana", "Score": [1, {"text": 2}], "create_time": "2024-11-03T01:30:00-07:00" } )"));
  EXPECT_EQ(row.note.id(), "9007199254740993");
  EXPECT_EQ(row.note.text(), "tea");
  EXPECT_EQ(row.note.owner().user(), "ana");
  EXPECT_EQ(row.note.create_time().seconds(), 1730622600);
  EXPECT_EQ(row.note.metadata(), R"({"score":[1, {"text": 2}]})");
}

TEST(NoteJsonTest, SaysWhatIsWrongWithARow) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"{}", "no \"text\""},
      {"[1]", "not a JSON object"},
      {R"({"text":"a"} x)", "not valid JSON at byte 14"},
      {R"({"text":"\ud83d"})", "surrogate"},
      {"{\"text\":\"caf\xE9\"}", "UTF-8"},
      {R"({"text":5})", "\"text\" is not a string"},
      {R"({"text":"a","id":1.5})", "\"id\" is not a string"},
      {R"({"text":"a","TEXT":"b"})", "twice"},
      {R"({"text":"a","user":"u","space":"s"})", "both"},
      {R"({"text":"a","create_time":"03/11/2024"})", "--date-order"},
      {R"({"text":"a","create_time":"infinite-past"})", "not a time"},
      {R"({"text":"a","n":1,"metadata":{"n":2}})", "differ in \"n\""}};
  for (const auto& [line, reason] : cases) {
    EXPECT_THAT(Parse(line), FailsWith(InvalidArgument, reason)) << line;
  }
}

TEST(WrittenTimeTest, EverySpellingGivesTheSameTime) {
  const absl::Time minute = absl::FromUnixSeconds(1684072560);
  for (const char* text :
       {"2023-05-14T13:56:00Z", "2023-05-14 06:56:00.000-07:00", "2023-05-14 13:56:00+00",
        "2023-05-14T13:56", "2023-05-14 13:56:00 UTC", "202305141356", "20230514135600",
        "1684072560", "1684072560000", "1684072560.0", "1:56 pm on 14 May, 2023",
        "May 14, 2023 1:56 PM", "14.05.2023 13:56", "14/05/2023 13:56", "5/14/2023 13:56"}) {
    const auto read = ParseWrittenTime(text, {});
    EXPECT_TRUE(read.ok() && read->time == minute) << text;
  }
  const TimeConventions east{absl::FixedTimeZone(3600), "mdy"};
  EXPECT_EQ(Must(ParseWrittenTime("01/02/1970", east)).time, absl::FromUnixSeconds(23 * 3600));
  for (const char* text :
       {"", "45060.58", "14/05/23", "2023-02-30", "14/05/2023", "202313141356"}) {
    EXPECT_FALSE(ParseWrittenTime(text, east).ok()) << text;
  }
}

// Each row's text, or "bad"; and "failed" if the file as a whole is refused.
std::vector<std::string> TextsOf(std::string bytes) {
  const File file(fmemopen(bytes.data(), bytes.size(), "r"));
  std::vector<std::string> texts;
  const auto on_row = [&](const RowPlace&, const absl::StatusOr<Fields>& fields) {
    const auto row = fields.ok() ? ReadNoteRow(*fields, {}) : fields.status();
    texts.push_back(row.ok() ? row->note.text() : "bad");
    return absl::OkStatus();
  };
  if (!ReadRecords(file.get(), {on_row, [](const std::string&) {}}).ok())
    texts.emplace_back("failed");
  return texts;
}

TEST(RecordsTest, EveryLayoutGivesTheSameTextsAndNoDamageCrashes) {
  std::mt19937 random(4);
  for (int round = 0; round < 300; ++round) {
    std::vector<std::string> texts(1 + random() % 4);
    nlohmann::json list;
    std::string lines;
    std::string csv = "Title\n\nid;Text\n";
    for (std::string& text : texts) {
      for (int n = random() % 8; n >= 0; --n) text += "\"\\{}[],;\n a"[random() % 11];
      if (round % 100 == 0) text += std::string(70'000, 'x');
      lines += list.emplace_back(nlohmann::json{{"tags", {1}}, {"text", text}}).dump() + "\n";
      csv += "1;\"" + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + "\"\n;\n";
    }
    const nlohmann::json page{{"count", texts.size()}, {"next", nullptr}, {"results", list}};
    for (std::string file : {lines, csv, list.dump(), list.dump(2), page.dump(), page.dump(0)}) {
      ASSERT_EQ(TextsOf(file), texts) << file;
      file[random() % file.size()] = "\"\\{}[],;\n\xff"[random() % 10];
      ASSERT_FALSE(TextsOf(file.substr(0, file.size() - random() % 3)).empty()) << file;
    }
  }
}

TEST(RecordsTest, ABrokenRowCostsNoOther) {
  EXPECT_THAT(
      TextsOf("{\"text\": \"cut\n{\"text\": \"a\"}\n{\"text\": [1,\n{\"text\": \"b\"}\n[1]\nend"),
      ElementsAre("bad", "a", "bad", "b", "bad", "bad"));
  EXPECT_THAT(TextsOf(R"([{"text": "a"}, 5, "],", {"text": x}, {"text": "b"}, {"te)"),
              ElementsAre("a", "bad", "bad", "bad", "b", "bad", "failed"));
  EXPECT_THAT(
      TextsOf("id,text\n1,5\" nails\n2,a,b\n3,\"Hi\" she said\n4,caf\xE9\n5,c\n6,\"open\n7,d"),
      ElementsAre("5\" nails", "bad", "\"Hi\" she said", "bad", "c", "bad"));
}

TEST(NoteJsonTest, AnExportReadsBackAndAChangedOneAgreesWithAJsonParser) {
  std::mt19937 random(3);
  for (int i = 0; i < 10'000; ++i) {
    v1::Memory note;
    note.set_id(RandomText(random));
    note.set_text(RandomText(random));
    note.set_metadata(fmt::format(R"({{{}:[1.10,-0,"\u00e9"]}})", Quoted(RandomText(random))));
    note.mutable_create_time()->set_seconds(int64_t{static_cast<int32_t>(random())} * 20);
    note.mutable_update_time()->set_nanos(random() % 1'000'000'000);
    std::string line = ExportJson(note);
    ASSERT_EQ(Must(Parse(line)).note.SerializeAsString(), note.SerializeAsString()) << line;

    line[random() % line.size()] = "\"\\{}[],: 1"[random() % 10];
    if (const auto row = Parse(line); row.ok()) {
      ASSERT_EQ(row->note.text(), nlohmann::json::parse(line).value("text", "")) << line;
    }
  }
}

}  // namespace
}  // namespace memshift
