#include "services/memory_store/json_api.h"

#include <google/protobuf/util/json_util.h>
#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <future>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/request_scope.h"
#include "base/status.h"
#include "client/cpp/channel.h"
#include "memshift/v1/memory.pb.h"
#include "services/common/grpc_status.h"
#include "services/memory_store/openapi.h"

namespace memshift {
namespace {

namespace protobuf = google::protobuf;
using AnyStub = grpc::TemplatedGenericStub<protobuf::Message, protobuf::Message>;

constexpr absl::Duration kHttpCallTimeout = absl::Minutes(10);

std::unique_ptr<protobuf::Message> NewMessage(const protobuf::Descriptor* type) {
  return std::unique_ptr<protobuf::Message>(
      protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

Access AccessOf(const protobuf::MethodDescriptor& method) {
  for (const char* verb : {"Get", "BatchGet", "List", "Search"}) {
    if (method.name().starts_with(verb)) return Access::kRead;
  }
  return Access::kWrite;
}

absl::StatusOr<std::string> PassOn(AnyStub& stub, const protobuf::MethodDescriptor& method,
                                   const HttpExchange& http, const std::string& body) {
  const auto request = NewMessage(method.input_type());
  if (const auto read = protobuf::util::JsonStringToMessage(body, request.get()); !read.ok()) {
    // The library goes on to quote the input.
    const std::string cause(read.message());
    return InvalidArgument("the body is not a {}: {:.200}", method.input_type()->name(),
                           cause.substr(0, cause.find('\n')));
  }
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kHttpCallTimeout));
  context.AddMetadata(kRequestIdHeader, RequestScope::id());
  const std::string key = http.Header("Authorization");
  if (std::ranges::all_of(key, absl::ascii_isprint)) context.AddMetadata("authorization", key);
  const auto response = NewMessage(method.output_type());
  const auto ended = std::make_shared<std::promise<grpc::Status>>();
  std::future<grpc::Status> result = ended->get_future();
  stub.UnaryCall(&context, fmt::format("/{}/{}", method.service()->full_name(), method.name()), {},
                 request.get(), response.get(),
                 [ended](const grpc::Status& status) { ended->set_value(status); });
  absl::Status status = FromGrpc(result.get());
  if (const auto hint = context.GetServerTrailingMetadata().find(kRetryAfter);
      hint != context.GetServerTrailingMetadata().end()) {
    status.SetPayload(kRetryAfter,
                      absl::Cord(std::string(hint->second.begin(), hint->second.end())));
  }
  RETURN_IF_ERROR(status);
  protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = options.preserve_proto_field_names = true;
  std::string text;
  if (!MessageToJsonString(*response, &text, options).ok())
    return Internal("cannot write the reply");
  return text;
}

}  // namespace

void AddMemoryRoutes(HttpHost& host, Gate& gate, const Endpoint& store) {
  const protobuf::ServiceDescriptor& service = *v1::Memory::descriptor()->file()->service(0);
  const auto stub = std::make_shared<AnyStub>(MakeChannel(store));
  for (int i = 0; i < service.method_count(); ++i) {
    const protobuf::MethodDescriptor& method = *service.method(i);
    host.Route("POST", RouteOf(method), [stub, &method, &gate](HttpExchange& http) {
      RETURN_IF_ERROR(gate.Check({http.Header("Authorization")}, AccessOf(method)));
      if (!http.Header("Content-Type").starts_with(kJsonType)) {
        return InvalidArgument("the Content-Type must be application/json");
      }
      ASSIGN_OR_RETURN(const std::string body, http.ReadBody());
      ASSIGN_OR_RETURN(const std::string text, PassOn(*stub, method, http, body));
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
