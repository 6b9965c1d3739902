#include "eval/doctor/suitability.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "eval/values/evaluate.h"

namespace memshift {
namespace {

constexpr double kRatios[] = {0.05, 0.12, 0.3, 0.5};
// Beyond this, repair saves too little to be worth any drift.
constexpr double kMostUsefulRatio = 0.3;
constexpr int kMostQuestions = 500;
// Under this share of exact's right answers a ratio fails. With fewer questions than these, one or
// two answers decide that.
constexpr double kLeastRight = 0.95;
constexpr size_t kEnoughQuestions = 100;

std::string Verdict(const Report& report) {
  const double ratio = report["recompute"];
  const double kl = report["max_kl"];
  const std::string finding =
      report["suits"]
          ? fmt::format("The smallest ratio that keeps the answers within a KL of {} is {}.", kl,
                        ratio)
          : fmt::format("No ratio up to {} keeps the answers within a KL of {}.", kMostUsefulRatio,
                        kl);
  if (!report["enough"]) {
    return fmt::format("{} That is a first look: a verdict takes {} questions, so raise --seconds.",
                       finding, kEnoughQuestions);
  }
  return report["suits"]
             ? fmt::format("Repair suits this model. {} Serve with --default-recompute {}.",
                           finding, ratio)
             : fmt::format("Repair does not suit this model. {} Use the mode \"exact\".", finding);
}

}  // namespace

absl::StatusOr<Report> CheckSuitability(const SuitabilityOptions& options) {
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(options.runtime));
  std::vector<Variant> variants(std::size(kRatios), options.base);
  for (size_t i = 0; i < variants.size(); ++i) variants[i].ratio = kRatios[i];
  ASSIGN_OR_RETURN(const auto trial, Trial::Create(*runtime, variants, options.trial));

  std::vector<values::Question> asked;
  Trial::Results results;
  const absl::Time start = absl::Now();
  absl::Status refusal;
  for (const auto& question : values::MakeQuestions(values::Split::kHeldOut, kMostQuestions, 1)) {
    if (question.notes > 10 || !question.tools.empty()) continue;
    const double spent = absl::ToDoubleSeconds(absl::Now() - start);
    if (!results.empty() && spent + spent / results.size() >= options.seconds) break;
    // Some templates refuse a system message or a tool's.
    auto segments = runtime->chat_template->Render(question.messages);
    if (!segments.ok() && question.kind != "system") {
      segments = runtime->chat_template->Render(std::span(question.messages).subspan(1));
    }
    refusal.Update(segments.status());
    if (!segments.ok()) continue;
    Case made = Case::Of(*segments, *runtime->tokenizer);
    made.answer_tokens = values::kAnswerTokens;
    RETURN_IF_ERROR(trial->Check(made));
    ASSIGN_OR_RETURN(const auto one, trial->RunSome({&made, 1}, [](double) {}));
    asked.push_back(question);
    results.push_back(one[0]);
  }
  if (results.empty()) return refusal;

  Report report = DescribeMachine(*runtime);
  const std::vector<double> exact = values::RightAnswers(asked, results, 0);
  const int exact_right = std::ranges::count(exact, 1);
  report.update({{"max_kl", options.max_kl}, {"exact_right", exact_right}});
  // A ratio passes only if every larger one does too. At 1 all is computed.
  double smallest = 1;
  for (size_t i = 0; i < variants.size(); ++i) {
    const std::vector<double> right = values::RightAnswers(asked, results, i + 1);
    Report& entry = report["ratios"].emplace_back(
        Report{{"recompute", kRatios[i]}, {"right", std::ranges::count(right, 1)}});
    Put("right_of_exact", PairedRatio(right, exact), entry);
    entry.update(Summarize(results, i + 1));
    const bool passes = entry["kl"].is_number() && entry["kl"] <= options.max_kl &&
                        entry["right"] >= kLeastRight * exact_right;
    smallest = passes ? std::min(smallest, kRatios[i]) : 1;
  }
  report["recompute"] = smallest;
  report["suits"] = smallest <= kMostUsefulRatio;
  report["enough"] = results.size() >= kEnoughQuestions;
  return report;
}

std::string FormatSuitability(const Report& report) {
  std::vector<std::vector<std::string>> rows{
      {"Recompute", "Right", "Of exact's", "KL", "Top-1", "Speed-up"}};
  for (const Report& entry : report["ratios"]) {
    rows.push_back({Cell(entry, "recompute", 2), Cell(entry, "right", 0),
                    Cell(entry, "right_of_exact", 2), Cell(entry, "kl", 3), Cell(entry, "top1", 2),
                    Cell(entry, "speedup", 1)});
  }
  return fmt::format("{}: {} questions about values in notes. Exact got {} right.\n\n{}\n{}\n",
                     MachineOf(report), Cell(report["ratios"][0], "cases", 0),
                     Cell(report, "exact_right", 0), FormatTable(rows), Verdict(report));
}

}  // namespace memshift
