#include "eval/training/examples.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/reuse/need.h"
#include "core/session/recall.h"
#include "eval/harness/case.h"

namespace memshift {
namespace {

template <typename Cues>
void WriteRow(std::ostream& file, const Cues& cues, std::initializer_list<float> labels) {
  std::vector<float> row(cues.begin(), cues.end());
  row.insert(row.end(), labels);
  file.write(reinterpret_cast<const char*>(row.data()), row.size() * sizeof(float));
}

void WriteTurn(const RecordedTurn& turn, const Spelling& spell, std::ostream& file) {
  const int length = turn.reply.size();
  const std::vector<Word> said = SplitIntoWords({{turn.reply}, {{0, length}}}, spell);
  std::set<uint64_t> words, values;
  std::set<std::pair<uint64_t, uint64_t>> pairs;
  for (size_t i = 0; i < said.size(); ++i) {
    words.insert(said[i].text);
    if (i > 0) pairs.emplace(said[i - 1].text, said[i].text);
    for (const auto [first, end] : turn.values) {
      const bool overlaps = said[i].first < end && first < said[i].first + said[i].tokens;
      if (overlaps && (said[i].has_letter || said[i].has_digit)) values.insert(said[i].text);
    }
  }
  const std::vector<Word> history = SplitIntoWords(turn.transcript, spell);
  const std::vector<WordCues> cues = FindCues(turn.transcript, history);
  const std::vector<bool> fixed = turn.transcript.Fixed();
  const auto label = [](bool counts, bool holds) { return !counts ? -1.0F : holds ? 1.0F : 0.0F; };
  for (size_t i = 1; i < history.size(); ++i) {
    if (fixed[history[i].first]) continue;
    const uint64_t word = history[i].text;
    WriteRow(file, cues[i].of,
             {label(cues[i].is_last_use, words.contains(word)),
              label(cues[i].is_last_pair, pairs.contains({history[i - 1].text, word})),
              label(true, values.contains(word))});
  }
}

}  // namespace

absl::Status WriteRecallExamples(const SessionRunOptions& options, const std::string& path) {
  ASSIGN_OR_RETURN(const auto runner, SessionRunner::Create(options, 1));
  nlohmann::json weights;
  for (const CueWeights& of : kCueWeights) weights.push_back({of.word, of.pair, of.value});
  std::ofstream file(path, std::ios::binary);
  file << weights << '\n';
  for (const RecordedRun& run : runner->runs()) {
    for (const RecordedTurn& turn : run.turns) WriteTurn(turn, runner->context().spell, file);
  }
  return file.flush() ? absl::OkStatus() : InvalidArgument("cannot write {}", path);
}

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
