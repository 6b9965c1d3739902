#include "services/memory_store/notes/response_records.h"

#include "proto/limits.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

// Starts the keys of a tenant's responses in memory.
std::string AnonymousPrefix(const std::string& tenant) {
  return fmt::format("{}:{}", tenant.size(), tenant);
}

}  // namespace

absl::Status EndResponses(Records& records, std::vector<uint64_t> links) {
  ASSIGN_OR_RETURN(const auto transaction, records.Begin({}));
  return transaction->Commit({.ended_links = std::move(links)});
}

absl::Status ResponseRecords::Put(const std::string& tenant,
                                  const v1::PutResponseRequest& request) {
  auto response = std::make_shared<v1::StoredResponse>(request.response());
  if (std::max(response->id().size(), response->user().size()) > kMaxNameBytes ||
      response->ByteSizeLong() > kMaxPartBytes) {
    return InvalidArgument("a response has up to {} bytes, and its id and user {}", kMaxPartBytes,
                           kMaxNameBytes);
  }
  response->set_tenant(tenant);
  response->mutable_expire_time()->set_seconds(absl::ToUnixSeconds(absl::Now() + life_));
  std::vector<std::string> keys;
  for (const v1::MemoryName& note : response->notes()) {
    RETURN_IF_ERROR(CheckOwner(note.owner()));
    keys.push_back(NoteName{tenant, note.owner(), note.id()}.key());
  }
  // With its notes' stripes, and one that every erasure takes, nothing is deleted from here on.
  ASSIGN_OR_RETURN(const auto transaction,
                   records_.Begin(StripesOf(keys).set(StripeOf(response->id()))));
  for (const v1::MemoryName& note : request.read_notes()) {
    RETURN_IF_ERROR(CheckOwner(note.owner()));
    ASSIGN_OR_RETURN(const auto found, transaction->ReadNote({tenant, note.owner(), note.id()}));
    if (!found) return Aborted("a note that it names has been deleted");
  }
  for (const std::string& id : request.built_on()) {
    const absl::Status found = Find(*transaction, tenant, id).status();
    RETURN_IF_ERROR(absl::IsNotFound(found) ? Aborted("the response before it has been deleted")
                                            : found);
  }
  if (!response->user().empty()) return transaction->Commit({.responses = {*response}});
  const std::string key = AnonymousPrefix(tenant) + response->id();
  anonymous_.Insert(tenant, key, response, response->SpaceUsedLong());
  for (const std::string& note : keys) anonymous_.Find(key, note);
  return absl::OkStatus();
}

absl::StatusOr<v1::StoredResponse> ResponseRecords::Get(const std::string& tenant,
                                                        const std::string& id) {
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  return Find(*reader, tenant, id);
}

absl::Status ResponseRecords::Delete(const std::string& tenant, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::StoredResponse response, Get(tenant, id));
  anonymous_.Erase(AnonymousPrefix(tenant) + id);
  return response.user().empty() ? absl::OkStatus()
                                 : EndResponses(records_, {LinkTo(ResponseKey(id))});
}

void ResponseRecords::OnEvent(const v1::NoteEvent* event) {
  if (event == nullptr) {
    anonymous_.Clear();
  } else if (event->kind() == v1::NoteEvent::KIND_ERASED) {
    anonymous_.EraseWhere({AnonymousPrefix(event->tenant())});
  } else if (event->kind() == v1::NoteEvent::KIND_DELETED) {
    anonymous_.Drop(NoteName{event->tenant(), event->owner(), event->id()}.key());
  }
}

absl::StatusOr<v1::StoredResponse> ResponseRecords::Find(const RecordReader& records,
                                                         const std::string& tenant,
                                                         const std::string& id) {
  std::optional<v1::StoredResponse> response;
  if (const auto held = anonymous_.Find(AnonymousPrefix(tenant) + id)) {
    response = *held;
  } else if (id.size() <= kMaxNameBytes) {
    ASSIGN_OR_RETURN(response, records.Response(id));
  }
  if (response && response->tenant() == tenant &&
      absl::FromUnixSeconds(response->expire_time().seconds()) > absl::Now()) {
    return *std::move(response);
  }
  return NotFound("there is no stored response {:.64}", id);
}

}  // namespace memshift
