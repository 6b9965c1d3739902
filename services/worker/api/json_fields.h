// Reads JSON that a client has written. Every error names its place, as in `messages[2].role`.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/limits.h"

namespace memshift {

// Refuses nesting past kMaxJsonDepth, values past kMaxChatValues and more text than this before it
// builds anything. An escape counts as one byte.
absl::StatusOr<nlohmann::json> ParseJson(std::string_view text, size_t most_text_bytes);

// The fields of one object. A null field counts as absent. The first error is kept in the status
// that all objects of a document share, and a read that fails returns nothing.
class JsonFields {
 public:
  JsonFields(const nlohmann::json& object, std::string place, absl::Status& status);
  // Refuses any field that was never asked for.
  ~JsonFields();

  const nlohmann::json* Any(std::string_view name);
  std::optional<std::string> Text(std::string_view name);
  std::optional<bool> Switch(std::string_view name);
  std::optional<double> Number(std::string_view name, double least, double most);
  std::optional<int64_t> Integer(std::string_view name, int64_t least, int64_t most);
  // For a field of which only the value that asks for nothing can be honoured.
  void AllowOnly(std::string_view name, const nlohmann::json& neutral);

  std::string Place(std::string_view name) const;
  void Refuse(std::string_view name, std::string_view reason);

 private:
  const nlohmann::json& object_;
  const std::string place_;
  absl::Status& status_;
  std::vector<std::string_view> known_;
};

}  // namespace memshift
