#pragma once

#include <chrono>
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
  bool show_progress = true;
  // How long a server may send nothing. A mirror may fetch the whole file before it answers.
  std::chrono::seconds stall_limit{120};
};

}  // namespace memshift::hub
