#include "services/common/process.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <semaphore.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>
#include <mutex>

#include "base/status.h"

namespace memshift {
namespace {

sem_t stop_requested;  // Posting one is among the few things a signal handler may do.

void OnStopSignal(int /*signal*/) {
  std::signal(SIGTERM, SIG_DFL);
  std::signal(SIGINT, SIG_DFL);
  sem_post(&stop_requested);
}

void CatchStopSignals() {
  static std::once_flag once;
  std::call_once(once, [] {
    sem_init(&stop_requested, 0, 0);
    std::signal(SIGTERM, OnStopSignal);
    std::signal(SIGINT, OnStopSignal);
  });
}

}  // namespace

absl::Status StartLogging(const std::string& level) {
  const spdlog::level::level_enum parsed = spdlog::level::from_str(level);
  if (parsed == spdlog::level::off && level != "off") {
    return InvalidArgument("no log level '{}': use debug, info, warn, error or off", level);
  }
  // Never destroyed, because gRPC's threads may log while the process exits.
  static const auto* const logger =
      new std::shared_ptr<spdlog::logger>(spdlog::stderr_logger_mt("memshift"));
  (*logger)->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  (*logger)->set_level(parsed);
  spdlog::set_default_logger(*logger);

  gpr_set_log_function([](gpr_log_func_args* log) { (*logger)->debug("grpc: {}", log->message); });
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel severity, const char*, int,
                                     const std::string& message) {
    const bool fatal = severity == google::protobuf::LOGLEVEL_FATAL;
    (*logger)->log(fatal ? spdlog::level::critical : spdlog::level::debug, "protobuf: {}", message);
  });
  return absl::OkStatus();
}

void AnnounceReady(const std::string& grpc_address, const std::string& http_address) {
  CatchStopSignals();
  std::string line = "memshift ready";
  if (!grpc_address.empty()) line += " grpc=" + grpc_address;
  if (!http_address.empty()) line += " http=" + http_address;
  std::puts(line.c_str());
  std::fflush(stdout);
}

absl::Status CheckStopSignal() {
  CatchStopSignals();
  int signals = 0;
  sem_getvalue(&stop_requested, &signals);
  return signals > 0 ? Cancelled("stopped by a signal") : absl::OkStatus();
}

void WaitForStopSignal() {
  CatchStopSignals();
  while (sem_wait(&stop_requested) != 0) {
  }
  spdlog::info("stopping");
}

}  // namespace memshift
