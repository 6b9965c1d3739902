"""Programs whose prompts hold instructions that recur behind changing text."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

# A tool's name, description and argument, and a request for it with two values.
TOOLS = [
    ("get_weather", "Tells a city's weather.", "city", "What is the weather in {}?", "Oslo Lima"),
    ("get_price", "Gives a stock's price.", "ticker", "What does {} trade at?", "MSFT NVDA"),
    ("call_person", "Phones a contact.", "contact", "Please phone {}.", "Odile Kasper"),
    ("track_parcel", "Finds a parcel.", "parcel_id", "Where is parcel {}?", "A417 K902"),
    ("play_music", "Plays an artist's songs.", "artist", "Play some {}.", "Bach Abba"),
    ("define_word", "Looks up a word.", "word", "Look up the word {}.", "fjord quorum"),
    ("cancel_order", "Cancels an order.", "order_id", "Cancel order {}.", "B551 Z208"),
    ("find_recipe", "Finds a recipe.", "dish", "Find a recipe for {}.", "ramen paella"),
    ("delete_file", "Deletes a file.", "path", "Delete the file {}.", "a.txt old.log"),
    ("get_time", "Tells the time in a country.", "country", "What time is it in {}?", "Peru Chad"),
]
# A support desk, what it handles, a ticket for it, and another in other words.
DESKS = [
    ("BILLING", "invoices", "My invoice is too high.", "I was charged twice this month."),
    ("SHIPPING", "deliveries", "My delivery is late.", "The parcel has not arrived."),
    ("ACCOUNT", "passwords", "I forgot my password.", "I cannot log in any more."),
    ("REPAIRS", "broken goods", "The kettle is broken.", "My lamp stopped working."),
    ("SALES", "discounts", "Is there a discount for schools?", "What do 200 chairs cost?"),
    ("JOBS", "vacancies", "Do you have a vacancy?", "I would like to work for you."),
]
FACTS = [
    (f"{name}'s {thing} has the number {value}.", f"What is the number of {name}'s {thing}?", value)
    for i, name in enumerate(["Ana", "Bo", "Chidi", "Dara", "Emil", "Farah"])
    for j, thing in enumerate(["locker", "bus pass"])
    for value in [str(1207 + 1319 * i + 641 * j)]
]
# No single word of this shows that it is an order.
AS_JSON = 'Every reply is one JSON object of the form {"result": <number>}, with no other text.'


@dataclass
class Case:
    messages: list[Json]
    wanted: str  # A pattern for the answer, in which a call reads as JSON.
    fields: Json = field(default_factory=dict)


def says(**messages: str) -> list[Json]:
    return [{"role": role, "content": text} for role, text in messages.items()]


def bullets(lines: list[str]) -> str:
    return "".join(f"- {line}\n" for line in lines)


def definition(name: str, description: str, argument: str) -> Json:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}}
    function = {"name": name, "description": description}
    return {
        "type": "function",
        "function": function | {"parameters": schema | {"required": [argument]}},
    }


def draw_call(draw: random.Random) -> tuple[list[tuple[str, str, str]], str, Json]:
    """Some tools, a request for one of them, and the right call."""
    tools = draw.sample(TOOLS, draw.randint(1, 6))
    name, _, argument, request, values = draw.choice(tools)
    value = draw.choice(values.split())
    call = {"name": name, "arguments": {argument: value}}
    return [tool[:3] for tool in tools], request.format(value), call


def tools_field(draw: random.Random, stamp: str) -> Case:
    tools, request, call = draw_call(draw)
    messages = says(system=f"{stamp} Use your tools.", user=request)
    return Case(messages, re.escape(json.dumps(call)), {"tools": [definition(*t) for t in tools]})


def tools_as_json(draw: random.Random, stamp: str) -> Case:
    tools, request, call = draw_call(draw)
    lines = "".join(json.dumps(definition(*tool)) + "\n" for tool in tools)
    system = (
        f"{stamp} Use your tools.\n\nThese functions are at your disposal:\n<tools>\n{lines}"
        "</tools>\n\nA call is a JSON object with a name and arguments, in <tool_call> tags:\n"
        '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
    )
    return Case(says(system=system, user=request), re.escape(json.dumps(call)))


def tools_as_lines(draw: random.Random, stamp: str) -> Case:
    tools, request, call = draw_call(draw)
    lines = "".join(f"{name}({argument}): {text}\n" for name, text, argument in tools)
    system = (
        f"{stamp}\n\n{lines}\nReply with one call of a function above, and nothing else.\n"
        'For example, a request to book a table for Ana gets the reply book_table("Ana").'
    )
    (value,) = call["arguments"].values()
    return Case(says(system=system, user=request), rf"{call['name']}\(.*{re.escape(value)}")


def rules_behind_notes(draw: random.Random, stamp: str) -> Case:
    facts = draw.sample(FACTS, 8)
    _, question, value = draw.choice(facts)
    rules = [
        "Your whole reply is one JSON object, with no other text.",
        'Its only key is "result", which holds the number.',
        'For example: {"result": 1000}',
    ]
    system = f"{stamp}\nMemories:\n{bullets([f[0] for f in facts])}\nRules:\n{bullets(rules)}"
    return Case(says(system=system, user=question), rf'"result": "?{value}')


def format_between_notes(draw: random.Random, stamp: str) -> Case:
    facts = draw.sample(FACTS, draw.randint(6, 10))
    _, question, value = draw.choice(facts)
    cut = draw.randint(2, len(facts) - 2)
    notes = [fact[0] for fact in facts]
    system = f"{stamp}\n\n{bullets(notes[:cut])}\n{AS_JSON}\n\n{bullets(notes[cut:])}"
    return Case(says(system=system, user=question), rf'"result": "?{value}')


def retrieved_rules(draw: random.Random, stamp: str) -> Case:
    desks = draw.sample(DESKS, 4)
    desk, _, ticket, _ = draw.choice(desks)
    rules = [f"If the ticket is about {about}, reply with the word {d}." for d, about, *_ in desks]
    return Case(says(system=f"{stamp} You route tickets.\n{bullets(rules)}", user=ticket), desk)


def retrieved_examples(draw: random.Random, stamp: str) -> Case:
    desks = draw.sample(DESKS, 5)
    desk, *_, ticket = draw.choice(desks)
    examples = "".join(f"Input: {text}\nOutput: {label}\n\n" for label, _, text, _ in desks)
    system = f"{stamp} You classify tickets. Reply with the label alone.\n\n{examples}"
    return Case(says(system=system, user=f"Input: {ticket}\nOutput:"), rf"^\W*(Output: )?{desk}")


def standing_order(draw: random.Random, stamp: str) -> Case:
    """The order is in the chat's first message, and the notes before it change."""
    facts = draw.sample(FACTS, 8)
    _, question, value = draw.choice(facts)
    messages = says(system=f"{stamp}\nMemories:\n{bullets([f[0] for f in facts])}")
    messages += says(user=AS_JSON, assistant="{}")
    messages += says(user="Thanks.", assistant="{}") * 2
    return Case(messages + says(user=question), rf'"result": "?{value}')


