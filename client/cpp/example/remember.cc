// remember HOST:PORT: stores a note, and finds it again.
#include <iostream>

#include "client/cpp/memory_client.h"

int main(int argc, char** argv) {
  const memshift::MemoryClient client(std::string(argc > 1 ? argv[1] : "127.0.0.1:7470"));
  memshift::v1::Memory note;
  *note.mutable_owner() = memshift::UserOwner("ana");
  note.set_id("home");
  note.set_text("Ana moved to Porto.");

  absl::Status status = client.Put(note).status();
  const auto found = client.Search(note.owner(), "moving");
  status.Update(found.status());
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  for (const auto& hit : found->hits()) std::cout << hit.memory().text() << '\n';
}
