#include "eval/speed/load.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/status.h"
#include "memshift/v1/memory.pb.h"

namespace memshift {
namespace {

constexpr int kMostLoadCalls = 1'000'000;
constexpr int kMostConcurrency = 1000;

absl::Status FillRequests(const nlohmann::json& config, const std::string& call, LoadPlan& plan) {
  namespace protobuf = google::protobuf;
  const auto* const method = protobuf::DescriptorPool::generated_pool()->FindMethodByName(call);
  if (method == nullptr || method->client_streaming())
    return InvalidArgument("cannot call {}", call);
  plan.streams = method->server_streaming();
  const std::unique_ptr<protobuf::Message> request(
      protobuf::MessageFactory::generated_factory()->GetPrototype(method->input_type())->New());
  nlohmann::json data = config.value("data", nlohmann::json::object());
  if (!data.is_array() || data.empty()) data = nlohmann::json::array({data});
  for (size_t i = 0; i < plan.requests.size(); ++i) {
    const std::string text = absl::StrReplaceAll(data[i % data.size()].dump(),
                                                 {{"{{.RequestNumber}}", std::to_string(i)}});
    if (text.find("{{") != text.npos)
      return InvalidArgument("of ghz's templates, only {{{{.RequestNumber}}}} is followed");
    if (const auto read = protobuf::util::JsonStringToMessage(text, request.get()); !read.ok()) {
      return InvalidArgument("data: {}", std::string(read.message()));
    }
    plan.requests[i] = request->SerializeAsString();
  }
  return absl::OkStatus();
}

// The defaults are ghz's.
absl::StatusOr<LoadPlan> ParseLoadPlan(const nlohmann::json& config) {
  const std::set<std::string> followed{"name",        "call",        "host",    "insecure", "total",
                                       "concurrency", "connections", "timeout", "data"};
  const std::string call = absl::StrReplaceAll(config.at("call").get<std::string>(), {{"/", "."}});
  for (const auto& [key, value] : config.items()) {
    if (!followed.contains(key)) return InvalidArgument("only ghz itself follows '{}'", key);
  }
  LoadPlan plan{.name = config.value("name", call),
                .host = config.value("host", ""),
                .method = "/" + call,
                .insecure = config.value("insecure", false),
                .concurrency = config.value("concurrency", 50),
                .connections = config.value("connections", 1)};
  if (const size_t dot = plan.method.rfind('.'); dot != std::string::npos) plan.method[dot] = '/';
  if (!absl::ParseDuration(config.value("timeout", "20s"), &plan.timeout))
    return InvalidArgument("the timeout is not such as 20s");
  const int64_t total = config.value("total", int64_t{200});
  if (plan.connections < 1 || plan.connections > plan.concurrency ||
      plan.concurrency > kMostConcurrency || total < 1 || total > kMostLoadCalls) {
    return InvalidArgument("it needs 1 <= connections <= concurrency <= {}, and a total of 1 to {}",
                           kMostConcurrency, kMostLoadCalls);
  }
  plan.requests.resize(total);
  RETURN_IF_ERROR(FillRequests(config, call, plan));
  return plan;
}

}  // namespace

absl::StatusOr<LoadPlan> LoadPlan::Read(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  try {
    auto plan = ParseLoadPlan(nlohmann::json::parse(text));
    RETURN_IF_ERROR(Annotate(plan.status(), path));
    return plan;
  } catch (const nlohmann::json::exception& error) {
    return InvalidArgument("{}: {}", path, error.what());
  }
}

}  // namespace memshift
