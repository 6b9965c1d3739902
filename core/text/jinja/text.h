#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace memshift::jinja {

// Who wrote some bytes. Values from 0 up are the indices of memories.
using Origin = int;
inline constexpr Origin kClient = -1;
inline constexpr Origin kTemplate = -2;
// Values from here down are the client's text in message 0, 1, and so on.
inline constexpr Origin kFirstMessage = -3;

// Python's str.isspace.
bool IsSpace(char32_t code);

// Valid UTF-8 that remembers the origin of each byte. A run with a memory's origin is always that
// whole memory: a cut through one leaves client text.
class Text {
 public:
  struct Run {
    size_t end;  // It begins where the run before it ends.
    Origin origin;
  };

  Text() = default;
  Text(std::string_view bytes, Origin origin) { Append(bytes, origin); }

  const std::string& bytes() const { return bytes_; }
  const std::vector<Run>& runs() const { return runs_; }
  size_t size() const { return bytes_.size(); }

  void Append(std::string_view bytes, Origin origin);
  void Append(const Text& other) { AppendRange(other, 0, other.size()); }
  void AppendRange(const Text& other, size_t begin, size_t end);

  Text Range(size_t begin, size_t end) const;
  Origin OriginAt(size_t offset) const { return RunAt(offset)->origin; }

  // The offset of each character, and then the size.
  std::vector<size_t> CharacterOffsets() const;

  // Drops `characters`, or whitespace if that is null, from either end. Stops at a memory.
  Text Strip(bool left, bool right, const std::string* characters) const;

 private:
  std::vector<Run>::const_iterator RunAt(size_t offset) const;

  std::string bytes_;
  std::vector<Run> runs_;
};

}  // namespace memshift::jinja
