// A note is encoded behind an invented context. Encoded alone, its first tokens would become an
// attention sink, and those outliers would spoil any estimate of its drift.
#pragma once

#include <string>
#include <vector>

#include "core/schedule/runtime.h"

namespace memshift {

// The start of a chat: a system prompt, and a user's message up to the end of some invented notes.
// These must never be anyone's real notes, or erasing one note would not erase it.
// `source` is "default" for the built-in ones, a file of them, or "none" for no context at all.
// The built-in context is cut to leave a note half of the model's context and of `pool_rows`.
absl::StatusOr<std::vector<TokenId>> LoadEncodingContext(const Runtime& runtime,
                                                         const std::string& source, int pool_rows);

// The same of these notes, uncut.
absl::StatusOr<std::vector<TokenId>> RenderEncodingContext(const Runtime& runtime,
                                                           std::string_view invented_notes);

}  // namespace memshift
