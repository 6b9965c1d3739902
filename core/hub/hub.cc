#include "core/hub/hub.h"

#include <set>

#include "base/file.h"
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
  if (!sharded) return NotFound("{} is missing, and no other weight format is read", kWeights);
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

absl::StatusOr<fs::path> Fetch(const Remote& remote, const ModelCache& cache,
                               const std::string& revision, ModelFiles files) {
  ASSIGN_OR_RETURN(const auto config, remote.Describe(revision, "config.json"));
  if (!config) return NotFound("no such folder, and no such model with a config.json on the hub");
  // Every file comes from this commit, even if the branch moves meanwhile.
  const std::string& commit = config->commit;
  fs::path snapshot = cache.Snapshot(commit);
  const auto fetch = [&](const std::string& name) -> absl::StatusOr<bool> {
    if (fs::exists(snapshot / name)) return true;
    ASSIGN_OR_RETURN(const auto file, remote.Describe(commit, name));
    if (!file) {
      cache.MarkAbsent(commit, name);
      return false;
    }
    RETURN_IF_ERROR(cache.Add(commit, name, file->etag, [&](const fs::path& partial) {
      return remote.Download(*file, partial);
    }));
    return true;
  };
  for (const char* name :
       {"generation_config.json", "chat_template.jinja", "special_tokens_map.json"}) {
    RETURN_IF_ERROR(fetch(name).status());
  }
  RETURN_IF_ERROR(ProvideRequired(snapshot, files, fetch));
  RETURN_IF_ERROR(cache.SetMainCommit(commit));
  return snapshot;
}

absl::StatusOr<fs::path> Resolve(const std::string& id, ModelFiles files) {
  if (fs::is_directory(id)) return fs::path(id);
  if (fs::exists(id)) return InvalidArgument("this is a file; give the model's folder");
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

absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& id_or_folder,
                                                   ModelFiles files) {
  const std::string place = "model '" + id_or_folder + "'";
  try {
    absl::StatusOr<std::filesystem::path> folder = hub::Resolve(id_or_folder, files);
    RETURN_IF_ERROR(Annotate(folder.status(), place));
    return folder;
  } catch (const std::filesystem::filesystem_error& error) {
    return FailedPrecondition("{}: {}", place, error.what());
  }
}

}  // namespace memshift
