"""The report's jargon: which terms and columns a part of the page uses, and what they mean."""

from __future__ import annotations

import re
from collections.abc import Mapping

from layerbank.figures import Section, Table

# Those of several sections. A section has its own in `Section.terms`.
TERMS = {
    "target": "A word that the dataset marks in its sentence, as the one to study.",
    "token": "A word, or a piece of one, as the model reads it.",
    "special token": "A token that is no part of the text, such as [CLS].",
    "start token": "The special token that a model reads before a text.",
    "causal model": "One that reads from left to right, as GPT-2 does.",
    "hidden state": "The vector that a layer passes on for a token.",
    "site": "The part of each layer whose vectors are read. The site hidden is its hidden state.",
    "dimension": "One of the numbers in a vector.",
    "cosine": "How alike two vectors are: 1 if they point the same way, 0 if at right angles.",
    "attention head": "One of the parts of a layer by which a token reads other tokens.",
    "MLP": "A small feed-forward network. Each layer has one, which works on each token alone.",
    "surprisal": "How unexpected a token is: minus log2 of its probability, in bits.",
    "logit": "A token's score, before scores are turned into probabilities.",
    "lens": "What a layer would predict if it were the model's last.",
    "nats": "The unit of a natural logarithm. One nat is 1.44 bits.",
    "foil": "The wrong text of a pair, which the model should reject.",
    "word overlap": "The cosine of two texts' counts of words, with rare words weighted up.",
    "group": "Rows that are not independent of each other. Provenance says how they were found.",
    "Holm's correction": "It raises p-values to allow for the number of tests that were made.",
    "Cohen's d": "A difference between means, in standard deviations.",
    "Spearman's rho": "The correlation of two rankings, from −1 to 1.",
    "AUC": "The chance that a member of a class scores above a non-member. 0.5 is chance.",
    "probe": "A small model that is trained to predict a label from the stored vectors.",
    "fold": "One division of the rows into those for training and those for testing.",
    "seed": "One random draw of the divisions, and of anything else that is left to chance.",
    "development rows": "Rows kept apart from training and testing, on which settings are chosen.",
}
_COLUMNS = {
    "n": "n counts what was scored.",
    "ci_low": "ci_low and ci_high are the ends of a 95% interval.",
    "std": "std is the standard deviation over seeds.",
    "shuffled": "shuffled is the score with shuffled labels.",
    "r2": "r2 is the share of the variance that is explained.",
    "pearson": "pearson is the correlation of the values.",
    "spearman": "spearman is the correlation of their ranks.",
    "macro_f1": "macro_f1 is the mean of the classes' F1.",
    "span_f1": "span_f1 is the F1 of whole tagged spans.",
    "precision": "precision is the share of a class's predictions that are right.",
    "recall": "recall is the share of its members that are found.",
    "f1": "f1 is the harmonic mean of precision and recall.",
    "confidence": "confidence is the probe's probability for its prediction.",
}
_P_VALUES = {
    "clustered": "clustered allows for groups",
    "holm": "holm has Holm's correction",
    "bonferroni": "bonferroni is multiplied by the number of tests",
}
_NAMING_COLUMNS = ("system", "against", "settings")  # whose cells are jargon, and not users' text


class Glossary:
    """Hands out each term once, to the first part of the page that uses it."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def of_text(self, text: str, own: Mapping[str, str]) -> dict[str, str]:
        """Its new terms, and those that their meanings use."""
        fresh = {
            term: meaning
            for term, meaning in {**TERMS, **own}.items()
            if term not in self._given and _is_used(term, text)
        }
        self._given.update(fresh)
        return fresh | self.of_text(" ".join(fresh.values()), {}) if fresh else {}

    def of_section(self, section: Section) -> dict[str, str]:
        """Its own terms, such as `pair`, may be everyday words in the notes below its tables."""
        texts = [section.intro, *section.findings]
        notes = []
        for item in section.items:
            if isinstance(item, Table):
                cells = item.table.filter(_NAMING_COLUMNS).to_numpy().ravel()
                texts += [item.title, *map(str, cells)]
                notes.append(note_of(item))
            else:
                texts.append(item.caption)
        return self.of_text("\n".join(texts), section.terms) | self.of_text("\n".join(notes), {})


def _is_used(term: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(term)}s?(?![\w-])", text, re.IGNORECASE))


def note_of(item: Table) -> str:
    """A table's note, with the meaning of each common column that it does not mention."""
    if not item.note:  # as for a user's own measure, whose columns may mean anything
        return ""
    mentioned = set(re.findall(r"\w+", item.note))
    columns = [str(name) for name in item.table.columns if name not in mentioned]
    sentences = [item.note] + [_COLUMNS[name] for name in columns if name in _COLUMNS]
    if tests := [name.split("_")[1:] for name in columns if name.startswith("p_")]:
        words = {word for test in tests for word in test}
        meanings = [meaning for word, meaning in _P_VALUES.items() if word in words]
        if not words <= _P_VALUES.keys():
            meanings.append("the last word says which test it is")
        sentences.append(f"A p_ column is a p-value: {'; '.join(meanings)}.")
    return " ".join(sentences)
