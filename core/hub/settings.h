#pragma once

#include <filesystem>
#include <string>

namespace memshift::hub {

struct Settings {
  // Reads the variables of huggingface_hub, with the same precedence.
  static Settings FromEnvironment();

  std::filesystem::path cache;
  std::string endpoint;  // With no slash at the end.
  std::string token;     // May be empty.
  bool offline = false;
};

}  // namespace memshift::hub
