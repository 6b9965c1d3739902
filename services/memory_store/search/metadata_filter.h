#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

// Conditions on a note's metadata, with the operators of mem0 and LangGraph. docs/connect/notes.md
// lists them. For one thread.
class MetadataFilter {
 public:
  MetadataFilter() = default;
  MetadataFilter(MetadataFilter&&) = default;

  // An empty text lets every note pass.
  static absl::StatusOr<MetadataFilter> Parse(const std::string& text);

  bool Passes(const std::string& metadata);

  // An object with no known operator is a value to equal. If it has only met plain values, it was
  // meant as an operator, and this names it.
  absl::Status CheckOperators() const;

 private:
  // Of a field's value, which is null if the field is missing.
  using Test = std::function<bool(const nlohmann::json*)>;
  struct Doubt {
    bool met_object = false;
    bool met_plain = false;
  };

  absl::StatusOr<Test> ReadFields(const nlohmann::json& fields);
  absl::StatusOr<Test> ReadLogic(const std::string& name, const nlohmann::json& filters);
  absl::StatusOr<Test> ReadCondition(const nlohmann::json& condition);

  Test test_;
  std::map<std::string, Doubt> doubts_;  // by the object's first name; the tests point into it
};

}  // namespace memshift
