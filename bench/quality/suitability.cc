#include "bench/quality/suitability.h"

#include <algorithm>
#include <random>

#include "absl/time/clock.h"

namespace memshift {
namespace {

constexpr double kRatios[] = {0, 0.05, 0.12, 0.2, 0.3, 0.5};
// Beyond this, repair saves too little to be worth any drift.
constexpr double kMostUsefulRatio = 0.3;
constexpr size_t kNotesPerPrompt = 10;
constexpr size_t kMostCases = 48;

}  // namespace

absl::StatusOr<Report> CheckSuitability(const SuitabilityOptions& options,
                                        std::span<const char* const> notes,
                                        std::span<const char* const> questions) {
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(options.runtime));
  std::vector<Variant> variants(std::size(kRatios), options.base);
  for (size_t i = 0; i < variants.size(); ++i) variants[i].ratio = kRatios[i];
  ASSIGN_OR_RETURN(const auto trial, Trial::Create(*runtime, variants, options.trial));

  // Few notes, so that little of the time goes into encoding.
  std::vector<std::string> texts;
  for (const char* note : notes.first(std::min(notes.size(), 2 * kNotesPerPrompt))) {
    texts.push_back(std::string(note) + "\n");
  }
  std::mt19937 random(1);
  Trial::Results results;
  const absl::Time start = absl::Now();
  const auto has_time = [&] {
    const double spent = absl::ToDoubleSeconds(absl::Now() - start);
    return spent + spent / results.size() < options.seconds;
  };
  while (results.empty() || (results.size() < kMostCases && has_time())) {
    std::ranges::shuffle(texts, random);
    ASSIGN_OR_RETURN(
        const Case made,
        Case::Ask(*runtime, std::span(texts).first(std::min(texts.size(), kNotesPerPrompt)),
                  questions[results.size() % questions.size()]));
    RETURN_IF_ERROR(trial->Check(made));
    ASSIGN_OR_RETURN(const auto one, trial->RunSome({&made, 1}, [](double) {}));
    results.push_back(one[0]);
  }

  Report report = DescribeMachine(*runtime);
  report["max_kl"] = options.max_kl;
  // A ratio meets the KL only if every larger one does too. At 1 all is computed.
  double smallest = 1;
  for (size_t i = 0; i < variants.size(); ++i) {
    Report& entry = report["ratios"].emplace_back(Report{{"recompute", kRatios[i]}});
    entry.update(Summarize(results, i + 1));
    const bool meets = entry["kl"].is_number() && entry["kl"] <= options.max_kl;
    smallest = meets ? std::min(smallest, kRatios[i]) : 1;
  }
  report["recompute"] = smallest;
  report["suits"] = smallest <= kMostUsefulRatio;
  return report;
}

std::string FormatSuitability(const Report& report) {
  std::vector<std::vector<std::string>> rows{{"Recompute", "KL", "Top-1", "Speed-up"}};
  for (const Report& entry : report["ratios"]) {
    rows.push_back({Cell(entry, "recompute", 2), Cell(entry, "kl", 3), Cell(entry, "top1", 2),
                    Cell(entry, "speedup", 1)});
  }
  const double ratio = report["recompute"];
  const double kl = report["max_kl"];
  const std::string verdict =
      report["suits"]
          ? fmt::format(
                "Repair suits this model. The smallest ratio within a KL of {} is {}: serve "
                "with --default-recompute {}.",
                kl, ratio, ratio)
          : fmt::format(
                "Repair does not suit this model at a KL of {}: that takes a ratio of {}. "
                "Use the mode \"exact\".",
                kl, ratio);
  return fmt::format("{} on {}: {} prompts of sample notes, against full prefill\n\n{}\n{}\n",
                     report["model"].get<std::string>(), report["device"].get<std::string>(),
                     Cell(report["ratios"][0], "cases", 0), FormatTable(rows), verdict);
}

}  // namespace memshift
