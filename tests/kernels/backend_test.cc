#include <bit>

#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

class Backends : public DeviceTest {
 protected:
  void CheckSums(Backend& backend) {
    const int ranks = backend.ranks();
    std::vector<Buffer> buffers;
    std::vector<NumberView> narrow;
    std::vector<NumberView> wide;
    std::vector<double> expected(989);
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<float> floats(expected.size());
      std::vector<Bf16> halves(expected.size());
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] += floats[i] = random_() % 16;
        halves[i] = ToBf16(floats[i]);
      }
      const auto upload = [&](std::span<const std::byte> bytes) {
        void* data = buffers.emplace_back(Must(backend.device(rank).Allocate(bytes.size()))).get();
        Must(backend.device(rank).Copy(data, bytes.data(), bytes.size()));
        return data;
      };
      const int size = expected.size();
      narrow.emplace_back(
          MatrixView<Bf16>{static_cast<Bf16*>(upload(std::as_bytes(std::span(halves)))), 1, size});
      wide.emplace_back(MatrixView<float>{
          static_cast<float*>(upload(std::as_bytes(std::span(floats)))), 1, size});
    }
    const auto queue = [&] {
      backend.AllReduce(narrow);
      backend.AllReduce(wide);
    };
    Must(backend.Execute(queue, [](int) {}));
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<float> floats(expected.size());
      std::vector<Bf16> halves(expected.size());
      Must(
          backend.device(rank).Copy(floats.data(), wide[rank].data, floats.size() * sizeof(float)));
      Must(backend.device(rank).Copy(halves.data(), narrow[rank].data,
                                     halves.size() * sizeof(Bf16)));
      EXPECT_TRUE(AllClose(floats, expected, 0, 0));
      EXPECT_TRUE(AllClose(halves, expected, 0, 0));
    }
  }
};
TEST_ON_EVERY_BACKEND(Backends);

TEST(Bf16, EveryNanStaysOne) {
  for (const uint32_t bits : {0x7fffffffU, 0xffffffffU, 0x7f800001U, 0x7fc00000U}) {
    EXPECT_TRUE(std::isnan(ToFloat(ToBf16(std::bit_cast<float>(bits))))) << bits;
  }
  EXPECT_EQ(ToFloat(ToBf16(-INFINITY)), -INFINITY);
}

TEST_P(Backends, ALoneRankKeepsItsValuesInASum) { CheckSums(*backend_); }

TEST_P(Backends, EveryRankGetsTheSum) {
  for (const int ranks : {2, 4}) {
    if (const auto backend = OpenOrSkip(ranks)) CheckSums(*backend);
  }
}

// Repeats are what a GPU replays as graphs.
TEST_P(Backends, ARepeatedPassReadsNewDataAndAnnouncesFinishedWork) {
  const auto table = RandomFloats(50 * 8);
  const float* on_device = Upload(table);
  int32_t* token = Upload(std::vector<int32_t>{0});
  float* rows[] = {Upload(RandomFloats(8)), Upload(RandomFloats(8))};
  for (int32_t step = 0; step < 12; ++step) {
    Must(device().Copy(token, &step, sizeof step));
    float* row = rows[step % 3 / 2];
    std::vector<int> marks;
    const auto queue = [&] {
      device().Run(
          GatherOp{BytesOf<const float>({on_device, 50, 8}), token, BytesOf<float>({row, 1, 8})});
      backend_->Mark(step);
    };
    Must(backend_->Execute(queue, [&](int mark) {
      marks.push_back(mark);
      EXPECT_EQ(Download(row, 8)[3], table[step * 8 + 3]);
    }));
    EXPECT_THAT(marks, testing::ElementsAre(step));
  }
}

TEST_P(Backends, RowsMoveWithinTheDeviceAndThroughSharedMemory) {
  auto shared = device().AllocateShared(4096);
  if (absl::IsUnimplemented(shared.status())) GTEST_SKIP() << "only a GPU shares its memory";
  Must(shared.status());
  const Buffer opened = Must(device().OpenShared(shared->handle));
  const auto values = Random(19 * 64);
  const auto slots = Scattered(19, 19);
  Bf16* target = Upload(Random(values.size()));
  const auto bytes = [](Bf16* data) { return reinterpret_cast<std::byte*>(data); };
  Must(device().ReadRows({bytes(Upload(values)), 128, slots, shared->buffer.get(), 128, 128}));
  Must(device().WriteRows({bytes(target), 128, slots, opened.get(), 128, 128}));
  EXPECT_EQ(Download(target, values.size()), values);
}

TEST_P(Backends, ATransferOfManyRowsOrOfPartsOfRowsIsWhole) {
  constexpr int kRows = 70001;
  const auto values = Random(kRows * 8);
  const auto slots = Scattered(kRows, kRows);
  std::vector<Bf16> out(kRows * 16);
  std::vector<Bf16> expected = out;
  for (int row = 0; row < kRows; ++row)
    std::copy_n(&values[slots[row] * 8], 8, &expected[row * 16]);
  Must(device().ReadRows({reinterpret_cast<std::byte*>(Upload(values)), 16, slots,
                          reinterpret_cast<std::byte*>(out.data()), 32, 16}));
  EXPECT_TRUE(out == expected);
}

}  // namespace
}  // namespace memshift
