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

}  // namespace

absl::StatusOr<SlotFormat> SlotFormat::Learn(std::string_view file, const KvShape& shape) {
  SlotCursor cursor{file};
  if (cursor.Take() != kSlotMagic) return FailedPrecondition("llama-server saved no slot file");
  const uint32_t version = cursor.Take();
  if (version != kPlainSlots && version != kRotatedSlots) {
    return FailedPrecondition(
        "llama-server's slot files have version {}, and only {} and {} are known", version,
        kPlainSlots, kRotatedSlots);
  }
  const size_t tokens = cursor.Take();
  cursor.at += tokens * sizeof(TokenId);
  SlotFormat format{.version = version, .streams = cursor.Take()};
  // The saved slot is the first, so the streams after it are empty.
  const size_t cells = cursor.Take();
  cursor.at += cells * kCellBytes;
  format.transposed_values = cursor.Take() != 0;
  const bool same_layers = cursor.Take() == shape.layers;
  const bool rotated = version == kRotatedSlots && cursor.Take<uint64_t>() != 0;
  for (int32_t& type : format.types) {
    type = SlotCursor(cursor).Take<int32_t>();
    if (same_layers &&
        (rotated || (type != kGgmlFloat && type != kGgmlHalf && type != kGgmlBf16))) {
      return FailedPrecondition(
          "llama-server's KV cache is quantized: use f16, bf16 or f32 for -ctk and -ctv");
    }
    cursor.at +=
        shape.layers * (kSideHeaderBytes + cells * shape.heads * shape.head_dim * ValueBytes(type));
  }
  if (!same_layers || cells == 0 || format.streams == 0 ||
      cursor.at + (format.streams - size_t{1}) * sizeof(uint32_t) != file.size()) {
    return FailedPrecondition("llama-server's slots do not have the shape of this model's KV");
  }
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
  const auto cells = static_cast<uint32_t>(cells_);
  PutFields(file_, kSlotMagic, format.version, cells);
  for (const TokenId token : tokens) PutFields(file_, token);
  // The server loads a stream into the slot that is restored, wherever it stands in the file.
  PutFields(file_, format.streams);
  for (uint32_t stream = 1; stream < format.streams; ++stream) PutFields(file_, uint32_t{0});
  PutFields(file_, cells);
  for (uint32_t position = 0; position < cells; ++position) {
    PutFields(file_, position, uint32_t{1}, int32_t{0});
  }
  PutFields(file_, static_cast<uint32_t>(format.transposed_values), shape_.layers);
  if (format.version == kRotatedSlots) PutFields(file_, uint64_t{0});
  first_layer_at_ = file_.tellp();
  for (auto& rows : rows_) rows.resize(cells_ * width_);
}

size_t SlotWriter::SideBytes(int side) const {
  return kSideHeaderBytes + cells_ * width_ * ValueBytes(format_.types[side]);
}

void SlotWriter::Add(int layer, int first_token, std::span<const Bf16> keys_then_values) {
  if (first_token >= cells_) return;
  const size_t sent = keys_then_values.size() / 2;
  const size_t end = std::min(cells_, first_token + sent / width_);
  const size_t half = shape_.head_dim / 2;
  for (size_t cell = first_token; cell < end; ++cell) {
    const Bf16* keys = keys_then_values.data() + (cell - first_token) * width_;
    Bf16* const to = rows_[kKey].data() + cell * width_;
    if (!interleaved_keys_) std::copy_n(keys, width_, to);
    for (size_t head = 0; interleaved_keys_ && head < width_; head += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        to[head + 2 * i] = keys[head + i];
        to[head + 2 * i + 1] = keys[head + half + i];
      }
    }
    for (size_t i = 0; i < width_; ++i) {
      rows_[kValue][format_.transposed_values ? i * cells_ + cell : cell * width_ + i] =
          keys[sent + i];
    }
  }
  if (end < cells_) return;
  for (const int side : {kKey, kValue}) WriteSide(layer, side);
}

void SlotWriter::WriteSide(int layer, int side) {
  const int32_t type = format_.types[side];
  file_.seekp(first_layer_at_ + (side == kValue ? shape_.layers * SideBytes(kKey) : 0) +
              layer * SideBytes(side));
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
