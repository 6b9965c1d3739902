#pragma once

#include <string>
#include <vector>

#include "base/sha256.h"
#include "core/model/config.h"
#include "core/model/weights/checkpoint.h"

namespace memshift {

// Reads a model's matrices under whichever names and in whichever joins its checkpoint has them,
// and hashes all that it reads. A matrix comes with its bias.
class TensorReader {
 public:
  struct FeedForward {
    Weights router;  // without rows in a dense layer
    // With the rows of one expert after another.
    Weights gate;
    Weights up;
    Weights down;
  };

  // As RecurOp takes them, and so by key head.
  struct Recurrent {
    Weights mixed;
    Weights gates;
    Weights rates[2];  // b and a
    Weights output;
    std::vector<float> taps;  // [key heads * channels, taps]
    std::vector<float> decays;
    std::vector<float> biases;
    std::vector<Bf16> norm;
  };

  TensorReader(const Checkpoint& checkpoint, const ModelConfig& config, FieldHasher& hasher)
      : checkpoint_(checkpoint), config_(config), hasher_(hasher) {}

  absl::StatusOr<std::vector<Bf16>> Vector(const std::string& name,
                                           const std::vector<int64_t>& shape);
  // `name` lacks its ".weight".
  absl::StatusOr<Weights> Projection(const std::string& name, const std::vector<int64_t>& shape,
                                     bool biased = false);

  // `prefix` starts the names of the layer's tensors.
  // A gated layer has its gates as a fourth.
  absl::StatusOr<std::vector<Weights>> QueriesKeysAndValues(const std::string& prefix,
                                                            const AttentionSpec& spec);
  absl::StatusOr<Recurrent> ReadRecurrent(const std::string& prefix);
  // Its router has the one row of its gate.
  absl::StatusOr<FeedForward> ReadSharedExpert(const std::string& prefix, int width);
  absl::StatusOr<FeedForward> ReadFeedForward(const std::string& prefix,
                                              const FeedForwardSpec& spec);

 private:
  absl::StatusOr<std::vector<float>> Floats(const std::string& name,
                                            const std::vector<int64_t>& shape);
  absl::StatusOr<Weights> Matrix(const std::string& name, const std::vector<int64_t>& shape);
  absl::StatusOr<Weights> Transposed(const std::string& name, int64_t experts, int64_t rows,
                                     int64_t columns);
  absl::Status ReadApart(const std::string& stem, const char* const (&names)[3],
                         const FeedForwardSpec& spec, const std::vector<int64_t>& stack,
                         FeedForward& out);
  absl::Status ReadJoined(const std::string& gate_up, const std::string& down,
                          const FeedForwardSpec& spec, FeedForward& out);
  absl::Status ReadGptOss(const std::string& stem, const FeedForwardSpec& spec, FeedForward& out);

  const Checkpoint& checkpoint_;
  const ModelConfig& config_;
  FieldHasher& hasher_;
};

}  // namespace memshift
