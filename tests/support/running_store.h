#pragma once

#include <prometheus/registry.h>

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/secret.h"
#include "client/cpp/memory_client.h"
#include "services/common/gate.h"
#include "services/common/grpc_host.h"
#include "services/memory_store/records/postgres/pool.h"
#include "services/memory_store/store_server.h"
#include "tests/support/status.h"
#include "tests/support/test_folder.h"

namespace memshift {

inline v1::Memory MakeNote(const std::string& user, const std::string& id,
                           const std::string& text) {
  v1::Memory note;
  note.mutable_owner()->set_user(user);
  note.set_id(id);
  note.set_text(text);
  return note;
}

// Whether `condition` comes true. The bound only keeps a failing test from hanging.
template <typename Condition>
bool Eventually(Condition condition) {
  for (int i = 0; i < 6000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

// A store on a free loopback port, with a data folder of its own.
class RunningStore {
 public:
  explicit RunningStore(StoreOptions initial = {}) : options(std::move(initial)) {
    options.data = folder_.path();
    // With a server named, each store keeps its records in a schema of its own there.
    if (const char* const url = std::getenv("MEMSHIFT_TEST_POSTGRES")) {
      const std::string schema = "s" + NewSecret();
      Must(postgres::Pool(url, 1).Query("CREATE SCHEMA " + schema));
      options.records = url + ("?options=-csearch_path%3D" + schema);
    }
    Restart();
  }
  ~RunningStore() { Stop(); }

  // Keeps the data. The port changes.
  void Restart() {
    Stop();
    metrics_ = std::make_unique<prometheus::Registry>();
    server_ = Must(StoreServer::Open(options, gate_, *metrics_));
    host_ = Must(GrpcHost::Start({.address = "127.0.0.1:0", .stop_grace = absl::Milliseconds(100)},
                                 server_->services()));
    client_.emplace(host_->address());
  }

  void Stop() {
    client_.reset();
    if (server_) server_->EndWatches();
    host_.reset();
    server_.reset();
  }

  const std::string& address() const { return host_->address(); }
  const MemoryClient& client() const { return *client_; }
  StoreServer& server() { return *server_; }

  // A gauge or a counter with no labels.
  double Metric(const std::string& name) const {
    server_->RefreshMetrics();
    for (const auto& family : metrics_->Collect()) {
      if (family.name != "memshift_store_" + name) continue;
      return family.metric[0].gauge.value + family.metric[0].counter.value;
    }
    throw std::runtime_error("no metric " + name);
  }

  StoreOptions options;

 private:
  TestFolder folder_;
  Gate gate_;
  std::unique_ptr<prometheus::Registry> metrics_;
  std::unique_ptr<StoreServer> server_;
  std::unique_ptr<GrpcHost> host_;
  std::optional<MemoryClient> client_;
};

}  // namespace memshift
