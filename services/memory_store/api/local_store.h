#pragma once

#include <map>

#include "services/common/store_api.h"
#include "services/memory_store/api/store_metrics.h"
#include "services/memory_store/files/maintenance.h"
#include "services/memory_store/notes/response_records.h"
#include "services/memory_store/notes/session_records.h"

namespace memshift {

// The store's calls, as memory.proto and chunk.proto describe them.
class LocalStore final : public StoreApi {
 public:
  // All must outlive the store.
  struct Parts {
    NoteStore& notes;
    SessionRecords sessions;
    ResponseRecords& responses;
    ChunkStore& chunks;
    SessionPages& pages;
    ChangeLog& changes;
    Watchers& watchers;
    Maintenance& maintenance;
    StoreMetrics& metrics;
    v1::IdentifyResponse identity;
    std::function<absl::Status()> check_current;  // fails while an erasure may have been missed
  };

  explicit LocalStore(Parts parts) : parts_(std::move(parts)) {
    AddNoteCalls();
    AddChunkCalls();
  }

  absl::Status Call(const Caller& caller, const Message& request, Message& response) override {
    const std::string method = MethodOf(request);
    return parts_.metrics.Run(method, caller,
                              [&] { return handlers_.at(method)(caller, request, response); });
  }
  absl::Status WriteChunk(const Caller& caller, const Source& next) override;
  absl::Status ReadChunks(const Caller& caller, const v1::ReadChunksRequest& request,
                          const Sink<v1::ReadChunksResponse>& take) override;
  absl::Status Watch(const Caller& caller, const v1::WatchRequest& request,
                     const Sink<v1::WatchResponse>& take) override;

 private:
  template <typename Request, typename Response>
  void Add(std::function<absl::Status(const Caller&, const Request&, Response&)> handler) {
    handlers_[MethodOf(Request())] = [handler = std::move(handler)](const Caller& caller,
                                                                    const Message& request,
                                                                    Message& response) {
      return handler(caller, dynamic_cast<const Request&>(request),
                     dynamic_cast<Response&>(response));
    };
  }
  template <typename Handler>
  void On(Handler handler) {
    Add(std::function(std::move(handler)));
  }

  // In note_calls.cc.
  void AddNoteCalls();

  // In chunk_calls.cc.
  void AddChunkCalls();
  absl::StatusOr<ChunkStore*> StoreOf(const std::string& tenant, const v1::ChunkName& name) const;
  absl::Status CheckWriter(const std::string& cursor, const std::string& tenant,
                           const v1::Owner& owner) const;
  absl::Status Follow(const Caller& caller, const v1::WatchRequest& request,
                      const Sink<v1::WatchResponse>& take) const;

  Parts parts_;
  std::map<std::string, std::function<absl::Status(const Caller&, const Message&, Message&)>>
      handlers_;
};

}  // namespace memshift
