#include "base/line_reader.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/status.h"

namespace memshift {

absl::StatusOr<std::optional<LineReader::Line>> LineReader::Next() {
  ASSIGN_OR_RETURN(std::optional<Line> line, NextPiece());
  while (line) {
    line->too_long = line->too_long || line->text.size() > max_line_bytes_;
    if (line->too_long) line->text.clear();
    if (!line->goes_on) break;
    ASSIGN_OR_RETURN(const std::optional<Line> piece, NextPiece());
    line->goes_on = piece && piece->goes_on;
    if (piece) line->text += piece->text;
  }
  return line;
}

absl::StatusOr<std::optional<LineReader::Line>> LineReader::NextPiece() {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  const bool starts = !in_line_;
  Line piece{.number = starts ? ++lines_ : lines_, .goes_on = true};
  // A line's first piece is long enough to show a mark.
  while (piece.goes_on && piece.text.size() < kMark.size()) {
    if (position_ == text_.size()) RETURN_IF_ERROR(Refill());
    if (text_.empty()) {
      if (starts && piece.text.empty()) return std::nullopt;
      piece.goes_on = false;
      break;
    }
    if (std::exchange(after_return_, false) && text_[position_] == '\n') ++position_;
    const auto begin = text_.begin() + position_;
    const auto end =
        std::find_if(begin, text_.end(), [](char c) { return c == '\n' || c == '\r'; });
    piece.text.append(begin, end);
    piece.goes_on = end == text_.end();
    after_return_ = !piece.goes_on && *end == '\r';
    position_ = end - text_.begin() + (piece.goes_on ? 0 : 1);
  }
  in_line_ = piece.goes_on;
  // On any line, since files that were joined keep their marks.
  if (starts && piece.text.starts_with(kMark)) piece.text.erase(0, kMark.size());
  return piece;
}

absl::Status LineReader::Refill() {
  constexpr size_t kBlockBytes = 64 << 10;
  const size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const size_t read = std::fread(raw_.data() + kept, 1, kBlockBytes, file_);
  if (std::ferror(file_)) return InvalidArgument("{}", std::strerror(errno));
  raw_.resize(kept + read);
  if (!std::exchange(started_, true)) {
    if (encoding_.empty() && (raw_.starts_with("\xFF\xFE") || raw_.starts_with("\xFE\xFF"))) {
      encoding_ = raw_[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE";
    }
    if (!encoding_.empty()) {
      iconv_t decoder = iconv_open("UTF-8", encoding_.c_str());
      if (reinterpret_cast<intptr_t>(decoder) == -1)
        return InvalidArgument("this system has no encoding {}: `iconv -l` lists them", encoding_);
      decoder_.reset(decoder);
      unit_bytes_ = encoding_.find("16") != encoding_.npos ? 2 : 1;
    }
  }
  position_ = 0;
  if (decoder_) {
    Decode(/*at_end=*/read < kBlockBytes);
  } else {
    text_ = std::exchange(raw_, {});
  }
  return absl::OkStatus();
}

void LineReader::Decode(bool at_end) {
  text_.resize(12 * (raw_.size() + 1));  // One byte of TSCII may be four characters.
  char* in = raw_.data();
  char* out = text_.data();
  size_t in_left = raw_.size();
  size_t out_left = text_.size();
  while (in_left > 0 && iconv(decoder_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX) {
    if (errno == EINVAL && !at_end) break;  // The next block completes the character.
    const size_t unit = std::min(unit_bytes_, in_left);
    in += unit;
    in_left -= unit;
    *out++ = '\xFF';
    --out_left;
  }
  if (at_end) iconv(decoder_.get(), nullptr, nullptr, &out, &out_left);
  text_.resize(text_.size() - out_left);
  raw_.erase(0, raw_.size() - in_left);
}

}  // namespace memshift
