#pragma once

#include <functional>
#include <string>

#include "core/reuse/kv_memory.h"
#include "core/schedule/scheduler.h"
#include "core/session/head.h"
#include "core/session/pages.h"

namespace memshift {

// What the turns of all sessions work with.
struct SessionContext {
  const Model& model() const { return scheduler.model(); }
  // Runs work of core/model/pool_rows.h.
  absl::Status OnDevice(const std::string& tenant, std::function<absl::Status()> task) const {
    return scheduler.Run({.tenant = tenant, .task = std::move(task)}).status();
  }

  Scheduler& scheduler;
  KvMemory& memory;
  PageCache& pages;
  const RetentionHead* head = nullptr;
};

}  // namespace memshift
