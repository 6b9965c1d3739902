// Notes in plain text and in Markdown.
#include <cmark.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/import/record.h"
#include "cli/note_json.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

absl::Status GiveText(const RecordSink& sink, int64_t line, const std::string& given,
                      Fields fields = {}) {
  const std::string text(absl::StripAsciiWhitespace(given));
  if (text.empty()) return absl::OkStatus();
  if (given.size() > kMaxRowBytes)
    return sink.on_row({line}, InvalidArgument("the row is over {} bytes long", kMaxRowBytes));
  if (!IsValidUtf8(text))
    return sink.on_row({line}, InvalidArgument("the text is not valid UTF-8"));
  fields.push_back({"text", Quoted(text)});
  return sink.on_row({line}, fields);
}

class TextRecords final : public RecordParser {
 public:
  explicit TextRecords(const RecordSink& sink) : sink_(sink) {}

  absl::Status Push(const LineReader::Line& piece) override {
    line_ = piece.number;
    if (text_.size() <= kMaxRowBytes) text_ += piece.text;
    return piece.goes_on ? absl::OkStatus() : Finish();
  }
  bool InRow() const override { return !text_.empty(); }
  absl::Status Finish() override { return GiveText(sink_, line_, std::exchange(text_, {})); }

 private:
  const RecordSink& sink_;
  int64_t line_ = 0;
  std::string text_;
};

class MarkdownRecords final : public RecordParser {
 public:
  MarkdownRecords(std::string name, const RecordSink& sink) : name_(std::move(name)), sink_(sink) {}

  absl::Status Push(const LineReader::Line& piece) override {
    bytes_ += piece.text.size() + 1;
    if (bytes_ > kMaxRowBytes)
      return InvalidArgument("a Markdown file has at most {} bytes", kMaxRowBytes);
    lines_.resize(piece.number);
    lines_.back() += piece.text;
    return absl::OkStatus();
  }

  bool InRow() const override { return true; }

  absl::Status Finish() override {
    TakeFrontMatter();
    const std::string source = Join(0, lines_.size());
    const std::unique_ptr<cmark_node, void (*)(cmark_node*)> document(
        cmark_parse_document(source.data(), source.size(), CMARK_OPT_DEFAULT), cmark_node_free);
    size_t first = 0;
    bool has_body = false;
    for (cmark_node* block = cmark_node_first_child(document.get()); block != nullptr;
         block = cmark_node_next(block)) {
      const int level = cmark_node_get_heading_level(block);
      if (level == 0) {
        has_body = true;
        continue;
      }
      // A heading with nothing under it stays with the section that follows.
      const size_t line = cmark_node_get_start_line(block) - 1;
      if (std::exchange(has_body, false))
        RETURN_IF_ERROR(GiveSection(std::exchange(first, line), line));
      headings_.erase(headings_.lower_bound(level), headings_.end());
      std::string& title = headings_[level] = lines_[line];
      absl::StripAsciiWhitespace(&title.erase(0, title.find_first_not_of("# \t")));
    }
    return GiveSection(first, lines_.size());
  }

 private:
  std::string Join(size_t first, size_t end) const {
    return absl::StrJoin(lines_.begin() + first, lines_.begin() + end, "\n");
  }

  // Its lines stay, as blank ones.
  void TakeFrontMatter() {
    if (lines_.empty() || lines_[0] != "---") return;
    const auto end = std::find(lines_.begin() + 1, lines_.end(), "---");
    if (end == lines_.end()) return;
    front_matter_ = Join(1, end - lines_.begin());
    std::fill(lines_.begin(), end + 1, "");
  }

  absl::Status GiveSection(size_t first, size_t end) const {
    nlohmann::ordered_json metadata = nlohmann::ordered_json::object();
    if (!name_.empty()) metadata["file"] = name_;
    for (const auto& [level, title] : headings_) metadata["headings"].push_back(title);
    if (!front_matter_.empty()) metadata["front_matter"] = front_matter_;
    try {
      return GiveText(sink_, first + 1, Join(first, end), {{"metadata", metadata.dump()}});
    } catch (const nlohmann::json::type_error&) {
      return sink_.on_row(
          {static_cast<int64_t>(first) + 1},
          InvalidArgument("a heading, the front matter or the file's name is not valid UTF-8"));
    }
  }

  const std::string name_;
  const RecordSink& sink_;
  size_t bytes_ = 0;
  std::vector<std::string> lines_;
  std::string front_matter_;
  std::map<int, std::string> headings_;  // above the open section, by level
};

}  // namespace

std::unique_ptr<RecordParser> StartText(const RecordSink& sink) {
  return std::make_unique<TextRecords>(sink);
}

std::unique_ptr<RecordParser> StartMarkdown(const std::string& file_name, const RecordSink& sink) {
  return std::make_unique<MarkdownRecords>(file_name, sink);
}

}  // namespace memshift
