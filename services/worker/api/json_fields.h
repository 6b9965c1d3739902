// Reads JSON that a client has written. Every error names its place, as in `messages[2].role`.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/text/chat/ordered_json.h"

namespace memshift {

// Refuses values past kMaxChatValues, and more text than this, before it builds anything. An escape
// counts as one byte.
absl::StatusOr<OrderedJson> ParseBody(std::string_view text, size_t most_text_bytes);

// The fields of one object. A null field counts as absent. The first error is kept in the status
// that all objects of a document share, and a read that fails returns nothing.
class JsonFields {
 public:
  using Reader = absl::FunctionRef<void(JsonFields&)>;

  JsonFields(const OrderedJson& object, std::string place, absl::Status& status);
  // Refuses any field that was never asked for.
  ~JsonFields();

  const OrderedJson* Any(std::string_view name);
  std::optional<std::string> Text(std::string_view name);
  std::string NeededText(std::string_view name);
  std::optional<bool> Switch(std::string_view name);
  std::optional<double> Number(std::string_view name, double least, double most);
  std::optional<int64_t> Integer(std::string_view name, int64_t least, int64_t most);
  // These two return whether the field is there.
  bool Object(std::string_view name, Reader read);
  bool Objects(std::string_view name, Reader read_each);

  // For a field of which only the value that asks for nothing can be honoured.
  void AllowOnly(std::string_view name, const OrderedJson& neutral);
  // For fields that do not bear on the answer.
  void Ignore(std::initializer_list<std::string_view> names) { known_.insert(known_.end(), names); }
  // For an object that a client sends back as some server gave it.
  void IgnoreOthers() { ignores_others_ = true; }

  void Refuse(std::string_view name, std::string_view reason);
  void Fail(const absl::Status& status) { status_.Update(status); }
  bool ok() const { return status_.ok(); }
  const OrderedJson& json() const { return object_; }
  const std::string& place() const { return place_; }
  std::string Place(std::string_view name) const;
  absl::Status& status() const { return status_; }

 private:
  const OrderedJson& object_;
  const std::string place_;
  absl::Status& status_;
  std::vector<std::string_view> known_;
  bool ignores_others_ = false;
};

// The refusal of what stands at this place.
absl::Status FieldError(const std::string& place, std::string_view reason);

}  // namespace memshift
