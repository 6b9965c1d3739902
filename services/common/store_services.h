#pragma once

#include <memory>

#include "services/common/gate.h"
#include "services/common/store_api.h"

namespace grpc {
class Service;
}

namespace memshift {

// The role that a method of the store needs.
Access AccessOf(const google::protobuf::MethodDescriptor& method);

// MemoryService and ChunkService in front of a StoreApi. Stop their host before destroying this.
class StoreServices {
 public:
  // Hears of each call that the gate refuses.
  using OnRefusal = std::function<void(const std::string& method, const absl::Status&)>;

  StoreServices(Gate& gate, StoreApi& store, OnRefusal on_refusal = nullptr);
  ~StoreServices();

  grpc::Service* notes() const;
  grpc::Service* chunks() const;

  // Ends the open Watch streams and any later one, so that the host can stop at once.
  void EndWatches();

 private:
  struct Entrance;
  class Notes;
  class Chunks;

  const std::unique_ptr<Entrance> entrance_;
  const std::unique_ptr<Notes> notes_;
  const std::unique_ptr<Chunks> chunks_;
};

}  // namespace memshift
