#include "eval/speed/speed.h"

#include <sys/resource.h>

#include <algorithm>
#include <map>

#include "client/cpp/chat_client.h"
#include "client/cpp/corrector_client.h"
#include "eval/harness/summary.h"
#include "eval/harness/synthetic_text.h"

namespace memshift {
namespace {

using nlohmann::json;
using Result = nlohmann::ordered_json;

constexpr char kUser[] = "bench";
constexpr const char* kModes[] = {"exact", "repair"};
constexpr int kDecodeTokens = 64;

// The timings of one kind of request. The first is a warm-up.
class Series {
 public:
  void Add(const ChatResult& result) {
    if (!std::exchange(warmed_, true)) return;
    const double ttft = absl::ToDoubleMilliseconds(result.first_token_time);
    ttfts_.push_back(ttft);
    prompts_.push_back(result.usage.at("prompt_tokens"));
    computed_.push_back(result.report.value("probe_tokens", 0) +
                        result.report.value("fresh_tokens", 0));
    double rest = ttft;
    for (const auto& [stage, time] : result.report.at("stage_ms").items()) {
      if (stage == "decode") continue;
      shares_[stage].push_back(time.get<double>() / ttft);
      rest -= time.get<double>();
    }
    shares_["http"].push_back(rest / ttft);
  }

  double ttft() const { return Median(ttfts_); }

  Result Summary() const {
    Result summary{{"prompt_tokens", Median(prompts_)},
                   {"computed_tokens", Median(computed_)},
                   {"ttft_ms", ttft()},
                   {"least_ms", std::ranges::min(ttfts_)},
                   {"most_ms", std::ranges::max(ttfts_)}};
    for (const char* stage : {"plan", "queue", "fetch", "compute", "transfer", "http"}) {
      summary["stage_shares"][stage] = Median(shares_.at(stage));
    }
    return summary;
  }

 private:
  bool warmed_ = false;
  std::vector<double> ttfts_;
  std::vector<double> prompts_;
  std::vector<double> computed_;
  std::map<std::string, std::vector<double>> shares_;
};

Result Comparison(int notes, const Series (&series)[2]) {
  return {{"notes", notes},
          {kModes[0], series[0].Summary()},
          {kModes[1], series[1].Summary()},
          {"speedup", series[0].ttft() / series[1].ttft()}};
}

json Message(const char* role, json content) {
  return {{"role", role}, {"content", std::move(content)}};
}

class SpeedBench {
 public:
  SpeedBench(const Node& node, const SpeedOptions& options, const Interrupt& interrupt)
      : node_(node), options_(options), interrupt_(interrupt) {}

  absl::StatusOr<Result> Run() {
    Result result = DescribeMachine(runtime_);
    result["rounds"] = options_.rounds;
    for (const char* list : {"full_prefill", "reuse", "next_turn"}) result[list] = Result::array();
    for (const int tokens : options_.prefill_tokens) {
      ASSIGN_OR_RETURN(result["full_prefill"].emplace_back(), FullPrefill(tokens));
    }
    RETURN_IF_ERROR(WarmNotes());
    for (const int count : options_.note_counts) RETURN_IF_ERROR(Reuse(count, result));
    ASSIGN_OR_RETURN(result["decode_tokens_per_second"], Decode());
    result["weights_mib"] = runtime_.model->weight_bytes() / 1048576.0;
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    result["peak_resident_mib"] = usage.ru_maxrss / 1024.0;
    return result;
  }

 private:
  absl::StatusOr<ChatResult> Ask(const json& messages, const char* mode, int max_tokens = 1) {
    RETURN_IF_ERROR(interrupt_());
    json reuse{{"mode", mode}, {"method", options_.method}};
    if (options_.recompute) reuse["recompute"] = *options_.recompute;
    return worker_.Chat({{"user", kUser},
                         {"messages", messages},
                         {"max_tokens", max_tokens},
                         {"temperature", 0},
                         {"memshift", reuse}});
  }

