#pragma once

#include <google/protobuf/stubs/common.h>
#include <google/protobuf/util/json_util.h>

namespace memshift {

// Fields keep the names that they have in the .proto files, and a zero is printed too.
inline google::protobuf::util::JsonPrintOptions PlainJsonOptions() {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  return options;
}

}  // namespace memshift
