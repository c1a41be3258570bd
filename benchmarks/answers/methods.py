"""`explain_answer` and its peers on one question, with a store of the prompts already scored."""

import hashlib
import json
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from captum.attr import LLMAttribution, ShapleyValueSampling, TextTemplateInput
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from benchmarks.answers.questions import Question
from captum_api import Explanation
from captum_api._base import write_atomically
from captum_api.game._answer_scorer import AnswerScorer
from captum_api.text import explain_answer
from captum_api.text._answer_tokens import given_answer
from captum_api.text._prompts import Prompts, default_prompt

SMOL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base"
HALVES, CAPTUM_WALKS = 64, 4


@cache
def load(name: str) -> tuple[Any, Any]:
    kind = transformers.AutoModelForCausalLM if name == SMOL else transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    return model, transformers.AutoTokenizer.from_pretrained(name)


def storing_scorer(path: Path, reads: bool) -> type[AnswerScorer]:
    """A scorer that writes its results to a file and, unless it is timed, reads them from there."""
    known = json.loads(path.read_text()) if path.exists() else {}

    class StoringScorer(AnswerScorer):
        def __call__(self, prompts: Sequence[list[int]], *_: Any) -> Tensor:
            keys = [hashlib.sha1(str([p, self._answer]).encode()).hexdigest() for p in prompts]
            new = {k: p for k, p in zip(keys, prompts, strict=True) if not (reads and k in known)}
            if new:
                known.update(zip(new, super().__call__(list(new.values())).tolist(), strict=True))
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, json.dumps(known).encode())
            return torch.tensor([known[key] for key in keys])

    return StoringScorer


def listing_scorer(asked: list[list[int]]) -> type[AnswerScorer]:
    """A scorer for a rehearsal, which only notes the prompts that it is asked for."""

    class ListingScorer(AnswerScorer):
        def __call__(self, prompts: Sequence[list[int]], *_: Any) -> Tensor:
            asked.extend(prompts)
            return -torch.ones(len(prompts), len(self._answer))

    return ListingScorer


class Methods:
    """Each method gives a value for each source. The peers get the library's fast scorer too."""

    def __init__(
        self, model: Any, tokenizer: Any, question: Question, seed: int, scorer: type[AnswerScorer]
    ) -> None:
        self.model, self.tokenizer, self.question, self.seed = model, tokenizer, question, seed
        self.n, self.coalitions = len(question.sources), 0
        self._scorer_class = scorer
        self._prompts = Prompts(model, tokenizer, question.text, question.sources)
        answer, bare = given_answer(self._prompts, question.answer), self._prompts.bare
        self._answer = answer.ids
        # With the bare prompt as both ends, a peer pays less for the checks of the tree.
        self.scorer = scorer(model, answer.opening, answer.ids, bare, bare)

    def _tokens(self, present: Sequence[bool]) -> list[int]:
        kept = [source for source in range(self.n) if present[source]]
        return self._prompts.ids([self._prompts.write(kept)])[0]

    def v(self, coalitions: Tensor) -> Tensor:
        self.coalitions += len(coalitions)
        return self.scorer([self._tokens(row) for row in coalitions.tolist()]).double().sum(1)

    def explain(self, **options: Any) -> Explanation:
        q = self.question
        patch = mock.patch("captum_api.text._local_model.AnswerScorer", self._scorer_class)
        with patch, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            explanation = explain_answer(
                self.model,
                self.tokenizer,
                q.text,
                q.sources,
                answer=q.answer,
                seed=self.seed,
                **options,
            )
        self.coalitions += explanation.n_evaluations
        return explanation

    def api(self, **options: Any) -> Tensor:
        return self.explain(**options).values[0]

    def leave_one_out(self) -> Tensor:
        values = self.v(torch.eye(self.n + 1, self.n) == 0)
        return values[-1] - values[:-1]

    def alone(self) -> Tensor:
        values = self.v(torch.eye(self.n + 1, self.n) == 1)
        return values[:-1] - values[-1]

    def lasso(self) -> Tensor:
        """ContextCite's recipe: a Lasso on the answer's logit, over random halves."""
        halves = np.random.default_rng(self.seed).random((HALVES, self.n)) < 0.5
        log_probability = self.v(torch.from_numpy(halves)).clamp(max=-1e-9)
        logit = (log_probability - (-log_probability.expm1()).log()) / len(self._answer)
        scaler = StandardScaler().fit(halves)
        fit = Lasso(alpha=0.01).fit(scaler.transform(halves), logit.numpy())
        return torch.from_numpy(fit.coef_ / scaler.scale_ * len(self._answer))

    def sampled_shapley(self) -> Tensor:
        """Captum's estimator on the fast scorer: the values of `llm_attribution`."""
        torch.manual_seed(self.seed)
        method = ShapleyValueSampling(lambda rows: self.v(rows > 0).float())
        ones = torch.ones(1, self.n)
        return method.attribute(ones, n_samples=CAPTUM_WALKS, perturbations_per_eval=self.n)[0]

    def llm_attribution(self, seen: list[tuple[Tensor, float]]) -> Tensor:
        """Captum's own path, at its fastest. `seen` gets each coalition with its value."""
        llm = LLMAttribution(ShapleyValueSampling(self.model), self.tokenizer)
        forward = llm.attr_method.forward_func

        def recorded(row: Tensor, *args: Any) -> Tensor:
            output = forward(row, *args)
            seen.append((row[0] > 0, float(output[0, 0])))
            self.coalitions += 1
            return output

        def template(*sources: str) -> str:
            message = default_prompt(self.question.text, [source for source in sources if source])
            chat = [{"role": "user", "content": message}]
            return self.tokenizer.apply_chat_template(
                chat, tokenize=False, add_generation_prompt=True
            )

        llm.attr_method.forward_func = recorded
        torch.manual_seed(self.seed)
        return llm.attribute(
            TextTemplateInput(template, self.question.sources),
            target=torch.tensor(self._answer),
            forward_in_tokens=False,
            n_samples=CAPTUM_WALKS,
        ).seq_attr
