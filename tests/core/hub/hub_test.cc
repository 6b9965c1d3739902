#include "core/hub/hub.h"
#include "base/mutex.h"

#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "absl/strings/str_split.h"
#include "base/file.h"
#include "services/common/http_host.h"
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
    hub_.Route("GET", "/", [this](HttpExchange& http) {
      ServeHub(http);
      return absl::OkStatus();
    });
    storage_.Route("GET", "/blob", std::bind_front(&HubTest::ServeStorage, this));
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
    hub_.Stop();
    storage_.Stop();
    fs::remove_all(home_);
  }

  static std::string Start(HttpHost& server) {
    Must(server.Start());
    return "http://" + server.address();
  }

  void ServeHub(HttpExchange& http) {
    ++hub_requests_;
    if (silent_) released_.wait(false);
    const std::vector<std::string> words = absl::StrSplit(http.path(), '/');
    const std::string id = words.at(1) + "/" + words.at(2);
    const std::string& name = words.back();
    const auto answer = [&](int code, const char* header, const std::string& value) {
      http.SetHeader(header, value);
      http.Reply(code, "text/plain", code == 200 ? files_.at(name) : "");
    };
    if (busy_ && hub_requests_ % 3 != 0) {
      return answer(hub_requests_ % 3 == 1 ? 429 : 503, "Retry-After", "0");
    }
    if (id == "acme/old") return answer(307, "Location", "/acme/tiny/resolve/main/" + name);
    if (id == "acme/down") return answer(500, "Retry-After", "0");
    if (id != "acme/tiny") return answer(401, "X-Error-Code", "RepoNotFound");
    if (gated_ && http.Header("Authorization") != "Bearer sesame") {
      return answer(401, "X-Error-Code", "GatedRepo");
    }
    if (!files_.contains(name)) return answer(404, "X-Error-Code", "EntryNotFound");
    http.SetHeader("X-Repo-Commit", commit_);
    if (!name.ends_with(".safetensors")) return answer(200, "ETag", "W/\"etag-" + name + "\"");
    http.SetHeader("X-Linked-Etag", fmt::format("\"{}\"", kSha));
    http.SetHeader("X-Linked-Size", std::to_string(kSize));
    answer(302, "Location", storage_url_ + "/blob");
  }

  absl::Status ServeStorage(HttpExchange& http) {
    EXPECT_EQ(http.Header("Authorization"), "");
    const MutexLock lock(mutex_);
    const std::string& range = ranges_.emplace_back(http.Header("Range"));
    const size_t first = range.empty() ? 0 : std::stoul(range.substr(range.find('=') + 1));
    if (first > 0) http.SetHeader("Content-Range", fmt::format("bytes {}-{}/*", first, kSize - 1));
    http.BeginStream(first > 0 ? 206 : 200, "application/octet-stream");
    const bool drop = std::exchange(drop_connection_, false);
    RETURN_IF_ERROR(http.Write(weights_.substr(first, drop ? 4000 : kSize)));
    return drop ? Unavailable("dropped") : absl::OkStatus();
  }

  std::vector<std::string> Ranges() {
    const MutexLock lock(mutex_);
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
  bool busy_ = false;    // It refuses two requests in three.
  bool drop_connection_ = false;
  std::atomic<int> hub_requests_ = 0;

 private:
  HttpHost hub_{{.address = "127.0.0.1:0"}};
  HttpHost storage_{{.address = "127.0.0.1:0"}};
  std::string storage_url_;
  std::atomic<bool> released_ = false;
  Mutex mutex_;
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
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("model.safetensors: 1 MB of 1 MB"));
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

TEST_F(HubTest, FetchesAGgufFileAloneOrWithItsOtherParts) {
  files_ = {{"m.gguf", "whole"}, {"p-00001-of-00002.gguf", "one"}};
  EXPECT_EQ(fs::file_size(Must(ResolveModel("acme/tiny/m.gguf"))), 5);
  EXPECT_THAT(ResolveModel("acme/tiny/n.gguf"), FailsWith(NotFound, "no such file"));
  EXPECT_THAT(ResolveModel("acme/tiny/p-00001-of-00002.gguf"), FailsWith(NotFound, "00002-of"));
  files_["p-00002-of-00002.gguf"] = "two";
  const fs::path first = Must(ResolveModel("acme/tiny/p-00001-of-00002.gguf"));
  EXPECT_TRUE(fs::exists(first.parent_path() / "p-00002-of-00002.gguf"));
  files_.clear();
  EXPECT_EQ(Must(ResolveModel("acme/tiny/p-00001-of-00002.gguf")), first);
}

TEST_F(HubTest, AGgufFileThatCannotRunIsRefusedByItsStart) {
  constexpr size_t kBytes = 70 << 20;
  files_ = {{"m.gguf", std::string(kBytes, 'a')}};
  const auto preview = [&](const fs::path& start) {
    const std::string bytes = Must(ReadFile(start));
    EXPECT_EQ(bytes.size(), kBytes);
    EXPECT_TRUE(bytes.front() == 'a' && bytes.back() == 0);
    return Unimplemented("{}: an odd type", start.string());
  };
  EXPECT_THAT(ResolveModel("acme/tiny/m.gguf", ModelFiles::kAll, preview),
              FailsWith(Unimplemented, ": m.gguf: an odd type"));
  EXPECT_TRUE(fs::is_empty(home_ / "hub"));
  const auto cut_short = [](const fs::path&) { return DataLoss("its header is longer"); };
  EXPECT_EQ(fs::file_size(Must(ResolveModel("acme/tiny/m.gguf", ModelFiles::kAll, cut_short))),
            kBytes);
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

TEST_F(HubTest, AsksABusyHubAgainButNotForEver) {
  busy_ = true;
  EXPECT_EQ(fs::file_size(Must(ResolveModel("acme/tiny")) / "model.safetensors"), kSize);
  busy_ = false;
  hub_requests_ = 0;
  EXPECT_THAT(ResolveModel("acme/down"), FailsWith(Unavailable, "HTTP 500"));
  EXPECT_EQ(hub_requests_, 6);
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
