"""Rewrites of English grammar that need no parser: contractions, and a dialect.

The dialect's rules lead toward African American English, after the features that VALUE lists. Each
fires only in a frame that has one reading, and misses the rest. Speakers have not validated them.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from random import Random

# GLUE also has "it 's", "do n't" and "doesn 't".
APOSTROPHE = r" ?['’]"
NOT = r" ?n ?['’]t"
START = r"(?<![\w'’-])"
END = r"(?![\w'’-])"
# Where the next word can only be a subject. A rule that uses it must put group `lead` back.
CLAUSE = (
    r"(?P<lead>(?:^|[.!?;:,\"“(]) *"
    rf"|{START}(?:but|because|if|when|while|although|though|said|says) )"
)

Rule = Callable[[str], str]


def any_of(words: str | Iterable[str]) -> str:
    """A pattern for one of the words. A string is split at its spaces."""
    listed = words.split() if isinstance(words, str) else words
    return f"(?:{'|'.join(map(re.escape, listed))})"


def rule(pattern: str, replace: Callable[[re.Match[str]], str]) -> Rule:
    """A function that replaces each match of the pattern in a text.

    It matches in any case. Only ASCII letters fold, or "ſhe" would match and be in no table.
    """
    compiled = re.compile(pattern, re.IGNORECASE)

    def checked(match: re.Match[str]) -> str:
        return match[0] if _FOLDING_TO_ASCII.search(match[0]) else replace(match)

    return lambda text: compiled.sub(checked, text)


_FOLDING_TO_ASCII = re.compile("[\u0130\u0131\u017f\u212a]")


def apply_all(rules: Iterable[Rule], text: str) -> str:
    for each in rules:
        text = each(text)
    return text


def cased_like(model: str, word: str) -> str:
    """`word`, given in lower case, with the capitals of `model`."""
    if model.isupper() and len(model) > 1:
        return word.upper()
    return word[0].upper() + word[1:] if model[0].isupper() else word


_AUXILIARY = any_of("do does did is are was were has have had could would should")
_IRREGULAR = {"cannot": "can't", "will not": "won't"}
_SHORT = {"am": "m", "are": "re", "is": "s", "will": "ll", "have": "ve"}
_LONG = {short: long for long, short in _SHORT.items()}
# "It is not only long" denies nothing, and the verb of "I know who it is and why" ends a clause.
_DENIES = r"(?! only\b)"
_GOES_ON = rf"(?= (?!{any_of('and or but too because if when as')}{END})\w)"
# GLUE's "it is n't" is contracted already.
_NOT_NEGATED = rf"(?!{NOT})"


def _ending(verb: str, ending: str) -> str:
    return ending.upper() if verb.isupper() else ending


def _contracted(match: re.Match[str]) -> str:
    subject, verb = match["both"].split(" ")
    return f"{match['lead']}{subject}'{_ending(verb, _SHORT[verb.lower()])}"


_CONTRACT = (
    rule(rf"{START}({_AUXILIARY}) not{END}{_DENIES}", lambda m: m[1] + _ending(m[1], "n't")),
    rule(
        rf"{START}{any_of(_IRREGULAR)}{END}{_DENIES}",
        lambda m: cased_like(m[0], _IRREGULAR[m[0].lower()]),
    ),
    rule(
        rf"{CLAUSE}(?P<both>i am|(?:you|we|they) are|(?:he|she|it|that|there) is"
        rf"|(?:i|you|he|she|we|they) will){_NOT_NEGATED}{_GOES_ON}",
        _contracted,
    ),
)
# In a question the subject follows, and "why does not it" is no English.
_NOT_INVERTED = rf"{END}(?![^.!?]{{0,300}}\?)(?! {any_of('i you he she it we they')}{END})"
_SPELL_OUT = (
    rule(rf"{START}({_AUXILIARY}){NOT}{_NOT_INVERTED}", lambda m: m[1] + _ending(m[1], " not")),
    rule(rf"{START}(ca){NOT}{_NOT_INVERTED}", lambda m: cased_like(m[1], "cannot")),
    rule(rf"{START}(wo){NOT}{_NOT_INVERTED}", lambda m: cased_like(m[1], "will not")),
    rule(
        rf"{START}(i|you|he|she|it|we|they){APOSTROPHE}(m|re|ll|ve){END}",
        lambda m: f"{m[1]} {_ending(m[2], _LONG[m[2].lower()])}",
    ),
    # Elsewhere, 's may stand for "has".
    rule(
        rf"{START}(he|she|it|that|there){APOSTROPHE}(s)(?= {any_of('a an the no very too')}{END})",
        lambda m: f"{m[1]} {_ending(m[2], 'is')}",
    ),
)


def toggle_contractions(texts: Sequence[str], _: Random) -> list[str]:
    """Contracts what it can. A row with nothing to contract has its contractions spelt out."""
    contracted = [apply_all(_CONTRACT, text) for text in texts]
    if contracted != list(texts):
        return contracted
    return [apply_all(_SPELL_OUT, text) for text in texts]


_VERBS = (
    "become believe bring come feel find get give keep know leave like live look love make mean "
    "need offer play say see seem take tell think turn use want work"
)
_PLAIN = {f"{verb}s": verb for verb in _VERBS.split()} | {"goes": "go", "tries": "try"}
_VERB = any_of(f"{_VERBS} be buy die do go happen have lose pay start stop try win")
# Not those that also describe a noun, as in "they have limited means".
_PARTICIPLE = any_of(
    "agreed asked become begun brought come decided died given gone made said seen sent "
    "spent taken told tried won"
)
_NEGATIVE = {"any": "no", "anything": "nothing", "anyone": "nobody", "anybody": "nobody"} | {
    "anywhere": "nowhere",
    "ever": "never",
}
_NEW_CLAUSE = any_of("just only if than that whether and or but as when before because for")
_SUBJECT = rf"{CLAUSE}(?P<subject>he|she|we|you|they|(?:the|this|these|my|his|our|their) [a-z]+)"
# Not a participle: "she is loved" would become "she loved".
_PREDICATE = rf"(?:{any_of('a an the not very in on at from gonna finna')}|[a-z]{{2,}}ing){END}"
_PREPOSITION = any_of("of in on at by with from to into about against")
_NO_OWNER = any_of("it he she that there here what who let one")


def _subject(match: re.Match[str]) -> str:
    return match["lead"] + match["subject"]


def _last_word(match: re.Match[str], word: str) -> str:
    """The match with its group `last` replaced."""
    return match[0][: match.start("last") - match.start()] + cased_like(match["last"], word)


# In order: "gonna" must be there before the copula in front of it can go.
DIALECT_RULES = {
    "gonna": rule(
        rf"{START}going to(?= {_VERB}{END})(?! work)", lambda m: cased_like(m[0], "gonna")
    ),
    "finna": rule(
        rf"(?:{START}(?:am|is|are|was|were)|['’](?:m|s|re)) (?P<last>about to)(?= {_VERB}{END})",
        lambda m: _last_word(m, "finna"),
    ),
    "negative concord": rule(
        rf"(?:{START}not|{START}never|{NOT})(?: (?!{_NEW_CLAUSE} )[a-z]+){{0,2}}?"
        rf" (?P<last>{any_of(_NEGATIVE)}){END}(?! (?:of|longer|more)\b)",
        lambda m: _last_word(m, _NEGATIVE[m["last"].lower()]),
    ),
    "existential it": rule(
        rf"{CLAUSE}(?P<last>there(?: (?:is|are)|{APOSTROPHE}s|(?P<past> was| were)))"
        rf"(?= {any_of('a an no some nothing something many plenty')}{END})",
        lambda m: _last_word(m, "it was" if m["past"] else "it's"),
    ),
    "completive done": rule(
        rf"{_SUBJECT} (?P<last>has|have)(?= {_PARTICIPLE}{END})", lambda m: _last_word(m, "done")
    ),
    "dropped auxiliary": rule(rf"{_SUBJECT}(?: has| have|{APOSTROPHE}ve)(?= been )", _subject),
    "dropped copula": rule(rf"{_SUBJECT}(?: is| are|{APOSTROPHE}re)(?= {_PREDICATE})", _subject),
    "uninflected verb": rule(
        rf"{CLAUSE}(?:he|she|it) (?P<last>{any_of(_PLAIN)}){END}",
        lambda m: _last_word(m, _PLAIN[m["last"].lower()]),
    ),
    "uninflected don't": rule(rf"{START}(does){NOT}{END}", lambda m: cased_like(m[1], "don't")),
    # After a preposition, 's is hardly ever a verb.
    "dropped possessive": rule(
        rf"({START}{_PREPOSITION} (?:the |this |an? )?(?!{_NO_OWNER}\b)[a-z]+){APOSTROPHE}s"
        rf"(?= (?!{_PREDICATE}|{any_of('and or been got is was to for')}{END})[a-z])",
        lambda m: m[1],
    ),
}


def to_dialect(texts: Sequence[str], _: Random) -> list[str]:
    """Applies every rule to each text."""
    return [apply_all(DIALECT_RULES.values(), text) for text in texts]
