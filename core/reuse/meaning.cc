#include "core/reuse/meaning.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"

namespace memshift {
namespace {

constexpr size_t kMostAsked = 16;

// The embeddings of `tokens`, less their mean, and then of length 1.
absl::StatusOr<std::vector<float>> ReadDirections(const Model& model,
                                                  std::span<const TokenId> tokens) {
  const size_t width = model.config().width;
  ASSIGN_OR_RETURN(std::vector<float> rows, model.ReadEmbeddings(tokens));
  std::vector<float> mean(width);
  for (size_t first = 0; first < rows.size(); first += width) {
    for (size_t i = 0; i < width; ++i) mean[i] += rows[first + i] / tokens.size();
  }
  for (float* row = rows.data(); row != rows.data() + rows.size(); row += width) {
    std::transform(row, row + width, mean.begin(), row, std::minus());
    const float length = std::sqrt(std::transform_reduce(row, row + width, row, 1e-12F));
    for (size_t i = 0; i < width; ++i) row[i] /= length;
  }
  return rows;
}

}  // namespace

absl::StatusOr<std::vector<double>> NearnessInMeaning(
    const Model& model, std::span<const TokenId> asked,
    std::span<const std::span<const TokenId>> texts) {
  asked = asked.last(std::min(asked.size(), kMostAsked));
  std::vector<TokenId> tokens(asked.begin(), asked.end());
  absl::flat_hash_map<TokenId, size_t> row_of;
  for (const auto& text : texts) {
    for (const TokenId token : text) {
      if (row_of.try_emplace(token, tokens.size()).second) tokens.push_back(token);
    }
  }
  ASSIGN_OR_RETURN(const std::vector<float> rows, ReadDirections(model, tokens));

  const size_t width = model.config().width;
  std::vector<double> scores(texts.size());
  std::vector<float> cosines(tokens.size());
  for (size_t i = 0; i < asked.size(); ++i) {
    const float* own = &rows[i * width];
    for (size_t row = 0; row < tokens.size(); ++row) {
      cosines[row] = std::transform_reduce(own, own + width, &rows[row * width], 0.0F);
    }
    std::vector<double> nearest(texts.size());
    for (size_t text = 0; text < texts.size(); ++text) {
      for (const TokenId token : texts[text]) {
        nearest[text] = std::max<double>(nearest[text], cosines[row_of[token]]);
      }
    }
    const double usual = std::reduce(nearest.begin(), nearest.end()) / texts.size();
    for (size_t text = 0; text < texts.size(); ++text) {
      scores[text] += std::pow(std::max(nearest[text] - usual, 0.0), 2);
    }
  }
  return scores;
}

}  // namespace memshift
