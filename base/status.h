// Error plumbing. A Status carries all that a client, a file or a disk can cause;
// MEMSHIFT_CHECK is for our own bugs only.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "fmt/format.h"

namespace memshift {

// Makes errors of one code from a format string: InvalidArgument("no layer {}", n).
struct ErrorMaker {
  absl::StatusCode code;

  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {code, fmt::format(format, std::forward<Args>(args)...)};
  }
};

inline constexpr ErrorMaker Aborted{absl::StatusCode::kAborted};
inline constexpr ErrorMaker Cancelled{absl::StatusCode::kCancelled};
inline constexpr ErrorMaker DataLoss{absl::StatusCode::kDataLoss};
inline constexpr ErrorMaker DeadlineExceeded{absl::StatusCode::kDeadlineExceeded};
inline constexpr ErrorMaker FailedPrecondition{absl::StatusCode::kFailedPrecondition};
inline constexpr ErrorMaker Internal{absl::StatusCode::kInternal};
inline constexpr ErrorMaker InvalidArgument{absl::StatusCode::kInvalidArgument};
inline constexpr ErrorMaker NotFound{absl::StatusCode::kNotFound};
inline constexpr ErrorMaker OutOfRange{absl::StatusCode::kOutOfRange};
inline constexpr ErrorMaker PermissionDenied{absl::StatusCode::kPermissionDenied};
inline constexpr ErrorMaker Unauthenticated{absl::StatusCode::kUnauthenticated};
inline constexpr ErrorMaker ResourceExhausted{absl::StatusCode::kResourceExhausted};
inline constexpr ErrorMaker Unavailable{absl::StatusCode::kUnavailable};
inline constexpr ErrorMaker Unimplemented{absl::StatusCode::kUnimplemented};

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

// The same error, with the place where it arose in front of its message.
inline absl::Status Annotate(const absl::Status& status, const std::string& place) {
  return status.ok() ? status : absl::Status(status.code(), place + ": " + Message(status));
}

}  // namespace memshift

#define MEMSHIFT_CHECK(condition)                                                        \
  do {                                                                                   \
    if (!(condition)) {                                                                  \
      std::fprintf(stderr, "%s:%d: check failed: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                                      \
    }                                                                                    \
  } while (false)

#define RETURN_IF_ERROR(expression)                                                              \
  do {                                                                                           \
    if (absl::Status memshift_error = (expression); !memshift_error.ok()) return memshift_error; \
  } while (false)

#define MEMSHIFT_JOIN_TOKENS(a, b) a##b
#define MEMSHIFT_JOIN(a, b) MEMSHIFT_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, ...) \
  MEMSHIFT_ASSIGN_OR_RETURN(MEMSHIFT_JOIN(result_, __LINE__), target, __VA_ARGS__)
#define MEMSHIFT_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return result.status();            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
