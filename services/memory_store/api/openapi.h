#pragma once

#include <google/protobuf/descriptor.h>

#include <string>

namespace memshift {

inline std::string RouteOf(const google::protobuf::MethodDescriptor& method) {
  return "/v1/memory/" + std::string(method.name());
}

// OpenAPI 3.1 for a service of unary calls at those routes.
std::string DescribeAsOpenApi(const google::protobuf::ServiceDescriptor& service);

}  // namespace memshift
