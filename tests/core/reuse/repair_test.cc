#include <thread>

#include "tests/core/reuse/reuse_test.h"

namespace memshift {
namespace {

using Repairs = BackendTest;
TEST_ON_EVERY_BACKEND(Repairs);

constexpr auto Text = [](int tokens, int seed = 0) { return Reuser::Text(tokens, seed); };

TEST_P(Repairs, ErrorFallsWithTheRatioAndThePrefixIsUntouched) {
  for (const Method& method : Methods()) {
    if (method.name == "naive") continue;
    Reuser reuser(*backend_);
    const std::vector prompt{Text(37), reuser.Note('A', 90), reuser.Note('B', 61), Text(9, 1)};
    const PrefillResult full = reuser.Run(prompt, {.mode = Mode::kFull});
    const PrefillResult prefix = reuser.Run({Text(37)}, {.mode = Mode::kExact});
    const auto before = reuser.Layer(prefix, 3);
    double last_error = INFINITY;
    for (const double ratio : {0.0, 0.1, 0.5, 1.0}) {
      const PrefillResult result = reuser.Run(prompt, {.method = &method, .ratio = ratio});
      EXPECT_EQ(result.report.exact_tokens, 37);
      EXPECT_TRUE(reuser.Layer(result, 3, 0, 37) == before);
      const double error = reuser.Distance(full, result, 3);
      EXPECT_LT(error, last_error) << method.name << " at " << ratio;
      last_error = error;
      EXPECT_EQ(MeanKl(full.logits, result.logits) < kSameKl, ratio == 1) << method.name << ratio;
    }
  }
}

TEST_P(Repairs, OnOddPromptsEveryMethodBeatsNaiveAndIsCachedAsComputed) {
  Reuser reuser(*backend_);
  const auto a = reuser.Note('A');
  const auto one = reuser.Note('O', 1);
  for (const auto& prompt :
       std::vector<std::vector<Reuser::Piece>>{{reuser.Note('C'), a, reuser.Note('B')},
                                               {a, a},
                                               {a},
                                               {one},
                                               {one, one, Text(3)},
                                               {Text(1)},
                                               {a, Text(5), one, Text(1), a}}) {
    const PrefillResult full = reuser.Run(prompt, {.mode = Mode::kFull});
    const auto drift = [&](const Method* method, double ratio) {
      const auto first = reuser.Run(prompt, {.method = method, .ratio = ratio});
      const auto cached = reuser.Run(prompt, {.method = method, .ratio = ratio});
      EXPECT_LT(MeanKl(first.logits, cached.logits), kSameKl) << method->name << ratio;
      return MeanKl(full.logits, first.logits);
    };
    const double naive = drift(Must(FindMethod("naive")), 0);
    for (const Method& method : Methods()) {
      if (method.name == "naive") continue;
      EXPECT_LT(drift(&method, 0), 1.2 * naive + kSameKl) << method.name;
      EXPECT_LT(drift(&method, 0.1), std::max(0.99 * naive, kSameKl)) << method.name;
      EXPECT_LT(drift(&method, 1), kSameKl) << method.name;
    }
  }
}

TEST_P(Repairs, LongPromptsKeepTheirCostAndComeCloserThanWithoutRepair) {
  Reuser reuser(*backend_);
  std::vector prompt{Text(90), reuser.Note('L', 300)};
  // Notes of one token are all probes of `fit`, and crowd their group.
  for (int i = 0; i < 150; ++i) prompt.push_back(reuser.Note('a' + i % 20, 1));
  for (const char name : {'A', 'B', 'C'}) prompt.push_back(reuser.Note(name, 50));
  prompt.push_back(Text(80, 1));
  const PrefillResult full = reuser.Run(prompt, {.mode = Mode::kFull});
  const double stale = reuser.Distance(full, reuser.Run(prompt, Repairing("naive")), 3);
  for (const char* method : {"cover", "fit", "mix"}) {
    reuser.memory->WithdrawAll();
    EXPECT_LT(reuser.Distance(full, reuser.Run(prompt, Repairing(method, 0.3)), 3), 0.9 * stale)
        << method;
  }
  EXPECT_NEAR(reuser.Run(prompt, Repairing("cover", 0.3)).report.cost, 0.3, 0.004);
  // Of the fresh text, the question pass takes the last 64 tokens and the first 4.
  reuser.memory->WithdrawAll();
  EXPECT_DOUBLE_EQ(reuser.Run(prompt, Repairing("prophetkv")).report.cost, (60 + 64 + 4) / 600.0);
}

TEST_P(Repairs, AHistoryLendsProbesToTheNotesBeforeIt) {
  Reuser reuser(*backend_);
  reuser.Note('A', 100);
  reuser.Note('B', 500);
  const std::vector<TokenId> prompt = RandomTokens(610, 1);
  std::vector<ReusedChunk> chunks{{reuser.chunks["A"]}, {reuser.chunks["B"], 100, 100}};
  chunks[1].is_history = true;
  Repair repair{0.1, 4, prompt, chunks};
  Must(DefaultMethod().plan(repair));
  EXPECT_EQ(repair.probes.size(), 60);
  EXPECT_EQ(std::ranges::lower_bound(repair.probes, 100) - repair.probes.begin(), 40);
  ASSERT_EQ(repair.regressions.size(), 2);
  EXPECT_EQ(repair.regressions[1].first_token, 100);
  EXPECT_EQ(repair.regressions[1].samples,
            std::vector(repair.probes.begin() + 40, repair.probes.end()));
}

TEST_P(Repairs, FewerBitsDriftFurtherFromThePlainChunk) {
  Reuser reuser(*backend_);
  const std::vector prompt{Text(5), reuser.Note('A', 90), Text(3)};
  const auto plain = reuser.chunks["A"];
  const PrefillResult expected = reuser.Run(prompt, Repairing("cover"));
  double last_error = 0;
  for (const auto& [codec, bound] :
       {std::pair{Codec::kInt8, 0.02}, {Codec::kInt4, 0.12}, {Codec::kInt2, 0.3}}) {
    reuser.memory->WithdrawAll();
    reuser.chunks["A"] = Must(plain->Quantized(codec));
    const double error = reuser.Distance(expected, reuser.Run(prompt, Repairing("cover")), 3);
    EXPECT_GT(error, last_error);
    EXPECT_LT(error, bound);
    last_error = error;
  }
}

TEST_P(Repairs, ANoteMovesToAnyPositionUnderEveryRope) {
  for (const Rope& rope :
       {Rope{Rope::Kind::kLinear, 1e4, 4}, Rope{Rope::Kind::kLlama3, 5e5, 8, 2048, 1, 4},
        Rope{Rope::Kind::kYarn, 1e6, 4, 4096, 1, 32, true, YarnAmplitude(4, 0, 0)},
        Rope{.share = 0}, Rope{.amplitude = 1.2, .share = 0.5}}) {
    ModelConfig config = SmallConfig();
    config.layers.resize(1);
    config.context = 10000;
    config.layers[0].attention.rope = rope;
    for (const int position : {0, 9000}) {
      Reuser reuser(*backend_, config);
      const std::vector prompt{Text(position), reuser.Note('A'), Text(1)};
      const auto direct = reuser.Layer(reuser.Run(prompt, {.mode = Mode::kFull}), 0, position);
      const PrefillResult result = reuser.Run(prompt, Repairing("shift", 0));
      ASSERT_EQ(result.report.repaired_tokens, 40);
      const auto moved = reuser.Layer(result, 0, position);
      for (size_t i = 0; i < direct.size(); ++i)
        ASSERT_NEAR(ToFloat(moved[i]), ToFloat(direct[i]), 0.04);
    }
  }
}

TEST_P(Repairs, NotesEncodedTogetherEqualNotesEncodedAlone) {
  Reuser reuser(*backend_);
  const std::vector prompt{Text(5), reuser.Note('A', 19), reuser.Note('B', 99), Text(3)};
  const PrefillResult alone = reuser.Run(prompt, Repairing("shift", 0));
  reuser.memory->WithdrawAll();
  const auto together =
      Must(reuser.encoder.Encode({prompt[1].tokens, prompt[2].tokens}, Uninterrupted));
  reuser.chunks = {{"A", together[0]}, {"B", together[1]}};
  EXPECT_LT(MeanKl(alone.logits, reuser.Run(prompt, Repairing("shift", 0)).logits), kSameKl);
}

TEST_P(Repairs, ANoteBehindItsEncodingContextNeedsNoRepair) {
  Reuser reuser(*backend_);
  const std::vector<Reuser::Piece> prompt{{RandomTokens(20, 99)}, reuser.Note('A'), Text(3)};
  EXPECT_LT(MeanKl(reuser.Run(prompt, {.mode = Mode::kFull}).logits,
                   reuser.Run(prompt, Repairing("shift", 0)).logits),
            kSameKl);
}

TEST_P(Repairs, AMissingChunkIsComputedInPlace) {
  Reuser reuser(*backend_);
  const std::vector prompt{Text(5), reuser.Note('A'), reuser.Note('B'), Text(3)};
  reuser.chunks.clear();
  const PrefillResult result = reuser.Run(prompt, Repairing("shift"));
  EXPECT_EQ(result.report.chunk_misses, 2);
  EXPECT_LT(MeanKl(reuser.Run(prompt, {.mode = Mode::kFull}).logits, result.logits), kSameKl);
}

TEST_P(Repairs, AMissingChunkLeavesItsProbesToTheOthers) {
  Reuser reuser(*backend_);
  const std::vector prompt{Text(5), reuser.Note('A'), reuser.Note('B'), Text(3)};
  const int usual = reuser.Run(prompt, Repairing("cover", 0.2)).report.probe_tokens;
  reuser.chunks.erase(reuser.chunks.begin());
  PrefillOptions elsewhere = Repairing("cover", 0.2);
  elsewhere.tenant = "with no cached prefix";
  const PrefillReport report = reuser.Run(prompt, elsewhere).report;
  EXPECT_EQ(report.chunk_misses, 1);
  EXPECT_EQ(report.probe_tokens, usual);
}

TEST_P(Repairs, AHundredParallelRepairsLeaveTheChunkAndThePoolAsTheyWere) {
  Reuser reuser(*backend_);
  const auto note = reuser.Note('A');
  const std::string before = Must(reuser.chunks["A"]->ExportPart(0));
  {
    std::vector<std::jthread> threads;
    threads.reserve(100);
    for (int i = 0; i < 100; ++i) {
      threads.emplace_back([&, i] {
        const PrefillOptions options{.method = &Methods()[i % Methods().size()]};
        EXPECT_EQ(reuser.Run({Text(3 + i % 7, i), note, Text(2)}, options).report.chunk_hits, 1);
      });
    }
  }
  EXPECT_TRUE(Must(reuser.chunks["A"]->ExportPart(0)) == before);
  reuser.memory->WithdrawAll();
  EXPECT_EQ(reuser.memory->pool().rows().available(), reuser.memory->pool().rows().capacity());
}

TEST_P(Repairs, RanksShareTheirChunksAndAgreeOnTheResult) {
  Reuser whole(*backend_);
  const std::vector prompt{Text(7), whole.Note('A', 90), whole.Note('B'), Text(3)};
  for (const int ranks : {2, 4}) {
    const auto backend = OpenOrSkip(ranks);
    if (backend == nullptr) return;
    Reuser split(*backend);
    for (const auto& [key, chunk] : whole.chunks) {
      const auto copy = Must(Chunk::Create(*backend, SmallConfig().kv(), chunk->tokens()));
      Must(copy->ImportPart(Must(chunk->ExportPart(0))));
      split.chunks[key] = copy;
    }
    for (const Method& method : Methods()) {
      static const Method* watched;
      static std::vector<int32_t> probes;
      watched = &method;
      const Method watcher{method.name, [](Repair& repair) {
                             absl::Status status = watched->plan(repair);
                             probes.insert(probes.end(), repair.probes.begin(),
                                           repair.probes.end());
                             return status;
                           }};
      probes.clear();
      whole.memory->WithdrawAll();
      const double kl = MeanKl(whole.Run(prompt, {.method = &watcher}).logits,
                               split.Run(prompt, {.method = &watcher}).logits);
      // A near tie may give the two another probe.
      const auto unshared = std::ranges::count_if(
          probes, [](int32_t probe) { return std::ranges::count(probes, probe) == 1; });
      EXPECT_LE(unshared, 2) << method.name << " on " << ranks;
      EXPECT_LT(kl, unshared == 0 ? 3 * kSameKl : 0.01) << method.name << " on " << ranks;
    }
  }
}

TEST_P(Repairs, ChunksComeBackWholeFromFragmentedHostMemory) {
  const auto backend = OpenOrSkip(2);
  if (backend == nullptr) return;
  Reuser reuser(*backend);
  const auto host =
      Must(HostChunks::Create(*backend, SmallConfig().kv(), 21 * HostChunk::kPageBytes));
  std::mt19937 random(1);
  std::string names = "ABCDEFG";
  for (const char name : names) reuser.Note(name, 1 + random() % 200);
  for (int step = 0; step < 40; ++step) {
    const std::string key(1, names[random() % names.size()]);
    host->Insert({"", key, reuser.chunks[key], {key}});
    EXPECT_TRUE(Must(Must(host->Load(key, ""))->ExportPart(0)) ==
                Must(reuser.chunks[key]->ExportPart(0)));
    if (step % 3 != 0) continue;
    host->index().Drop(key);
    EXPECT_EQ(Must(host->Load(key, "")), nullptr);
  }
}

TEST_P(Repairs, TheTiersOfChunksAddUpAndAWithdrawalReachesBoth) {
  const auto model = RandomModel(*backend_);
  const auto chunk = Must(Chunk::Create(*backend_, SmallConfig().kv(), 32));
  ASSERT_EQ(chunk->bytes(), HostChunk::kPageBytes);
  const auto memory = Must(KvMemory::Create(
      *model,
      {.pool_rows = 1, .chunk_bytes = 5 * chunk->bytes(), .host_chunk_bytes = 2 * chunk->bytes()}));
  const auto places = [&] {
    std::string found;
    for (const char* key : {"A", "B", "C", "D", "E", "F", "G"}) {
      const bool on_host = memory->host_chunks().index().Find(key) != nullptr;
      found +=
          memory->chunks().Find(key) != nullptr ? (on_host ? '2' : 'd') : (on_host ? 'h' : '-');
    }
    return found;
  };
  for (const char* key : {"A", "B", "C", "D", "E", "F", "G"})
    memory->KeepChunk("", key, chunk, key);
  EXPECT_EQ(places(), "hhddddd");
  memory->KeepChunk("", "B", chunk, "B");
  EXPECT_EQ(places(), "hdhdddd");
  memory->Withdraw({"C"});
  EXPECT_EQ(places(), "hd-dddd");
}

TEST(ProbeCount, IsTheCeilingWithoutBinaryError) {
  for (int tokens = 1; tokens < 2000; ++tokens) {
    for (int percent = 0; percent <= 100; ++percent) {
      ASSERT_EQ(ProbeCount(percent / 100.0, tokens), (percent * tokens + 99) / 100);
    }
  }
}

}  // namespace
}  // namespace memshift
