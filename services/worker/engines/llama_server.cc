// llama-server gets the KV as a slot file. Its caches have no salt, so a slot is erased after each
// answer, and an answer without our KV reads no cache.
#include <spdlog/spdlog.h>

#include <random>

#include "absl/time/clock.h"
#include "base/file.h"
#include "base/mutex.h"
#include "base/secret.h"
#include "core/text/chat/gbnf.h"
#include "services/worker/engines/relay.h"
#include "services/worker/engines/slot_file.h"
#include "services/worker/engines/slot_pool.h"

namespace memshift {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSlotFilePrefix = "memshift-";
// The server erases a slot only once it has noticed that its client has gone.
constexpr absl::Duration kErasePatience = absl::Seconds(30);

// A name in the slot folder, whose file goes with it.
struct SlotFileName {
  explicit SlotFileName(const fs::path& folder)
      : path(folder / fmt::format("{}{}.slot", kSlotFilePrefix, NewSecret())) {}
  SlotFileName(const SlotFileName&) = delete;
  ~SlotFileName() {
    std::error_code ignored;
    fs::remove(path, ignored);
  }

  const fs::path path;
};

absl::StatusOr<DecodedStep> ReadLlamaStep(const nlohmann::json& event) {
  DecodedStep step{.text = event.at("content"), .completion_tokens = event.at("tokens_predicted")};
  if (event.at("stop")) step.finish_reason = event.at("stop_type") == "limit" ? "length" : "stop";
  for (const auto& drawn : event.value("completion_probabilities", nlohmann::json::array())) {
    TokenLogprobs& token = step.logprobs.emplace_back();
    token.drawn = {drawn.at("id"), drawn.at("logprob")};
    for (const auto& other : drawn.at("top_logprobs")) {
      token.top.push_back({other.at("id"), other.at("logprob")});
    }
  }
  return step;
}

std::vector<Bf16> Nudged(std::span<const Bf16> values, std::mt19937& random) {
  std::vector<Bf16> nudged(values.begin(), values.end());
  for (Bf16& value : nudged) value.bits ^= random() & 1;
  return nudged;
}

class LlamaServer final : public Connector {
 public:
  LlamaServer(const EngineOptions& engine, const ModelConfig& config, KvStager& corrector)
      : engine_(engine), config_(config), corrector_(corrector) {
    // A worker that was killed may have left KV here.
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(engine.slot_folder, error)) {
      if (entry.path().extension() == ".slot" &&
          entry.path().filename().string().starts_with(kSlotFilePrefix)) {
        fs::remove(entry, error);
      }
    }
  }

  const char* transfer() const override { return "slot_file"; }
  bool keeps_prefixes() const override { return false; }

  absl::StatusOr<EngineIdentity> Identify(const Interrupt& interrupt) override {
    ASSIGN_OR_RETURN(const auto props, EngineCall(engine_, "/props", {}, interrupt).Reply());
    return CatchOddReply([&]() -> absl::StatusOr<EngineIdentity> {
      server_slots_ = props.at("total_slots").get<int>();
      return EngineIdentity{props.at("model_path"), props.value("media_marker", ""),
                            props.at("default_generation_settings").at("n_ctx")};
    });
  }

