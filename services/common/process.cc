#include "services/common/process.h"

#include <semaphore.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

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
