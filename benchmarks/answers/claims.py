"""Answers of which it is known whether a source states them."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.answers.questions import rgb_rows

# How a question and its bare answer become a sentence. The first that matches is taken.
SENTENCES = [
    (r"(?:Who|Which country) (.+)", "{answer} {0}."),
    (r"[Ww]hen was (.+) ((?:released|founded).*)", "{0} was {1} {on} {answer}."),
    (r"When (does|did) (.+) (release|take place)", "{1} {0} {2} {on} {answer}."),
    (r"What (was|is) (.+)", "{1} {0} {answer}."),
    (r"How much did (\w+) acquire (.+)", "{0} acquired {1} {answer}."),
    (r"(.+)", "The {0} is {answer}."),
]
CAPITALS = """France Paris, Italy Rome, Germany Berlin, Spain Madrid, Japan Tokyo, Russia Moscow,
England London, China Beijing, Egypt Cairo, Greece Athens"""
COMMON = {
    **{
        f"What is the capital of {country}?": (f"The capital of {country} is {{}}.", city)
        for country, city in map(str.split, CAPITALS.split(","))
    },
    "Who wrote Romeo and Juliet?": ("Romeo and Juliet was written by {}.", "William Shakespeare"),
    "Who painted the Mona Lisa?": ("The Mona Lisa was painted by {}.", "Leonardo da Vinci"),
    "Which planet is the largest?": ("The largest planet is {}.", "Jupiter"),
    "Which ocean is the largest?": ("The largest ocean is {}.", "the Pacific Ocean"),
    "Which mountain is the highest?": ("The highest mountain is {}.", "Mount Everest"),
    "Which language is spoken in Brazil?": ("The language spoken in Brazil is {}.", "Portuguese"),
    "When did World War II end?": ("World War II ended in {}.", "1945"),
    "How many days are in a week?": ("There are {} days in a week.", "7"),
    "On which continent is Kenya?": ("Kenya is in {}.", "Africa"),
    "What is the currency of Japan?": ("The currency of Japan is {}.", "the yen"),
}
UNRELATED = ["The library is open from nine to five.", "Parking is free on Sundays."]
BRIDGES = "Harlow Kestrel Denby Orwin Marlow Tessel Brantley Ashgrove Welford Corbin"


@dataclass(frozen=True)
class Claim:
    """`answer` is None where the model writes its own. `fact` is what the question asks for."""

    index: int
    passages: str
    form: str
    text: str
    sources: list[str]
    answer: str | None
    fact: str


def sentence(question: str, answer: str) -> str:
    matches = ((re.fullmatch(asked, question.rstrip("?")), said) for asked, said in SENTENCES)
    match, said = next(pair for pair in matches if pair[0])
    text = said.format(*match.groups(), answer=answer, on="on" if "," in answer else "in")
    return text[0].upper() + text[1:]


def from_rgb(folder: Path) -> Iterator[Claim]:
    """Three passages: one states the answer, or all are only on its topic, or on other topics."""
    rows = rgb_rows(folder)
    for row in rows:
        index, text, fact = row["id"], row["question"], row["answer"]
        rng, asks = random.Random(index), text.lower().split()[0]
        others = [other for other in rows if other["question"].lower().split()[0] != asks]
        far = rng.sample([p for other in others for p in other["distracting"] if fact not in p], 3)
        near = (row["distracting"] + far)[:3]
        stated = near.copy()
        stated[index % 3] = row["supporting"][0]
        for passages, sources in {"stated": stated, "same topic": near}.items():
            yield Claim(index, passages, "bare", text, sources, fact, fact)
            yield Claim(index, passages, "sentence", text, sources, sentence(text, fact), fact)
            yield Claim(index, passages, "own", text, sources, None, fact)
        yield Claim(index, "other topics", "own", text, far, None, fact)


def common_facts() -> Iterator[Claim]:
    for index, (text, (said, fact)) in enumerate(COMMON.items()):
        stated = [UNRELATED[0], said.format(fact)]
        for passages, sources in {"stated": stated, "other topics": UNRELATED}.items():
            yield Claim(index, passages, "own", text, sources, None, fact.split()[-1])


def traps() -> Iterator[Claim]:
    """Sentences that look more, or less, like their source than they are."""
    for index, name in enumerate(BRIDGES.split()):
        rng = random.Random(index)
        year, other = map(str, rng.sample(range(1880, 1990), 2))
        text = f"When did the {name} Bridge open?"
        opened = f"The {name} Bridge, a steel arch over the river Wend, opened in {{}}."
        true, wrong = opened.format(year), opened.format(other)
        plain = f"The {name} Bridge opened in {year}."
        cases = {
            "copied": (true, true, year),
            "in other words": (true, f"Traffic first crossed it during {year}.", year),
            "copied, with another year": (true, wrong, other),
            "copied, with an invented end": (true, f"{true[:-1]} and fell in {other}.", other),
            "the source denies it": (f"The {name} Bridge did not open in {year}.", plain, year),
            "the year of something else": (f"The town hall burned down in {year}.", plain, year),
        }
        for form, (source, answer, fact) in cases.items():
            yield Claim(index, "trap", form, text, [UNRELATED[0], source], answer, fact)
