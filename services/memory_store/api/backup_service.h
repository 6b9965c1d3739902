#pragma once

#include "memshift/v1/backup.grpc.pb.h"
#include "services/common/grpc_call.h"
#include "services/memory_store/api/store_metrics.h"
#include "services/memory_store/files/maintenance.h"

namespace memshift {

// The gRPC edge of backups.
class BackupService final : public v1::BackupService::Service {
 public:
  BackupService(Gate& gate, Maintenance& maintenance, StoreMetrics& metrics)
      : gate_(gate), maintenance_(maintenance), metrics_(metrics) {}

  grpc::Status ReadBackup(grpc::ServerContext* context, const v1::ReadBackupRequest* /*request*/,
                          grpc::ServerWriter<v1::ReadBackupResponse>* stream) override {
    const auto read = [&] {
      return maintenance_.ReadBackup([&](const auto& piece) { return Send(*stream, piece); });
    };
    const auto counted = [&](const Caller& caller) {
      return metrics_.Run("ReadBackup", caller, read);
    };
    return ToGrpc(AdmitCall(gate_, Access::kService, *context, counted), *context);
  }

 private:
  Gate& gate_;
  Maintenance& maintenance_;
  StoreMetrics& metrics_;
};

}  // namespace memshift
