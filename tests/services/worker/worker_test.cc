#include <random>

#include "services/worker/api/chat_request.h"
#include "services/worker/stop_filter.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

constexpr char kRequest[] = R"({"user": "ana", "max_tokens": 32.0, "temperature": 0, "stop": "x",
  "n": 1, "tools": null, "seed": -7, "messages": [{"role": "developer", "content": "Be brief."},
  {"role": "user", "content": [{"type": "text", "text": "a\u0000b", "memory": {}},
   {"type": "text", "memory": {"id": "home", "space": "team"}}, {"type": "text", "text": "Where?"}]}],
  "memshift": {"mode": "exact", "recompute": 0, "method": "shift"}})";

TEST(ChatRequest, KeepsEveryField) {
  const ChatRequest request = Must(ParseChatRequest(kRequest));
  EXPECT_EQ(request.max_tokens, 32);
  EXPECT_EQ(request.sampling.temperature, 0);
  EXPECT_EQ(request.sampling.seed, static_cast<uint64_t>(-7));
  EXPECT_THAT(request.stop, testing::ElementsAre("x"));
  EXPECT_EQ(
      request.prefill.ShortDebugString(),
      R"(prompt { user: "ana" chat { messages { role: "system" parts { text: "Be brief." } } )"
      R"(messages { role: "user" parts { text: "a\000b" memory { } } )"
      R"(parts { memory { id: "home" space: "team" } } parts { text: "Where?" } } } } )"
      R"(reuse { mode: MODE_EXACT method: "shift" recompute: 0 })");
}

TEST(ChatRequest, AnyDamageGivesARequestOrAnInvalidArgument) {
  std::mt19937 random(8);
  const std::vector<std::string> pieces{
      "null",  "[]",   "{}",   "1e999",       "-1",
      "\"\"",  "true", "\xff", "\"\\ud83d\"", "18446744073709551615",
      "[[1]]", ","};
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string body = kRequest;
    const size_t start = body.find(": ", random() % body.size());
    if (start == body.npos) continue;
    body.replace(start + 1, body.find_first_of(",}", start) - start - 1,
                 pieces[random() % pieces.size()]);
    const absl::Status status = ParseChatRequest(body).status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << body;
    accepted += status.ok();
  }
  EXPECT_GT(accepted, 100);
}

TEST(StopFilter, GivesTheTextBeforeTheFirstStopHoweverItIsCut) {
  std::mt19937 random(9);
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 5000; ++round) {
    const std::string stop = word(1 + random() % 5);
    const std::string text = word(random() % 40);
    StopFilter filter({stop});
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      shown += filter.Push(text.substr(at, size = random() % 5));
    }
    ASSERT_EQ(shown + filter.Flush(), text.substr(0, text.find(stop)));
    ASSERT_EQ(filter.stopped(), text.find(stop) != text.npos);
  }
}

}  // namespace
}  // namespace memshift
