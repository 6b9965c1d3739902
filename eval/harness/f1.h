#pragma once

#include <string_view>

namespace memshift {

// LoCoMo's categories of answerable questions, numbered as in its file.
enum class Category { kMultiHop = 1, kTemporal, kOpenDomain, kSingleHop };

inline constexpr const char* kCategoryNames[] = {"multi_hop", "temporal", "open_domain",
                                                 "single_hop"};

// LoCoMo's official score: the F1 of two bags of stemmed words, without case, punctuation, "a",
// "an", "the" or "and". An open-domain answer ends at its first ';'. A multi-hop answer is a list
// split at commas, and scores the mean of each expected item's best match.
double AnswerF1(std::string_view given, std::string_view expected, Category category);

}  // namespace memshift
