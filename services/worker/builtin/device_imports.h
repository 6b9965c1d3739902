#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "kernels/device.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

// The corrector's GPU memory that this worker has open. Opening takes milliseconds, so it is kept
// from stream to stream. Threads may share one.
class DeviceImports {
 public:
  explicit DeviceImports(Device& device) : device_(device) {}

  absl::StatusOr<std::shared_ptr<const std::byte>> Open(const v1::DeviceMemory& memory);

 private:
  Device& device_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<const std::byte>> by_nonce_ GUARDED_BY(mutex_);
};

}  // namespace memshift
