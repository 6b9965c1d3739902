"""What a capable model would write after a prompt in Qwen3's format."""

import json
import re

# Values are copied from the question by these patterns, or else made up by type.
FOUND_BY = {
    "city": r"in (\w+)",
    "location": r"in ([\w ]+)",
    "input": r"\((\d+)\)",
    "customer_name": r"'(.+)'",
}
MADE_UP = {"string": "Some words.", "integer": 1, "number": 1.5, "boolean": True, "array": []}


def value_of(schema, question, name=""):
    schema = schema.get("anyOf", [schema])[0]
    if "properties" in schema:
        return {key: value_of(part, question, key) for key, part in schema["properties"].items()}
    if name in FOUND_BY and (found := re.search(FOUND_BY[name], question)):
        return int(found[1]) if schema.get("type") == "integer" else found[1]
    return schema.get("enum", [MADE_UP.get(schema.get("type"), {})])[0]


def schemas_in(part):
    if isinstance(part, dict) and part.get("type") == "json_schema":
        yield part["json_schema"]
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from schemas_in(inner)


def able_model(prompt, body):
    """It thinks, calls the first tool that it may and has not, and else answers from the result."""
    thought = "" if prompt.endswith("</think>\n\n") else "<think>\nLet me see.\n</think>\n\n"
    grammar = body.get("structured_outputs", {}).get("structural_tag", "")
    question = re.findall(r"user\n(?!<tool_response>)(.*?)<\|im_end\|>", prompt, re.S)[-1]
    turn = prompt[prompt.rindex(question) :]
    tools = [
        json.loads(line)["function"] for line in re.findall(r'^{.*"function": {.*}$', prompt, re.M)
    ]
    for tool in tools:
        name = json.dumps(tool["name"])
        if name not in turn and (not grammar or json.dumps(name)[1:-1] in grammar):
            call = {
                "name": tool["name"],
                "arguments": value_of(tool.get("parameters", {}), question),
            }
            return f"{thought}<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"
    schemas = list(schemas_in(json.loads(grammar or "{}")))
    # A call's schema stands twice: for the first call, and for those after it.
    if schemas and schemas.count(schemas[-1]) == 1:
        if "properties" in schemas[-1]:
            return thought + json.dumps(value_of(schemas[-1], question))
        if "'setup' and 'punchline'" in question:
            return thought + json.dumps({"setup": "Why?", "punchline": "Because."})
        return thought + json.dumps({"memory": [{"id": "0", "text": "Ana lives in Oslo."}]})
    results = re.findall(r"<tool_response>\n(.*?)\n</tool_response>", turn, re.S)
    return thought + (results[-1] if results else "Hello there.")
