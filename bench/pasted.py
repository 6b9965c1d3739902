"""Notes that mem0 and LangGraph programs paste into prompts, beside the same notes marked.

It runs in the frameworks' environment. The programs name no user, and mark nothing.
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from comparison.timing import in_turns, milliseconds, ratio, spread
from gpu_check import shapes
from servers.chat import Server, serve

Json = dict[str, Any]
Fact = tuple[str, str, str]  # A note, its question and its value.
Program = Callable[[str], None]  # Takes a question, and returns at the answer's first token.

NOTES_A_PROMPT = 40
TURNS = 4
ANSWER_TOKENS = 20
EARLY_USES = 3  # After so many prompts, nearly all notes have been used twice.
NAMES = ["Ana", "Bo", "Chidi", "Dara", "Emil", "Farah", "Goran", "Hana"]
TOPICS = ["locker", "parking space", "desk", "hotel room", "library card", "bus pass"]
HEADING = "Answer the question from the memories, in few words.\nMemories:\n"


def facts(draw: random.Random) -> list[Fact]:
    made = []
    for name in NAMES:
        for topic in TOPICS:
            value = str(draw.randrange(1000, 9999))
            said = f"{name}'s {topic} has had the number {value} since {draw.randrange(2015, 2026)}"
            made.append((said, f"What is the number of {name}'s {topic}?", value))
    draw.shuffle(made)
    return made


def embed(texts: list[str]) -> list[list[float]]:
    """It counts words, since memshift serves no embeddings."""
    sets = [{hashlib.sha256(w.strip("?").encode()).digest()[0] for w in t.split()} for t in texts]
    return [[float(i in words) for i in range(1536)] for words in sets]


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        data = [{"index": i, "embedding": vector} for i, vector in enumerate(embed(texts))]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_: Any) -> None:
        pass


def messages_of(lines: list[str], question: str, marked: bool) -> list[Any]:
    text = "\n".join(lines)
    parts = [{"type": "text", "text": line, "memory": {}} for line in text.splitlines(True)]
    system = [{"type": "text", "text": HEADING}, *parts] if marked else HEADING + text
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def mem0_program(notes: list[str], marked: bool, stack: ExitStack) -> Program:
    import mem0
    import openai

    embedder = stack.enter_context(HTTPServer(("127.0.0.1", 0), Embeddings))
    threading.Thread(target=embedder.serve_forever, daemon=True).start()
    stack.callback(embedder.shutdown)
    url = f"http://127.0.0.1:{embedder.server_port}"
    memory = mem0.Memory.from_config(
        {
            "embedder": {"provider": "openai", "config": {"openai_base_url": url}},
            "vector_store": {
                "provider": "qdrant",
                "config": {"path": stack.enter_context(tempfile.TemporaryDirectory())},
            },
        }
    )
    for text in notes:
        memory.add(text, user_id="ana", infer=False)
    client = openai.OpenAI()

    def ask(question: str) -> None:
        found = memory.search(
            question, filters={"user_id": "ana"}, top_k=NOTES_A_PROMPT, threshold=0
        )
        lines = [f"- {entry['memory']}" for entry in found["results"]]
        messages = messages_of(lines, question, marked)
        client.chat.completions.create(model="any", messages=messages, max_tokens=1)

    return ask


def langgraph_program(notes: list[str], marked: bool, _: ExitStack) -> Program:
    from langchain_openai import ChatOpenAI
    from langgraph.config import get_store
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.store.memory import InMemoryStore

    store = InMemoryStore(index={"embed": embed, "dims": 1536})
    for key, text in enumerate(notes):
        store.put(("ana", "memories"), str(key), {"text": text + "."})
    model = ChatOpenAI(model="any", max_tokens=1)

    def respond(state: Any) -> Json:
        question = state["messages"][-1].text
        found = get_store().search(("ana", "memories"), query=question, limit=NOTES_A_PROMPT)
        messages = messages_of([item.value["text"] for item in found], question, marked)
        return {"messages": [model.invoke(messages)]}

    builder = StateGraph(MessagesState).add_node(respond).add_edge(START, "respond")
    graph = builder.compile(store=store)

    def ask(question: str) -> None:
        graph.invoke({"messages": [("user", question)]})

    return ask


def time_program(sides: dict[Server, Program], questions: list[str]) -> Json:
    """The first side pastes its notes, and the second marks them."""
    pasted, marked = sides
    times: dict[Server, list[float]] = {pasted: [], marked: []}
    recognised = note_tokens = 0
    for turn, question in enumerate(questions):
        for server in (pasted, marked) if turn % 2 else (marked, pasted):
            times[server].append(milliseconds(sides[server], question))
            server.await_encoding()
        if turn < EARLY_USES:
            continue
        last = pasted.http.get("/dashboard/activity").json()["recent"][0]
        bare = pasted.chat(messages_of([], question, False), memshift={"mode": "full"})
        report = last["report"]
        recognised += report["repaired_tokens"] + report["probe_tokens"]
        # Notes that came in the same order before are in the cached prefix, and count as neither.
        cached = report["exact_tokens"] + report["session_tokens"]
        note_tokens += last["prompt_tokens"] - max(cached, bare["usage"]["prompt_tokens"])
    own, other = (times[server][EARLY_USES:] for server in sides)
    return {
        "recognised": round(recognised / note_tokens, 3),
        "pasted_ms": spread(own),
        "pasted_over_marked": ratio(own, other),
    }


def programs(flags: argparse.Namespace) -> Json:
    results = {}
    with serve(flags.model) as pasted, serve(flags.model) as marked, ExitStack() as stack:
        os.environ["MEM0_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ |= {"OPENAI_API_KEY": "unused", "MEM0_TELEMETRY": "False"}
        for name, make in ("mem0", mem0_program), ("langgraph", langgraph_program):
            notes, questions, _ = map(list, zip(*facts(random.Random(name)), strict=True))
            sides = {}
            for server in pasted, marked:
                os.environ["OPENAI_BASE_URL"] = server.running.url + "/v1"
                sides[server] = make(notes, server is marked, stack)
            results[name] = time_program(sides, questions[: EARLY_USES + flags.rounds])
    return results


def changing_notes(flags: argparse.Namespace) -> Json:
    """Chats of four questions, whose notes then change: one goes, one comes, and all move."""
    kinds, sides = ("note", "early_message", "removed_note"), ("pasted", "marked", "full")
    right = {kind: dict.fromkeys(sides, 0) for kind in kinds}
    cached: dict[str, list[float]] = {side: [] for side in sides}
    with serve(flags.model) as server:

        def ask(notes: list[Fact], history: list[Json], question: str, side: str) -> Any:
            system, last = messages_of([f"- {n[0]}" for n in notes], question, side == "marked")
            options = {"mode": "full"} if side == "full" else {"detect": side == "pasted"}
            tokens = ANSWER_TOKENS if len(history) == 2 * TURNS else 1
            reply = server.chat([system, *history, last], tokens, user=user, memshift=options)
            server.await_encoding()
            return reply

        for seed in range(flags.chats):
            draw, user = random.Random(seed), f"chat{seed}"
            told, added, removed, *kept = facts(draw)[:12]
            history: list[Json] = []
            for turn, (text, question, _) in enumerate(kept[:TURNS]):
                question = f"{told[0]}. {question}" if turn == 0 else question
                ask(draw.sample([removed, *kept], 10), history, question, "pasted")
                history += [{"role": "user", "content": question}]
                history += [{"role": "assistant", "content": f"{text}."}]
            ask([added, *kept], [], "Hello.", "marked")  # This encodes them.
            for kind, (_, question, value) in zip(kinds, (kept[-1], told, removed), strict=True):
                notes = draw.sample([added, *kept], 10)
                for side in sides:
                    reply = ask(notes, history, question, side)
                    right[kind][side] += value in reply["choices"][0]["message"]["content"]
                    usage = reply["usage"]
                    hits = usage["prompt_tokens_details"]["cached_tokens"]
                    cached[side].append(hits / usage["prompt_tokens"])
    return {
        "chats": flags.chats,
        "answers_with_the_value": right,
        "mean_cached": {side: round(statistics.mean(own), 2) for side, own in cached.items()},
    }


def new_prompt(draw: random.Random, note: Callable[[], str]) -> list[Any]:
    return messages_of([f"- {note()}" for _ in range(NOTES_A_PROMPT)], f"{draw.random()}?", False)


def nothing_to_reuse(flags: argparse.Namespace) -> Json:
    draw = random.Random(0)
    with serve(flags.model) as default, serve(flags.model, "--detect=false") as off:
        stages: dict[Server, list[Json]] = {default: [], off: []}

        def side(server: Server) -> Callable[[list[Any]], None]:
            return lambda prompt: stages[server].append(
                server.chat(prompt, user="ana")["memshift"]["stage_ms"]
            )

        prompts = [new_prompt(draw, lambda: facts(draw)[0][0]) for _ in range(1 + flags.rounds)]
        times = in_turns(
            "Prompts with nothing to reuse", {"default": side(default), "off": side(off)}, prompts
        )
    plans = {
        server: statistics.median(own["plan"] for own in all) for server, all in stages.items()
    }
    return {
        "off_ms": spread(times["off"][1:]),
        "default_over_off": ratio(times["default"][1:], times["off"][1:]),
        "more_planning_ms": round(plans[default] - plans[off], 2),
    }


def memory_growth(flags: argparse.Namespace) -> Json:
    """On a tiny model with random weights, and with a pool that the first prompts fill."""
    draw = random.Random(0)
    resident = {}
    with tempfile.TemporaryDirectory() as folder:
        model = shapes.write_model(shapes.SMALL, Path(folder) / "tiny")
        with serve(
            model, "--random-weights", "--kv-pool", "16MiB", "--max-context", 1024
        ) as server:
            for done in range(1, flags.prompts + 1):
                server.chat(new_prompt(draw, lambda: f"{draw.getrandbits(44):011x}"))
                if done % max(1, flags.prompts // 10) == 0:
                    resident[done] = server.running.resident_mib()
    return {"resident_mib_after": resident}


def main() -> None:
    parts = {
        part.__name__: part for part in (programs, changing_notes, nothing_to_reuse, memory_growth)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--chats", type=int, default=20)
    parser.add_argument("--prompts", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    flags = parser.parse_args()
    for name in flags.only:
        json.dump({name: parts[name](flags)}, sys.stdout, indent=1)
        print(flush=True)


if __name__ == "__main__":
    main()
