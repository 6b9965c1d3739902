#include "cli/server_flags.h"

namespace memshift {
namespace {

void AddCorrectorFlags(Command command, CorrectorOptions& options) {
  command.AddBytes("--exact-cache", options.exact_cache,
                   "How much of the pool exact prefixes may take; 0 is half");
  command.AddBytes("--repair-cache", options.repair_cache,
                   "How much of the pool repaired prefixes may take; 0 is half");
  command.AddBytes("--chunk-cache", options.chunk_cache,
                   "How much of the notes' KV stays on the device; 0 is as for --kv-pool");
  command.AddBytes("--host-cache", options.host_cache,
                   "With a GPU, how much more stays in pinned host memory");
  command.AddBytes("--recall-cache", options.recall_cache,
                   "Host memory for sessions' pages between turns; the store has the rest");
  command.Add("--retention-head", options.retention_head, "The trained head of intentkv-learned");
  command.Add("--encoding-context", options.encoding_context,
              "A file of invented notes, shaped like yours, that notes are encoded behind");
  command.Add("--codec", options.codec, "How notes' KV and dropped rows are stored")
      .OneOf(CodecNames());
  command
      .Add("--default-recompute", options.default_recompute,
           "The share of the notes to compute besides those that the guard chooses")
      .Range(0, 1);
  command.Add("--max-prefills", options.max_prefills, "How many may run or wait; more are refused")
      .Range(1, 4096);
  command
      .Add(
          "--share-after", options.share_after,
          "How many users must send the same first messages before they share their KV; 0 is never")
      .Range(0, 1000);
  command.Add(
      "--detect", options.detect,
      "Find memories in plain text, where a request does not say; --detect=false turns it off");
  command.AddBytes("--detect-cache", options.detect_cache,
                   "Memory for the stored notes that are looked for");
  command.AddBytes("--learn-cache", options.learn_cache,
                   "Memory for the hashes of text that may recur; 0 learns nothing");
  command
      .Add("--learn-ttl", options.learn_ttl, "Seconds until all that was learned of an owner goes")
      .Range(1, 1e9);
  command.Add("--keep-prompts", options.keep_prompts,
              "Keep recent prompts in memory, for the dashboard to show");
  command
      .Add("--audit-rate", options.audit_rate,
           "The share of repaired requests whose answers are compared with exact ones when idle")
      .Range(0, 1);
}

void AddWorkerFlags(Command command, WorkerOptions& options) {
  command.Add("--served-model-name", options.served_name,
              "What replies call the model; by default its id, or its folder's name");
  command
      .Add("--transfer", options.transfer,
           "The fastest way to take KV that is tried; auto is CUDA IPC")
      .OneOf({"auto", "shared-memory", "inline"});
  command
      .Add("--max-requests", options.max_requests, "How many chats may run or wait; more get 429")
      .Range(1, 4096);
  command.Add("--request-timeout", options.request_timeout, "The most seconds that a chat may take")
      .Range(0.001, 86400);
}

}  // namespace

void AddModelFlags(Command command, RuntimeOptions& options, bool optional) {
  Flag model =
      command.Add("--model", options.model, "A Hugging Face model id, a folder, or a GGUF file");
  if (options.model.empty() && !optional) model.Required();
  command.Add("--device", options.backend.device, "Where the model runs")
      .OneOf({"auto", "cpu", "cuda"});
  command.Add("--tensor-parallel", options.backend.ranks, "How many GPUs share the model")
      .Range(1, 64);
  command.Add("--cuda-module", options.backend.cuda_module,
              "The CUDA back end's library, if it is not in ../lib");
  command
      .Add("--gpu-timeout", options.backend.timeout,
           "Seconds after which a GPU that is still in one pass has failed")
      .Range(0.1, 86400);
  command.Add("--quantize", options.quantize, "Quantize the weights as they load")
      .OneOf({"none", "int8", "int4"});
  command.Add("--random-weights", options.random_weights,
              "Time a model's shape: seeded weights replace its own");
  command.Add("--encoding-adapter", options.encoding_adapter,
              "A trained adapter, which acts only while notes are encoded");
  command.Add("--threads", options.backend.threads, "CPU threads; 0 takes every core")
      .Range(0, 1024);
  command.Add("--max-context", options.max_context, "Lowers the model's context; 0 keeps it")
      .Range(0, 1 << 24);
}

void AddEngineFlags(Command command, EngineOptions& options) {
  command.Add("--engine", options.kind, "What decodes")
      .OneOf({EngineOptions::kBuiltIn, "vllm", "llama-server"});
  command.Add("--engine-url", options.url, "The URL of vLLM or llama-server");
  command.Add("--engine-api-key", options.api_key, "Its API key, if it has one");
  command.Add("--slot-save-path", options.slot_folder,
              "The folder that llama-server was given with the same flag");
  command.Add("--pass-through", options.passes_through,
              "Leave a prompt to the engine where that is faster; --pass-through=false never does");
}

void AddRoleFlags(Command command, NodeOptions& options) {
  const Roles& roles = options.roles;
  if (roles.corrector || roles.worker) {
    AddModelFlags(command, options.runtime, /*optional=*/!roles.corrector);
    command.AddBytes("--kv-pool", options.kv_pool,
                     "The KV of running requests and caches; 0 is 1GiB, or an eighth of a GPU");
    command.Add("--warm-up", options.warm_up,
                "Run passes of each size on a GPU before serving; --warm-up=false starts sooner");
  }
  if (roles.corrector) AddCorrectorFlags(command, options.corrector);
  if (roles.worker) AddWorkerFlags(command, options.worker);
  if (roles.store) {
    command.Add("--compression", options.store.compression, "How notes are compressed on disk")
        .OneOf({"lz4", "none"});
    command.AddBytes("--kv-disk-budget", options.store.kv_disk_budget,
                     "How much KV to keep on disk; the least recently used goes first");
    command.AddBytes("--recall-disk-budget", options.store.recall_disk_budget,
                     "The same for sessions' pages");
    command
        .Add("--response-ttl", options.store.response_ttl, "Seconds that a stored response is kept")
        .Range(1, 1e9);
    command
        .Add("--scrub-interval", options.store.scrub_interval,
             "Seconds between rewrites of the files that hold deleted notes")
        .Range(0.1, 1e9);
  }
  command
      .Add("--session-ttl", options.session_ttl,
           "Seconds that a session's KV outlasts its last turn")
      .Range(0, 1e9);
}

}  // namespace memshift
