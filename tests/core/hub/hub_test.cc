#include "core/hub/hub.h"

#include <httplib.h>

#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "base/file.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The SHA-256 of a million letters 'a', from FIPS 180.
constexpr const char* kSha = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
constexpr size_t kSize = 1'000'000;
constexpr ErrorMaker kDenied{absl::StatusCode::kPermissionDenied};

// A hub with the model "acme/tiny" on one loopback port, and its large-file storage on another.
class HubTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string folder = testing::TempDir() + "hub-XXXXXX";
    home_ = mkdtemp(folder.data());
    model_ = home_ / "hub/models--acme--tiny";
    hub_.Get("/(.*)/resolve/([^/]*)/(.*)", [this](auto& in, auto& out) { ServeHub(in, out); });
    storage_.Get("/blob", [this](auto& in, auto& out) { ServeStorage(in, out); });
    storage_url_ = Start(storage_);
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_PROGRESS_BARS",
          "HF_HUB_DOWNLOAD_TIMEOUT", "HF_TOKEN", "HF_TOKEN_PATH"}) {
      unsetenv(name);
    }
    setenv("no_proxy", "127.0.0.1", 1);
    setenv("HF_HOME", home_.c_str(), 1);
    setenv("HF_ENDPOINT", Start(hub_).c_str(), 1);
  }

  void TearDown() override {
    released_ = true;
    released_.notify_all();
    hub_.stop();
    storage_.stop();
    threads_.clear();
    fs::remove_all(home_);
  }

  std::string Start(httplib::Server& server) {
    const int port = server.bind_to_any_port("127.0.0.1");
    threads_.emplace_back([&server] { server.listen_after_bind(); });
    while (!server.is_running()) std::this_thread::yield();
    return fmt::format("http://127.0.0.1:{}", port);
  }

  void ServeHub(const httplib::Request& request, httplib::Response& response) {
    ++hub_requests_;
    if (silent_) released_.wait(false);
    const std::string id = request.matches[1];
    const std::string name = request.matches[3];
    const auto refuse = [&](int code, const char* reason) {
      response.status = code;
      response.set_header("X-Error-Code", reason);
    };
    if (id == "acme/old") return response.set_redirect("/acme/tiny/resolve/main/" + name, 307);
    if (id != "acme/tiny") return refuse(401, "RepoNotFound");
    if (gated_ && request.get_header_value("Authorization") != "Bearer sesame") {
      return refuse(401, "GatedRepo");
    }
    if (!files_.contains(name)) return refuse(404, "EntryNotFound");
    response.set_header("X-Repo-Commit", commit_);
    if (name.ends_with(".safetensors")) {
      response.set_header("X-Linked-Etag", fmt::format("\"{}\"", kSha));
      response.set_header("X-Linked-Size", std::to_string(kSize));
      return response.set_redirect(storage_url_ + "/blob");
    }
    response.set_header("ETag", "W/\"etag-" + name + "\"");
    response.set_content(files_.at(name), "text/plain");
  }

  void ServeStorage(const httplib::Request& request, httplib::Response& response) {
    EXPECT_FALSE(request.has_header("Authorization"));
    const std::lock_guard lock(mutex_);
    ranges_.push_back(request.get_header_value("Range"));
    const bool drop = std::exchange(drop_connection_, false);
    response.set_content_provider(weights_.size(), "application/octet-stream",
                                  [this, drop](size_t offset, size_t size, auto& sink) {
                                    sink.write(&weights_[offset], drop ? 4000 : size);
                                    return !drop;
                                  });
  }

  std::vector<std::string> Ranges() {
    const std::lock_guard lock(mutex_);
    return ranges_;
  }

  fs::path home_;
  fs::path model_;
  std::map<std::string, std::string> files_ = {{"config.json", "{\"a\": 1}"},
                                               {"tokenizer.json", "{}"},
                                               {"tokenizer_config.json", "{}"},
                                               {"chat_template.jinja", "hi"},
                                               {"model.safetensors", ""}};
  std::string weights_ = std::string(kSize, 'a');
  std::string commit_ = "c0ffee";
  bool gated_ = false;
  bool silent_ = false;  // The hub answers only once the test is over.
  bool drop_connection_ = false;
  std::atomic<int> hub_requests_ = 0;

 private:
  httplib::Server hub_;
  httplib::Server storage_;
  std::string storage_url_;
  std::vector<std::jthread> threads_;
  std::atomic<bool> released_ = false;
  std::mutex mutex_;
  std::vector<std::string> ranges_;  // Guarded by mutex_.
};

TEST_F(HubTest, FoldersAndBadNamesNeedNoRequest) {
  EXPECT_EQ(Must(ResolveModel(home_)), home_);
  for (const char* name : {"", "./nowhere", "/no/where", "a/b/c", "a/..", "a b/c", "a--b"}) {
    EXPECT_THAT(ResolveModel(name), FailsWith(NotFound, "not a model id")) << name;
  }
  EXPECT_EQ(hub_requests_, 0);
}

TEST_F(HubTest, DownloadsIntoTheStandardLayoutOnce) {
  testing::internal::CaptureStderr();
  const fs::path folder = Must(ResolveModel("acme/tiny"));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("model.safetensors: 100% of 1 MB"));
  EXPECT_EQ(folder, model_ / "snapshots/c0ffee");
  EXPECT_EQ(Must(ReadFile(model_ / "refs/main")), "c0ffee");
  EXPECT_EQ(fs::read_symlink(folder / "model.safetensors"), fs::path("../../blobs") / kSha);
  EXPECT_EQ(Must(ReadFile(folder / "config.json")), files_["config.json"]);
  EXPECT_TRUE(fs::exists(model_ / ".no_exist/c0ffee/generation_config.json"));

  hub_requests_ = 0;
  EXPECT_EQ(Must(ResolveModel("acme/tiny")), folder);
  EXPECT_EQ(hub_requests_, 0);
}

