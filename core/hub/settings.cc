#include "core/hub/settings.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"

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

}  // namespace

Settings Settings::FromEnvironment() {
  const fs::path home =
      PathVariable("HF_HOME", PathVariable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  Settings settings;
  settings.cache = PathVariable("HF_HUB_CACHE", home / "hub");
  settings.endpoint = Variable("HF_ENDPOINT", "https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.token = Variable("HF_TOKEN");
  if (settings.token.empty()) {
    std::ifstream(PathVariable("HF_TOKEN_PATH", home / "token")) >> settings.token;
  }
  absl::StripAsciiWhitespace(&settings.token);
  const std::string offline = absl::AsciiStrToLower(Variable("HF_HUB_OFFLINE"));
  settings.offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true";
  return settings;
}

}  // namespace memshift::hub
