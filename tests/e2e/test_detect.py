"""Notes that a platform pastes into one string."""

from support.clients import Reflected, answer, chat, eventually, note

QUESTION = "Where does Ana live?"


def found(api, user, text, question="\nWell?", **prompt):
    chat = {"messages": [{"role": "user", "parts": [{"text": text + question}]}]}
    prompt = {"user": user, "chat": chat} | prompt
    return len(api.call("CorrectorService", "Plan", prompt=prompt).memories)


def test_pasted_notes_are_reused_as_if_they_were_marked(serve, api, user, notes):
    for index, text in enumerate(notes):
        api.put(user, str(index), text)
    api.warm(user, *notes)
    pasted = "Notes:\n" + "".join(reversed(notes)) + QUESTION
    reply = chat(serve, pasted, user=user, memshift={"recompute": 0.2})
    assert reply["memshift"]["chunk_hits"] == len(notes)
    assert reply["memshift"]["repaired_tokens"] > 0
    parts = ["Notes:\n", *map(note, reversed(notes)), QUESTION]
    marked = chat(serve, *parts, user=user, memshift={"recompute": 0.2})
    assert marked["usage"]["prompt_tokens"] == reply["usage"]["prompt_tokens"]
    assert answer(marked) == answer(reply)
    assert "guard" not in chat(serve, pasted, user=user, memshift={"detect": False})["memshift"]


def test_finding_a_note_changes_no_token_and_a_stored_question_stays_one(api, user, notes):
    def plan(detect):
        chat = {
            "messages": [{"role": "user", "parts": [{"text": f'- {notes[0]}"{notes[1]}" Eh?'}]}]
        }
        return api.call(
            "CorrectorService", "Plan", prompt={"user": user, "chat": chat, "detect": detect}
        )

    for index in 0, 1:
        api.put(user, str(index), notes[index], skip_encoding=True)
    eventually(lambda: len(plan(True).memories) == 2)
    assert plan(True).token_ids == plan(False).token_ids
    assert found(api, user, notes[0], question="") == 0


def test_only_the_users_own_present_notes_are_found(api, user, notes):
    pasted = "".join(f"- {text.strip()} " for text in notes)
    api.put(user, "a", notes[0], skip_encoding=True)
    api.put(user + "2", "b", notes[1], skip_encoding=True)
    eventually(lambda: found(api, user, pasted) == 1)
    assert found(api, "", pasted) == found(api, user, pasted, detect=False) == 0
    api.put(user, "c", notes[2], skip_encoding=True)
    eventually(lambda: found(api, user, pasted) == 2)
    api.put(user, "a", "Ana has since moved on to Lisbon, by the river.", skip_encoding=True)
    eventually(lambda: found(api, user, pasted) == 1)
    api.call("MemoryService", "DeleteMemory", owner={"user": user}, id="c")
    eventually(lambda: found(api, user, pasted) == 0)


def test_a_server_that_is_told_to_finds_imported_notes_within_its_budget(tier):
    server = tier.start("serve", "--detect=false", "--detect-cache", "800KiB")
    api = Reflected(server)
    texts = [f"Entry {index:04} of a diary that goes on and on." for index in range(1000)]
    assert found(api, "ana", texts[0], detect=True) == 0
    memories = [{"owner": {"user": "ana"}, "id": t[6:10], "text": t} for t in texts]
    api.call("MemoryService", "BatchPutMemories", memories=memories, skip_encoding=True)
    eventually(lambda: found(api, "ana", " ".join(texts[:400]), detect=True) == 400)
    assert found(api, "ana", texts[0]) == 0
    assert found(api, "ana", texts[-1], detect=True) == 0
