#include "core/model/gguf/gguf_file.h"

#include <gguf.h>

#include <cstring>

#include "core/hub/hub.h"
#include "core/model/weights/ggml_blocks.h"

namespace memshift {
namespace {

template <typename T>
nlohmann::json NumberAt(const void* data, size_t index) {
  return static_cast<const T*>(data)[index];
}

nlohmann::json ReadGgufValue(const gguf_context* file, int64_t key) {
  // By gguf_type.
  constexpr nlohmann::json (*kNumbers[])(const void*, size_t) = {
      NumberAt<uint8_t>, NumberAt<int8_t>,   NumberAt<uint16_t>,
      NumberAt<int16_t>, NumberAt<uint32_t>, NumberAt<int32_t>,
      NumberAt<float>,   NumberAt<int8_t>,   nullptr,
      nullptr,           NumberAt<uint64_t>, NumberAt<int64_t>,
      NumberAt<double>};
  gguf_type type = gguf_get_kv_type(file, key);
  if (type == GGUF_TYPE_STRING) return gguf_get_val_str(file, key);
  if (type != GGUF_TYPE_ARRAY) return kNumbers[type](gguf_get_val_data(file, key), 0);
  type = gguf_get_arr_type(file, key);
  nlohmann::json list = nlohmann::json::array();
  for (size_t i = 0, count = gguf_get_arr_n(file, key); i < count; ++i) {
    list.push_back(type == GGUF_TYPE_STRING ? gguf_get_arr_str(file, key, i)
                                            : kNumbers[type](gguf_get_arr_data(file, key), i));
  }
  return list;
}

absl::Status AddGgufShard(const std::filesystem::path& path, GgufFile& whole) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return NotFound("{}", error.message());
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const std::unique_ptr<gguf_context, decltype(&gguf_free)> owner(
      gguf_init_from_file(path.c_str(), {.no_alloc = true}), gguf_free);
  const gguf_context* const file = owner.get();
  if (file == nullptr) return DataLoss("not a GGUF file, or damaged inside its header");
  for (int64_t key = 0; key < gguf_get_n_kv(file); ++key)
    whole.metadata.emplace(gguf_get_key(file, key), ReadGgufValue(file, key));
  for (int64_t i = 0; i < gguf_get_n_tensors(file); ++i) {
    const std::string name = gguf_get_tensor_name(file, i);
    GgufFile::Entry& entry = whole.tensors[name];
    entry.file = path;
    entry.kind = gguf_get_tensor_type(file, i);
    RETURN_IF_ERROR(Annotate(CheckGgmlType(entry.kind), name));
    entry.offset = gguf_get_data_offset(file) + gguf_get_tensor_offset(file, i);
    entry.bytes = gguf_get_tensor_size(file, i);
    if (entry.offset > size || entry.bytes > size - entry.offset)
      return DataLoss("cut short: tensor {} lies past its {} bytes", name, size);
    const int64_t* const sizes = gguf_get_tensor_ne(file, i);
    entry.shape.clear();
    for (int axis = GGML_MAX_DIMS - 1; axis >= 0; --axis) {
      if (sizes[axis] != 1 || axis == 0 || !entry.shape.empty()) entry.shape.push_back(sizes[axis]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GgufFile> GgufFile::Open(const std::filesystem::path& path) {
  GgufFile file;
  for (const std::string& name : GgufShards(path.filename())) {
    RETURN_IF_ERROR(
        Annotate(AddGgufShard(path.parent_path() / name, file), path.parent_path() / name));
  }
  return file;
}

}  // namespace memshift
