#include "core/hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <regex>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/secret.h"
#include "base/status.h"
#include "core/hub/cache.h"
#include "core/hub/remote.h"
#include "nlohmann/json.hpp"

namespace memshift {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kWeightIndex = "model.safetensors.index.json";

// Whether the snapshot has the named file, perhaps after fetching it.
using Provide = absl::FunctionRef<absl::StatusOr<bool>(const std::string& name)>;

bool IsModelId(std::string_view id) {
  const size_t slash = id.find('/');
  return id.find("--") == std::string_view::npos && IsPlainName(id.substr(0, slash)) &&
         (slash == std::string_view::npos || IsPlainName(id.substr(slash + 1)));
}

// Not an object if the file is missing or damaged.
nlohmann::json ReadJson(const fs::path& path) {
  return nlohmann::json::parse(ReadFile(path).value_or(""), nullptr, /*allow_exceptions=*/false);
}

absl::StatusOr<std::set<std::string>> ShardNames(const fs::path& index_path) {
  const nlohmann::json index = ReadJson(index_path);
  if (!index.contains("weight_map")) return DataLoss("{} has no weight_map", index_path.string());
  std::set<std::string> names;
  for (const nlohmann::json& name : index["weight_map"]) {
    if (!name.is_string() || !IsPlainName(name.get<std::string>())) {
      return DataLoss("{} has a bad shard name, {}", index_path.string(), name.dump());
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

// Goes through the files that a model cannot load without.
absl::Status ProvideRequired(const fs::path& snapshot, ModelFiles files, Provide provide) {
  const auto require = [&](const std::string& name) -> absl::Status {
    ASSIGN_OR_RETURN(const bool found, provide(name));
    return found ? absl::OkStatus() : NotFound("{} is missing", name);
  };
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json"}) {
    RETURN_IF_ERROR(require(name));
  }
  if (files == ModelFiles::kNoWeights) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool single, provide(kWeights));
  if (single) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool sharded, provide(kWeightIndex));
  if (!sharded)
    return NotFound("{} is missing, and a GGUF file is given as OWNER/NAME/FILE.gguf", kWeights);
  ASSIGN_OR_RETURN(const std::set<std::string> shards, ShardNames(snapshot / kWeightIndex));
  for (const std::string& name : shards) RETURN_IF_ERROR(require(name));
  return absl::OkStatus();
}

// Another program may have filled the cache, and skipped an optional file that changes answers.
bool OptionalFilesAreSettled(const ModelCache& cache, const std::string& commit) {
  const fs::path snapshot = cache.Snapshot(commit);
  const auto settled = [&](const char* name) {
    return fs::exists(snapshot / name) || cache.IsKnownAbsent(commit, name);
  };
  return settled("generation_config.json") &&
         (settled("chat_template.jinja") ||
          ReadJson(snapshot / "tokenizer_config.json").contains("chat_template"));
}

// Whether the commit has the file, which its snapshot then has too.
absl::StatusOr<bool> FetchFile(const Remote& remote, const ModelCache& cache,
                               const std::string& commit, const std::string& name) {
  if (fs::exists(cache.Snapshot(commit) / name)) return true;
  ASSIGN_OR_RETURN(const auto file, remote.Describe(commit, name));
  if (!file) {
    cache.MarkAbsent(commit, name);
    return false;
  }
  RETURN_IF_ERROR(cache.Add(commit, name, file->etag, [&](const fs::path& partial) {
    return remote.Download(*file, partial);
  }));
  return true;
}

absl::StatusOr<fs::path> Fetch(const Remote& remote, const ModelCache& cache,
                               const std::string& revision, ModelFiles files) {
  ASSIGN_OR_RETURN(const auto config, remote.Describe(revision, "config.json"));
  if (!config) return NotFound("no such folder, and no such model with a config.json on the hub");
  // Every file comes from this commit, even if the branch moves meanwhile.
  const std::string& commit = config->commit;
  fs::path snapshot = cache.Snapshot(commit);
  const auto fetch = [&](const std::string& name) {
    return FetchFile(remote, cache, commit, name);
  };
  for (const char* name :
       {"generation_config.json", "chat_template.jinja", "special_tokens_map.json"}) {
    RETURN_IF_ERROR(fetch(name).status());
  }
  RETURN_IF_ERROR(ProvideRequired(snapshot, files, fetch));
  RETURN_IF_ERROR(cache.SetMainCommit(commit));
  return snapshot;
}

absl::Status Preview(const Remote& remote, const RemoteFile& file, const fs::path& folder,
                     const GgufPreview& preview) {
  // The header of a model with 260,000 tokens has about half as many.
  constexpr uint64_t kHeaderBytes = 32 << 20;
  if (file.size <= 2 * kHeaderBytes) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string start, remote.ReadStart(file, kHeaderBytes));
  fs::create_directories(folder);
  const fs::path copy = folder / fmt::format("start-{}.gguf", NewSecret());
  const absl::Cleanup remove = [&] { unlink(copy.c_str()); };
  std::ofstream(copy, std::ios::binary) << start;
  fs::resize_file(copy, file.size);
  const absl::Status status = preview(copy);
  if (!absl::IsUnimplemented(status)) return absl::OkStatus();
  return Unimplemented("{}", absl::StrReplaceAll(Message(status), {{copy.string(), file.name}}));
}

