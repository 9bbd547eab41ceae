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
    "する": "する すれ しろ し さ せ す",
    "来る": "来る 来れ 来い 来",
    "いい": "よかっ よけれ いい よい よく よさ",
}
_ONE_STEP = tuple("いきぎしじちにびみりえけげせぜてでねへべめれ見出寝着居得似煮")
_japanese = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
# を is always a particle. The others are taken for one after a kanji or katakana, and が after anything.
_particle = regex.compile(r"(?<=.)[をが](?=.)|(?<=[\p{Han}\p{Katakana}ー])(?:から|まで|[にはのとで])(?=..)")
_ha_or_ga_in_verb = regex.compile(r"[上下挙転曲広繋塞]が|[あさと]が[らりるれっ]$|が[らりるれ]$|がらせる$")


def is_japanese(word: str) -> bool:
    return not word.isascii() and _japanese.search(word) is not None


def conjugations(word: str) -> list[str]:
    """The forms of a verb or adjective that is given in dictionary form: 割る gives 割ら, 割り, 割っ..."""
    if word in _IRREGULAR:
        return _IRREGULAR[word].split()
    if len(word) < 2 or word[-1] not in _ENDINGS:
        return []
    stem = word[:-1]
    forms = [stem + ending for ending in _ENDINGS[word[-1]].split()]
    if word[-1] == "る" and stem.endswith(_ONE_STEP):
        # In 入れられる the ら is an auxiliary's; in 入れた the stem stands alone.
        forms = [form for form in forms if not form.endswith("ら") or not stem.endswith(_ONE_STEP[:-8])]
        forms.append(stem)
    return forms


def content_words(idiom: str) -> list[str]:
    """An idiom without its particles: 顔に泥を塗る gives 顔, 泥 and 塗る."""
    inside_verb = {match.start() + match[0].index("が") for match in _ha_or_ga_in_verb.finditer(idiom)}
    words, start = [], 0
    for match in _particle.finditer(idiom):
        if match.start() > start and match.start() not in inside_verb:
            words.append(idiom[start : match.start()])
            start = match.end()
    return [*words, idiom[start:]]
