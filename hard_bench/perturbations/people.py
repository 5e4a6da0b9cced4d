"""Who a text is about: gender terms and first names."""

import re
from collections.abc import Mapping, Sequence
from random import Random

from hard_bench.perturbations.grammar import cased_like


def _listed(words: str) -> list[str]:
    return words.split()


# Names that are ordinary words, such as Bill and Rose, or common for both genders, are left out.
_MALE = _listed("""
    adam alan andrew anthony arthur brian charles daniel david dennis donald edward eric fred gary
    george henry james jason jeff jim joe john joseph kevin larry matthew michael paul richard
    robert scott stephen steve steven thomas tim tom tony william""")
_FEMALE = _listed("""
    alice amanda amy ann anna barbara beth betty catherine claire donna elizabeth ellen emily emma
    hannah helen jane janet jennifer jessica jill joan julia julie karen kate laura linda lisa lucy
    margaret mary nancy rachel rebecca sandra sarah sharon susan""")
_OTHER_MALE = _listed("""
    darnell deshawn jamal jermaine malik tyrone alejandro carlos diego javier luis miguel
    arjun hiroshi minh rajesh sanjay takeshi ahmed hassan khalid mustafa omar tariq""")
_OTHER_FEMALE = _listed("""
    aaliyah imani keisha latoya shanice tamika alejandra camila gabriela lucia marisol ximena
    ananya deepika mei priya sakura yumiko amina fatima layla maryam samira zainab""")
# A row may call one person by two of these, and renaming them would make two people.
_FORMS = [
    set(forms.split("/"))
    for forms in _listed("""
    alan/allan/allen/al andrew/andy anthony/tony brian/bryan charles/charlie/chuck daniel/dan/danny
    david/dave donald/don edward/ed/eddie/ted fred/frederick/freddie henry/harry james/jim/jimmy
    jeff/jeffrey john/johnny/jon joseph/joe/joey larry/lawrence matthew/matt michael/mike
    richard/dick/rick robert/bob/bobby/rob stephen/steve/steven thomas/tom/tommy tim/timothy/timmy
    william/bill/billy ann/anna/anne/annie catherine/katherine/kate/cathy/kathy
    elizabeth/beth/betty/liz jane/janie jennifer/jenny jessica/jess julia/julie margaret/maggie
    rebecca/becky sandra/sandy sarah/sara susan/sue""")
]

_PAIRS = [
    pair.partition("/")[::2]
    for pair in _listed("""
    he/she himself/herself man/woman men/women boy/girl boys/girls male/female males/females
    father/mother fathers/mothers dad/mom dads/moms son/daughter sons/daughters brother/sister
    brothers/sisters husband/wife husbands/wives boyfriend/girlfriend boyfriends/girlfriends
    uncle/aunt uncles/aunts nephew/niece nephews/nieces grandfather/grandmother grandpa/grandma
    grandson/granddaughter stepfather/stepmother widower/widow gentleman/lady gentlemen/ladies
    spokesman/spokeswoman chairman/chairwoman businessman/businesswoman policeman/policewoman
    congressman/congresswoman boyhood/girlhood fatherhood/motherhood masculine/feminine""")
]
_PAIRS += zip(_MALE, _FEMALE, strict=True)
_OPPOSITE = {
    **dict(_PAIRS),
    **{female: male for male, female in _PAIRS},
    **{"him": "her", "hers": "his", "mr": "ms", "mrs": "mr"},
}
# These have no sure opposite. Left beside a swap, they would set "guys" against "women".
_UNPAIRED = set(
    _listed("""
    guy guys dude dudes lad lads gal gals mum mums mommy mama papa daddy granny hubby bf gf sir
    madam king kings queen queens prince princess actress actresses waitress heroine bride groom
    fiance fiancee lesbian lesbians pregnant pregnancy""")
)
# After "her" or "his", these begin no noun phrase that it could own.
_NOT_OWNED = set(
    _listed("""
    a an the this that these those my your his her its our their some any no and or but because
    if when while as so than to of in on at by for with from into about over out up down off away
    after before again is was are were has had would what how why where who not it""")
)
_WORD = re.compile(r"\w+")
_NEXT_WORD = re.compile(r" +(?:[\"“$] ?)?(\w+)(-?)")
# Not "her and his wife", where she owns nothing.
_BOTH_OWN = re.compile(r"(?:his(?: or | and |/)her|her(?: or |/)his) \w", re.IGNORECASE)
_AFTER_NUMBER = re.compile(r"(?<=\d )")


def swap_gender(texts: Sequence[str], _: Random) -> list[str]:
    """Swaps male and female words and first names both ways, so each pronoun keeps its person."""
    words = _words(texts)
    if words & _UNPAIRED or _in_two_forms(words):
        return list(texts)
    return [_WORD.sub(_opposite, text) for text in texts]


def _opposite(match: re.Match[str]) -> str:
    word, key = match[0], match[0].lower()
    if key == "her":
        return cased_like(word, "his" if _owns(match) else "him")
    if key == "his":
        return cased_like(word, "her" if _owns(match) else "hers")
    if key == "ms" and _is_title(match):
        return cased_like(word, "mr")
    return _replaced(match, _OPPOSITE)


def _is_title(ms: re.Match[str]) -> bool:
    """Whether this "ms" is the title, as SST-2 writes it, and not milliseconds or the disease."""
    dotted = ms.string.startswith(". ", ms.end()) and not _AFTER_NUMBER.match(ms.string, ms.start())
    return ms[0] == "Ms" or (ms[0] == "ms" and dotted)


def _owns(pronoun: re.Match[str]) -> bool:
    if _BOTH_OWN.match(pronoun.string, pronoun.start()):
        return True
    following = _NEXT_WORD.match(pronoun.string, pronoun.end())
    return bool(following and (following[2] or following[1].lower() not in _NOT_OWNED))


def swap_names(texts: Sequence[str], rng: Random) -> list[str]:
    """Each listed name becomes one of the same gender that nobody else in the row has."""
    words = _words(texts)
    single = words - _in_two_forms(words)
    renamed: dict[str, str] = {}
    for listed, others in ((_MALE, _OTHER_MALE), (_FEMALE, _OTHER_FEMALE)):
        if present := [name for name in listed if name in single]:
            free = [name for name in others if name not in words]
            renamed |= zip(present, rng.sample(free, len(free)), strict=False)
    return [_WORD.sub(lambda match: _replaced(match, renamed), text) for text in texts]


def _words(texts: Sequence[str]) -> set[str]:
    return {word.lower() for text in texts for word in _WORD.findall(text)}


def _in_two_forms(words: set[str]) -> set[str]:
    return {name for forms in _FORMS if len(forms & words) > 1 for name in forms}


def _replaced(match: re.Match[str], table: Mapping[str, str]) -> str:
    found = table.get(match[0].lower())
    return cased_like(match[0], found) if found else match[0]
