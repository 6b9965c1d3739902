#pragma once

#include <map>

#include "core/reuse/encoder.h"
#include "core/session/turn.h"
#include "tests/support/backends.h"
#include "tests/support/random_model.h"

namespace memshift {

class FakePageStore final : public PageStore {
 public:
  explicit FakePageStore(const Model& model) : model_(model) {}

  bool Takes(const SessionName&) const override { return is_up; }
  void Write(SessionWrite write) override {
    const MutexLock lock(mutex_);
    auto& own = pages[write.name.id];
    for (const auto& page : write.pages) {
      for (int i = 0; i < page.rows->part_count(); ++i)
        own[page.digest].push_back(page.rows->Part(i));
    }
    written += write.pages.size();
    std::erase_if(
        own, [&](const auto& page) { return std::ranges::count(write.digests, page.first) == 0; });
    manifests[write.name.id] = write.manifest;
    last_digests = write.digests;
  }
  std::string ReadManifest(const SessionName& name) override {
    const MutexLock lock(mutex_);
    return manifests[name.id];
  }
  std::vector<PageRows::Handle> Read(const SessionName& name,
                                     std::span<const std::string> digests) override {
    const MutexLock lock(mutex_);
    std::vector<PageRows::Handle> found;
    for (const std::string& digest : digests)
      found.push_back(PageRows::FromParts(model_, pages[name.id][digest]).value_or(nullptr));
    return found;
  }

  bool is_up = true;
  std::map<std::string, std::map<std::string, std::vector<std::string>>>
      pages;  // by session and digest
  std::map<std::string, std::string> manifests;
  std::vector<std::string> last_digests;
  int written = 0;

 private:
  const Model& model_;
  Mutex mutex_;
};

// A message of random tokens, perhaps with notes, named by letters, after its first few.
struct Said {
  std::string role;
  int tokens;
  int seed;
  bool pinned = false;
  std::string notes;
};
using Chat = std::vector<Said>;

inline constexpr int kSystemTokens = 20;
inline constexpr int kNoteTokens = 15;

// A system message, and then a question and an answer of 20 tokens for each turn but the last.
inline Chat Conversation(int turns, int seed = 0) {
  Chat chat{{"system", kSystemTokens, 0}};
  for (int i = 1; i < 2 * turns; ++i)
    chat.push_back({i % 2 == 1 ? "user" : "assistant", 20, 100 * seed + i});
  return chat;
}

inline TurnOptions Keeping(int budget, const std::string& rule = "default") {
  return {.budget = budget, .retention = Must(FindRetention(rule))};
}

struct AgentSizes {
  int pool_rows = 2000;
  int context = 2048;
  size_t host_bytes = SIZE_MAX;
  ModelConfig config = SmallConfig();
};

// A corrector's sessions on a small random model.
class Agent {
 public:
  explicit Agent(Backend& backend, const AgentSizes& sizes = {})
      : model(RandomModel(backend, WithContext(sizes.config, sizes.context))),
        scheduler(*model),
        memory(Must(KvMemory::Create(*model, {sizes.pool_rows, sizes.pool_rows, 0, 1 << 20}))),
        pages(sizes.host_bytes, &store),
        table(*memory, {.sessions = 50}) {}

  Transcript Render(const Chat& chat) const {
    Transcript transcript{.window = model->config().widest_window()};
    std::vector<Segment> segments;
    std::vector<ChatMessage> messages;
    for (const Said& said : chat) {
      std::vector<TokenId> tokens = RandomTokens(said.tokens, 5000 + said.seed);
      for (const char name : std::string(said.notes.rbegin(), said.notes.rend())) {
        const auto note = RandomTokens(kNoteTokens, name);
        tokens.insert(tokens.begin() + 5, note.begin(), note.end());
      }
      for (int i = 0; i < said.notes.size(); ++i) {
        const std::string name(1, said.notes[i]);
        transcript.prompt.memories.push_back(
            {transcript.size() + 5 + i * kNoteTokens, kNoteTokens, name, name});
      }
      transcript.prompt.tokens.insert(transcript.prompt.tokens.end(), tokens.begin(), tokens.end());
      segments.push_back({tokens, -1, {{0, static_cast<int>(messages.size())}}});
      messages.push_back({.role = said.role, .pinned = said.pinned});
    }
    transcript.FindMessages(segments, messages, {});
    return transcript;
  }

