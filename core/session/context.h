#pragma once

#include <functional>
#include <string_view>

#include "core/model/batcher.h"
#include "core/reuse/kv_memory.h"
#include "core/session/head.h"
#include "core/session/pages.h"

namespace memshift {

using Spelling = std::function<std::string_view(TokenId)>;  // as Tokenizer::TokenBytes

// What the turns of all sessions work with.
struct SessionContext {
  const Model& model() const { return batcher.model(); }
  // Runs work of core/model/pool_rows.h.
  absl::Status OnDevice(std::function<absl::Status()> task) const {
    return batcher.Run({.task = std::move(task)}).status();
  }

  Batcher& batcher;
  KvMemory& memory;
  PageShelf& pages;
  Spelling spell;
  const RetentionHead* head = nullptr;
};

}  // namespace memshift
