#include "services/worker/engines/slot_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/status.h"

namespace memshift {
namespace {

constexpr uint32_t kSlotMagic = 0x67677371;
// The later one states by how much keys and values are rotated, which only quantized caches are. A
// server that saves it packs its tokens with their media, and still reads a plain list.
constexpr uint32_t kPlainSlots = 2;
constexpr uint32_t kRotatedSlots = 4;
constexpr size_t kCellBytes = 12;
constexpr size_t kSideHeaderBytes = 12;
constexpr int32_t kGgmlFloat = 0;
constexpr int32_t kGgmlHalf = 1;
constexpr int32_t kGgmlBf16 = 30;

size_t ValueBytes(int32_t type) { return type == kGgmlFloat ? 4 : 2; }

// Reads zeros past the end.
struct SlotCursor {
  template <typename T = uint32_t>
  T Take() {
    T value = 0;
    if (at + sizeof value <= file.size()) std::memcpy(&value, file.data() + at, sizeof value);
    at += sizeof value;
    return value;
  }

  std::string_view file;
  size_t at = 0;
};

template <typename... T>
void PutFields(std::ofstream& file, T... values) {
  (file.write(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

// IEEE half precision, rounded to nearest and kept finite. There are few enough values for a table.
uint16_t ToHalf(Bf16 value) {
  static const std::vector<uint16_t> kHalves = [] {
    std::vector<uint16_t> halves(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) {
      const float size = std::fmin(std::abs(ToFloat({static_cast<uint16_t>(bits)})), 65504.0F);
      const int exponent = std::max(std::ilogb(size), -14);
      halves[bits] =
          (bits & 0x8000) + ((exponent + 14) << 10) + std::lrint(std::ldexp(size, 10 - exponent));
    }
    return halves;
  }();
  return kHalves[value.bits];
}

template <typename T, typename Convert>
void PutValues(std::ofstream& file, const std::vector<Bf16>& values, Convert convert) {
  std::vector<T> converted(values.size());
  std::ranges::transform(values, converted.begin(), convert);
  file.write(reinterpret_cast<const char*>(converted.data()), converted.size() * sizeof(T));
}

// The layers of each of a file's caches.
std::vector<std::vector<int>> CachesOf(const ModelConfig& config, const SlotFormat& format) {
  std::vector<std::vector<int>> caches(format.has_two_caches ? 2 : 1);
  for (int layer = 0; layer < config.depth(); ++layer)
    caches[format.has_two_caches && config.layers[layer].attention.slides ? 1 : 0].push_back(layer);
  return caches;
}

absl::Status MismatchedSlots() {
  return FailedPrecondition("llama-server's slots do not have the shape of this model's KV");
}

// Passes over one cache, and notes how it is written.
absl::Status ReadCache(SlotCursor& cursor, size_t layers, size_t width, SlotFormat& format) {
  format.streams = cursor.Take();
  // The saved slot is the first, so the streams after it are empty.
  const size_t cells = cursor.Take();
  cursor.at += cells * kCellBytes;
  format.transposed_values = cursor.Take() != 0;
  if (cursor.Take() != layers || cells == 0 || format.streams == 0) return MismatchedSlots();
  const bool rotated = format.version == kRotatedSlots && cursor.Take<uint64_t>() != 0;
  for (int32_t& type : std::span(format.types, layers > 0 ? kSides : 0)) {
    type = SlotCursor(cursor).Take<int32_t>();
    if (rotated || (type != kGgmlFloat && type != kGgmlHalf && type != kGgmlBf16)) {
      return FailedPrecondition(
          "llama-server's KV cache is quantized: use f16, bf16 or f32 for -ctk and -ctv");
    }
    cursor.at += layers * (kSideHeaderBytes + cells * width * ValueBytes(type));
  }
  cursor.at += (format.streams - size_t{1}) * sizeof(uint32_t);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SlotFormat> SlotFormat::Learn(std::string_view file, const ModelConfig& config) {
  SlotCursor cursor{file};
  if (cursor.Take() != kSlotMagic) return FailedPrecondition("llama-server saved no slot file");
  SlotFormat format{.version = cursor.Take()};
  if (format.version != kPlainSlots && format.version != kRotatedSlots) {
    return FailedPrecondition(
        "llama-server's slot files have version {}, and only {} and {} are known", format.version,
        kPlainSlots, kRotatedSlots);
  }
  const size_t tokens = cursor.Take();
  cursor.at += tokens * sizeof(TokenId);
  SlotCursor whole = cursor;
  const absl::Status as_one = ReadCache(whole, config.depth(), config.heads.kv_width(), format);
  format.has_two_caches = config.slides() && !as_one.ok();
  if (config.widest_window() > 0 && !format.has_two_caches) {
    return FailedPrecondition(
        "llama-server ignores this model's sliding window: give --max-context {}",
        config.widest_window());
  }
  for (const std::vector<int>& layers : CachesOf(config, format))
    RETURN_IF_ERROR(ReadCache(cursor, layers.size(), config.heads.kv_width(), format));
  if (cursor.at != file.size()) return MismatchedSlots();
  return format;
}

SlotWriter::SlotWriter(const std::filesystem::path& path, const SlotFormat& format,
                       const ModelConfig& config, std::span<const TokenId> tokens)
    : path_(path),
      format_(format),
      shape_(config.kv()),
      interleaved_keys_(config.family->gguf_turns_neighbours),
      cells_(tokens.size()),
      file_(path, std::ios::binary) {
  PutFields(file_, kSlotMagic, format.version, static_cast<uint32_t>(cells_));
  for (const TokenId token : tokens) PutFields(file_, token);
  for (const std::vector<int>& layers : CachesOf(config, format)) {
    const int window = layers.empty() ? 0 : config.layers[layers[0]].attention.window;
    StartCache(layers, FirstVisible(cells_ + 1, window));
  }
}

// Writes its cells, and leaves room for its layers.
void SlotWriter::StartCache(std::span<const int> layers, size_t first_cell) {
  const size_t cells = cells_ - first_cell;
  // The server loads a stream into the slot that is restored, wherever it stands in the file.
  PutFields(file_, format_.streams);
  for (uint32_t stream = 1; stream < format_.streams; ++stream) PutFields(file_, uint32_t{0});
  PutFields(file_, static_cast<uint32_t>(cells));
  for (uint32_t position = first_cell; position < cells_; ++position) {
    PutFields(file_, position, uint32_t{1}, int32_t{0});
  }
  PutFields(file_, static_cast<uint32_t>(format_.transposed_values),
            static_cast<uint32_t>(layers.size()));
  if (format_.version == kRotatedSlots) PutFields(file_, uint64_t{0});
  size_t at = file_.tellp();
  for (const int side : {kKey, kValue}) {
    for (const int layer : layers) {
      places_[layer].first_cell = first_cell;
      places_[layer].at[side] = at;
      at += kSideHeaderBytes + cells * width_ * ValueBytes(format_.types[side]);
    }
  }
  file_.seekp(at);
}

void SlotWriter::Add(int layer, int first_token, std::span<const Bf16> keys_then_values) {
  if (first_token >= cells_) return;
  const Place& place = places_[layer];
  const size_t cells = cells_ - place.first_cell;
  for (auto& rows : rows_) rows.resize(cells * width_);
  const size_t sent = keys_then_values.size() / 2;
  const size_t end = std::min(cells_, first_token + sent / width_);
  const size_t half = shape_.head_dim / 2;
  for (size_t token = std::max<size_t>(first_token, place.first_cell); token < end; ++token) {
    const size_t cell = token - place.first_cell;
    const Bf16* keys = keys_then_values.data() + (token - first_token) * width_;
    Bf16* const to = rows_[kKey].data() + cell * width_;
    if (!interleaved_keys_) std::copy_n(keys, width_, to);
    for (size_t head = 0; interleaved_keys_ && head < width_; head += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        to[head + 2 * i] = keys[head + i];
        to[head + 2 * i + 1] = keys[head + half + i];
      }
    }
    for (size_t i = 0; i < width_; ++i) {
      rows_[kValue][format_.transposed_values ? i * cells + cell : cell * width_ + i] =
          keys[sent + i];
    }
  }
  if (end < cells_) return;
  for (const int side : {kKey, kValue}) WriteSide(place, side);
}

void SlotWriter::WriteSide(const Place& place, int side) {
  const int32_t type = format_.types[side];
  file_.seekp(place.at[side]);
  if (side == kValue && format_.transposed_values) {
    PutFields(file_, type, static_cast<uint32_t>(ValueBytes(type)), static_cast<uint32_t>(width_));
  } else {
    PutFields(file_, type, static_cast<uint64_t>(width_ * ValueBytes(type)));
  }
  if (type == kGgmlBf16) PutValues<Bf16>(file_, rows_[side], std::identity());
  if (type == kGgmlFloat) PutValues<float>(file_, rows_[side], [](Bf16 x) { return ToFloat(x); });
  if (type == kGgmlHalf) PutValues<uint16_t>(file_, rows_[side], ToHalf);
}

absl::Status SlotWriter::Finish() {
  file_.close();
  return file_ ? absl::OkStatus() : Unavailable("cannot write {}", path_.string());
}

}  // namespace memshift
