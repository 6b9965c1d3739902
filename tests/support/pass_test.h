#pragma once

#include "tests/support/backends.h"
#include "tests/support/random_model.h"

namespace memshift {

// A small random model and a pool.
class PassTest : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    model_ = RandomModel(*backend_);
    pool_ = Must(KvPool::Create(*backend_, model_->config().kv(), 8000));
  }

  struct Request {
    Rows rows;
    Sequence sequence;
  };

  Request MakeRequest(const std::vector<TokenId>& tokens) {
    Request request{*pool_->rows().Allocate(tokens.size())};
    request.sequence.slots = request.rows.slots();
    request.sequence.Compute(0, tokens);
    return request;
  }

  std::unique_ptr<Model> model_;
  std::unique_ptr<KvPool> pool_;
};

}  // namespace memshift
