"""A small result of each subject, for the tests of pictures and pages."""

from dataclasses import replace

import torch

from captum_api import AggregatedPositiveInteractions
from captum_api.explanation import subjects
from captum_api.masks import patch_mask

MARKUP = '<img src=x onerror="document.title=1"></p></form>&amp; $x$\r\n  two'
TEXTS = ["It opened in 1932.", MARKUP, "Opened: 1932.", "It opened in 1958.", "Apples " * 3]
ANSWER = "In <i>1932</i>. By Marta."


def either(x):
    """Features 0 and 1 stand in for each other, and so do 2 and 3."""
    x = x.flatten(1)
    return 2 * x[:, :2].amax(1) + x[:, 2:4].amax(1) - 0.5 * x[:, 4:].sum(1)


def plain(names="abcde", rows=1, function=either, **options):
    inputs = torch.linspace(1, 2, rows)[:, None].expand(-1, len(names))
    method = AggregatedPositiveInteractions(function)
    return method.explain(inputs, feature_names=list(names), **options)


def table(names="abcde", rows=1, kind=subjects.Table, **options):
    cells = [[1 + row, 2 - row, "x", None, float("nan")] for row in range(rows)]
    return replace(plain(names, rows, **options), subject=kind(feature_values=cells))


def text(words=("good", "fine", "well", "nice", "but"), **options):
    ends = torch.tensor([len(word) + 1 for word in words]).cumsum(0) - 1
    spans = [(0, end - len(word), end) for word, end in zip(words, ends.tolist(), strict=True)]
    subject = subjects.Text(texts=[" ".join(words)], spans=torch.tensor(spans), probability=0.25)
    return replace(plain(words, **options), subject=subject)


def photograph(names="abcdef", **options):
    inputs = torch.ones(1, 1, 2, 3)
    found = AggregatedPositiveInteractions(either).explain(
        inputs, feature_mask=patch_mask(inputs, (2, 3)), feature_names=list(names), **options
    )
    image = torch.arange(0, 180, 10, dtype=torch.uint8).view(2, 3, 3)
    return replace(found, subject=subjects.Photograph(image=image, probability=0.25))


def answer(names=("a.txt", "<b>", *TEXTS[2:]), about=(), **options):
    """Two sentences. The first rests on either of two sources, and the second on another."""

    def scores(x):
        first = 4 * x[:, 0].maximum(0.95 * x[:, 2]) - 1.5 * x[:, 3] - 3
        return torch.stack([first, 6 * x[:, 1] - 6.1], 1)

    subject = subjects.Answer(
        texts=TEXTS,
        spans=torch.tensor([(i, 0, len(source)) for i, source in enumerate(TEXTS)]),
        question="<script>document.title=1</script>",
        answer=ANSWER,
        answer_spans=[(0, 15), (16, 25)],
        scale="log",
        roles=[
            ["backed up", "unused", "backed up", "against", "unused"],
            ["unused", "needed", "unused", "unused", "unused"],
        ],
        copies=[[[0, 2]], []],
        model_name="<u>tiny</u>",
        support=["supported", "supported"],
        gain=torch.tensor([[2.6, 5.4]]),
        min_gain=2.5,
    )
    found = plain(names, function=scores, **options)
    run = replace(found.run, screened_out=[4])
    return replace(found, run=run, subject=replace(subject, **dict(about)))