  absl::Status Prepare(const Interrupt& interrupt) override {
    // No slot file is written for a hybrid.
    slots_.Resize(config_.is_hybrid() ? server_slots_.load() : 1);
    if (config_.is_hybrid()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto first, TakeSlot(interrupt));
    RETURN_IF_ERROR(Fill(0, interrupt));
    ASSIGN_OR_RETURN(const std::string saved, Save(0, interrupt));
    ASSIGN_OR_RETURN(const SlotFormat format, SlotFormat::Learn(saved, config_));
    {
      const MutexLock lock(mutex_);
      format_ = format;
    }
    if (server_slots_ == 1) return absl::OkStatus();
    // Some settings move every idle slot to the prompt cache whenever another starts.
    RETURN_IF_ERROR(Fill(1, interrupt));
    Erase(1);
    ASSIGN_OR_RETURN(const std::string later, Save(0, interrupt));
    if (later == saved) {
      slots_.Resize(server_slots_);
    } else {
      spdlog::warn("using one slot at a time: start llama-server with --cache-ram 0 to use all");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<StartedCompletion> Complete(const Completion& completion) override {
    std::optional<SlotFileName> file;
    if (completion.kv != nullptr) {
      const absl::Status written = Write(completion, file.emplace(engine_.slot_folder).path);
      corrector_.Release(*completion.kv, 0).IgnoreError();
      RETURN_IF_ERROR(written);
    }
    ASSIGN_OR_RETURN(const auto slot, TakeSlot(completion.interrupt));
    if (file) RETURN_IF_ERROR(Act(*slot, "restore", file->path, completion.interrupt));
    file.reset();
    ASSIGN_OR_RETURN(const OrderedJson body, Body(completion, *slot));
    auto relay =
        std::make_unique<Relay>(engine_, "/completion", body, completion, ReadLlamaStep, slot);
    ASSIGN_OR_RETURN(const nlohmann::json first, relay->AwaitFirst());
    const int wanted = completion.kv != nullptr ? completion.tokens.size() - 1 : 0;
    const int reused = first.value(nlohmann::json::json_pointer("/timings/cache_n"), -1);
    if (reused == 0 && wanted > 0 && config_.slides())
      return FailedPrecondition(
          "llama-server dropped the KV of sliding layers: give it --swa-full");
    if (reused != wanted) return DataLoss("llama-server reused {} tokens, not {}", reused, wanted);
    return StartedCompletion{std::move(relay), {}, reused};
  }

 private:
  absl::StatusOr<std::shared_ptr<int>> TakeSlot(const Interrupt& interrupt) {
    ASSIGN_OR_RETURN(const int slot, slots_.Take(interrupt));
    return std::shared_ptr<int>(new int(slot), [this](const int* held) {
      Erase(*held);
      slots_.Give(*held);
      delete held;
    });
  }

  absl::Status Act(int slot, const char* action, const fs::path& file, const Interrupt& interrupt) {
    const absl::Status status =
        EngineCall(engine_, fmt::format("/slots/{}?action={}", slot, action),
                   {{"filename", file.filename()}}, interrupt)
            .Reply()
            .status();
    return absl::IsInvalidArgument(status) ? DataLoss("{}", Message(status)) : status;
  }

  void Erase(int slot) {
    const Interrupt late = [end = absl::Now() + kErasePatience] {
      return absl::Now() < end ? absl::OkStatus() : DeadlineExceeded("it took too long");
    };
    if (const absl::Status status = Act(slot, "erase", "", late); !status.ok()) {
      spdlog::warn("cannot erase llama-server's slot {}: {}", slot, Message(status));
    }
  }

  absl::Status Fill(int slot, const Interrupt& interrupt) {
    const nlohmann::ordered_json body{
        {"prompt", {1, 2, 3}}, {"n_predict", 1}, {"id_slot", slot}, {"cache_prompt", false}};
    return EngineCall(engine_, "/completion", body, interrupt).Reply().status();
  }

  absl::StatusOr<std::string> Save(int slot, const Interrupt& interrupt) {
    const SlotFileName file(engine_.slot_folder);
    const absl::Status saved = Act(slot, "save", file.path, interrupt);
    auto bytes = saved.ok() ? ReadFile(file.path) : saved;
    if (bytes.ok() || !interrupt().ok()) return bytes;
    return FailedPrecondition("llama-server and this worker need the same --slot-save-path: {}",
                              Message(bytes.status()));
  }

  // The server computes the last token itself, for its logits.
  absl::Status Write(const Completion& completion, const fs::path& path) {
    mutex_.Lock();
    const SlotFormat format = format_;
    mutex_.Unlock();
    SlotWriter writer(path, format, config_, completion.tokens.first(completion.tokens.size() - 1));
    v1::PrefillRequest request;
    *request.mutable_staged() = *completion.kv;
    std::mt19937 random(completion.nudge);
    const PrefillReader reader{
        .on_header = [](const v1::PrefillHeader&) { return absl::OkStatus(); },
        .on_block =
            [&](const v1::KvBlock& block, std::span<const std::byte> payload) {
              std::span<const Bf16> values(reinterpret_cast<const Bf16*>(payload.data()),
                                           payload.size() / sizeof(Bf16));
              std::vector<Bf16> nudged;
              if (completion.nudge != 0) values = nudged = Nudged(values, random);
              writer.Add(block.layer(), block.first_token(), values);
              return absl::OkStatus();
            },
        .interrupt = completion.interrupt};
    RETURN_IF_ERROR(corrector_.Stream(request, reader).status());
    return writer.Finish();
  }

  static absl::StatusOr<OrderedJson> Body(const Completion& completion, int slot) {
    nlohmann::ordered_json body = CommonFields(completion);
    body["id_slot"] = slot;
    body["cache_prompt"] = completion.kv != nullptr;
    body["timings_per_token"] = true;
    body["repeat_penalty"] = completion.request.sampling.repetition_penalty;
    if (completion.request.sampling.repetition_penalty != 1) {
      // It would look at the last 64 tokens alone.
      body["repeat_last_n"] = completion.tokens.size() + completion.max_tokens;
    }
    body["response_fields"] = {"content", "stop", "stop_type", "tokens_predicted", "timings"};
    if (const auto top = completion.request.top_logprobs) body["n_probs"] = std::max(*top, 1);
    for (const auto& [token, text] : completion.spelled) body["preserved_tokens"].push_back(text);
    if (!completion.grammar.empty()) {
      ASSIGN_OR_RETURN(body["grammar"], ToGbnf(completion.grammar));
    }
    return absl::StatusOr<OrderedJson>(absl::in_place, std::move(body));
  }

  const EngineOptions& engine_;
  const ModelConfig& config_;
  KvStager& corrector_;
  std::atomic<int> server_slots_ = 1;
  SlotPool slots_;
  Mutex mutex_;
  SlotFormat format_ GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Connector> ConnectLlamaServer(const EngineOptions& engine,
                                              const ModelConfig& config, KvStager& corrector) {
  return std::make_unique<LlamaServer>(engine, config, corrector);
}

}  // namespace memshift
