#include "cli/note_json.h"

#include <google/protobuf/util/time_util.h>

#include <nlohmann/json.hpp>

#include "fmt/core.h"

namespace memshift {
namespace {

using google::protobuf::util::TimeUtil;

std::string Members(const v1::Memory& note) {
  std::string members = fmt::format(
      R"("id":{},"text":{}{}{},"create_time":"{}","update_time":"{}")", Quoted(note.id()),
      Quoted(note.text()), note.metadata().empty() ? "" : R"(,"metadata":)", note.metadata(),
      TimeUtil::ToString(note.create_time()), TimeUtil::ToString(note.update_time()));
  if (!note.has_expire_time()) return members;
  return members + fmt::format(R"(,"expire_time":"{}")", TimeUtil::ToString(note.expire_time()));
}

}  // namespace

std::string ExportJson(const v1::Memory& note) { return "{" + Members(note) + "}"; }

std::string NoteJson(const v1::Memory& note, const std::string& more) {
  const v1::Owner& owner = note.owner();
  return fmt::format(R"({{"{}":{},{},"etag":{}{}{}}})", owner.has_space() ? "space" : "user",
                     Quoted(owner.has_space() ? owner.space() : owner.user()), Members(note),
                     Quoted(note.etag()), more.empty() ? "" : ",", more);
}

std::string Quoted(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace memshift
