#pragma once

#include "memshift/v1/corrector.pb.h"
#include "services/worker/api/json_fields.h"

namespace memshift {

// Reads the `messages` of a chat request. `status` is that of `fields`.
void ReadMessageFields(JsonFields& fields, absl::Status& status, v1::Chat& chat);

}  // namespace memshift
