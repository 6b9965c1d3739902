#include "base/cache.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>

namespace memshift {
namespace {

TEST(FairLru, EvictsTheOldestOfTheTenantThatHoldsMost) {
  FairLru<int> order;
  order.Add("quiet", 0, 3);
  const auto used = order.Add("flood", 1, 2);
  order.Add("flood", 2, 2);
  order.Touch(used);
  for (const int expected : {2, 0, 1}) {
    EXPECT_EQ(order.NextToGo()->value, expected);
    order.Remove(order.NextToGo());
  }
  order.Add("large", 3, 9);
  order.Add("gone", 4, 1)->used -= 2 * kShareLife;
  EXPECT_EQ(order.NextToGo()->value, 4);
}

TEST(Cache, EvictsTheLeastRecentlyUsedButNotFromItsHolder) {
  Cache<int> cache(20);
  const auto held = cache.Insert("t", "a", std::make_shared<int>(1), 10);
  cache.Insert("t", "b", std::make_shared<int>(2), 10);
  EXPECT_EQ(*cache.Insert("t", "b", std::make_shared<int>(9), 10), 2);
  cache.Insert("t", "c", std::make_shared<int>(3), 10);
  EXPECT_EQ(cache.Find("a"), nullptr);
  EXPECT_EQ(*held, 1);
  cache.Insert("t", "too large", std::make_shared<int>(4), 21);
  EXPECT_EQ(cache.size(), 20);
  EXPECT_NE(cache.Find("b"), nullptr);
}

TEST(Cache, APinnedValueIsDroppedButNeverEvicted) {
  Cache<int> cache(20);
  for (const char* key : {"a", "b"}) cache.Insert("t", key, std::make_shared<int>(), 10, key);
  EXPECT_TRUE(cache.SetPinned("a", true));
  EXPECT_FALSE(cache.SetPinned("b", true));
  for (const char* key : {"c", "d"}) cache.Insert("t", key, std::make_shared<int>(), 10);
  EXPECT_NE(cache.Find("a"), nullptr);
  cache.Drop("a");
  EXPECT_EQ(cache.Find("a"), nullptr);
}

TEST(Cache, DropsAgreeWithAPlainMapOfTags) {
  std::mt19937 random(3);
  const auto name = [&] { return std::to_string(random() % 30); };
  Cache<int> cache;
  std::map<std::string, std::set<std::string>> plain;
  for (int step = 0; step < 3000; ++step) {
    const std::string key = name();
    const std::string tag = name();
    if (step % 5 == 0) {
      const TagTest test{tag.substr(0, 1),
                         [](const std::string& other) { return other.ends_with('1'); }};
      cache.DropWhere(test);
      std::erase_if(plain,
                    [&](const auto& entry) { return std::ranges::any_of(entry.second, test); });
    } else {
      cache.Insert(name(), key, std::make_shared<int>(), 1, tag);
      plain[key].insert(tag);
    }
    ASSERT_EQ(cache.size(), plain.size());
    ASSERT_EQ(cache.Find(tag) != nullptr, plain.contains(tag));
  }
}

TEST(Cache, ThreadsThatShareOneStayWithinItsBudget) {
  Cache<int> cache(50);
  std::vector<std::jthread> threads(4);
  for (int seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int step = 0; step < 2000; ++step) {
        const int number = random() % 40;
        const std::string key = std::to_string(number);
        ASSERT_EQ(*cache.Insert(key.substr(0, 1), key, std::make_shared<int>(number), 3, key),
                  number);
        cache.Find(std::to_string(random() % 40));
        if (step % 7 == 0) cache.Drop(std::to_string(random() % 40));
        ASSERT_LE(cache.size(), 50);
      }
    });
  }
}

}  // namespace
}  // namespace memshift
