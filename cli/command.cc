#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <optional>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "cli/byte_size.h"
#include "services/common/logging.h"

namespace memshift {
namespace {

void NameVariables(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_lnames().empty() || option == app.get_help_ptr()) continue;
    const std::string name = absl::AsciiStrToUpper(option->get_lnames().front());
    option->envname("MEMSHIFT_" + absl::StrReplaceAll(name, {{"-", "_"}}));
  }
}

int Fail(std::string message, int exit_code) {
  std::replace(message.begin(), message.end(), '\n', ' ');
  fmt::print(stderr, "memshift: {}\n", message);
  return exit_code;
}

}  // namespace

struct Command::Program {
  std::vector<std::shared_ptr<void>> states;
  std::function<absl::Status()> action;
  std::string log_level = "info";
  std::string log_format = "text";
};

Flag Flag::Required() { return Flag(option_->required()); }

Flag Flag::OneOf(const std::vector<std::string>& choices) {
  return Flag(option_->transform(CLI::IsMember(choices, CLI::ignore_case)));
}

Flag Flag::Range(double least, double most) {
  return Flag(option_->check([least, most](const std::string& text) {
    double value = 0;
    const bool valid = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
    return valid ? "" : fmt::format("'{}' is not a number from {} to {}", text, least, most);
  }));
}

Command Command::Subcommand(const std::string& name, const std::string& help) {
  CLI::App* app = app_->require_subcommand(0, 1)->add_subcommand(name, help);
  // Only for the chosen command: CLI11 would check a variable against every command's rules.
  app->preparse_callback([app](size_t) { NameVariables(*app); });
  return {program_, app};
}

void Command::Keep(std::shared_ptr<void> state) { program_->states.push_back(std::move(state)); }

template <typename T>
Flag Command::Add(const std::string& name, T& value, const std::string& help) {
  if constexpr (std::is_same_v<T, bool>) {
    return Flag(app_->add_flag(name, value, help));
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    CLI::Option* option = app_->add_option(name, value, help);
    return Flag(name.starts_with('-') ? option->delimiter(',') : option);
  } else if constexpr (std::is_same_v<T, std::vector<int>>) {
    return Flag(app_->add_option(name, value, help)->delimiter(',')->capture_default_str());
  } else if constexpr (requires { value.has_value(); }) {
    using Value = typename T::value_type;
    return Flag(app_->add_option_function<Value>(
        name, [&value](const Value& given) { value = given; }, help));
  } else {
    return Flag(app_->add_option(name, value, help)->capture_default_str());
  }
}

template Flag Command::Add(const std::string&, bool&, const std::string&);
template Flag Command::Add(const std::string&, int&, const std::string&);
template Flag Command::Add(const std::string&, int64_t&, const std::string&);
template Flag Command::Add(const std::string&, uint64_t&, const std::string&);
template Flag Command::Add(const std::string&, double&, const std::string&);
template Flag Command::Add(const std::string&, std::string&, const std::string&);
template Flag Command::Add(const std::string&, std::vector<std::string>&, const std::string&);
template Flag Command::Add(const std::string&, std::vector<int>&, const std::string&);
template Flag Command::Add(const std::string&, std::optional<int>&, const std::string&);
template Flag Command::Add(const std::string&, std::optional<double>&, const std::string&);
template Flag Command::Add(const std::string&, std::optional<std::string>&, const std::string&);

template <typename T>
Flag Command::AddBytes(const std::string& name, T& bytes, const std::string& help) {
  const auto parse = [name, &bytes](const std::string& text) {
    const absl::StatusOr<int64_t> size = ParseByteSize(text);
    if (!size.ok()) throw CLI::ValidationError(name, Message(size.status()));
    bytes = *size;
  };
  return Flag(app_->add_option_function<std::string>(name, parse, help)
                  ->type_name("SIZE")
                  ->default_str(FormatByteSize(bytes)));
}

template Flag Command::AddBytes(const std::string&, int64_t&, const std::string&);
template Flag Command::AddBytes(const std::string&, uint64_t&, const std::string&);

void Command::OnRun(std::function<absl::Status()> action) {
  Add("--log-level", program_->log_level, "What to log on stderr: debug, info, warn, error or off");
  Add("--log-format", program_->log_format, "How to log").OneOf({"text", "json"});
  // CLI11 calls a subcommand back before its parent, and the innermost command is the one meant.
  app_->callback([program = program_, action = std::move(action)] {
    if (!program->action) program->action = action;
  });
}

int RunProgram(int argc, const char* const* argv, const std::function<void(Command)>& declare) {
  Command::Program program;
  CLI::App app("A KV-cache tier for the memory of LLM agents", "memshift");
  app.set_version_flag("--version", "memshift " MEMSHIFT_VERSION);
  declare(Command(&program, &app));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return Fail(fmt::format("{} (see --help)", error.what()), 2);
  }
  if (!program.action) {
    fmt::print(stderr, "{}", app.help());
    return 2;
  }
  absl::Status status = StartLogging(program.log_level, program.log_format);
  if (status.ok()) status = program.action();
  if (status.ok() && (std::fflush(stdout) != 0 || std::ferror(stdout))) {
    status = DataLoss("cannot write to standard output");
  }
  return status.ok() ? 0 : Fail(Message(status), 1);
}

}  // namespace memshift
