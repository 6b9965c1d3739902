#pragma once

#include <google/protobuf/util/json_util.h>

#include "base/status.h"
#include "cli/terminal.h"

namespace memshift {

inline absl::Status PrintJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = options.preserve_proto_field_names = true;
  std::string text;
  if (!MessageToJsonString(message, &text, options).ok()) return Internal("cannot print as JSON");
  Print(text + "\n");
  return absl::OkStatus();
}

}  // namespace memshift
