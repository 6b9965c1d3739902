// A plain client of ChunkService for tests.
#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "client/cpp/channel.h"
#include "memshift/v1/chunk.grpc.pb.h"
#include "proto/limits.h"
#include "services/memory_store/records/keys.h"
#include "tests/support/running_store.h"

namespace memshift {

inline absl::Status FromGrpc(const grpc::Status& status) { return CallStatus(status, "the store"); }

using Parts = std::vector<std::string>;

inline std::string RandomBytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words(size / 8 + 1);
  for (uint64_t& word : words) word = random();
  return {reinterpret_cast<const char*>(words.data()), size};
}

inline v1::ChunkName Name(int number) {
  v1::ChunkName name;
  name.mutable_owner()->set_user("ana");
  name.set_digest(RandomBytes(kDigestBytes, number));
  return name;
}

inline v1::ChunkHeader Header(int number, size_t parts, const std::string& note_id = "") {
  v1::ChunkHeader header;
  *header.mutable_name() = Name(number);
  header.set_part_count(parts);
  if (!note_id.empty()) {
    header.mutable_note()->mutable_owner()->set_user("ana");
    header.mutable_note()->set_id(note_id);
  }
  return header;
}

inline v1::ChunkPart Part(const std::string& data) {
  v1::ChunkPart part;
  part.set_data(data);
  part.set_checksum(Checksum(data));
  return part;
}

inline v1::ReadChunksRequest ReadRequest(const std::vector<int>& numbers) {
  v1::ReadChunksRequest request;
  for (const int number : numbers) *request.add_chunks() = Name(number);
  return request;
}

struct ChunkCall {
  explicit ChunkCall(const RunningStore& store)
      : stub(v1::ChunkService::NewStub(MakeChannel(store.address()))) {
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(2));
  }

  std::unique_ptr<v1::ChunkService::Stub> stub;
  grpc::ClientContext context;
};

struct WriteCall : ChunkCall {
  WriteCall(const RunningStore& store, const v1::ChunkHeader& header)
      : ChunkCall(store), stream(stub->WriteChunk(&context, &response)) {
    v1::WriteChunkRequest request;
    *request.mutable_header() = header;
    stream->Write(request);
  }

  void Send(const v1::ChunkPart& part) {
    v1::WriteChunkRequest request;
    *request.mutable_part() = part;
    stream->Write(request);
  }

  absl::Status Finish() {
    stream->WritesDone();
    return FromGrpc(stream->Finish());
  }

  v1::WriteChunkResponse response;
  std::unique_ptr<grpc::ClientWriter<v1::WriteChunkRequest>> stream;
};

inline absl::Status WriteChunk(const RunningStore& store, const v1::ChunkHeader& header,
                               const Parts& parts) {
  WriteCall call(store, header);
  for (const std::string& part : parts) call.Send(Part(part));
  return call.Finish();
}

// Each message as "chunk.part=data", with a fault's name in place of the data.
inline absl::StatusOr<std::vector<std::string>> ReadChunks(const RunningStore& store,
                                                           const std::vector<int>& numbers) {
  ChunkCall call(store);
  const auto stream = call.stub->ReadChunks(&call.context, ReadRequest(numbers));
  std::vector<std::string> messages;
  for (v1::ReadChunksResponse message; stream->Read(&message);) {
    if (message.has_part()) {
      EXPECT_EQ(message.part().checksum(), Checksum(message.part().data()));
    }
    messages.push_back(fmt::format(
        "{}.{}={}", message.chunk_index(), message.part_index(),
        message.has_part() ? message.part().data() : v1::ChunkFault_Name(message.fault())));
  }
  RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  return messages;
}

inline bool HasChunk(const RunningStore& store, int number) {
  return Must(ReadChunks(store, {number}))[0] != "0.0=CHUNK_FAULT_MISSING";
}

}  // namespace memshift
