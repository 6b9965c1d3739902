#pragma once

#include "memshift/v1/backup.grpc.pb.h"
#include "services/memory_store/store_metrics.h"
#include "services/memory_store/upkeep.h"

namespace memshift {

// The gRPC edge of backups.
class BackupService final : public v1::BackupService::Service {
 public:
  BackupService(Upkeep& upkeep, StoreMetrics& metrics) : upkeep_(upkeep), metrics_(metrics) {}

  grpc::Status ReadBackup(grpc::ServerContext* context, const v1::ReadBackupRequest* /*request*/,
                          grpc::ServerWriter<v1::ReadBackupResponse>* stream) override {
    return metrics_.Run(
        "ReadBackup", Access::kService, *context, [&](const Pass&, const Interrupt&) {
          return upkeep_.ReadBackup([&](const v1::ReadBackupResponse& piece) {
            return stream->Write(piece) ? absl::OkStatus() : Cancelled("the stream was closed");
          });
        });
  }

 private:
  Upkeep& upkeep_;
  StoreMetrics& metrics_;
};

}  // namespace memshift
