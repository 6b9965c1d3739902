#include "eval/training/examples.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/reuse/need.h"
#include "eval/harness/case.h"

namespace memshift {
namespace {

void WriteRow(std::ostream& file, const NeedCues& cues, std::initializer_list<float> labels) {
  std::vector<float> row(cues.begin(), cues.end());
  row.insert(row.end(), labels);
  file.write(reinterpret_cast<const char*>(row.data()), row.size() * sizeof(float));
}

}  // namespace

absl::Status WriteNeedExamples(const RuntimeOptions& model, const LocomoSample& sample,
                               const std::string& path) {
  ASSIGN_OR_RETURN(const auto questions, LoadLocomoCases(sample));
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(model));
  ASSIGN_OR_RETURN(const auto memory,
                   KvMemory::Create(*runtime->model,
                                    {.pool_rows = runtime->PoolRows(0), .chunk_bytes = 1 << 30}));
  ChunkLibrary library(*runtime, *memory);
  // A method is a plain function, and so hands its results over here.
  static thread_local std::vector<std::pair<NeedCues, float>> measured;
  const Method measure{"measure", [](Repair& repair) {
                         RETURN_IF_ERROR(repair.attend());
                         const std::vector<NeedCues> cues = FindNeedCues(repair);
                         for (const ReusedChunk& reuse : repair.chunks) {
                           for (const float paid : reuse.attention)
                             measured.emplace_back(cues[measured.size()], paid);
                         }
                         return absl::OkStatus();
                       }};
  std::ofstream file(path, std::ios::binary);
  file << nlohmann::json(kNeedWeights) << '\n';
  for (size_t number = 0; number < questions.size(); ++number) {
    ASSIGN_OR_RETURN(const Case asked, Case::Ask(*runtime, questions[number].memories,
                                                 questions[number].question.text));
    ASSIGN_OR_RETURN(const Chunks chunks,
                     library.Get(asked.prompt, "default", kDefaultCodec, Uninterrupted));
    measured.clear();
    RETURN_IF_ERROR(Prefill(*runtime->scheduler, *memory, asked.prompt, {.method = &measure},
                            {.fetch = FetchFrom(chunks)})
                        .status());
    for (const auto& [cues, paid] : measured)
      WriteRow(file, cues, {static_cast<float>(number), paid});
  }
  return file.flush() ? absl::OkStatus() : InvalidArgument("cannot write {}", path);
}

}  // namespace memshift
