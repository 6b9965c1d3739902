// Declares commands and flags. CLI11 does the work, but only command.cc includes it, because it
// adds ten seconds to the build of each file that does.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace memshift {

// A handle to a declared flag, for adding rules to it.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag Required();
  Flag OneOf(const std::vector<std::string>& choices);
  Flag Range(double least, double most);

 private:
  CLI::Option* option_;
};

// A handle to a command, valid until RunProgram returns. Each --some-flag can also be set by the
// variable MEMSHIFT_SOME_FLAG; the flag wins.
//
//   Command greet = program.Subcommand("greet", "Say hello");
//   auto& flags = greet.State<GreetFlags>();
//   greet.Add("--name", flags.name, "Whom to greet").Required();
//   greet.OnRun([&flags] { return Greet(flags); });
class Command {
 public:
  Command Subcommand(const std::string& name, const std::string& help);

  // A default-constructed T that lives as long as the command.
  template <typename T>
  T& State() {
    auto state = std::make_shared<T>();
    Keep(state);
    return *state;
  }

  // Binds "--flag", or a positional "NAME", to `value`, whose present value is the default.
  // T is bool (a switch), int, int64_t, uint64_t, double, std::string, a std::vector of int or
  // std::string (a flag's values may be split by commas), or a std::optional of int, double or
  // std::string.
  template <typename T>
  Flag Add(const std::string& name, T& value, const std::string& help);

  // The same for a size such as 512MiB. T is int64_t or uint64_t.
  template <typename T>
  Flag AddBytes(const std::string& name, T& bytes, const std::string& help);

  // What the command does once its flags are read and logging has started.
  void OnRun(std::function<absl::Status()> action);

 private:
  struct Program;
  friend int RunProgram(int argc, const char* const* argv,
                        const std::function<void(Command)>& declare);

  Command(Program* program, CLI::App* app) : program_(program), app_(app) {}
  void Keep(std::shared_ptr<void> state);

  Program* program_;
  CLI::App* app_;
};

// Runs the command that the arguments name, among those that `declare` adds. An error is one line
// on stderr. Returns the exit code: 0, 1 for a command that failed, or 2 for wrong usage.
int RunProgram(int argc, const char* const* argv, const std::function<void(Command)>& declare);

}  // namespace memshift
