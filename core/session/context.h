#pragma once

#include <functional>
#include <string_view>

#include "core/reuse/kv_memory.h"
#include "core/schedule/scheduler.h"
#include "core/session/head.h"
#include "core/session/pages.h"

namespace memshift {

using Spelling = std::function<std::string_view(TokenId)>;  // as Tokenizer::TokenBytes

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
  Spelling spell;
  const RetentionHead* head = nullptr;
};

}  // namespace memshift
