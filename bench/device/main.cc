// device_bench: times the forward pass of one back end on a model's shape, with no services. It
// prints a line of JSON for each figure, as soon as that is measured.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "cli/server_flags.h"
#include "cli/terminal.h"
#include "core/model/sampler.h"
#include "core/reuse/encoder.h"
#include "core/reuse/prefill.h"
#include "core/schedule/runtime.h"

namespace memshift {
namespace {

using Result = nlohmann::ordered_json;

constexpr int kStreams = 32;
constexpr int kNoteTokens = 90;
constexpr int kQuestionTokens = 16;  // at least; it makes up the prompt's length

struct Flags {
  RuntimeOptions runtime;
  std::vector<int> tokens{2048, 4096, 16384};
  int batch_tokens = 4096;
  int batch = 16;
  int rounds = 5;
  int kl_tokens = 128;
  std::vector<std::string> steps{"prefill", "load", "decode", "kl"};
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
  RETURN_IF_ERROR(runtime.scheduler->Run({.pool = pool.get(), .sequences = {&sequence}}).status());
  return std::move(sequence.logits);
}

absl::Status AtOnce(int count, const std::function<absl::Status(int)>& work) {
  std::vector<absl::Status> results(count);
  std::vector<std::jthread> threads;
  for (int i = 1; i < count; ++i) threads.emplace_back([&, i] { results[i] = work(i); });
  results[0] = work(0);
  threads.clear();
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

class DeviceBench {
 public:
  DeviceBench(const Flags& flags, const Runtime& runtime) : flags_(flags), runtime_(runtime) {}

  absl::Status Run() {
    const int longest = std::max(std::ranges::max(flags_.tokens), flags_.batch_tokens);
    if (longest > config_.context) return OutOfRange("the model's context is {}", config_.context);
    // No prefix cache, so that every round does all of its work.
    const int rows = std::max(longest, flags_.batch * flags_.batch_tokens);
    ASSIGN_OR_RETURN(memory_, KvMemory::Create(*runtime_.model, {.pool_rows = rows}));
    RETURN_IF_ERROR(EncodeNotes(longest / kNoteTokens));

    for (const int tokens : flags_.tokens) {
      RETURN_IF_ERROR(Step("prefill", [&] { return CompareModes(tokens, 1); }));
    }
    RETURN_IF_ERROR(
        Step("prefill", [&] { return CompareModes(flags_.batch_tokens, flags_.batch); }));
    RETURN_IF_ERROR(Step("load", [&] { return CompareLoadWithCopy(); }));
    for (const auto& [streams, first] : {std::pair{1, flags_.batch_tokens / 4},
                                         {kStreams, flags_.batch_tokens / 4},
                                         {kStreams, longest}}) {
      RETURN_IF_ERROR(Step("decode", [&] { return TimeDecode(streams, first); }));
    }
    return Step("kl", [&] { return CompareWithCpu(); });
  }

 private:
  absl::Status Step(const std::string& name,
                    const std::function<absl::StatusOr<Result>()>& measure) const {
    if (std::ranges::count(flags_.steps, name) == 0) return absl::OkStatus();
    Result line{{"step", name}, {"device", runtime_.backend->traits().name}};
    ASSIGN_OR_RETURN(const Result figures, measure());
    line.update(figures);
    PrintNow(line.dump() + "\n");
    return absl::OkStatus();
  }

  std::vector<TokenId> RandomTokens(int count) {
    std::vector<TokenId> tokens(count);
    for (TokenId& token : tokens) token = random_() % config_.vocabulary;
    return tokens;
  }

  // Quantizing is the host's work, so several threads share it.
  absl::Status EncodeNotes(int count) {
    const ChunkEncoder encoder(*runtime_.scheduler, *memory_, RandomTokens(16), kDefaultCodec);
    while (notes_.size() < count) notes_.push_back(RandomTokens(kNoteTokens));
    chunks_.resize(count);
    const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, count);
    return AtOnce(threads, [&](int thread) {
      for (int i = thread; i < count; i += threads) {
        ASSIGN_OR_RETURN(const auto chunk, encoder.Encode({notes_[i]}, Uninterrupted));
        chunks_[i] = chunk[0];
      }
      return absl::OkStatus();
    });
  }

  // A question of a new length each time, since real prompts seldom repeat a shape, and a repeat
  // would be replayed as a graph. It quotes one of the notes.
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
    auto question = RandomTokens(tokens - prompt.tokens.size() - prompts_++ % 13);
    std::copy_n(prompt.tokens.begin() + prompt.tokens.size() / 2, 3, question.begin());
    prompt.tokens.insert(prompt.tokens.end(), question.begin(), question.end());
    return prompt;
  }

