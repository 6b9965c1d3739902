// Between CorrectorService's messages and the core's types.
#pragma once

#include "core/reuse/prefill.h"
#include "core/schedule/runtime.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

absl::StatusOr<PrefillOptions> ParseReuseOptions(const v1::ReuseOptions& reuse);
absl::StatusOr<HeadRange> ParseSplit(const v1::HeadSplit& split, const KvShape& shape);

v1::PlanResponse DescribePlan(const Runtime& runtime, const Prompt& prompt);

// Reports why stored KV went unused. Any other fault outranks a chunk that is merely missing.
void SetFallback(const absl::Status& fault, v1::PrefillReport& report);

void DescribeChoice(const Choice& choice, v1::GuardReport& report);

void DescribeResult(const PrefillResult& result, v1::PrefillReport& report);

v1::PrefillTrailer MakeTrailer(const PrefillResult& result, const v1::PrefillReport& report);

}  // namespace memshift
