#include "eval/values/evaluate.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/time/clock.h"
#include "base/mutex.h"
#include "base/progress_line.h"
#include "base/sha256.h"
#include "client/cpp/chat_client.h"
#include "client/cpp/corrector_client.h"
#include "eval/harness/journal.h"
#include "services/node/scratch_node.h"

namespace memshift::values {
namespace {

using nlohmann::json;

json RequestOf(const Question& question, json reuse) {
  json request{
      {"user", question.id},
      {"temperature", 0},
      {"max_tokens", kAnswerTokens},
      {"chat_template_kwargs", {{"enable_thinking", false}}},  // They would be all thought.
      {"memshift", std::move(reuse)}};
  for (const ChatMessage& message : question.messages) {
    json& made = request["messages"].emplace_back(json{{"role", message.role}});
    for (const ChatPart& part : message.parts) {
      made["content"].push_back(part.memory >= 0 ? MemoryPart(part.text) : TextPart(part.text));
    }
    for (const ToolCall& call : message.tool_calls) {
      made["tool_calls"].push_back(
          {{"id", call.id}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    }
    if (!message.tool_call_id.empty()) made["tool_call_id"] = message.tool_call_id;
  }
  for (const std::string& tool : question.tools) request["tools"].push_back(json::parse(tool));
  if (!question.tools.empty()) request["tool_choice"] = "required";
  return request;
}

Question Pasted(Question question) {
  for (ChatMessage& message : question.messages) {
    std::string text;
    for (const ChatPart& part : message.parts) text += part.text;
    if (!text.empty()) message.parts = {{text}};
  }
  return question;
}

class Evaluation {
 public:
  Evaluation(const Options& options, const Node& node) : options_(options), node_(node) {
    if (options.method) reuse_["method"] = *options.method;
    if (options.recompute) reuse_["recompute"] = *options.recompute;
  }

  absl::StatusOr<Report> Run() {
    // Exact's answers hold for any settings of reuse, and are kept for later runs.
    const std::string of_exact =
        fmt::format("{} {} {}", node_.runtime().model->fingerprint(),
                    node_.runtime().backend->traits().name, options_.node.worker.engine.kind);
    const CorrectorOptions& corrector = options_.node.corrector;
    const std::string stem = ReportStem(
        options_.out, "values",
        fmt::format(
            "{} {} {} {} {} {} {} {}", options_.pasted, of_exact, reuse_.dump(), corrector.codec,
            corrector.encoding_context + node_.runtime().model->adapter_digest(),
            corrector.default_recompute.value_or(-1), options_.timed, options_.noise_floor));
    const MutexLock lock(mutex_);
    ASSIGN_OR_RETURN(
        exact_,
        Journal::Open(ReportStem(options_.out, "values-exact", of_exact) + ".jsonl", {"exact"}));
    ASSIGN_OR_RETURN(run_,
                     Journal::Open(stem + ".partial.jsonl", {"exact", "repair", "reordered"}));

    const int timed = std::min(options_.timed, options_.questions);
    // A process's first requests also pay for generating kernels and for touching new memory.
    if (timed > 0)
      RETURN_IF_ERROR(
          Unlocked(mutex_, [&] { return Compare(MakeQuestions(split_, 1, 0)[0], true).status(); }));
    RETURN_IF_ERROR(AskAll(std::span(questions_).first(timed), 1, /*timed=*/true));
    RETURN_IF_ERROR(AskAll(std::span(questions_).subspan(timed), options_.parallel, false));

    Trial::Results results;
    for (const Question& question : questions_) results.push_back(*run_.Find(KeyOf(question)));
    RETURN_IF_ERROR(run_.Finish(stem + ".jsonl"));
    Report report = DescribeMachine(node_.runtime());
    report.update({{"split", options_.split}, {"answers", stem + ".jsonl"}});
    report.update(Describe(questions_, results, options_.noise_floor));
    return report;
  }

 private:
  static std::string KeyOf(const Question& question) {
    return question.id + " " +
           FieldHasher().Add(RequestOf(question, {}).dump()).FinishHex().substr(0, 12);
  }

  absl::Status AskAll(std::span<const Question> questions, int at_once, bool timed)
      REQUIRES(mutex_) {
    std::atomic<size_t> next = 0;
    absl::Status status;
    const auto work = [&] {
      for (size_t i = 0; (i = next++) < questions.size();) {
        const std::string key = KeyOf(questions[i]);
        const MutexLock lock(mutex_);
        if (run_.Find(key) == nullptr && status.ok()) {
          const auto outcomes = Unlocked(mutex_, [&] { return Compare(questions[i], timed); });
          status.Update(outcomes.ok() ? run_.Add(key, *outcomes) : outcomes.status());
        }
        if (!status.ok()) return;
        progress_.Update(++done_);
      }
    };
    std::vector<std::jthread> threads(at_once);
    for (std::jthread& thread : threads) thread = std::jthread(work);
    Unlocked(mutex_, [&] { threads.clear(); });
    if (!absl::IsCancelled(status)) return status;
    return Cancelled("stopped after {} questions; the same command resumes", done_);
  }

  // Repair goes first, or it would find exact's KV in the cache.
  absl::StatusOr<std::vector<Outcome>> Compare(const Question& question, bool timed) {
    RETURN_IF_ERROR(options_.pasted ? SendTwice(question) : Warm(question));
    std::vector<Outcome> outcomes(3);
    ASSIGN_OR_RETURN(outcomes[kRepair], Ask(options_.pasted ? Pasted(question) : question, reuse_));
    ASSIGN_OR_RETURN(outcomes[kExact], AskExactly(question, /*anew=*/timed));
    if (!timed) outcomes[kExact].total_ms = 0;
    if (options_.noise_floor) {
      ASSIGN_OR_RETURN(outcomes[kReordered], AskExactly(Reordered(question), /*anew=*/false));
    }
    return outcomes;
  }

  // Each time with the notes in other places, and behind another first line, so that no prefix of
  // it is cached.
  absl::Status SendTwice(Question question) const {
    const std::vector<std::string*> notes = NoteTextsOf(question);
    for (const char* line : {"First.\n", "Second.\n"}) {
      for (size_t i = 1; i < notes.size(); ++i) std::swap(*notes[i - 1], *notes[i]);
      Question earlier = Pasted(question);
      earlier.messages.front().parts.front().text.insert(0, line);
      json request = RequestOf(earlier, json::object());
      request["max_tokens"] = 1;
      RETURN_IF_ERROR(options_.interrupt());
      RETURN_IF_ERROR(ChatClient(node_.http_address()).Chat(request).status());
    }
    while (node_.is_encoding()) absl::SleepFor(absl::Milliseconds(20));
    return absl::OkStatus();
  }

  absl::Status Warm(const Question& question) const {
    v1::WarmRequest request;
    request.set_user(question.id);
    for (const ChatMessage& message : question.messages) {
      for (const ChatPart& part : message.parts) {
        if (part.memory < 0) continue;
        v1::Part& note = *request.add_memories();
        note.set_text(part.text);
        note.mutable_memory();
      }
    }
    return corrector_.Warm(request).status();
  }

  absl::StatusOr<Outcome> AskExactly(const Question& question, bool anew) {
    const std::string key = KeyOf(question);
    const MutexLock lock(mutex_);
    if (const auto* known = exact_.Find(key); known != nullptr && !anew) return known->front();
    const auto ask = [&] { return Ask(question, {{"mode", "exact"}}); };
    ASSIGN_OR_RETURN(Outcome outcome, Unlocked(mutex_, ask));
    RETURN_IF_ERROR(exact_.Add(key, {outcome}));
    return outcome;
  }

  absl::StatusOr<Outcome> Ask(const Question& question, json reuse) const {
    RETURN_IF_ERROR(options_.interrupt());
    const auto result =
        ChatClient(node_.http_address()).Chat(RequestOf(question, std::move(reuse)));
    RETURN_IF_ERROR(Annotate(result.status(), "question " + question.id));
    Outcome outcome{.ttft_ms = absl::ToDoubleMilliseconds(result->first_token_time),
                    .total_ms = absl::ToDoubleMilliseconds(result->total_time),
                    .answer = result->text};
    for (const json& call : result->calls) outcome.answer += call.value("arguments", "");

    const json& report = result->report;
    const double probes = report.value("probe_tokens", 0);
    const double reused = probes + report.value("repaired_tokens", 0);
    outcome.stepped_in = !report.value("/guard/steps"_json_pointer, json::array()).empty();
    if (reused > 0) outcome.cost = (probes + TokensComputedAgain(report)) / reused;
    return outcome;
  }

  const Options& options_;
  const Node& node_;
  const CorrectorClient corrector_{node_.grpc_address()};
  const Split split_ = options_.split == "tuning" ? Split::kTuning : Split::kHeldOut;
  const std::vector<Question> questions_ = MakeQuestions(split_, options_.questions, options_.seed);
  json reuse_ = json::object();

  Mutex mutex_;
  Journal exact_ GUARDED_BY(mutex_);
  Journal run_ GUARDED_BY(mutex_);
  int done_ GUARDED_BY(mutex_) = 0;
  ProgressLine progress_ GUARDED_BY(mutex_){"questions", 0, options_.questions};
};

}  // namespace

absl::StatusOr<Report> Evaluate(const Options& options) {
  if (options.method) RETURN_IF_ERROR(FindMethod(*options.method).status());
  RETURN_IF_ERROR(MakeReportFolder(options.out));
  ASSIGN_OR_RETURN(const ScratchNode scratch, ScratchNode::Start(options.node));
  return Evaluation(options, *scratch.node).Run();
}

}  // namespace memshift::values
