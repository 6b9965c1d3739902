// GoogleTest helpers for absl::Status and absl::StatusOr.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "base/status.h"

namespace memshift {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value, or an exception that fails the test with the error.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// EXPECT_THAT(result, FailsWith(NotFound, "part of the message")).
MATCHER_P2(FailsWith, kind, text, "") {  // NOLINT
  const absl::Status status = StatusOf(arg);
  *result_listener << status.ToString();
  return status.code() == kind.code && Message(status).find(text) != std::string::npos;
}

}  // namespace memshift