  absl::StatusOr<Result> FullPrefill(int tokens) {
    ASSIGN_OR_RETURN(const ChatResult frame, Ask(json::array({Message("user", "")}), "full"));
    const int text_tokens = tokens - frame.usage.value("prompt_tokens", 0);
    ASSIGN_OR_RETURN(const auto text, SyntheticText(*runtime_.tokenizer, text_tokens, random_));
    Series series;
    for (int round = 0; round <= options_.rounds; ++round) {
      ASSIGN_OR_RETURN(const ChatResult result, Ask(json::array({Message("user", text)}), "full"));
      series.Add(result);
    }
    Result summary = series.Summary();
    summary["tokens_per_second"] = 1000 * summary["prompt_tokens"].get<double>() / series.ttft();
    return summary;
  }

  // Enough notes that no two prompts start with the same one, so that neither mode finds a prefix
  // that the other has left.
  absl::Status WarmNotes() {
    size_t count = std::size(kModes) * (options_.rounds + 1) * options_.note_counts.size();
    for (const size_t notes : options_.note_counts) count = std::max(count, notes);
    const CorrectorClient corrector(node_.grpc_address());
    while (notes_.size() < count) {
      RETURN_IF_ERROR(interrupt_());
      ASSIGN_OR_RETURN(notes_.emplace_back(),
                       SyntheticText(*runtime_.tokenizer, options_.note_tokens, random_));
      v1::WarmRequest request;
      request.set_user(kUser);
      v1::Part& part = *request.add_memories();
      part.set_text(notes_.back());
      part.mutable_memory();
      RETURN_IF_ERROR(corrector.Warm(request).status());
    }
    return absl::OkStatus();
  }

  json NewPrompt(int count) {
    std::vector<std::string> notes = notes_;
    std::swap(notes.front(), notes[prompts_++]);
    std::shuffle(notes.begin() + 1, notes.end(), random_);
    json parts = json::array({TextPart("Notes:\n")});
    for (int i = 0; i < count; ++i) parts.push_back(MemoryPart(notes[i]));
    parts.push_back(TextPart("\nQuestion: Who bought a red bicycle, and when?"));
    return json::array({Message("system", "Answer from the notes."), Message("user", parts)});
  }

  // The modes take turns, so that a change in the machine's speed falls on both.
  absl::Status Reuse(int count, Result& result) {
    Series first[2];
    Series next[2];
    for (int round = 0; round <= options_.rounds; ++round) {
      for (int mode = 0; mode < 2; ++mode) {
        json messages = NewPrompt(count);
        ASSIGN_OR_RETURN(const ChatResult opening, Ask(messages, kModes[mode]));
        first[mode].Add(opening);
        messages.push_back(Message("assistant", "A neighbour bought one at the market in March."));
        messages.push_back(Message("user", "And who repaired the old clock?"));
        ASSIGN_OR_RETURN(const ChatResult follow_up, Ask(messages, kModes[mode]));
        next[mode].Add(follow_up);
      }
    }
    result["reuse"].push_back(Comparison(count, first));
    result["next_turn"].push_back(Comparison(count, next));
    return absl::OkStatus();
  }

  // Null for a model that ends its answer at once.
  absl::StatusOr<Result> Decode() {
    const json messages = json::array({Message("user", "Write a long story about a lighthouse.")});
    std::vector<double> rates;
    for (int round = 0; round < options_.rounds; ++round) {
      ASSIGN_OR_RETURN(const ChatResult result, Ask(messages, "exact", kDecodeTokens + 1));
      const int steps = result.usage.value("completion_tokens", 0) - 1;
      if (steps == 0) return Result();
      rates.push_back(steps / absl::ToDoubleSeconds(result.total_time - result.first_token_time));
    }
    return Result(Median(rates));
  }

  const Node& node_;
  const Runtime& runtime_ = node_.runtime();
  const SpeedOptions& options_;
  const Interrupt& interrupt_;
  ChatClient worker_{node_.http_address()};
  std::mt19937 random_{1};
  std::vector<std::string> notes_;
  size_t prompts_ = 0;
};

}  // namespace

absl::StatusOr<Result> MeasureSpeed(const Node& node, const SpeedOptions& options,
                                    const Interrupt& interrupt) {
  return SpeedBench(node, options, interrupt).Run();
}

}  // namespace memshift
