#include "tests/fuzz/targets.h"

#include "base/file.h"
#include "base/status.h"
#include "base/temp_folder.h"
#include "cli/import/note_row.h"
#include "core/model/weights/checkpoint.h"
#include "core/text/chat/gbnf.h"
#include "core/text/tokenizer/tokenizer.h"
#include "services/memory_store/chunks/chunk_record.h"
#include "services/memory_store/records/keys.h"
#include "services/memory_store/records/note_format.h"
#include "tests/services/worker/read_request.h"

namespace memshift {
namespace {

std::filesystem::path FolderWith(const char* name, const std::string& bytes) {
  static const auto kFolder = TempFolder::Create().value();
  MEMSHIFT_CHECK(WriteFile(kFolder->path() / name, bytes).ok());
  return kFolder->path();
}

bool FuzzSafetensors(const std::string& bytes) {
  const auto checkpoint = OpenSafetensors(FolderWith("model.safetensors", bytes));
  return checkpoint.ok() && (*checkpoint)->Read("a", {2, 2}).ok();
}

// The first line is the file, and the rest is text for it.
bool FuzzTokenizer(const std::string& bytes) {
  const size_t end = std::min(bytes.find('\n'), bytes.size());
  const auto tokenizer = Tokenizer::Load(FolderWith("tokenizer.json", bytes.substr(0, end)));
  if (!tokenizer.ok()) return false;
  const std::string text = bytes.substr(end);
  return (*tokenizer)->Encode(text, std::vector(text.size(), true), TextPlace::kPromptStart).ok() &&
         (*tokenizer)->EncodeText(text).ok();
}

bool FuzzStored(const std::string& bytes) {
  const auto note = DecodeNote(bytes, {}, "");
  if (note.ok()) HasExpired(*note);
  return std::ranges::max({note.ok(), ChunkRecord().DecodeHead(bytes).ok(),
                           DecodePageToken("", bytes).ok(), ParseNoteKey(bytes).has_value()});
}

bool FuzzImport(const std::string& bytes) {
  std::string copy = bytes;
  const File file(fmemopen(copy.data(), copy.size(), "r"));
  bool has_note = false;
  const auto on_row = [&](const RowPlace&, const absl::StatusOr<Fields>& fields) {
    has_note |= fields.ok() && ReadNoteRow(*fields, {.user_segment = 1}).ok();
    return absl::OkStatus();
  };
  return file && ReadRecords(file.get(), {on_row, [](const std::string&) {}}).ok() && has_note;
}

bool FuzzChat(const std::string& bytes) {
  const ServedModel model{.vocabulary = 1000};
  const bool is_anthropics = ReadRequest(bytes, model, MakeAnthropicMessages).ok();
  const auto request = ReadRequest(bytes, model);
  if (!request.ok()) return is_anthropics;
  return request->rules.is_free() ||
         ToGbnf(AnswerGrammar(model.format, AnswerStart::kFree, request->rules)).ok();
}

}  // namespace

const std::map<std::string, bool (*)(const std::string&)>& FuzzTargets() {
  static const std::map<std::string, bool (*)(const std::string&)> kTargets{
      {"chat", FuzzChat},
      {"import", FuzzImport},
      {"safetensors", FuzzSafetensors},
      {"stored", FuzzStored},
      {"tokenizer", FuzzTokenizer}};
  return kTargets;
}

}  // namespace memshift
