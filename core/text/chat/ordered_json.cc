#include "core/text/chat/ordered_json.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr int kDoubleDigits = 17;

bool LosesDigits(std::string_view number) {
  if (number.find_first_of(".eE") == number.npos) return true;  // an integer past 64 bits
  number = number.substr(0, number.find_first_of("eE"));
  number.remove_prefix(std::min(number.find_first_of("123456789"), number.size()));
  return std::ranges::count_if(number, absl::ascii_isdigit) > kDoubleDigits;
}

// The library's own builder compares each field's name with all before it.
class OrderedBuilder {
 public:
  bool null() { return Add(nullptr); }
  bool boolean(bool value) { return Add(value); }
  bool number_integer(int64_t value) { return Add(value); }
  bool number_unsigned(uint64_t value) { return Add(value); }
  bool number_float(double value, const std::string& text) {
    return Add(LosesDigits(text) ? Verbatim(text) : OrderedJson(value));
  }
  bool string(std::string& value) { return Add(std::move(value)); }
  static bool binary(OrderedJson::binary_t& /*value*/) { return false; }
  bool key(std::string& name) {
    open_.back().names.push_back(std::move(name));
    return true;
  }
  bool start_array(size_t /*size*/) { return Open(); }
  bool start_object(size_t /*size*/) { return Open(); }
  bool end_array() { return Add(Close().values); }

  bool end_object() {
    Level level = Close();
    OrderedJson::object_t fields;
    fields.reserve(level.names.size());
    absl::flat_hash_map<std::string_view, OrderedJson*> by_name;
    for (size_t i = 0; i < level.names.size(); ++i) {
      OrderedJson*& field = by_name[level.names[i]];
      if (field == nullptr) field = &fields.emplace_back(level.names[i], nullptr).second;
      *field = std::move(level.values[i]);
    }
    return Add(std::move(fields));
  }

  // The parser's own message quotes the input, which may be a note.
  bool parse_error(size_t byte, const std::string& /*token*/, const OrderedJson::exception& error) {
    const std::string_view what = error.what();
    const size_t start = what.find(" - ");
    const std::string_view cause =
        start == what.npos ? "a number is too large" : what.substr(start + 3);
    status_ = InvalidArgument("not valid JSON at byte {}: {}", byte,
                              cause.substr(0, cause.find("; last read")));
    return false;
  }

  absl::StatusOr<OrderedJson> Result() {
    RETURN_IF_ERROR(status_);
    return absl::StatusOr<OrderedJson>(absl::in_place, std::move(open_[0].values[0]));
  }

 private:
  struct Level {
    std::vector<std::string> names;
    OrderedJson::array_t values;
  };

  bool Add(OrderedJson value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  bool Open() {
    if (open_.size() > kMostJsonDepth) {
      status_ = InvalidArgument("nested more than {} deep", kMostJsonDepth);
    }
    open_.emplace_back();
    return status_.ok();
  }
  Level Close() {
    Level level = std::move(open_.back());
    open_.pop_back();
    return level;
  }

  std::vector<Level> open_{1};
  absl::Status status_;
};

void AppendJson(const OrderedJson& value, std::string& text) {
  if (value.is_binary()) {
    text.append(value.get_binary().begin(), value.get_binary().end());
  } else if (!value.is_structured()) {
    text += value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
  } else {
    text += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) text += ',';
      if (value.is_object()) text += DumpInOrder(item.key()) + ':';
      AppendJson(*item, text);
    }
    text += value.is_object() ? '}' : ']';
  }
}

}  // namespace

absl::StatusOr<OrderedJson> ParseInOrder(std::string_view text) {
  OrderedBuilder builder;
  OrderedJson::sax_parse(text, &builder);
  return builder.Result();
}

std::string DumpInOrder(const OrderedJson& value) {
  std::string text;
  AppendJson(value, text);
  return text;
}

const OrderedJson& FieldOf(const OrderedJson& object, std::string_view name) {
  static const OrderedJson kNone;
  const auto found = object.find(name);
  return found == object.end() ? kNone : *found;
}

}  // namespace memshift
