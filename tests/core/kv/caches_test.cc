#include <map>
#include <random>
#include <set>

#include "core/kv/prefix_cache.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

using Symbols = std::vector<PrefixCache::Symbol>;

TEST(RowAllocator, NeverHandsOutAHeldRowAndLosesNone) {
  std::mt19937 random(1);
  RowAllocator allocator(200);
  std::vector<Rows> lists(12);
  const auto held = [&] {
    std::set<int32_t> slots;
    for (const Rows& rows : lists) slots.insert(rows.slots().begin(), rows.slots().end());
    return slots;
  };
  for (int step = 0; step < 3000; ++step) {
    Rows& rows = lists[random() % lists.size()];
    const Rows& other = lists[random() % lists.size()];
    if (step % 3 == 0) {
      const std::set<int32_t> before = held();
      const int count = random() % 60;
      auto fresh = allocator.Allocate(count);
      ASSERT_EQ(fresh.has_value(), count <= 200 - before.size());
      if (!fresh) continue;
      for (const int32_t slot : fresh->slots()) ASSERT_TRUE(slot < 200 && !before.contains(slot));
      rows.Append(*std::move(fresh));
    } else if (step % 3 == 1) {
      rows.Truncate(random() % (rows.size() + 1));
    } else {
      const int first = random() % (other.size() + 1);
      rows = other.Share(first, random() % (other.size() - first + 1));
    }
    ASSERT_EQ(allocator.available(), 200 - held().size());
    std::set<int32_t> busy;
    for (size_t i = 0; i < lists.size(); ++i) {
      lists[i].SetIdle(i % 2 == step % 2);
      if (i % 2 != step % 2) busy.insert(lists[i].slots().begin(), lists[i].slots().end());
    }
    ASSERT_EQ(allocator.busy(), busy.size());
  }
}

TEST(PrefixCache, AgreesWithAPlainMapOfPrefixes) {
  std::mt19937 random(2);
  RowAllocator allocator(100000);
  PrefixCache cache(100000);
  // Each cached prefix and the row of its last symbol. Symbol 0 depends on the tag "zero".
  std::map<std::pair<std::string, Symbols>, int32_t> plain;
  for (int step = 0; step < 3000; ++step) {
    const std::string scope = random() % 2 == 0 ? "a" : "ab";
    Symbols symbols(1 + random() % 12);
    for (auto& symbol : symbols) symbol = random() % 3;
    const auto prefix = [&](size_t size) {
      return std::pair(scope, Symbols(symbols.begin(), symbols.begin() + size));
    };
    std::vector<int32_t> expected;
    while (expected.size() < symbols.size() && plain.contains(prefix(expected.size() + 1))) {
      expected.push_back(plain[prefix(expected.size() + 1)]);
    }
    const Rows found = cache.Match(scope, symbols);
    ASSERT_TRUE(std::ranges::equal(found.slots(), expected)) << step;

    const Rows rows = *allocator.Allocate(symbols.size());
    std::vector<Dependency> dependencies;
    for (int i = 0; i < symbols.size(); ++i) {
      plain.try_emplace(prefix(i + 1), rows.slots()[i]);
      if (symbols[i] == 0) dependencies.push_back({i, "zero"});
    }
    cache.Insert(scope, symbols, rows, dependencies);
    if (step % 200 == 199) {
      cache.Drop("zero");
      std::erase_if(plain,
                    [](const auto& entry) { return std::ranges::count(entry.first.second, 0); });
    }
    ASSERT_EQ(cache.rows(), plain.size());
  }
  cache.Clear();
  EXPECT_EQ(allocator.available(), allocator.capacity());
}

TEST(PrefixCache, EvictsTheLeastRecentlyUsedTailButNotFromItsHolder) {
  RowAllocator allocator(100);
  PrefixCache cache(6);
  cache.Insert("t", Symbols{1, 2, 3, 4}, *allocator.Allocate(4));
  cache.Insert("t", Symbols{1, 2, 5, 6}, *allocator.Allocate(4));
  const Rows held = cache.Match("t", Symbols{1, 2, 5, 6});
  EXPECT_EQ(cache.Match("t", Symbols{1, 2, 3, 4}).size(), 4);
  cache.Insert("t", Symbols{7, 8}, *allocator.Allocate(2));
  EXPECT_EQ(cache.Match("t", Symbols{1, 2, 3, 4}).size(), 4);
  EXPECT_EQ(cache.Match("t", Symbols{1, 2, 5, 6}).size(), 2);
  EXPECT_EQ(allocator.available(), 100 - 8);
}

TEST(Rows, AnyEntriesCanBeGivenNewRowsWhileOthersHoldTheOld) {
  std::mt19937 random(3);
  for (int round = 0; round < 100; ++round) {
    RowAllocator allocator(40);
    const Rows old = *allocator.Allocate(1 + random() % 20);
    std::vector<int32_t> entries;
    for (int entry = 0; entry < old.size(); ++entry) {
      if (random() % 3 == 0) entries.push_back(entry);
    }
    Rows renewed = old.Without(entries);
    renewed.Append(*allocator.Allocate(entries.size()));
    renewed.Spread(entries);
    ASSERT_EQ(renewed.size(), old.size());
    for (int entry = 0; entry < old.size(); ++entry) {
      const bool is_new = std::ranges::count(old.slots(), renewed.slots()[entry]) == 0;
      EXPECT_EQ(is_new, std::ranges::binary_search(entries, entry));
      EXPECT_TRUE(is_new || renewed.slots()[entry] == old.slots()[entry]);
    }
    EXPECT_EQ(allocator.available(), 40 - old.size() - entries.size());
  }
}

}  // namespace
}  // namespace memshift