absl::StatusOr<fs::path> ResolveGguf(const fs::path& id, const GgufPreview& preview) {
  const std::string model = id.parent_path();
  const std::string name = id.filename();
  if (!IsModelId(model) || !IsPlainName(name))
    return NotFound("no such file, and not an id of the form owner/name/file.gguf");
  const Settings settings = Settings::FromEnvironment();
  const ModelCache cache(settings.cache, model);
  const std::vector<std::string> shards = GgufShards(name);
  if (const auto commit = cache.MainCommit();
      commit && std::ranges::all_of(shards, [&](const std::string& shard) {
        return fs::exists(cache.Snapshot(*commit) / shard);
      })) {
    return cache.Snapshot(*commit) / name;
  }
  if (settings.offline)
    return Unavailable("HF_HUB_OFFLINE is set, and the cache at {} lacks the file",
                       settings.cache.string());
  const Remote remote(settings, model);
  ASSIGN_OR_RETURN(const auto first, remote.Describe("main", name));
  if (!first) return NotFound("no such file, here or on the hub");
  if (preview) RETURN_IF_ERROR(Preview(remote, *first, settings.cache, preview));
  for (const std::string& shard : shards) {
    ASSIGN_OR_RETURN(const bool found, FetchFile(remote, cache, first->commit, shard));
    if (!found) return NotFound("{} is missing", shard);
  }
  RETURN_IF_ERROR(cache.SetMainCommit(first->commit));
  return cache.Snapshot(first->commit) / name;
}

absl::StatusOr<fs::path> Resolve(const std::string& id, ModelFiles files,
                                 const GgufPreview& preview) {
  if (IsGguf(id)) return fs::exists(id) ? fs::path(id) : ResolveGguf(id, preview);
  if (fs::is_directory(id)) return fs::path(id);
  if (fs::exists(id))
    return InvalidArgument("this is a file; give the model's folder, or a .gguf file");
  if (!IsModelId(id)) return NotFound("no such folder, and not a model id of the form owner/name");

  const Settings settings = Settings::FromEnvironment();
  const ModelCache cache(settings.cache, id);
  const Remote remote(settings, id);
  absl::Status cached = NotFound("the model is not there");
  if (const std::optional<std::string> commit = cache.MainCommit()) {
    fs::path snapshot = cache.Snapshot(*commit);
    cached = ProvideRequired(snapshot, files, [&](const std::string& name) -> absl::StatusOr<bool> {
      return fs::exists(snapshot / name);
    });
    if (cached.ok()) {
      if (!settings.offline && !OptionalFilesAreSettled(cache, *commit)) {
        if (const absl::Status status = Fetch(remote, cache, *commit, files).status();
            !status.ok()) {
          std::fprintf(stderr, "using %s as cached: %s\n", id.c_str(), Message(status).c_str());
        }
      }
      return snapshot;
    }
  }
  if (settings.offline) {
    return Unavailable("HF_HUB_OFFLINE is set, and in the cache at {}, {}", settings.cache.string(),
                       Message(cached));
  }
  return Fetch(remote, cache, "main", files);
}

}  // namespace
}  // namespace hub

std::vector<std::string> GgufShards(const std::string& name) {
  std::smatch parts;
  if (!std::regex_match(name, parts, std::regex(R"((.*-)\d{5}(-of-(00\d{3})\.gguf))")))
    return {name};
  std::vector<std::string> names;
  for (int shard = 1; shard <= std::stoi(parts[3]); ++shard)
    names.push_back(fmt::format("{}{:05}{}", parts.str(1), shard, parts.str(2)));
  return names;
}

absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& id_or_folder,
                                                   ModelFiles files, const GgufPreview& preview) {
  const std::string place = "model '" + id_or_folder + "'";
  try {
    absl::StatusOr<std::filesystem::path> folder = hub::Resolve(id_or_folder, files, preview);
    RETURN_IF_ERROR(Annotate(folder.status(), place));
    return folder;
  } catch (const std::filesystem::filesystem_error& error) {
    return FailedPrecondition("{}: {}", place, error.what());
  }
}

}  // namespace memshift
