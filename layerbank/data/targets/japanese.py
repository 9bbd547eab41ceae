"""Enough Japanese grammar to find a word's stem and to split an idiom, with no dictionary."""

from __future__ import annotations

import regex

# What the last kana of a dictionary form can become, up to where auxiliaries begin. Longest first.
_ENDINGS = {
    "う": "う わ い え お っ",
    "く": "く か き け こ い っ",
    "ぐ": "ぐ が ぎ げ ご い",
    "す": "す さ し せ そ",
    "つ": "つ た ち て と っ",
    "ぬ": "ぬ な に ね の ん",
    "ぶ": "ぶ ば び べ ぼ ん",
    "む": "む ま み め も ん",
    "る": "る ら り れ ろ っ",
    "い": "かっ けれ かろ い く き さ",
}
_IRREGULAR = {
    "する": "する すれ すっ すり しろ し さ せ す",
    "来る": "来る 来れ 来い 来",
    "いい": "よかっ よけれ いい よい よく よさ",
}
# A verb in -iru or -eru can drop its る altogether: 入れる, 入れた.
_I_OR_E = tuple("いきぎしじちにびみりえけげせぜてでねへべめれ見出寝着居得似煮")
_japanese = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_particle = regex.compile(
    r"""(?<=.) (?: を
    | が (?! (?:る|す|らせる|らない)$ )  # but not that of 上がる or とがらせる
    | (?<=[\p{Han}\p{Katakana}ー]) (?:から|まで|[にはのとで]) (?= .. | \p{Han} )
    | (?:から|[にのと]) (?=\p{Han}) )""",
    regex.VERBOSE,
)


def is_japanese(word: str) -> bool:
    return not word.isascii() and _japanese.search(word) is not None


def looks_conjugated(word: str) -> bool:
    """Whether `word` ends as no verb's dictionary form does, and few nouns do."""
    return (
        len(word) > 1
        and word.endswith(("っ", "て", "た", "で", "だ", "ます", "ない"))
        and word != "ない"
    )


def conjugations(word: str) -> list[str]:
    """The forms of a verb or adjective in dictionary form: 割る gives 割ら, 割り, 割っ..."""
    if word in _IRREGULAR:
        return _IRREGULAR[word].split()
    if len(word) > 2 and word.endswith("する"):
        return [word[:-2] + form for form in conjugations("する")]
    if len(word) < 2 or word[-1] not in _ENDINGS:
        return []
    stem = word[:-1]
    forms = [stem + ending for ending in _ENDINGS[word[-1]].split()]
    if word[-1] == "る" and stem.endswith(_I_OR_E):
        # The ら of 入れられる is an auxiliary's.
        forms = [form for form in forms if form[-1] != "ら"] + [stem]
    if word[-1] == "い":
        forms += [stem + suffix for suffix in ("すぎ", "そう", "め", "が", "し")]
    return forms


def content_words(idiom: str) -> list[str]:
    """An idiom without its particles: 顔に泥を塗る gives 顔, 泥 and 塗る."""
    return [word for word in _particle.split(idiom) if word]
