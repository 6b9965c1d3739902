// device_bench: times the forward pass of one back end on a model's shape, with no services.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "client/cli/server_flags.h"
#include "client/cli/terminal.h"
#include "core/model/runtime.h"
#include "core/model/sampler.h"
#include "core/reuse/encoder.h"
#include "core/reuse/prefill.h"

namespace memshift {
namespace {

using Result = nlohmann::ordered_json;

constexpr double kRatio = 0.1;
constexpr int kNoteTokens = 90;
constexpr int kQuestionTokens = 16;  // at least; it makes up the prompt's length

struct Flags {
  RuntimeOptions runtime;
  std::vector<int> tokens{2048, 4096, 16384};
  int batch_tokens = 4096;
  int batch = 16;
  int rounds = 5;
  int kl_tokens = 128;
};

using Work = std::function<absl::Status()>;

// The median milliseconds of each, taking turns, after a round that is not counted.
absl::StatusOr<std::pair<double, double>> TimeInTurns(int rounds, const Work& first,
                                                      const Work& second) {
  std::vector<double> times[2];
  for (int turn = -2; turn < 2 * rounds; ++turn) {
    const absl::Time start = absl::Now();
    RETURN_IF_ERROR(turn % 2 == 0 ? first() : second());
    if (turn >= 0) times[turn % 2].push_back(absl::ToDoubleMilliseconds(absl::Now() - start));
  }
  for (auto& series : times) std::ranges::sort(series);
  return std::pair(times[0][rounds / 2], times[1][rounds / 2]);
}

absl::StatusOr<std::vector<float>> AllLogits(const Runtime& runtime,
                                             const std::vector<TokenId>& tokens) {
  ASSIGN_OR_RETURN(const auto pool,
                   KvPool::Create(*runtime.backend, runtime.model->config().kv(), tokens.size()));
  const Rows rows = *pool->rows().Allocate(tokens.size());
  Sequence sequence{.slots = rows.slots(), .logit_rows = rows.size()};
  sequence.Compute(0, tokens);
  RETURN_IF_ERROR(runtime.batcher->Run({.pool = pool.get(), .sequences = {&sequence}}).status());
  return std::move(sequence.logits);
}

class DeviceBench {
 public:
  DeviceBench(const Flags& flags, const Runtime& runtime) : flags_(flags), runtime_(runtime) {}

  absl::StatusOr<Result> Run() {
    const int longest = std::max(std::ranges::max(flags_.tokens), flags_.batch_tokens);
    if (longest > config_.context) return OutOfRange("the model's context is {}", config_.context);
    // No prefix cache, so that every round does all of its work.
    const int rows = std::max(longest, flags_.batch * flags_.batch_tokens);
    ASSIGN_OR_RETURN(memory_, KvMemory::Create(*runtime_.model, {.pool_rows = rows}));
    RETURN_IF_ERROR(EncodeNotes(longest / kNoteTokens));

    Result result{{"device", runtime_.backend->traits().name}};
    for (const int tokens : flags_.tokens) {
      ASSIGN_OR_RETURN(result["repair"].emplace_back(), CompareModes(tokens, 1));
    }
    ASSIGN_OR_RETURN(result["repair"].emplace_back(),
                     CompareModes(flags_.batch_tokens, flags_.batch));
    ASSIGN_OR_RETURN(result["load_kernel"], CompareLoadWithCopy());
    ASSIGN_OR_RETURN(result["kl_from_cpu"], CompareWithCpu());
    return result;
  }

 private:
  std::vector<TokenId> RandomTokens(int count) {
    std::vector<TokenId> tokens(count);
    for (TokenId& token : tokens) token = random_() % config_.vocabulary;
    return tokens;
  }

  absl::Status EncodeNotes(int count) {
    const ChunkEncoder encoder(*runtime_.batcher, *memory_, RandomTokens(16));
    while (notes_.size() < count) {
      ASSIGN_OR_RETURN(
          const auto chunk,
          encoder.Encode({notes_.emplace_back(RandomTokens(kNoteTokens))}, Uninterrupted));
      chunks_.push_back(chunk[0]);
    }
    return absl::OkStatus();
  }

