#include "services/memory_store/search/metadata_filter.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

// The indices of the notes that pass.
absl::StatusOr<std::string> Passing(const std::string& text) {
  constexpr const char* kNotes[] = {R"({"n":1,"s":"Öl tea","tags":["a","b"],"o":{"k":5}})",
                                    R"({"n":3.0,"s":"coffee","tags":[],"o":{"k":7,"j":1}})",
                                    R"({"n":"3","s":null})", ""};
  ASSIGN_OR_RETURN(MetadataFilter filter, MetadataFilter::Parse(text));
  std::string passing;
  for (size_t i = 0; i < std::size(kNotes); ++i)
    passing += filter.Passes(kNotes[i]) ? std::to_string(i) : "";
  RETURN_IF_ERROR(filter.CheckOperators());
  return passing;
}

TEST(MetadataFilter, TakesTheOperatorsOfMem0AndLangGraph) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({})", "0123"},
      {R"({"n":3})", "1"},
      {R"({"s":null})", "2"},
      {R"({"n":{"gte":3}})", "1"},
      {R"({"n":{"$gt":0,"$lt":3}})", "0"},
      {R"({"n":{"lte":"3"}})", "2"},
      {R"({"n":{"$ne":1}})", "123"},
      {R"({"n":{"in":[1,"3"]}})", "02"},
      {R"({"n":[1,3]})", "01"},
      {R"({"tags":{"in":["b"]}})", "0"},
      {R"({"tags":{"nin":["b"]}})", "123"},
      {R"({"tags":{"contains":"a"}})", "0"},
      {R"({"s":{"contains":"ff"}})", "1"},
      {R"({"s":{"icontains":"öL T"}})", "0"},
      {R"({"o":"*"})", "01"},
      {R"({"s":{"eq":"*"}})", ""},
      {R"({"o":{"k":5}})", "0"},
      {R"({"o":{"k":7}})", ""},
      {R"({"o":{"k":{"$gt":5}}})", "1"},
      {R"({"OR":[{"n":1},{"s":"coffee"}]})", "01"},
      {R"({"AND":[{"o":"*"},{"NOT":[{"n":1},{"n":2}]}]})", "1"},
      {R"({"$or":[{"$not":{"n":"*"}}]})", "3"}};
  for (const auto& [filter, expected] : cases) EXPECT_EQ(Must(Passing(filter)), expected) << filter;
}

TEST(MetadataFilter, NamesWhatItDoesNotKnow) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"n":{"$regex":"a"}})", "$regex"},     {R"({"n":{"gte":1,"below":2}})", "below"},
      {R"({"n":{"between":[1,2]}})", "between"}, {R"({"$nor":[]})", "$nor"},
      {R"({"n":{"in":1}})", "takes a list"},     {R"({"OR":[1]})", "takes a list"}};
  for (const auto& [filter, name] : cases)
    EXPECT_THAT(Passing(filter), FailsWith(InvalidArgument, name));
}

}  // namespace
}  // namespace memshift
