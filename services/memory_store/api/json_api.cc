#include "services/memory_store/api/json_api.h"

#include <google/protobuf/util/json_util.h>

#include "proto/json_print.h"
#include "services/common/store_services.h"
#include "services/memory_store/api/openapi.h"

namespace memshift {
namespace {

namespace protobuf = google::protobuf;

std::unique_ptr<protobuf::Message> NewMessage(const protobuf::Descriptor* type) {
  return std::unique_ptr<protobuf::Message>(
      protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

absl::StatusOr<std::string> CallInJson(StoreApi& store, const protobuf::MethodDescriptor& method,
                                       const Caller& caller, const std::string& body) {
  const auto request = NewMessage(method.input_type());
  if (const auto read = protobuf::util::JsonStringToMessage(body, request.get()); !read.ok()) {
    // The library goes on to quote the input.
    const std::string cause(read.message());
    return InvalidArgument("the body is not a {}: {:.200}", method.input_type()->name(),
                           cause.substr(0, cause.find('\n')));
  }
  const auto response = NewMessage(method.output_type());
  RETURN_IF_ERROR(store.Call(caller, *request, *response));
  std::string text;
  if (!MessageToJsonString(*response, &text, PlainJsonOptions()).ok())
    return Internal("cannot write the reply");
  return text;
}

}  // namespace

void AddMemoryRoutes(HttpHost& host, Gate& gate, StoreApi& store) {
  const protobuf::ServiceDescriptor& service = *v1::Memory::descriptor()->file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const protobuf::MethodDescriptor& method = *service.method(i);
    host.Route("POST", RouteOf(method), [&store, &method, &gate](HttpExchange& http) {
      ASSIGN_OR_RETURN(const Caller caller,
                       gate.Admit({http.Header("Authorization")}, AccessOf(method)));
      if (!http.Header("Content-Type").starts_with(kJsonType)) {
        return InvalidArgument("the Content-Type must be application/json");
      }
      ASSIGN_OR_RETURN(const std::string body, http.ReadBody());
      ASSIGN_OR_RETURN(const std::string text, CallInJson(store, method, caller, body));
      http.Reply(200, kJsonType, text);
      return absl::OkStatus();
    });
  }
  host.Route("GET", "/v1/openapi.json", [text = DescribeAsOpenApi(service)](HttpExchange& http) {
    http.Reply(200, kJsonType, text);
    return absl::OkStatus();
  });
}

}  // namespace memshift
