// The LangGraph store keeps each label of a namespace as a note, in the space "langgraph" followed
// by the labels before it. A label is often a user's name, so their erasure must reach it.
#pragma once

#include <string>
#include <vector>

#include "memshift/v1/memory.pb.h"
#include "services/memory_store/records/records.h"

namespace memshift {

// The labels on this user's namespaces under which nobody else has an item.
absl::StatusOr<std::vector<v1::Memory>> LabelsOnlyOf(const RecordReader& records,
                                                     const std::string& tenant,
                                                     const v1::Owner& owner);

}  // namespace memshift
