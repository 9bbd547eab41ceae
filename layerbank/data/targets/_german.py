"""German verb forms. A lemmatizer with one answer a word takes "stand" for a noun.

All words here are folded, so ß is written ss.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache, lru_cache

# Infinitive, past stem, participle without ge-, and any other stems.
_STRONG = """
backen buk backen bäck, befehlen befahl befohlen befiehl, beginnen begann begonnen,
beißen biss bissen, bergen barg borgen birg, biegen bog bogen, bieten bot boten,
binden band bunden, bitten bat beten, blasen blies blasen bläs, bleiben blieb blieben,
braten briet braten brät, brechen brach brochen brich bräch, brennen brannte brannt,
bringen brachte bracht brächte, denken dachte dacht, dreschen drosch droschen drisch,
dringen drang drungen, empfehlen empfahl empfohlen empfiehl, essen ass gessen iss,
fahren fuhr fahren fähr, fallen fiel fallen fäll, fangen fing fangen fäng,
fechten focht fochten ficht, finden fand funden fänd, flechten flocht flochten flicht,
fliegen flog flogen, fliehen floh flohen, fließen floss flossen, fressen frass fressen friss,
frieren fror froren, geben gab geben gib gäb, gehen ging gangen, gelingen gelang gelungen,
gelten galt golten gilt, genießen genoss genossen, geschehen geschah geschehen geschieh,
gewinnen gewann gewonnen, gießen goss gossen, gleichen glich glichen, gleiten glitt glitten,
graben grub graben gräb, greifen griff griffen, haben hatte habt hat hätte,
halten hielt halten hält, hängen hing hangen, hauen hieb hauen, heben hob hoben,
heißen hiess heissen, helfen half holfen hilf, kennen kannte kannt, klingen klang klungen,
kneifen kniff kniffen, kommen kam kommen käm, kriechen kroch krochen, laden lud laden läd,
lassen liess lassen läss, laufen lief laufen läuf, leiden litt litten, leihen lieh liehen,
lesen las lesen lies, liegen lag legen läg, lügen log logen, meiden mied mieden,
messen mass messen miss, nehmen nahm nommen nimm nähm, nennen nannte nannt,
pfeifen pfiff pfiffen, preisen pries priesen, raten riet raten rät, reiben rieb rieben,
reißen riss rissen, reiten ritt ritten, rennen rannte rannt, riechen roch rochen,
ringen rang rungen, rinnen rann ronnen, rufen rief rufen, saufen soff soffen säuf,
saugen sog sogen, schaffen schuf schaffen, scheiden schied schieden, scheinen schien schienen,
scheren schor schoren, schieben schob schoben, schießen schoss schossen,
schlafen schlief schlafen schläf, schlagen schlug schlagen schläg, schleichen schlich schlichen,
schleifen schliff schliffen, schließen schloss schlossen, schlingen schlang schlungen,
schmeißen schmiss schmissen, schmelzen schmolz schmolzen schmilz, schneiden schnitt schnitten,
schreiben schrieb schrieben, schreien schrie schrien, schreiten schritt schritten,
schweigen schwieg schwiegen, schwellen schwoll schwollen schwill, schwimmen schwamm schwommen,
schwinden schwand schwunden, schwingen schwang schwungen, schwören schwor schworen,
sehen sah sehen sieh säh, senden sandte sandt, singen sang sungen, sinken sank sunken,
sitzen sass sessen säss, spinnen spann sponnen, sprechen sprach sprochen sprich,
springen sprang sprungen, stechen stach stochen stich, stehen stand standen stünd ständ,
stehlen stahl stohlen stiehl, steigen stieg stiegen, sterben starb storben stirb,
stinken stank stunken, stoßen stiess stossen stöss, streichen strich strichen,
streiten stritt stritten, tragen trug tragen träg, treffen traf troffen triff träf,
treiben trieb trieben, treten trat treten tritt, trinken trank trunken, trügen trog trogen,
tun tat tan tät, verderben verdarb verdorben verdirb, vergessen vergass vergessen vergiss,
verlieren verlor verloren, wachsen wuchs wachsen wächs, waschen wusch waschen wäsch,
weichen wich wichen, weisen wies wiesen, wenden wandte wandt, werben warb worben wirb,
werden wurde worden wird würde, werfen warf worfen wirf, wiegen wog wogen, winden wand wunden,
wissen wusste wusst weiss, ziehen zog zogen zög, zwingen zwang zwungen
"""
_PARTICLES = """
ab an auf aus bei da dar davon dazu durch ein empor entgegen fest fort frei her herab heran
herauf heraus herbei herein herum herunter hervor hin hinauf hinaus hinein hinunter hinweg hoch
los mit nach nieder offen raus rein runter über um unter vor voran voraus vorbei weg weiter
wieder zu zurück zusammen
"""
_UNSTRESSED = (
    "be",
    "ent",
    "emp",
    "er",
    "ge",
    "miss",
    "ver",
    "zer",
    "über",
    "unter",
    "durch",
    "um",
    "wider",
)
_PERSONS = ("", "e", "t", "st", "et", "est", "en", "n")
_ADJECTIVE = ("", "e", "em", "en", "er", "es")


@cache
def _strong() -> dict[str, list[str]]:
    verbs = (entry.split() for entry in _STRONG.split(","))
    return {verb[0].casefold(): verb for verb in verbs}


@cache
def _infinitives() -> dict[str, set[str]]:
    found = defaultdict(set)
    for infinitive, past, participle, *stems in _strong().values():
        # The participle of "verlieren" is "verloren", but that of "liegen" is "gelegen".
        prefixed = infinitive.startswith(_UNSTRESSED) and len(infinitive) > len("bergen")
        full_participle = participle if prefixed else "ge" + participle
        forms = [full_participle + end for end in _ADJECTIVE]
        forms += [past + end for end in _PERSONS]
        forms += [stem + end for stem in stems for end in ("", "t", "st", "e")]
        for form in forms:
            found[form].add(infinitive)
    return dict(found)


def splits(word: str) -> list[tuple[str, str]]:
    """The ways to read `word` as a separable particle and a verb: "an" and "halten"."""
    particles = filter(word.startswith, _PARTICLES.split())
    readings = [(particle, word.removeprefix(particle)) for particle in particles]
    return [(particle, verb) for particle, verb in readings if len(verb) > 2]


@lru_cache(maxsize=2**18)
def strong_infinitives(word: str) -> frozenset[str]:
    """The strong verbs that `word` can be a form of, with their prefixes."""
    table = _infinitives()
    found: set[str] = set()
    for particle, verb in [("", word), *splits(word)]:
        found.update(particle + infinitive for infinitive in table.get(verb, ()))
        for prefix in filter(verb.startswith, _UNSTRESSED):
            if prefix == "ge":
                continue
            rest = verb.removeprefix(prefix)  # such a prefix takes the place of ge-
            bases = table.get("ge" + rest, set()) | table.get(rest, set())
            found.update(particle + prefix + infinitive for infinitive in bases)
    return frozenset(found)


def regular_forms(word: str) -> list[str]:
    """`word` with the endings of a noun, an adjective and, if it may be an infinitive, a verb."""
    forms = [word + end for end in (*_ADJECTIVE, "n", "s", "ern")]
    if not word.endswith("n") or len(word) < 4:
        return forms
    forms += [word + "d" + end for end in _ADJECTIVE]
    for particle, verb in [("", word), *splits(word)]:
        stem = verb.removesuffix("n").removesuffix("e")
        weak = stem + ("et" if stem.endswith(("t", "d", "chn", "ffn", "gn", "tm")) else "t")
        forms += [particle + stem + end for end in _PERSONS] + [particle + "zu" + verb]
        forms += [particle + weak + end for end in ("e", "en", "est", "et")]
        participle = _strong()[verb][2] if verb in _strong() else weak
        forms += [particle + "ge" + participle + end for end in _ADJECTIVE]
    return forms
