"""Questions whose supporting sources are known: from RGB, and generated ones with two facts."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CLIPPED_WORDS = 8
PEOPLE = "Anna Boris Clara David Elena Felix Greta Henry Irene Jonas Karen Leo Maria Nils"
FIRMS = "Altex Brimco Corva Delmar Elvan Fabrik Gantry Helix Indus Jasper Kestrel Lumen"
CITIES = "Lisbon Oslo Vienna Dublin Madrid Prague Athens Warsaw Geneva Munich Boston Sydney"
THINGS = "tea chess jazz tennis poetry soup hiking opera"


@dataclass(frozen=True)
class Question:
    """`facts` holds, for each fact that the answer needs, the positions of its sources."""

    text: str
    answer: str
    sources: list[str]
    facts: list[list[int]]

    @property
    def supporting(self) -> list[int]:
        return [source for fact in self.facts for source in fact]


def shuffled(
    text: str, answer: str, facts: list[list[str]], others: list[str], rng: random.Random
) -> Question:
    sources = [source for fact in facts for source in fact] + others
    rng.shuffle(sources)
    return Question(text, answer, sources, [[sources.index(s) for s in fact] for fact in facts])


def rgb_rows(folder: Path) -> list[dict[str, Any]]:
    lines = (folder / "rgb_counterfactual.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def rgb(folder: Path, n_sources: int) -> list[Question]:
    """Three supporting passages and five distracting ones. Other questions give any further ones.

    With further ones, every passage is clipped to a few words, around the answer if it has it.
    """
    rows, questions = rgb_rows(folder), []
    for row in rows:
        if len(row["supporting"]) < 3 or len(row["distracting"]) < 5:
            continue
        rng, answer = random.Random(row["id"]), row["answer"]
        supporting, others = row["supporting"][:3], row["distracting"][:5]
        if n_sources > 8:
            pool = [p for other in rows if other is not row for p in other["distracting"]]
            others += rng.sample([p for p in pool if answer not in p], n_sources - 8)
            supporting, others = ([clip(p, answer) for p in ps] for ps in (supporting, others))
        questions.append(shuffled(row["question"], answer, [supporting], others, rng))
    return questions


def clip(passage: str, answer: str) -> str:
    words = passage.split()
    place = len(passage[: max(passage.find(answer), 0)].split())
    start = max(0, min(place - CLIPPED_WORDS // 2, len(words) - CLIPPED_WORDS))
    return " ".join(words[start : start + CLIPPED_WORDS])


def two_facts(seed: int, n_sources: int, answer: str = "{city}") -> Question:
    """Who works where, and where that is: each stated twice, beside a rival chain of the same."""
    rng = random.Random(seed)
    people, firms, cities = (rng.sample(names.split(), 2) for names in (PEOPLE, FIRMS, CITIES))
    own, rival = (
        [
            [f"{person} works at {firm}.", f"The employer of {person} is {firm}."],
            [f"{firm} is based in {city}.", f"The office of {firm} is in {city}."],
        ]
        for person, firm, city in zip(people, firms, cities, strict=True)
    )
    unrelated = [
        f"{person} likes {thing}." for person in PEOPLE.split() for thing in THINGS.split()
    ]
    others = [*rival[0], *rival[1], *rng.sample(unrelated, n_sources - 8)]
    answer = answer.format(person=people[0], firm=firms[0], city=cities[0])
    return shuffled(f"In which city does {people[0]} work?", answer, own, others, rng)
