#pragma once

#include <string>
#include <vector>

#include "client/cpp/memory_client.h"
#include "core/reuse/encoder.h"
#include "core/schedule/runtime.h"
#include "memshift/v1/corrector.pb.h"
#include "services/corrector/prompt/built_prompt.h"
#include "services/corrector/prompt/note_detector.h"

namespace memshift {

// Turns one request's parts into tokens and chunk names, reading the notes that it names by id.
// All that a client can get wrong in a prompt is refused here.
class PromptBuilder {
 public:
  PromptBuilder(const Runtime& runtime, std::shared_ptr<const ChunkEncoder> encoder,
                StoreApi& store, const Caller& caller, std::string user);

  // Makes memories of the stored notes that Build finds in plain text. If the store cannot be
  // asked, the text stays plain.
  void DetectWith(NoteDetector& detector) { detector_ = &detector; }

  absl::StatusOr<BuiltPrompt> Build(const v1::Prompt& prompt, const v1::SessionOptions& session);
  absl::StatusOr<std::vector<Note>> BuildNotes(
      const google::protobuf::RepeatedPtrField<v1::Part>& parts);

 private:
  // A part, with the stored note that stands in for it if it has no content.
  struct Source {
    const v1::Part* part;
    std::optional<v1::Memory> stored;

    const std::string& text() const { return stored ? stored->text() : part->text(); }
  };

  absl::Status Detect(BuiltPrompt& built) const;
  absl::Status ReadNotes();
  absl::Status CheckLength(size_t bytes) const;
  absl::StatusOr<std::vector<Segment>> Render(const v1::Chat& chat);
  absl::StatusOr<std::vector<Segment>> JoinParts();
  absl::StatusOr<std::vector<TokenId>> Tokenize(const Source& source) const;
  absl::StatusOr<v1::Owner> NoteOwner(const v1::MemoryReference& reference) const;
  void AddSources(const v1::Chat& chat, std::span<const Segment> segments, Prompt& prompt) const;
  std::string TextOf(const Source& source) const;
  std::string TagOf(const Source& source, std::string_view words) const;
  Note MakeNote(const Source& source, std::vector<TokenId> tokens) const;

  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.model->config();
  const std::shared_ptr<const ChunkEncoder> encoder_;
  StoreApi& store_;
  const Caller& caller_;
  const std::string& tenant_ = caller_.tenant;
  const std::string user_;
  const v1::Owner owner_ = OwnerNamed(user_);
  NoteDetector* detector_ = nullptr;
  std::vector<Source> sources_;
  std::vector<ChatMessage> messages_;
  int most_tokens_ = config_.context;
  std::string limit_ = "the model's context";
};

}  // namespace memshift
