#include "services/common/logging.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/status.h"

#if __has_include(<google/protobuf/stubs/logging.h>)
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#else
#define MEMSHIFT_LIBRARIES_LOG_TO_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace memshift {
namespace {

bool logs_json = false;

// Runs on the thread that logs.
class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& out) override {
    nlohmann::ordered_json line{
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(message.time),
                                  absl::UTCTimeZone())},
        {"level", spdlog::level::to_string_view(message.level).data()},
        {"message", std::string(message.payload.begin(), message.payload.end())}};
    if (!RequestScope::id().empty()) line["request_id"] = RequestScope::id();
    out.append(line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

// Never destroyed, because gRPC's threads may log while the process exits.
const std::shared_ptr<spdlog::logger>& Logger() {
  static const auto* const logger = new std::shared_ptr(spdlog::stderr_logger_mt("memshift"));
  return *logger;
}

// What gRPC and Protobuf say may quote a request, so only what is fatal shows at the usual level.
void LogForLibrary(bool fatal, std::string_view message) {
  Logger()->log(fatal ? spdlog::level::critical : spdlog::level::debug, "rpc: {}", message);
}

#ifdef MEMSHIFT_LIBRARIES_LOG_TO_ABSEIL
void TakeLibrariesLogs() {
  struct Sink final : absl::LogSink {
    Sink() {
      absl::InitializeLog();
      absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
      absl::AddLogSink(this);
    }
    void Send(const absl::LogEntry& entry) override {
      LogForLibrary(entry.log_severity() == absl::LogSeverity::kFatal, entry.text_message());
    }
  };
  [[maybe_unused]] static const auto* const sink = new Sink;
}
#else
void TakeLibrariesLogs() {
  gpr_set_log_function([](gpr_log_func_args* log) { LogForLibrary(false, log->message); });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel severity, const char*, int, const std::string& message) {
        LogForLibrary(severity == google::protobuf::LOGLEVEL_FATAL, message);
      });
}
#endif

}  // namespace

absl::Status StartLogging(const std::string& level, const std::string& format) {
  const spdlog::level::level_enum parsed = spdlog::level::from_str(level);
  if (parsed == spdlog::level::off && level != "off") {
    return InvalidArgument("no log level '{}': use debug, info, warn, error or off", level);
  }
  Logger()->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  logs_json = format == "json";
  if (logs_json) Logger()->set_formatter(std::make_unique<JsonFormatter>());
  Logger()->set_level(parsed);
  spdlog::set_default_logger(Logger());

  TakeLibrariesLogs();
  return absl::OkStatus();
}

std::string UsableRequestId(std::string id) {
  constexpr size_t kLongest = 128;
  return id.size() <= kLongest && std::ranges::all_of(id, absl::ascii_isgraph) ? std::move(id) : "";
}

void LogRequest(std::string_view method, const absl::Status& status, absl::Duration time) {
  spdlog::log(logs_json ? spdlog::level::info : spdlog::level::debug, "{} {} in {:.1f} ms", method,
              absl::StatusCodeToString(status.code()), absl::ToDoubleMilliseconds(time));
}

}  // namespace memshift
