#include "core/model/adapter.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/status.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<EncodingAdapter>> EncodingAdapter::Open(
    const std::filesystem::path& path) {
  auto adapter = std::make_unique<EncodingAdapter>();
  adapter->path_ = path;
  RETURN_IF_ERROR(Annotate(adapter->file_.AddFile(path), path));
  if (adapter->file_.Metadata("format") != "memshift encoding adapter 1" ||
      !absl::SimpleAtoi(adapter->file_.Metadata("rank"), &adapter->rank_) || adapter->rank_ < 1) {
    return InvalidArgument("{}: not an encoding adapter of format 1", path.string());
  }
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  adapter->digest_ = FieldHasher().Add(bytes).Finish();
  return adapter;
}

absl::Status EncodingAdapter::AddTo(const std::string& name, int inputs,
                                    std::vector<Bf16>& weight) const {
  const int64_t outputs = weight.size() / inputs;
  const auto down = file_.ReadFloats(name + ".down", {rank_, inputs});
  const auto up = file_.ReadFloats(name + ".up", {outputs, rank_});
  if (!down.ok() || !up.ok()) return OfAnotherModel();
  std::vector<float> row(inputs);
  for (int64_t output = 0; output < outputs; ++output) {
    Bf16* const own = &weight[output * inputs];
    std::transform(own, own + inputs, row.begin(), [](Bf16 value) { return ToFloat(value); });
    for (int64_t r = 0; r < rank_; ++r) {
      const float scale = (*up)[output * rank_ + r];
      for (int i = 0; i < inputs; ++i) row[i] += scale * (*down)[r * inputs + i];
    }
    std::ranges::transform(row, own, [](float value) { return ToBf16(value); });
  }
  return absl::OkStatus();
}

absl::Status EncodingAdapter::CheckModel(const std::string& fingerprint) const {
  const bool same = file_.Metadata("model_fingerprint") == absl::BytesToHexString(fingerprint);
  return same ? absl::OkStatus() : OfAnotherModel();
}

absl::Status EncodingAdapter::OfAnotherModel() const {
  return InvalidArgument("{}: the adapter was trained for another model", path_.string());
}

}  // namespace memshift
