#include "eval/locomo/evaluate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/progress_line.h"
#include "base/sha256.h"
#include "eval/harness/journal.h"

namespace memshift {
namespace {

constexpr int kAnswerTokens = 32;

absl::StatusOr<std::vector<Variant>> ChooseVariants(const LocomoOptions& options) {
  std::vector<std::string> names = options.methods;
  if (names.empty()) {
    names = {"reordered", "default"};
    for (const Method& method : Methods()) names.emplace_back(method.name);
  }
  std::vector<Variant> variants;
  for (const std::string& name : names) {
    if (absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)) == "full") continue;
    ASSIGN_OR_RETURN(Variant variant, ParseVariant(name, options.base));
    if (std::ranges::count(variants, variant.name, &Variant::name) == 0) {
      variants.push_back(std::move(variant));
    }
  }
  return variants;
}

class LocomoRun {
 public:
  LocomoRun(const LocomoOptions& options, const Runtime& runtime, std::vector<Variant> variants,
            std::vector<LocomoCase> questions)
      : options_(options),
        runtime_(runtime),
        variants_(std::move(variants)),
        questions_(std::move(questions)) {
    for (const Variant& variant : variants_) names_.push_back(variant.name);
  }

  absl::StatusOr<Report> Run() {
    ASSIGN_OR_RETURN(trial_, Trial::Create(runtime_, variants_, options_.trial));
    RETURN_IF_ERROR(MakeCases());
    ASSIGN_OR_RETURN(const std::string stem, FileStem());
    ASSIGN_OR_RETURN(Journal journal, Journal::Open(stem + ".partial.jsonl", names_));
    RETURN_IF_ERROR(RunCases(journal));
    Report report = Describe();
    report["report"] = stem + ".html";
    RETURN_IF_ERROR(LocomoPage(report).Write(report, stem));
    RETURN_IF_ERROR(journal.Finish(stem + ".jsonl"));
    return report;
  }

