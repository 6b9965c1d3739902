#include "services/common/http_host.h"
#include "services/worker/engines/connector.h"
#include "services/worker/engines/remote_stager.h"
#include "tests/services/worker/read_request.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

TEST(Vllm, IsToldTheSamplingAndAnAnswerThatItAbortsIsAnError) {
  nlohmann::json asked;
  HttpHost engine({.address = "127.0.0.1:0"});
  engine.Route("POST", "/v1/completions", [&](HttpExchange& http) {
    asked = nlohmann::json::parse(Must(http.ReadBody()));
    http.BeginStream(200, "text/event-stream");
    return http.Write(
        R"(data: {"choices":[{"text":"","finish_reason":"abort"}],"usage":{"completion_tokens":1}})"
        "\n\n");
  });
  Must(engine.Start());
  const EngineOptions options{.kind = "vllm", .url = "http://" + engine.address()};
  const ModelConfig config;
  RemoteStager corrector{CorrectorClient(engine.address())};
  const ChatRequest request =
      Must(ReadRequest(R"({"messages":[{"role":"user","content":"a"}],"top_p":0.5})",
                       {.sampling = {.temperature = 0.25, .top_p = 0.75, .top_k = 20}}));
  const Interrupt interrupt = Uninterrupted;
  const TokenId tokens[] = {1};
  const auto connector = ConnectVllm(options, config, corrector);
  EXPECT_THAT(Must(connector->Complete({request, interrupt, "m", tokens})).decoding->Next(),
              FailsWith(Unavailable, "abort"));
  engine.Stop();
  EXPECT_EQ(nlohmann::json({asked["temperature"], asked["top_p"], asked["top_k"]}).dump(),
            "[0.25,0.5,20]");
}

}  // namespace
}  // namespace memshift