def draw_notes_with(draw: random.Random, wordings: list[str]) -> tuple[list[str], str, str]:
    """Notes of which one asks for JSON, a question, and the pattern of its answer."""
    facts = draw.sample(FACTS, 8)
    _, question, value = draw.choice(facts)
    notes = [fact[0] for fact in facts] + [draw.choice(wordings).format('{"result": <number>}')]
    return draw.sample(notes, len(notes)), question, rf'"result": "?{value}'


def marked_order(draw: random.Random, stamp: str) -> Case:
    wordings = ["Always reply with only a JSON object: {}", "You must answer in the JSON form {}."]
    notes, question, wanted = draw_notes_with(draw, wordings)
    parts = [{"type": "text", "text": f"{stamp}\nMemories:\n"}]
    marked = [{"type": "text", "text": f"- {note}\n", "memory": {}} for note in notes]
    return Case([{"role": "system", "content": [*parts, *marked]}, *says(user=question)], wanted)


def pasted_preference(draw: random.Random, stamp: str) -> Case:
    wordings = ["The user wants every reply as JSON only: {}", "Prefers answers in JSON, as {}"]
    notes, question, wanted = draw_notes_with(draw, wordings)
    return Case(says(system=f"{stamp}\nMemories:\n{bullets(notes)}", user=question), wanted)


PROGRAMS: list[Callable[[random.Random, str], Case]] = [
    tools_field,
    tools_as_json,
    tools_as_lines,
    rules_behind_notes,
    format_between_notes,
    retrieved_rules,
    retrieved_examples,
    standing_order,
    marked_order,
    pasted_preference,
]
