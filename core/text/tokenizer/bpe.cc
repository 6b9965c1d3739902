#include "core/text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "core/text/tokenizer/config.h"
#include "core/text/tokenizer/spelling.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

using nlohmann::json;

// The length of the leading metaspaces and the word after them.
size_t FirstWordSize(std::string_view text) {
  size_t at = 0;
  while (text.substr(at).starts_with(kMetaspace)) at += kMetaspace.size();
  return std::min(text.find(kMetaspace, at), text.size());
}

absl::Status CheckOptions(const json& model, bool byte_level) {
  const std::string type = model.value("type", "BPE");
  if (type != "BPE") return Unimplemented("model {} is not supported, only BPE", type);
  for (const char* name : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json& value = OptionalField(model, name);
    const bool is_off = value.is_null() || value == 0 || value == json("");
    if (!is_off) return Unimplemented("BPE option {} is not supported", name);
  }
  if (!byte_level && !model.value("byte_fallback", false)) {
    return Unimplemented("BPE needs a ByteLevel pre-tokenizer or byte_fallback");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Bpe> Bpe::Parse(const json& model, bool byte_level,
                               const std::set<TokenId>& forbidden) {
  RETURN_IF_ERROR(CheckOptions(model, byte_level));
  const bool ignore_merges = model.value("ignore_merges", false);
  Bpe bpe;
  bpe.byte_level_ = byte_level;
  bpe.cut_at_metaspace_ = !byte_level && !ignore_merges;
  bpe.byte_tokens_.fill(kNoToken);
  for (const auto& [token, number] : model.at("vocab").get_ref<const json::object_t&>()) {
    const TokenId id = number;
    if (forbidden.contains(id)) continue;
    if (byte_level) {
      const std::optional<std::string> bytes = ByteLevelBytes(token);
      if (!bytes) continue;
      if (bytes->size() == 1) bpe.byte_tokens_[static_cast<unsigned char>(bytes->front())] = id;
      bpe.entries_[*bytes] = {id};
    } else {
      if (const auto byte = FallbackByte(token)) bpe.byte_tokens_[*byte] = id;
      if (FirstWordSize(token) < token.size()) bpe.cut_at_metaspace_ = false;
      bpe.entries_[token] = {id};
    }
  }
  // With no unknown token, a byte that has no token is dropped, as SmolLM2 does with a few.
  if (std::ranges::count(bpe.byte_tokens_, kNoToken) > 0 &&
      (!byte_level || !OptionalField(model, "unk_token").is_null())) {
    return Unimplemented("a vocabulary that needs unk_token for some bytes is not supported");
  }
  RETURN_IF_ERROR(bpe.ParseMerges(model, forbidden));

  // Most words are one token. Knowing which lets Encode skip their merges.
  std::vector<TokenId> tokens;
  for (auto& [spelling, entry] : bpe.entries_) {
    tokens.clear();
    if (!ignore_merges) bpe.EncodePiece(spelling, tokens);
    entry.whole_word = ignore_merges || (tokens.size() == 1 && tokens[0] == entry.id);
  }
  return bpe;
}

absl::Status Bpe::ParseMerges(const json& model, const std::set<TokenId>& forbidden) {
  const json& vocabulary = model.at("vocab");
  uint32_t rank = 0;
  for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
    std::string left;
    std::string right;
    if (merge.is_string()) {
      const auto& both = merge.get_ref<const std::string&>();
      const size_t space = both.find(' ');
      if (space == std::string::npos) return InvalidArgument("merge '{}' is not a pair", both);
      left = both.substr(0, space);
      right = both.substr(space + 1);
    } else {
      left = merge.at(0);
      right = merge.at(1);
    }
    const TokenId result = vocabulary.at(left + right);
    const std::pair<TokenId, TokenId> pair(vocabulary.at(left), vocabulary.at(right));
    if (!forbidden.contains(result)) merges_[pair] = {rank++, result};
  }
  return absl::OkStatus();
}

const Bpe::Entry* Bpe::FindEntry(std::string_view spelling) const {
  const auto entry = entries_.find(absl::string_view(spelling.data(), spelling.size()));
  return entry == entries_.end() ? nullptr : &entry->second;
}

void Bpe::Encode(std::string_view word, std::vector<TokenId>& out) const {
  while (!word.empty()) {
    const size_t size = cut_at_metaspace_ ? FirstWordSize(word) : word.size();
    EncodePiece(word.substr(0, size), out);
    word.remove_prefix(size);
  }
}

void Bpe::EncodePiece(std::string_view piece, std::vector<TokenId>& out) const {
  if (const Entry* entry = FindEntry(piece); entry != nullptr && entry->whole_word) {
    out.push_back(entry->id);
    return;
  }
  const size_t first = out.size();
  AppendSymbols(piece, out);
  MergeSymbols(out, first);
}

void Bpe::AppendSymbols(std::string_view piece, std::vector<TokenId>& out) const {
  while (!piece.empty()) {
    const std::string_view unit = piece.substr(0, byte_level_ ? 1 : FirstCharacter(piece).size);
    piece.remove_prefix(unit.size());
    if (const Entry* entry = byte_level_ ? nullptr : FindEntry(unit)) {
      out.push_back(entry->id);
      continue;
    }
    for (const unsigned char byte : unit) {
      if (byte_tokens_[byte] != kNoToken) out.push_back(byte_tokens_[byte]);
    }
  }
}

// Merges tokens[first..] in place: the pair of lowest rank first, and the leftmost among equals.
void Bpe::MergeSymbols(std::vector<TokenId>& tokens, size_t first) const {
  const int count = tokens.size() - first;
  if (count < 2) return;
  TokenId* symbols = &tokens[first];
  struct Link {
    int previous;
    int next;
  };
  std::vector<Link> links(count);
  for (int i = 0; i < count; ++i) links[i] = {i - 1, i + 1};

  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || links[left].next == count) return nullptr;
    const auto merge = merges_.find(std::pair(symbols[left], symbols[links[left].next]));
    return merge == merges_.end() ? nullptr : &merge->second;
  };
  std::vector<uint64_t> heap;  // rank << 32 | left symbol
  heap.reserve(count);
  const auto offer = [&](int left) {
    if (const Merge* merge = merge_at(left)) {
      heap.push_back(uint64_t{merge->rank} << 32 | left);
      std::ranges::push_heap(heap, std::greater());
    }
  };
  for (int i = 0; i < count; ++i) offer(i);

  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const uint64_t top = heap.back();
    heap.pop_back();
    const int left = static_cast<int>(top & 0xFFFFFFFF);
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != top >> 32) continue;  // One side has changed since.
    const int right = links[left].next;
    symbols[left] = merge->result;
    symbols[right] = kNoToken;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  tokens.erase(std::remove(tokens.begin() + first, tokens.end(), kNoToken), tokens.end());
}

}  // namespace memshift
