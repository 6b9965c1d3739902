#include "services/worker/dashboard/dashboard.h"

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace memshift {
namespace {

struct PageFile {
  std::string_view path;
  std::string_view type;
  std::string_view bytes;
};

constexpr PageFile kPageFiles[] = {
    {
        "",
        "text/html; charset=utf-8",
#include "page.html.inc"
    },
    {
        "/page.css",
        "text/css; charset=utf-8",
#include "page.css.inc"
    },
    {
        "/page.js",
        "text/javascript; charset=utf-8",
#include "page.js.inc"
    },
};

constexpr std::string_view kPrompts = "/prompts/";

}  // namespace

absl::Status Dashboard::Serve(HttpExchange& http) const {
  http.SetHeader("Cache-Control", "no-store");
  http.SetHeader("X-Content-Type-Options", "nosniff");
  http.SetHeader("Content-Security-Policy",
                 "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                 "base-uri 'none'; form-action 'none'; frame-ancestors 'none'");
  const std::string path = http.path().substr(kDashboardPath.size());
  if (path == "/") {
    http.SetHeader("Location", ".." + std::string(kDashboardPath));
    http.Reply(308, "text/plain", "");
    return absl::OkStatus();
  }
  if (const auto* file = std::ranges::find(kPageFiles, path, &PageFile::path);
      file != std::end(kPageFiles)) {
    http.Reply(200, file->type, file->bytes);
    return absl::OkStatus();
  }
  if (path != "/activity" && !path.starts_with(kPrompts))
    return NotFound("the dashboard has no {:.128}", path);
  ASSIGN_OR_RETURN(const Caller caller, gate_.Admit({http.Header("Authorization")}, Access::kRead));
  if (path == "/activity") {
    http.Reply(200, kJsonType, DumpInOrder(Summary(caller)));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const OrderedJson prompt, Prompt(caller, path.substr(kPrompts.size())));
  http.Reply(200, kJsonType, DumpInOrder(prompt));
  return absl::OkStatus();
}

OrderedJson Dashboard::Summary(const Caller& caller) const {
  std::map<std::string, int64_t> audits{{"same", 0}, {"reworded", 0}, {"changed", 0}};
  for (const v1::GetActivityResponse& response : ask_(caller, {})) {
    for (const auto& [result, count] : response.audits()) audits[result] += count;
  }
  OrderedJson summary = activity_.Of(caller.tenant);
  summary["audits"] = audits;
  return summary;
}

absl::StatusOr<OrderedJson> Dashboard::Prompt(const Caller& caller, const std::string& id) const {
  v1::GetActivityRequest request;
  if (std::ranges::all_of(id, absl::ascii_isxdigit)) request.set_prompt_id(id);
  for (const v1::GetActivityResponse& response : ask_(caller, request)) {
    if (!response.has_prompt()) continue;
    OrderedJson prompt;
    for (const v1::PromptSpan& span : response.prompt().spans()) {
      prompt["spans"].push_back({{"text", span.text()},
                                 {"tokens", span.tokens()},
                                 {"source", span.source()},
                                 {"reason", span.reason()}});
    }
    return absl::StatusOr<OrderedJson>(absl::in_place, std::move(prompt));
  }
  return NotFound("this prompt is no longer kept");
}

}  // namespace memshift
