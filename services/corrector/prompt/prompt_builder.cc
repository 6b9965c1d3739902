#include "services/corrector/prompt/prompt_builder.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "core/text/words/text_units.h"
#include "proto/limits.h"
#include "services/common/chat_messages.h"
#include "services/common/word_print.h"
#include "services/corrector/prompt/printed_run.h"
#include "services/corrector/prompt/tags.h"

namespace memshift {

PromptBuilder::PromptBuilder(const Runtime& runtime, std::shared_ptr<const ChunkEncoder> encoder,
                             StoreApi& store, const Caller& caller, std::string user)
    : runtime_(runtime),
      encoder_(std::move(encoder)),
      store_(store),
      caller_(caller),
      user_(std::move(user)) {}

absl::StatusOr<BuiltPrompt> PromptBuilder::Build(const v1::Prompt& prompt,
                                                 const v1::SessionOptions& session) {
  if (session.kv_budget() > 0) {
    most_tokens_ = kMaxSessionTokens;
    limit_ = "a session's limit";
  }
  size_t bytes = prompt.chat().template_variables().size();
  for (const std::string& tool : prompt.chat().tools()) bytes += tool.size();
  for (const v1::ChatMessage& message : prompt.chat().messages()) {
    bytes += message.reasoning().size();
    for (const v1::ToolCall& call : message.tool_calls())
      bytes += call.name().size() + call.arguments().size();
    for (const v1::Part& part : message.parts()) sources_.push_back({&part});
  }
  for (const v1::Part& part : prompt.segments().parts()) sources_.push_back({&part});
  RETURN_IF_ERROR(ReadNotes());
  for (const Source& source : sources_) bytes += source.text().size();
  RETURN_IF_ERROR(CheckLength(bytes));
  BuiltPrompt built;
  built.encoder = encoder_;
  const v1::Chat& chat = prompt.chat();
  ASSIGN_OR_RETURN(const auto segments, prompt.has_chat() ? Render(chat) : JoinParts());
  built.prompt =
      prompt.has_chat() ? Prompt::OfChat(segments, *runtime_.tokenizer) : Prompt::Of(segments);
  for (const auto& [segment, source, starts] : segments) {
    for (const MessageStart& start : starts) built.roles.push_back(messages_[start.message].role);
    if (source < 0) continue;
    PromptMemory& memory = built.prompt.memories[built.notes.size()];
    const Note& note = built.notes.emplace_back(MakeNote(sources_[source], segment));
    memory.key = note.key;
    memory.tag = note.tag;
    const v1::MemoryReference& reference = sources_[source].part->memory();
    if (reference.has_score()) memory.score = reference.score();
  }
  const std::vector<TokenId>& tokens = built.prompt.tokens;
  if (tokens.empty()) return InvalidArgument("the prompt is empty");
  if (tokens.size() > most_tokens_) {
    return OutOfRange("the prompt has {} tokens, but {} is {}", tokens.size(), limit_,
                      most_tokens_);
  }
  if (const TokenId highest = std::ranges::max(tokens); highest >= config_.vocabulary) {
    return InvalidArgument("the tokenizer gave token {}, which the model lacks", highest);
  }
  AddSources(chat, segments, built.prompt);
  if (detector_ != nullptr && !user_.empty() && prompt.has_chat()) built.detection = Detect(built);
  if (!session.id().empty()) {
    built.window = runtime_.config.widest_window();
    built.FindMessages(
        segments, messages_,
        prompt.has_chat() ? std::span(config_.stop_tokens) : std::span<const TokenId>());
  }
  return built;
}

// Each message is a source from where its text begins, and so is each note that a template has
// escaped or cut, and that is therefore no memory. What has no place, such as tools, counts from 0.
void PromptBuilder::AddSources(const v1::Chat& chat, std::span<const Segment> segments,
                               Prompt& prompt) const {
  std::vector<int> places(messages_.size());
  std::vector<bool> is_memory(sources_.size());
  auto text = prompt.texts.begin();
  for (const Segment& segment : segments) {
    if (segment.memory >= 0) is_memory[segment.memory] = true;
    for (const MessageStart& start : segment.starts) {
      places[start.message] = (text++)->first;
      if (!chat.messages().empty() && chat.messages(start.message).shared()) {
        prompt.shared_tokens = text != prompt.texts.end() ? text->first : prompt.tokens.size();
      }
    }
  }
  const auto add_text = [&](int place, const std::string& own) {
    prompt.sources.push_back({place, MakeTag(tenant_, owner_, "", PrintOfText(own))});
  };
  add_text(0, absl::StrJoin(chat.tools(), " ") + " " + chat.template_variables());
  size_t next = 0;
  for (size_t message = 0; message < messages_.size(); ++message) {
    std::string own;
    size_t end = next + messages_[message].parts.size();
    if (chat.messages().empty()) {
      while (TextOf(sources_[next]).empty() && sources_[next].part->tokens().ids().empty()) ++next;
      end = next + 1;
    }
    for (; next < end; ++next) {
      const Source& source = sources_[next];
      if (!source.stored) own += TextOf(source) + " ";
      if (source.part->has_memory() && !is_memory[next])
        prompt.sources.push_back({places[message], TagOf(source, "")});
    }
    for (const ToolCall& call : messages_[message].tool_calls) own += call.arguments + " ";
    add_text(places[message], own + messages_[message].reasoning);
  }
}

std::string PromptBuilder::TextOf(const Source& source) const {
  std::string text = source.text();
  for (const TokenId token : source.part->tokens().ids())
    text += runtime_.tokenizer->TokenBytes(token);
  return text;
}

std::string PromptBuilder::TagOf(const Source& source, std::string_view words) const {
  const v1::MemoryReference& reference = source.part->memory();
  return MakeTag(tenant_, reference.id().empty() ? owner_ : NoteOwner(reference).value_or(owner_),
                 reference.id(), words);
}

absl::Status PromptBuilder::Detect(BuiltPrompt& built) const {
  const std::vector<PrintedRun> runs = PrintedRuns(built.prompt, *runtime_.tokenizer);
  std::vector<std::string_view> texts(runs.size());
  std::ranges::transform(runs, texts.begin(), &PrintedRun::text);
  ASSIGN_OR_RETURN(auto found, detector_->Find(store_, caller_, user_, texts));
  int taken = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    const PrintedRun& run = runs[i];
    for (auto& [start, stored] : found[i]) {
      // A platform may store a question before it asks it.
      const bool asks = run.message >= 0 && built.roles[run.message] == "user" &&
                        CoreOf(run.text) == CoreOf(stored.text());
      const TokenSpan span = run.TokensOf(start, start + stored.text().size());
      if (asks || span.first < taken || span.tokens == 0 ||
          built.notes.size() == kMaxPromptMemories)
        continue;
      taken = span.end();
      v1::Part part;
      part.mutable_memory()->set_id(stored.id());
      Note note = MakeNote({&part, std::move(stored)}, built.TokensOf(span));
      PromptMemory memory{span.first, span.tokens, note.key, note.tag};
      built.AddMemory(std::move(memory), std::move(note));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Segment>> PromptBuilder::JoinParts() {
  std::vector<Segment> segments;
  for (int i = 0; i < sources_.size(); ++i) {
    ASSIGN_OR_RETURN(auto tokens, Tokenize(sources_[i]));
    if (tokens.empty()) continue;
    const MessageStart start{0, static_cast<int>(messages_.size())};
    messages_.push_back({messages_.empty() ? "system" : "user"});
    segments.push_back({std::move(tokens), sources_[i].part->has_memory() ? i : -1, {start}});
  }
  return segments;
}

absl::StatusOr<std::vector<Note>> PromptBuilder::BuildNotes(
    const google::protobuf::RepeatedPtrField<v1::Part>& parts) {
  for (const v1::Part& part : parts) {
    if (!part.has_memory()) return InvalidArgument("every part must be a memory");
    sources_.push_back({&part});
  }
  RETURN_IF_ERROR(ReadNotes());
  std::vector<Note> notes;
  for (const Source& source : sources_) {
    RETURN_IF_ERROR(CheckLength(source.text().size()));
    ASSIGN_OR_RETURN(auto tokens, Tokenize(source));
    if (tokens.size() > encoder_->capacity()) {
      return OutOfRange("a memory has {} tokens, but only {} can be encoded", tokens.size(),
                        encoder_->capacity());
    }
    if (!tokens.empty()) notes.push_back(MakeNote(source, std::move(tokens)));
  }
  return notes;
}

absl::Status PromptBuilder::ReadNotes() {
  if (user_.size() > kMaxNameBytes)
    return InvalidArgument("a user has at most {} bytes", kMaxNameBytes);
  v1::BatchGetMemoriesRequest request;
  std::vector<Source*> readers;
  size_t memories = 0;
  for (Source& source : sources_) {
    if (!source.part->has_memory()) continue;
    if (++memories > kMaxPromptMemories) {
      return InvalidArgument("a request has at most {} memories", kMaxPromptMemories);
    }
    const v1::MemoryReference& reference = source.part->memory();
    if (std::max(reference.id().size(), reference.space().size()) > kMaxNameBytes) {
      return InvalidArgument("a memory's id and space have at most {} bytes", kMaxNameBytes);
    }
    if (!std::isfinite(reference.score())) return InvalidArgument("a memory's score is no number");
    if (reference.id().empty() || !source.text().empty() || source.part->has_tokens()) continue;
    v1::MemoryName& name = *request.add_names();
    ASSIGN_OR_RETURN(*name.mutable_owner(), NoteOwner(reference));
    name.set_id(reference.id());
    readers.push_back(&source);
  }
  if (readers.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto notes, store_.Ask<v1::BatchGetMemoriesResponse>(caller_, request));
  if (notes.memories_size() != readers.size()) return Internal("the store left out a note");
  for (size_t i = 0; i < readers.size(); ++i)
    readers[i]->stored = std::move(*notes.mutable_memories(i));
  return absl::OkStatus();
}

// Refuses, before the work of tokenizing it, text that cannot fit however it is split.
absl::Status PromptBuilder::CheckLength(size_t bytes) const {
  if (bytes <= most_tokens_ * runtime_.tokenizer->longest_token_bytes()) return absl::OkStatus();
  return OutOfRange("{} bytes of text are past {} of {} tokens", bytes, limit_, most_tokens_);
}

absl::StatusOr<std::vector<Segment>> PromptBuilder::Render(const v1::Chat& chat) {
  if (chat.messages().empty()) return InvalidArgument("a chat needs at least one message");
  if (chat.messages_size() > most_tokens_) {
    return OutOfRange("{} messages are past {} of {} tokens", chat.messages_size(), limit_,
                      most_tokens_);
  }
  ASSIGN_OR_RETURN(messages_, ToChatMessages(chat));
  for (ChatMessage& message : messages_) {
    for (ChatPart& part : message.parts) {
      if (part.memory >= 0) part.text = sources_[part.memory].text();
    }
  }
  return RenderChat(*runtime_.chat_template, chat, messages_);
}

absl::StatusOr<std::vector<TokenId>> PromptBuilder::Tokenize(const Source& source) const {
  const auto& given = source.part->tokens().ids();
  std::vector<TokenId> tokens(given.begin(), given.end());
  if (!source.part->has_tokens()) {
    ASSIGN_OR_RETURN(tokens, runtime_.tokenizer->EncodeText(source.text()));
  }
  for (const TokenId token : tokens) {
    if (token < 0 || token >= config_.vocabulary) {
      return InvalidArgument("token {} is outside the model's vocabulary of {}", token,
                             config_.vocabulary);
    }
  }
  return tokens;
}

absl::StatusOr<v1::Owner> PromptBuilder::NoteOwner(const v1::MemoryReference& reference) const {
  if (!reference.space().empty()) return SpaceOwner(reference.space());
  if (!user_.empty()) return UserOwner(user_);
  return InvalidArgument("memory \"{}\" has no text, so it needs a user or a space",
                         reference.id());
}

Note PromptBuilder::MakeNote(const Source& source, std::vector<TokenId> tokens) const {
  Note note{.tokens = std::move(tokens), .tenant = tenant_, .encoder = encoder_};
  note.name.set_digest(encoder_->Digest(note.tokens));
  // Content that a request brings is never shared beyond its user.
  if (source.stored) {
    *note.name.mutable_owner() = source.stored->owner();
  } else if (!user_.empty()) {
    *note.name.mutable_owner() = UserOwner(user_);
  }
  note.key = ScopedName(tenant_, note.name.owner(), note.name.digest());

  const v1::MemoryReference& reference = source.part->memory();
  if (const auto owner = NoteOwner(reference); owner.ok() && !reference.id().empty()) {
    v1::NoteLink& link = note.link.emplace();
    *link.mutable_owner() = *owner;
    link.set_id(reference.id());
    if (source.stored) link.set_etag(source.stored->etag());
  }
  if (!source.stored) note.words = PrintOfText(TextOf(source));
  note.tag = TagOf(source, note.words);
  return note;
}

}  // namespace memshift
