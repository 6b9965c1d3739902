#include "core/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace memshift::hub {
namespace {

namespace fs = std::filesystem;

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

fs::path PathVariable(const char* name, const fs::path& otherwise) {
  std::string path = Variable(name, otherwise.string());
  if (path.starts_with("~/")) path.replace(0, 1, Variable("HOME", "."));
  return path;
}

bool IsOn(const char* name) {
  const std::string value = absl::AsciiStrToLower(Variable(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace

Settings Settings::FromEnvironment() {
  const fs::path home =
      PathVariable("HF_HOME", PathVariable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  Settings settings;
  settings.cache =
      PathVariable("HF_HUB_CACHE", PathVariable("HUGGINGFACE_HUB_CACHE", home / "hub"));
  settings.endpoint = Variable("HF_ENDPOINT", "https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.token = Variable("HF_TOKEN");
  if (settings.token.empty()) {
    std::ifstream(PathVariable("HF_TOKEN_PATH", home / "token")) >> settings.token;
  }
  absl::StripAsciiWhitespace(&settings.token);
  settings.offline = IsOn("HF_HUB_OFFLINE");
  settings.show_progress = !IsOn("HF_HUB_DISABLE_PROGRESS_BARS");
  if (int seconds = 0; absl::SimpleAtoi(Variable("HF_HUB_DOWNLOAD_TIMEOUT"), &seconds)) {
    settings.stall_limit = std::chrono::seconds(std::max(seconds, 1));
  }
  return settings;
}

}  // namespace memshift::hub
