#pragma once

#include <iconv.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "absl/status/statusor.h"

namespace memshift {

// Streams a text file's lines as UTF-8. The file is UTF-8, unless it has UTF-16's byte order mark
// or an encoding is named. A line ends at LF, CRLF or CR. Bytes that are not text come out as
// invalid UTF-8.
class LineReader {
 public:
  struct Line {
    int64_t number = 0;  // From 1.
    std::string text;    // Empty if the line is too long.
    bool too_long = false;
    bool goes_on = false;  // Only of a piece.
  };

  // `file` must outlive the reader. `encoding` is one of iconv's, or empty.
  LineReader(std::FILE* file, size_t max_line_bytes, std::string encoding = "")
      : file_(file), max_line_bytes_(max_line_bytes), encoding_(std::move(encoding)) {}

  // Nothing at the end of the file.
  absl::StatusOr<std::optional<Line>> Next();
  // The same, but a line may come in several pieces, so that none is too long.
  absl::StatusOr<std::optional<Line>> NextPiece();

 private:
  absl::Status Refill();
  void Decode(bool at_end);

  std::FILE* file_;
  size_t max_line_bytes_;
  std::string encoding_;
  size_t unit_bytes_ = 1;  // What is skipped where the bytes are no character.
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> decoder_{nullptr, iconv_close};
  bool started_ = false;
  std::string raw_;   // Read but not decoded.
  std::string text_;  // Decoded, and unused from `position_` on.
  size_t position_ = 0;
  bool after_return_ = false;
  bool in_line_ = false;
  int64_t lines_ = 0;
};

}  // namespace memshift
