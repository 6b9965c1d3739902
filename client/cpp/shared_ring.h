#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/limits.h"

namespace memshift {

// POSIX shared memory through which one stream at a time passes its blocks: block i goes in slot
// i mod kSlots, once the reader has counted block i - kSlots as consumed. A ring is reused, because
// new pages cost more than copying through them. docs/reference/formats.md gives the layout.
class SharedRing {
 public:
  static constexpr int kSlots = 8;
  static constexpr size_t kHeaderBytes = 4096;
  static constexpr size_t kBytes = kHeaderBytes + kSlots * kMaxBlockBytes;

  // The reader's side. All the memory is claimed now, so that a full /dev/shm is an error here and
  // not a crash later.
  static absl::StatusOr<std::unique_ptr<SharedRing>> Create();
  // The writer's side.
  static absl::StatusOr<std::unique_ptr<SharedRing>> Open(const std::string& name,
                                                          const std::string& nonce);
  ~SharedRing();

  const std::string& name() const { return name_; }
  std::string nonce() const;
  std::byte* memory() const { return memory_; }
  static size_t OffsetOf(uint64_t block) { return kHeaderBytes + block % kSlots * kMaxBlockBytes; }

  uint64_t consumed() const;
  void set_consumed(uint64_t blocks);
  // Whether the reader has let go of the ring for good.
  bool closed() const;

  // Removes the name once the writer has the ring open, so that no crash can leave KV behind.
  void Unlink();
  bool linked() const { return linked_; }

 private:
  struct Header;

  SharedRing(std::string name, bool reader)
      : name_(std::move(name)), reader_(reader), linked_(reader) {}
  absl::Status Map(int file);
  Header& header() const;

  const std::string name_;
  const bool reader_;
  bool linked_;
  std::byte* memory_ = nullptr;
};

}  // namespace memshift
