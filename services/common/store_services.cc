#include "services/common/store_services.h"

#include <set>

#include "memshift/v1/chunk.grpc.pb.h"
#include "memshift/v1/memory.grpc.pb.h"
#include "services/common/grpc_call.h"

#define MEMSHIFT_UNARY(Method)                                                          \
  grpc::Status Method(grpc::ServerContext* context, const v1::Method##Request* request, \
                      v1::Method##Response* response) override {                        \
    return entrance_.Serve(*context, *request, [&](const Caller& caller) {              \
      return entrance_.store.Call(caller, *request, *response);                         \
    });                                                                                 \
  }

namespace memshift {

Access AccessOf(const google::protobuf::MethodDescriptor& method) {
  if (method.service()->name() != "MemoryService") return Access::kService;
  for (const char* verb : {"Get", "BatchGet", "List", "Search"}) {
    if (method.name().starts_with(verb)) return Access::kRead;
  }
  return Access::kWrite;
}

struct StoreServices::Entrance {
  grpc::Status Serve(grpc::ServerContext& context, const StoreApi::Message& request,
                     absl::FunctionRef<absl::Status(const Caller&)> handler) const {
    const auto& method =
        *request.GetDescriptor()->file()->service(0)->FindMethodByName(MethodOf(request));
    bool admitted = false;
    const absl::Status status =
        AdmitCall(gate, AccessOf(method), context, [&](const Caller& caller) {
          admitted = true;
          return handler(caller);
        });
    if (!admitted && on_refusal) on_refusal(std::string(method.name()), status);
    return ToGrpc(status, context);
  }

  Gate& gate;
  StoreApi& store;
  OnRefusal on_refusal;
};

class StoreServices::Notes final : public v1::MemoryService::Service {
 public:
  explicit Notes(const Entrance& entrance) : entrance_(entrance) {}

  MEMSHIFT_UNARY(PutMemory)
  MEMSHIFT_UNARY(BatchPutMemories)
  MEMSHIFT_UNARY(GetMemory)
  MEMSHIFT_UNARY(BatchGetMemories)
  MEMSHIFT_UNARY(ListMemories)
  MEMSHIFT_UNARY(DeleteMemory)
  MEMSHIFT_UNARY(SearchMemories)
  MEMSHIFT_UNARY(GetUsage)
  MEMSHIFT_UNARY(EraseOwner)
  MEMSHIFT_UNARY(SetEncodingContext)
  MEMSHIFT_UNARY(GetEncodingContext)

 private:
  const Entrance& entrance_;
};

class StoreServices::Chunks final : public v1::ChunkService::Service {
 public:
  explicit Chunks(const Entrance& entrance) : entrance_(entrance) {}

  MEMSHIFT_UNARY(DropPages)
  MEMSHIFT_UNARY(ConfirmErasure)
  MEMSHIFT_UNARY(ListHotNotes)
  MEMSHIFT_UNARY(Identify)
  MEMSHIFT_UNARY(WriteSession)
  MEMSHIFT_UNARY(ReadSessions)
  MEMSHIFT_UNARY(DropSession)
  MEMSHIFT_UNARY(PutResponse)
  MEMSHIFT_UNARY(GetResponse)
  MEMSHIFT_UNARY(DeleteResponse)

  grpc::Status WriteChunk(grpc::ServerContext* context,
                          grpc::ServerReader<v1::WriteChunkRequest>* stream,
                          v1::WriteChunkResponse* /*response*/) override {
    return entrance_.Serve(*context, v1::WriteChunkRequest(), [&](const Caller& caller) {
      return entrance_.store.WriteChunk(caller, [&](auto& next) { return stream->Read(&next); });
    });
  }

  grpc::Status ReadChunks(grpc::ServerContext* context, const v1::ReadChunksRequest* request,
                          grpc::ServerWriter<v1::ReadChunksResponse>* stream) override {
    return entrance_.Serve(*context, *request, [&](const Caller& caller) {
      return entrance_.store.ReadChunks(caller, *request,
                                        [&](auto& next) { return Send(*stream, next); });
    });
  }

  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchResponse>* stream) override {
    const MutexLock lock(mutex_);
    watches_.insert(context);
    grpc::Status status = Unlocked(mutex_, [&] {
      return entrance_.Serve(*context, *request, [&](const Caller& caller) {
        Caller watcher = caller;
        watcher.interrupt = [&] {
          return ended_ ? Unavailable("the server is stopping") : caller.interrupt();
        };
        return entrance_.store.Watch(watcher, *request,
                                     [&](auto& next) { return Send(*stream, next); });
      });
    });
    watches_.erase(context);
    return status;
  }

  void EndWatches() {
    ended_ = true;
    // A watcher that has stopped reading leaves its handler blocked in a write.
    const MutexLock lock(mutex_);
    mutex_.Await([this]() REQUIRES(mutex_) { return watches_.empty(); }, absl::Seconds(1));
    for (grpc::ServerContext* watch : watches_) watch->TryCancel();
  }

 private:
  const Entrance& entrance_;
  std::atomic<bool> ended_ = false;
  Mutex mutex_;
  std::set<grpc::ServerContext*> watches_ GUARDED_BY(mutex_);
};

StoreServices::StoreServices(Gate& gate, StoreApi& store, OnRefusal on_refusal)
    : entrance_(new Entrance{gate, store, std::move(on_refusal)}),
      notes_(std::make_unique<Notes>(*entrance_)),
      chunks_(std::make_unique<Chunks>(*entrance_)) {}

StoreServices::~StoreServices() = default;

grpc::Service* StoreServices::notes() const { return notes_.get(); }

grpc::Service* StoreServices::chunks() const { return chunks_.get(); }

void StoreServices::EndWatches() { chunks_->EndWatches(); }

}  // namespace memshift