 private:
  absl::Status MakeCases() {
    for (const LocomoCase& question : questions_) {
      ASSIGN_OR_RETURN(Case made, Case::Ask(runtime_, question.memories, question.question.text));
      if (options_.trial.generate) made.answer_tokens = kAnswerTokens;
      RETURN_IF_ERROR(Annotate(trial_->Check(made), "question " + question.id));
      cases_.push_back(std::move(made));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> FileStem() {
    ASSIGN_OR_RETURN(const std::string settings, trial_->Digest());
    FieldHasher hasher;
    hasher.Add(settings);
    for (const std::string& name : names_) hasher.Add(name);
    for (const Case& made : cases_) hasher.AddArray(std::span(made.prompt.tokens));
    return ReportStem(options_.out, "locomo", hasher.Finish());
  }

  absl::Status RunCases(Journal& journal) {
    std::vector<Case> left;
    std::vector<std::string> ids;
    for (size_t i = 0; i < cases_.size(); ++i) {
      if (journal.Find(questions_[i].id) != nullptr) continue;
      left.push_back(cases_[i]);
      ids.push_back(questions_[i].id);
    }
    const size_t resumed = cases_.size() - left.size();
    ProgressLine progress("questions", resumed, cases_.size());
    for (size_t done = 0; done < left.size();) {
      const auto results = trial_->RunSome(std::span(left).subspan(done), [&](double more) {
        progress.Update(resumed + done + more);
      });
      if (absl::IsCancelled(results.status())) {
        return Cancelled("stopped after {} questions; the same command resumes", resumed + done);
      }
      RETURN_IF_ERROR(results.status());
      for (const auto& outcomes : *results) RETURN_IF_ERROR(journal.Add(ids[done++], outcomes));
    }
    for (const LocomoCase& question : questions_) results_.push_back(*journal.Find(question.id));
    return absl::OkStatus();
  }

  Report Describe() const {
    std::vector<double> prompt_tokens;
    std::vector<double> memory_tokens;
    for (const Case& made : cases_) {
      prompt_tokens.push_back(made.prompt.tokens.size());
      double& tokens = memory_tokens.emplace_back();
      for (const PromptMemory& memory : made.prompt.memories) tokens += memory.tokens;
    }
    Report report = DescribeMachine(runtime_);
    report["shape"] = options_.sample.shape;
    report["prompt_tokens"] = Mean(prompt_tokens).value;
    const size_t usual = std::ranges::find(names_, "default") - names_.begin();
    for (size_t i = 0; i < names_.size(); ++i) {
      Report& entry = report["methods"][names_[i]] = Summarize(results_, i);
      entry["cost"] = Mean(Column(results_, i, &Outcome::cost)).value;
      if (options_.trial.generate) DescribeF1(i, entry);
      if (i == 0) continue;
      const Variant& variant = variants_[i - 1];
      if (variant.reordered) continue;
      const PrefillOptions chosen = variant.Options();
      entry["method"] = chosen.ChosenMethod().name;
      entry["recompute"] = chosen.ChosenRatio();
      if (chosen.WantsGuard() && options_.trial.generate) {
        Put("stepped_in", Mean(Column(results_, i, &Outcome::stepped_in)), entry);
        entry["times"] = CompareTimes(results_, i);
      }
      entry["context"] = variant.context;
      entry["codec"] = CodecName(variant.codec);
      entry["bytes_per_token"] =
          PairedRatio(Column(results_, i, &Outcome::chunk_bytes), memory_tokens).value;
      if (usual == names_.size() || usual == i) continue;
      Put("default_kl_ratio",
          PairedRatio(Column(results_, usual, &Outcome::kl), Column(results_, i, &Outcome::kl)),
          entry);
      if (options_.trial.generate) Put("f1_of_default", PairedRatio(F1(i), F1(usual)), entry);
    }
    return report;
  }

  void DescribeF1(size_t outcome, Report& entry) const {
    const std::vector<double> scores = F1(outcome);
    Put("f1", Mean(scores), entry);
    Put("f1_of_full", PairedRatio(scores, F1(0)), entry);
    const auto kl = Column(results_, outcome, &Outcome::kl);
    const auto full = F1(0);
    for (int category = 0; category < std::ssize(kCategoryNames); ++category) {
      const auto own = [&](const std::vector<double>& values) {
        std::vector<double> chosen;
        for (size_t i = 0; i < values.size(); ++i) {
          if (questions_[i].question.category == static_cast<Category>(category + 1))
            chosen.push_back(values[i]);
        }
        return chosen;
      };
      if (own(scores).empty()) continue;
      Report& part =
          entry["categories"][kCategoryNames[category]] = {{"cases", own(scores).size()}};
      Put("kl", Mean(own(kl)), part);
      Put("f1", Mean(own(scores)), part);
      Put("f1_of_full", PairedRatio(own(scores), own(full)), part);
    }
  }

  std::vector<double> F1(size_t outcome) const {
    std::vector<double> scores;
    for (size_t i = 0; i < questions_.size(); ++i) {
      const LocomoQuestion& question = questions_[i].question;
      scores.push_back(AnswerF1(results_[i][outcome].answer, question.answer, question.category));
    }
    return scores;
  }

  const LocomoOptions& options_;
  const Runtime& runtime_;
  const std::vector<Variant> variants_;
  const std::vector<LocomoCase> questions_;
  std::vector<std::string> names_{"full"};  // of each case's outcomes
  std::unique_ptr<Trial> trial_;
  std::vector<Case> cases_;
  Trial::Results results_;
};

}  // namespace

absl::StatusOr<Report> EvaluateLocomo(const LocomoOptions& options) {
  // All that can be wrong in the flags or the file is found before the model loads.
  ASSIGN_OR_RETURN(auto variants, ChooseVariants(options));
  ASSIGN_OR_RETURN(auto questions, LoadLocomoCases(options.sample));
  RETURN_IF_ERROR(MakeReportFolder(options.out));
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(options.runtime));
  return LocomoRun(options, *runtime, std::move(variants), std::move(questions)).Run();
}

}  // namespace memshift
