// repair_probe MODEL < {"context", "prompt", "notes": [[first, tokens]], "ratio"}
//                    > {METHOD: {"probes", "samples": [note][side], "logits", "cost"}}
#include <iostream>
#include <nlohmann/json.hpp>

#include "core/reuse/encoder.h"
#include "core/reuse/prefill.h"
#include "kernels/backends.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

const Method* watched = nullptr;
std::vector<int32_t> probes;
nlohmann::json samples;

absl::Status Watch(Repair& repair) {
  RETURN_IF_ERROR(watched->plan(repair));
  probes = repair.probes;
  samples = nlohmann::json::array();
  for (const ReusedChunk& reuse : repair.chunks) samples.push_back(reuse.samples);
  return absl::OkStatus();
}

nlohmann::json Run(const char* folder, const nlohmann::json& request) {
  const auto backend = Must(OpenBackend({}));
  const auto model = Must(
      Model::Load(*backend, Must(ReadModelConfig(folder)), *Must(OpenSafetensors(folder)), ""));
  Scheduler scheduler(*model);
  const auto memory = Must(KvMemory::Create(*model, {.pool_rows = 4096}));
  Prompt prompt{request["prompt"]};
  std::vector<std::span<const TokenId>> notes;
  for (const auto& note : request["notes"]) {
    prompt.memories.push_back({note[0], note[1]});
    notes.push_back(std::span(prompt.tokens).subspan(note[0], note[1]));
  }
  const auto chunks =
      Must(ChunkEncoder(scheduler, *memory, request["context"]).Encode(notes, Uninterrupted));
  nlohmann::json results;
  for (const Method& method : Methods()) {
    watched = &method;
    const Method watcher{method.name, Watch};
    const PrefillResult result = Must(Prefill(
        scheduler, *memory, prompt, {.method = &watcher, .ratio = request["ratio"].get<double>()},
        {.fetch = [&](const std::vector<int>&) { return std::vector(chunks); }}));
    results[std::string(method.name)] = {{"probes", probes},
                                         {"samples", samples},
                                         {"logits", result.logits},
                                         {"cost", result.report.cost}};
  }
  return results;
}

}  // namespace
}  // namespace memshift

int main(int /*argc*/, char** argv) try {
  std::cout << memshift::Run(argv[1], nlohmann::json::parse(std::cin));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