TEST_F(HubTest, CompletesACacheThatLacksTheTemplate) {
  const fs::path file = Must(ResolveModel("acme/tiny")) / "chat_template.jinja";
  fs::remove(file);
  Must(ResolveModel("acme/tiny"));
  EXPECT_EQ(Must(ReadFile(file)), "hi");
}

TEST_F(HubTest, FetchesTheShardsOfAnIndexButNoPathOutside) {
  files_.erase("model.safetensors");
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(NotFound, "model.safetensors is missing"));
  files_["model.safetensors.index.json"] = R"({"weight_map": {"x": "../1.safetensors"}})";
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(DataLoss, "bad shard name"));

  fs::remove_all(model_);
  files_["model.safetensors.index.json"] =
      R"({"weight_map": {"x": "1.safetensors", "y": "2.safetensors"}})";
  files_["1.safetensors"] = "";
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(NotFound, "2.safetensors is missing"));
  files_["2.safetensors"] = "";
  EXPECT_EQ(fs::file_size(Must(ResolveModel("acme/tiny")) / "2.safetensors"), kSize);
}

TEST_F(HubTest, ResumesAnEarlierRunAndADroppedConnection) {
  fs::create_directories(model_ / "blobs");
  std::ofstream(model_ / "blobs" / (std::string(kSha) + ".incomplete")) << std::string(1000, 'a');
  drop_connection_ = true;
  EXPECT_EQ(fs::file_size(Must(ResolveModel("acme/tiny")) / "model.safetensors"), kSize);
  EXPECT_THAT(Ranges(), ElementsAre("bytes=1000-", "bytes=5000-"));
}

TEST_F(HubTest, DiscardsADamagedDownload) {
  weights_.back() = 'b';
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(DataLoss, "SHA-256"));
  weights_.pop_back();
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(DataLoss, "999999 bytes"));
  weights_ += 'a';
  Must(ResolveModel("acme/tiny"));
  EXPECT_THAT(Ranges(), Each(""));
}

TEST_F(HubTest, ParallelCallersShareOneDownload) {
  std::vector<std::future<fs::path>> results(6);
  for (auto& result : results) {
    result = std::async(std::launch::async, [] { return Must(ResolveModel("acme/tiny")); });
  }
  for (auto& result : results) EXPECT_EQ(fs::file_size(result.get() / "model.safetensors"), kSize);
  EXPECT_EQ(Ranges().size(), 1);
}

TEST_F(HubTest, AGatedModelNeedsTheTokenAndTheVariableBeatsTheFile) {
  gated_ = true;
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(kDenied, "gated"));
  std::ofstream(home_ / "token") << "sesame\n";
  setenv("HF_TOKEN", "stale", 1);
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(kDenied, "gated"));
  unsetenv("HF_TOKEN");
  Must(ResolveModel("acme/tiny"));
}

TEST_F(HubTest, FollowsARenameAndExplainsAnUnknownModel) {
  EXPECT_TRUE(fs::exists(Must(ResolveModel("acme/old")) / "model.safetensors"));
  EXPECT_THAT(ResolveModel("acme/other"), FailsWith(NotFound, "no such model"));
}

TEST_F(HubTest, RefusesACommitThatIsAPath) {
  commit_ = "../outside";
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(Unavailable, "no valid commit"));
}

TEST_F(HubTest, OfflineUsesOnlyTheCache) {
  const fs::path folder = Must(ResolveModel("acme/tiny"));
  hub_requests_ = 0;
  setenv("HF_HUB_OFFLINE", "True", 1);
  fs::remove(folder / "chat_template.jinja");
  EXPECT_EQ(Must(ResolveModel("acme/tiny")), folder);
  fs::remove(folder / "tokenizer.json");
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(Unavailable, "tokenizer.json is missing"));
  EXPECT_THAT(ResolveModel("acme/other"), FailsWith(Unavailable, "HF_HUB_OFFLINE"));
  EXPECT_EQ(hub_requests_, 0);
}

TEST_F(HubTest, GivesUpOnASilentHub) {
  silent_ = true;
  setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(Unavailable, "cannot fetch"));
}

TEST_F(HubTest, ProgressCanBeTurnedOff) {
  setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1", 1);
  testing::internal::CaptureStderr();
  Must(ResolveModel("acme/tiny"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(HubTest, VariablesPlaceTheCache) {
  unsetenv("HF_HOME");
  setenv("XDG_CACHE_HOME", home_.c_str(), 1);
  EXPECT_THAT(Must(ResolveModel("acme/tiny")).string(), HasSubstr(home_ / "huggingface/hub/"));
  setenv("HF_HUB_CACHE", (home_ / "own").c_str(), 1);
  EXPECT_THAT(Must(ResolveModel("acme/tiny")).string(), HasSubstr(home_ / "own/models--"));
  std::ofstream(home_ / "file") << "not a folder";
  setenv("HF_HUB_CACHE", (home_ / "file").c_str(), 1);
  EXPECT_THAT(ResolveModel("acme/tiny"), FailsWith(FailedPrecondition, "Not a directory"));
}

}  // namespace
}  // namespace memshift