  absl::StatusOr<TurnResult> Try(const Chat& chat, TurnOptions options, const std::string& id = "s",
                                 const Interrupt& interrupt = Uninterrupted) {
    const Transcript transcript = Render(chat);
    options.reuse.tenant = "tenant";
    options.reuse.user = "ana";
    options.reuse.notes_read_at = memory->version();
    std::vector<std::shared_ptr<const Chunk>> chunks;
    for (const PromptMemory& note : transcript.prompt.memories) {
      auto& chunk = chunks_[note.key];
      const auto tokens = std::span(transcript.prompt.tokens).subspan(note.first, note.tokens);
      if (chunk == nullptr)
        chunk = Must(ChunkEncoder(scheduler, *memory, {1}).Encode({tokens}, Uninterrupted))[0];
      chunks.push_back(chunk);
    }
    const auto fetch = [&](const std::vector<int>& wanted) {
      std::vector<std::shared_ptr<const Chunk>> found(wanted.size());
      std::ranges::transform(wanted, found.begin(), [&](int index) { return chunks[index]; });
      return found;
    };
    const SessionContext context{scheduler, *memory, pages};
    ASSIGN_OR_RETURN(const auto hold,
                     table.Open({"tenant", "ana", id}, memory->version(), Uninterrupted));
    return RunTurn(context, *hold, transcript, options, {.interrupt = interrupt, .fetch = fetch});
  }

  // Also checks what holds of every turn.
  TurnResult Say(const Chat& chat, const TurnOptions& options = {}, const std::string& id = "s") {
    TurnResult turn = Must(Try(chat, options, id));
    const std::vector<bool> fixed = Render(chat).Fixed();
    for (int token = 0; token < fixed.size(); ++token) {
      EXPECT_TRUE(!fixed[token] || std::ranges::binary_search(turn.live, token)) << token;
    }
    if (options.budget > 0 && options.reads_pages) {
      EXPECT_LE(std::ssize(turn.live),
                std::max<int>(options.budget, std::ranges::count(fixed, true)));
    }
    EXPECT_GE(turn.prefill.report.session_tokens, 0);
    EXPECT_EQ(turn.prefill.rows.size(), turn.live.size());
    EXPECT_LT(std::ranges::max(turn.positions), model->config().context);
    EXPECT_GE(std::ranges::min(turn.positions), 0);
    ExpectEachRowHasItsOwnPosition(turn);
    if (options.retention->has_second_tier && options.reads_pages) {
      EXPECT_GE(turn.live.size() + turn.paged.rows.size(),
                std::min<size_t>(fixed.size(), kReachContexts * model->config().context));
    }
    ExpectFirstLayerIsOfItsTokens(Render(chat), turn);
    turn.prefill.rows = {};
    turn.paged.pages.clear();
    return turn;
  }

  // Says each turn of a conversation, and returns the last.
  TurnResult Talk(int turns, const TurnOptions& options, const std::string& id = "s",
                  int seed = 0) {
    for (int turn = 1; turn < turns; ++turn) Say(Conversation(turn, seed), options, id);
    return Say(Conversation(turns, seed), options, id);
  }

  double KlFromFull(const Chat& chat, const TurnResult& turn) const {
    return MeanKl(AllLogits(*model, Render(chat).prompt.tokens), turn.prefill.logits);
  }
  int UsedRows() { return memory->pool().rows().capacity() - memory->pool().rows().available(); }

  std::unique_ptr<Model> model;
  Scheduler scheduler;
  std::unique_ptr<KvMemory> memory;
  FakePageStore store{*model};
  PageCache pages;
  SessionTable table;

 private:
  static ModelConfig WithContext(ModelConfig config, int context) {
    config.context = context;
    return config;
  }

  static void ExpectEachRowHasItsOwnPosition(const TurnResult& turn) {
    std::vector<double> positions(turn.positions.begin(), turn.positions.end());
    for (size_t i = 0; i < turn.paged.rows.size(); ++i) {
      const auto [before, place] = turn.paged.rows[i];
      positions.insert(positions.begin() + before + i,
                       turn.paged.pages[place / kPageTokens]->positions()[place % kPageTokens]);
    }
    EXPECT_EQ(std::ranges::adjacent_find(positions, std::greater_equal()), positions.end());
  }

  // Layer 0's KV depends on the token and its position alone, however the row came to be there.
  void ExpectFirstLayerIsOfItsTokens(const Transcript& transcript, const TurnResult& turn) {
    const auto pool =
        Must(KvPool::Create(model->backend(), model->config().kv(), turn.live.size()));
    const Rows rows = *pool->rows().Allocate(turn.live.size());
    Sequence sequence{.slots = rows.slots(), .logit_rows = 0};
    for (int i = 0; i < turn.live.size(); ++i) {
      sequence.computed.push_back({i, turn.positions[i], transcript.prompt.tokens[turn.live[i]]});
    }
    Must(scheduler.Run({.pool = pool.get(), .sequences = {&sequence}, .kind = PassKind::kScout}));
    const auto expected = ReadLayer(*pool, 0, rows.slots());
    const auto actual = ReadLayer(memory->pool(), 0, turn.prefill.rows.slots());
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_NEAR(ToFloat(actual[i]), ToFloat(expected[i]), 0.2) << i;
  }

  std::map<std::string, std::shared_ptr<const Chunk>> chunks_;
};

inline int Computed(const TurnResult& turn) {
  return turn.prefill.report.fresh_tokens + turn.prefill.report.probe_tokens;
}

}  // namespace memshift
