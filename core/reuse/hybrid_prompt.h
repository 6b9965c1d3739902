#pragma once

#include "core/reuse/prefill.h"

namespace memshift {

// AdmitPrompt for a model with recurrent layers. Such a prompt is computed exactly, and can go on
// only from a place where an earlier one saved its state. A prompt saves one at the end of its last
// message, where a chat's next turn goes on; and one where it leaves a cached prompt, since others
// will share that much too.
absl::StatusOr<std::unique_ptr<AdmittedPrompt>> AdmitHybridPrompt(Scheduler& scheduler,
                                                                  KvMemory& memory,
                                                                  const Prompt& prompt,
                                                                  const PrefillOptions& options,
                                                                  const Interrupt& interrupt);

}  // namespace memshift