  absl::Status PrefillAtOnce(int tokens, int batch, Mode mode) {
    std::vector<Prompt> prompts(batch);
    for (Prompt& prompt : prompts) prompt = NewPrompt(tokens);
    return AtOnce(batch, [&](int i) {
      const auto fetch = [&](const std::vector<int>& wanted) {
        Chunks found(wanted.size());
        std::ranges::transform(wanted, found.begin(), [&](int index) {
          return chunks_[std::stoi(prompts[i].memories[index].key)];
        });
        return found;
      };
      PrefillOptions options{.mode = mode};
      if (options.WantsGuard()) {
        ASSIGN_OR_RETURN(options.choice, ChoosePassages(runtime_, prompts[i], Caution::kNormal));
      }
      return Prefill(*runtime_.scheduler, *memory_, prompts[i], options, {.fetch = fetch}).status();
    });
  }

  // One step of `streams` answers. The first has `first_tokens` behind it, and the others a quarter
  // of a batch's prompt. They read rows of the pool that hold an earlier prompt's KV.
  absl::StatusOr<Result> TimeDecode(int streams, int first_tokens) {
    const int usual = flags_.batch_tokens / 4;
    const Rows rows = *memory_->pool().rows().Allocate(memory_->pool().rows().capacity());
    std::vector<Sequence> sequences(streams);
    PassRequest request{.pool = &memory_->pool()};
    for (int i = 0; i < streams; ++i) {
      const int size = i == 0 ? first_tokens : usual;
      sequences[i] = {.slots = rows.slots().subspan(i * usual % (rows.size() - size + 1), size),
                      .computed = {{size - 1, size - 1, 0}},
                      .decodes = true};
      request.sequences.push_back(&sequences[i]);
    }
    const Work step = [&] { return runtime_.scheduler->Run(request).status(); };
    ASSIGN_OR_RETURN(const auto times, TimeInTurns(4 * flags_.rounds, step, step));
    return Result{{"streams", streams},
                  {"tokens", usual},
                  {"longest", first_tokens},
                  {"step_ms", times.first}};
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
      for (int& layer = work.reused.layer = 0; layer < config_.depth(); ++layer) {
        device.Run(LoadChunksOp{work.reused, work.offsets, work.weights, work.reused_positions,
                                work.reused_slots, runtime_.model->shard(0).layers[layer].rope,
                                memory_->pool().Layer(0, layer), FitBatch{}});
      }
    };
    work.reused.layer = 0;
    RETURN_IF_ERROR(backend.Execute(
        [&] {
          device.Run(MeanResidualsOp{work.reused, work.qkv.data, work.samples, work.offsets});
        },
        {}));

    // A copy of this many bytes reads and writes as much as the loads do.
    const size_t written = rows.size() * config_.kv().token_bytes() / backend.ranks();
    const size_t bytes = (chunks_.size() * chunks_[0]->shard_bytes() + written) / 2;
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
  absl::StatusOr<Result> CompareWithCpu() {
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
    return Result{{"kl_from_cpu", sum / tokens.size()}};
  }

  const Flags& flags_;
  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.model->config();
  std::unique_ptr<KvMemory> memory_;
  std::vector<std::vector<TokenId>> notes_;
  Chunks chunks_;
  std::mt19937 random_{1};
  int prompts_ = 0;
};

absl::Status Run(const Flags& flags) {
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(flags.runtime));
  return DeviceBench(flags, *runtime).Run();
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
  command.Add("--steps", flags.steps, "Any of prefill, load, decode and kl");
  command.OnRun([&flags] { return Run(flags); });
}

}  // namespace
}  // namespace memshift

int main(int argc, char** argv) { return memshift::RunProgram(argc, argv, memshift::Declare); }
