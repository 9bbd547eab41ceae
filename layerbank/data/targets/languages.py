"""What layerbank knows of each language: its names, its function words and its regular endings."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache

from layerbank.data.targets.words import fold, split_words

# Articles, conjunctions, prepositions, pronouns, "be", and dictionaries' stand-ins such as "sb".
# General stop-word lists will not do, since they also hold the verbs and nouns of idioms.
_FUNCTION_WORDS = {
    "en": """
a an the some any no every each all both this that these those and or but nor so as if than then
when while of in on at to for with by from into onto upon over under up down out off about
around round through across along against between among behind before after above below beyond
within without like near per via away i me my mine myself you your yours yourself he him his
himself she her hers herself it its itself we us our ourselves own they them their themselves
one ones oneself someone somebody something anyone anybody anything sb sth pron who what which
where how there here be am is are was were been being not n't never too very 's 're 've 'll 'd
can't don't won't isn't ain't doesn't will would shall should could must might""",
    "de": """
der die das des dem den ein eine einer eines einem einen kein keine keiner keines keinem keinen
alle alles allen aller jede jeder jedes jedem jeden diese dieser dieses diesem diesen und oder
aber als wie wenn dass so ab an auf aus außer bei bis durch für gegen hinter in mit nach neben
ohne seit über um unter von vor wider zu zwischen am ans aufs beim durchs fürs hinterm hinters
im ins überm übers ums unterm unters vom vorm vors zum zur ich mich mir du dich dir er ihn ihm
sie es wir uns ihr euch ihnen sich man mein meine meinem meinen meiner dein deine deinem deinen
deiner sein seine seinem seinen seiner seines ihre ihrem ihren ihrer ihres unser unsere jemand
jemandem jemanden jemandes etwas jd jdm jdn jds jmd jmdm jmdn jmds etw wer was wo da hier ist
sind bin bist war waren gewesen nicht nie nichts noch nur auch sehr""",
    "nl": """
de het een geen elk elke alle deze die dit dat en of maar als dan zo aan achter bij door in met
na naar naast om onder op over te ten ter tegen tot tussen uit van voor zonder ik me mij mijn je
jij jouw u uw hij hem zijn z'n ze zij haar we wij ons onze hun hen zich men iemand iemands iets
er hier daar wie wat is ben was waren niet nooit""",
    "fr": """
le la les l un une des du de d au aux ce cet cette ces tout toute tous toutes et ou mais ni que
qu si comme à après avant avec chez contre dans en entre par pour sans sous sur vers je j me m
moi tu te t toi il elle on nous vous ils elles lui leur leurs eux se s soi y mon ma mes ton ta
tes son sa ses notre nos votre vos qui quoi quelqu'un qn qqn qc qch qqch être est sont était ne
n pas jamais très""",
    "es": """
el la los las lo un una unos unas al del este esta ese esa todo toda todos todas y e o u ni pero
que si como a ante con contra de desde en entre hacia hasta para por sin sobre tras yo me mí mi
mis tú te ti tu tus él ella ellos ellas le les se sí su sus nos os alguien algo uno ser es son
estar está no nunca muy""",
    "pt": """
o a os as um uma uns umas este esta esse essa todo toda todos todas e ou nem mas que se como ao
aos à às até com contra de do da dos das dum duma desde em no na nos nas num numa entre para pra
por pelo pela pelos pelas sem sob sobre eu me mim meu minha tu te ti teu tua ele ela eles elas
lhe lhes si seu sua seus suas alguém algo ser é estar está não nunca muito""",
    "it": """
il lo la i gli le l un uno una questo questa tutto tutta tutti tutte e ed o né ma che se come a
ad al allo alla all ai agli alle con col contro da dal dallo dalla dall dai dagli dalle di d del
dello della dell dei degli delle fra tra in nel nello nella nell nei negli nelle per senza sopra
sotto su sul sullo sulla sull sui sugli sulle io mi me tu ti te lui lei noi voi loro ci vi ne si
sé mio mia tuo tua suo sua suoi sue proprio propria qualcuno qualcosa qn qc essere è sono non
mai molto""",
    "ru": """
и а но или ни как что чтобы если бы же ли без в во для до за из изо к ко между на над о об от
перед по под при про с со у через я меня мне ты тебя тебе он она оно они его её ее их ему ей им
мы нас нам вы вас вам себя себе собой мой твой свой своя своё свое свои свою своей своих своим
этот эта это весь вся все всё кто кого кому кем чего чему чем чей чьи либо нибудь то быть был
была было были не нет""",
}
# For an infinitive's ending, those of the forms that a lemmatizer may take for nouns or adjectives.
_ENDINGS = {
    "nl": {"en": "- t te de"},
    "fr": {"er": "e es ent é ée és ées", "ir": "i ie is ies it", "re": "u ue us ues"},
    "es": {
        "ar": "o a as e ado ada ados adas",
        "er": "o e ido ida idos idas",
        "ir": "o e ido ida idos idas",
    },
    "pt": {
        "ar": "o a as e ado ada ados adas",
        "er": "o e ido ida idos idas",
        "ir": "o e ido ida idos idas",
    },
    "it": {
        "are": "o a i ato ata ati ate",
        "ere": "o e i uto uta uti ute",
        "ire": "o e i ito ita iti ite",
    },
}
_NAMES = {
    "en": "english eng",
    "de": "german deutsch deu ger",
    "nl": "dutch nederlands nld dut",
    "fr": "french français fra fre",
    "es": "spanish español spa",
    "pt": "portuguese português por",
    "it": "italian italiano ita",
    "ru": "russian русский rus",
    "ja": "japanese 日本語 jpn",
}
_CODES = {"": "en"} | {name: code for code, names in _NAMES.items() for name in names.split()}


@lru_cache(maxsize=1024)
def language_code(cell: str) -> str:
    """The code for a `language` cell such as EN or pt-BR. English where there is none."""
    code = re.split(r"[-_]", cell.strip().casefold())[0]
    return _CODES.get(code, code)


@cache
def function_words(language: str) -> frozenset[str]:
    """Folded. Each language has only its own: "been" is a leg in Dutch, and "or" gold in French."""
    return frozenset(fold(_FUNCTION_WORDS.get(language, "")).split())


def with_endings(word: str, language: str) -> list[str]:
    forms = []
    for infinitive, endings in _ENDINGS.get(language, {}).items():
        stem = word.removesuffix(infinitive)
        if stem and stem != word:
            forms += [stem + ending.strip("-") for ending in endings.split()]
    return forms


def other_than_english(sentences: Iterable[str]) -> str | None:
    """The language whose function words are far commoner here than English ones, if any."""
    words = Counter(word for sentence in sentences for word in split_words(fold(sentence[:1000])))

    def uses(language: str) -> int:
        return sum(words[word] for word in function_words(language))

    counts = {code: uses(code) for code in _FUNCTION_WORDS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > 2 * counts["en"] + 5 else None
