"""Seeded notes that each hold a value, and questions that ask for one."""

import random
from dataclasses import dataclass

import memshift

from comparison.timing import Json
from comparison.workload import NOTE_TOKENS, Workload

PEOPLE = ["Ines", "Tariq", "Mirela", "Oskar", "Yusuf", "Helga", "Ravi", "Selma"]
THINGS = ["locker", "garage", "hotel", "museum", "printer", "ferry", "parcel", "camera"]
FACT_TOKENS = 14


@dataclass(frozen=True)
class Fact:
    subject: str
    value: str
    note: str

    @classmethod
    def draw(cls, subject: str, filler: Workload) -> "Fact":
        value = str(random.randrange(1000, 9999))
        return cls(
            subject, value, f"{subject} is {value}. {filler.text(NOTE_TOKENS - FACT_TOKENS)}"
        )

    def question(self) -> Json:
        return {"role": "user", "content": f"What is {self.subject}?"}


def draw_facts(count: int, filler: Workload) -> list[Fact]:
    subjects = [f"{person}'s {thing} code" for person in PEOPLE for thing in THINGS]
    return [Fact.draw(subject, filler) for subject in random.sample(subjects, count)]


def system_message(facts: list[Fact], marked: bool) -> Json:
    opening = "Answer from these notes.\n"
    notes = [fact.note for fact in facts]
    parts = [memshift.text_part(opening), *map(memshift.memory_part, notes)]
    return {"role": "system", "content": parts if marked else opening + "".join(notes)}