  // A question of a new length each time, since real prompts seldom repeat a shape, and a repeat
  // would be replayed as a graph.
  Prompt NewPrompt(int tokens) {
    std::vector<int> order(notes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    Prompt prompt;
    for (const int note : std::span(order).first((tokens - kQuestionTokens) / kNoteTokens)) {
      prompt.memories.push_back(
          {static_cast<int>(prompt.tokens.size()), kNoteTokens, std::to_string(note)});
      prompt.tokens.insert(prompt.tokens.end(), notes_[note].begin(), notes_[note].end());
    }
    const auto question = RandomTokens(tokens - prompt.tokens.size() - prompts_++ % 13);
    prompt.tokens.insert(prompt.tokens.end(), question.begin(), question.end());
    return prompt;
  }

  absl::Status PrefillAtOnce(int tokens, int batch, Mode mode) {
    std::vector<absl::Status> results(batch);
    std::vector<std::jthread> threads;
    threads.reserve(batch);
    for (absl::Status& result : results) {
      threads.emplace_back([this, &result, mode, prompt = NewPrompt(tokens)] {
        const auto fetch = [&](const std::vector<int>& wanted) {
          std::vector<std::shared_ptr<const Chunk>> found(wanted.size());
          std::ranges::transform(wanted, found.begin(), [&](int index) {
            return chunks_[std::stoi(prompt.memories[index].key)];
          });
          return found;
        };
        result = Prefill(*runtime_.batcher, *memory_, prompt, {.mode = mode, .ratio = kRatio},
                         {.fetch = fetch})
                     .status();
      });
    }
    threads.clear();
    for (const absl::Status& result : results) RETURN_IF_ERROR(result);
    return absl::OkStatus();
  }

  absl::StatusOr<Result> CompareModes(int tokens, int batch) {
    ASSIGN_OR_RETURN(const auto times,
                     TimeInTurns(
                         flags_.rounds, [&] { return PrefillAtOnce(tokens, batch, Mode::kFull); },
                         [&] { return PrefillAtOnce(tokens, batch, Mode::kRepair); }));
    return Result{{"tokens", tokens},
                  {"batch", batch},
                  {"full_ms", times.first},
                  {"repair_ms", times.second},
                  {"speedup", times.first / times.second}};
  }

  // Every layer of every note, so that the bytes far outnumber those of the device's caches.
  absl::StatusOr<Result> CompareLoadWithCopy() {
    Backend& backend = *runtime_.backend;
    Device& device = backend.device(0);
    const Rows rows = *memory_->pool().rows().Allocate(chunks_.size() * kNoteTokens);
    Sequence sequence{.slots = rows.slots(), .computed = {{0, 0, 0}}, .logit_rows = 0};
    for (int i = 0; i < chunks_.size(); ++i)
      sequence.reused.push_back({chunks_[i], i * kNoteTokens, i * kNoteTokens});
    Sequence* const batch[] = {&sequence};
    Workspace work;
    RETURN_IF_ERROR(work.Prepare(*runtime_.model, 0, PassTables(batch, 1)));
    const auto queue_loads = [&] {
      for (int& layer = work.reused.layer = 0; layer < config_.layers; ++layer) {
        device.Run(LoadChunksOp{work.reused, work.offsets, work.weights, work.reused_positions,
                                work.reused_slots, As<float>(runtime_.model->shard(0).rope),
                                memory_->pool().Layer(0, layer), FitBatch{}});
      }
    };
    work.reused.layer = 0;
    RETURN_IF_ERROR(backend.Execute(
        [&] { device.Run(MeanResidualsOp{work.reused, work.qkv, work.samples, work.offsets}); },
        {}));

    const size_t bytes = chunks_.size() * chunks_[0]->shard_bytes();
    ASSIGN_OR_RETURN(const Buffer spare, device.Allocate(bytes));
    const void* pool = memory_->pool().Layer(0, 0).sides[kKey];
    ASSIGN_OR_RETURN(const auto times,
                     TimeInTurns(
                         flags_.rounds, [&] { return backend.Execute(queue_loads, {}); },
                         [&] { return device.Copy(spare.get(), pool, bytes); }));
    return Result{{"bytes", bytes},
                  {"load_ms", times.first},
                  {"copy_ms", times.second},
                  {"share_of_copy", times.second / times.first}};
  }

  // Against the same model on one CPU rank.
  absl::StatusOr<double> CompareWithCpu() {
    RuntimeOptions options = flags_.runtime;
    options.backend = {.device = "cpu"};
    ASSIGN_OR_RETURN(const auto cpu, Runtime::Load(options));
    const auto tokens = RandomTokens(flags_.kl_tokens);
    ASSIGN_OR_RETURN(const auto expected, AllLogits(*cpu, tokens));
    ASSIGN_OR_RETURN(const auto actual, AllLogits(runtime_, tokens));
    double sum = 0;
    for (size_t first = 0; first < actual.size(); first += config_.vocabulary) {
      sum += KlDivergence(std::span(expected).subspan(first, config_.vocabulary),
                          std::span(actual).subspan(first, config_.vocabulary));
    }
    return sum / tokens.size();
  }

  const Flags& flags_;
  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.model->config();
  std::unique_ptr<KvMemory> memory_;
  std::vector<std::vector<TokenId>> notes_;
  std::vector<std::shared_ptr<const Chunk>> chunks_;
  std::mt19937 random_{1};
  int prompts_ = 0;
};

absl::Status Run(const Flags& flags) {
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(flags.runtime));
  ASSIGN_OR_RETURN(const Result result, DeviceBench(flags, *runtime).Run());
  Print(result.dump() + "\n");
  return absl::OkStatus();
}

void Declare(Command program) {
  Command command = program.Subcommand("run", "Time the forward pass, and print JSON");
  auto& flags = command.State<Flags>();
  AddModelFlags(command, flags.runtime);
  command.Add("--tokens", flags.tokens, "The lengths of single prompts").Range(256, 1 << 24);
  command.Add("--batch-tokens", flags.batch_tokens, "The length of a batch's prompts")
      .Range(256, 1 << 16);
  command.Add("--batch", flags.batch, "How many prompts arrive at once").Range(1, 256);
  command.Add("--rounds", flags.rounds, "How often each is timed").Range(1, 1000);
  command.OnRun([&flags] { return Run(flags); });
}

}  // namespace
}  // namespace memshift

int main(int argc, char** argv) { return memshift::RunProgram(argc, argv, memshift::Declare); }
