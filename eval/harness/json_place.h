#pragma once

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace memshift {

// A value in someone's JSON document, which knows where it stands. A read of the wrong kind throws
// a Fault that names the place, as in "[2].qa[7].question must be a string".
class JsonPlace {
 public:
  using Json = nlohmann::ordered_json;

  struct Fault : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  // `value` must outlive this and all that is read from it.
  explicit JsonPlace(const Json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  // Throws a Fault with the line and column of a syntax error.
  static Json Parse(std::string_view text);

  const Json& value() const { return *value_; }
  // False for a null field too.
  bool Has(const std::string& name) const;
  JsonPlace operator[](const std::string& name) const;
  std::vector<JsonPlace> Items() const;
  std::vector<std::string> Names() const;
  const std::string& Text() const;

  [[noreturn]] void Refuse(const std::string& reason) const;

 private:
  const Json* value_;
  std::string path_;
};

}  // namespace memshift
