#include "services/memory_store/api/openapi.h"

#include <nlohmann/json.hpp>

namespace memshift {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Schema = nlohmann::json;

Schema ReferTo(const Descriptor& type, Schema& schemas);

Schema SchemaOfValue(const FieldDescriptor& field, Schema& schemas) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ReferTo(*field.message_type(), schemas);
    case FieldDescriptor::CPPTYPE_ENUM: {
      Schema names;
      for (int i = 0; i < field.enum_type()->value_count(); ++i)
        names.push_back(field.enum_type()->value(i)->name());
      return {{"type", "string"}, {"enum", names}};
    }
    case FieldDescriptor::CPPTYPE_BOOL:
      return {{"type", "boolean"}};
    case FieldDescriptor::CPPTYPE_INT32:
      return {{"type", "integer"}, {"format", "int32"}};
    case FieldDescriptor::CPPTYPE_INT64:
      return {{"type", "string"}, {"format", "int64"}};
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return {{"type", "number"}};
    default:
      return {{"type", "string"}};
  }
}

Schema ReferTo(const Descriptor& type, Schema& schemas) {
  if (type.name() == "Timestamp") return {{"type", "string"}, {"format", "date-time"}};
  Schema fields = Schema::object();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const Schema value = SchemaOfValue(field, schemas);
    fields[field.name()] =
        field.is_repeated() ? Schema{{"type", "array"}, {"items", value}} : value;
  }
  schemas[type.name()] = {
      {"type", "object"}, {"properties", fields}, {"additionalProperties", false}};
  return {{"$ref", "#/components/schemas/" + std::string(type.name())}};
}

Schema BodyOf(const char* description, const Schema& schema) {
  return {{"description", description}, {"content", {{"application/json", {{"schema", schema}}}}}};
}

}  // namespace

std::string DescribeAsOpenApi(const google::protobuf::ServiceDescriptor& service) {
  Schema api = Schema::parse(R"({
    "openapi": "3.1.0",
    "info": {"title": "memshift memory", "version": "1",
             "description": "memory.proto describes each call and field."},
    "security": [{"key": []}, {}],
    "components": {
      "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
      "schemas": {"Error": {"type": "object", "required": ["error"], "properties": {"error": {
        "type": "object", "required": ["message", "code"],
        "properties": {"message": {"type": "string"}, "code": {"type": "string"}}}}}}}})");
  Schema& schemas = api["components"]["schemas"];
  for (int i = 0; i < service.method_count(); ++i) {
    const auto& method = *service.method(i);
    Schema& call = api["paths"][RouteOf(method)]["post"];
    call["operationId"] = method.name();
    call["requestBody"] = BodyOf("The request", ReferTo(*method.input_type(), schemas));
    call["requestBody"]["required"] = true;
    call["responses"]["200"] = BodyOf("The result", ReferTo(*method.output_type(), schemas));
    call["responses"]["default"] = BodyOf("A failure", {{"$ref", "#/components/schemas/Error"}});
  }
  return api.dump(2) + "\n";
}

}  // namespace memshift
