import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hard_bench.catalog import TASKS
from hard_bench.perturbations import PERTURBATIONS, for_task, grammar, perturb

TEXT = [name for name, each in PERTURBATIONS.items() if each.modality == "text"]
SENTENCE = "Mary said she does not want anything from John, because he is leaving."
TRICKY = [*SENTENCE.split(), "her", "HIS", "ſhe", "İ", "am", "wıll", "n't", "'s", "’re", "\n", "?"]
FROZEN = {
    "typos": "Mary said she does not want anything form John, because he is leaving.",
    "case": "mary said she does not want anything from john, because he is leaving.",
    "contractions": "Mary said she doesn't want anything from John, because he's leaving.",
    "gender": "Stephen said he does not want anything from Joan, because she is leaving.",
    "names": "Imani said she does not want anything from Malik, because he is leaving.",
    "dialect": "Mary said she does not want nothing from John, because he leaving.",
}

DIALECT = {
    "gonna": ("It is going to be late.", "It is gonna be late.", "I am going to work."),
    "finna": ("I'm about to leave.", "I'm finna leave.", "It is about to scale."),
    "negative concord": ("I did n't see anyone.", "I did n't see nobody.", "Not just any film."),
    "existential it": ("There were no seats.", "It was no seats.", "The park there is a gem."),
    "completive done": ("She has told us.", "She done told us.", "They have limited means."),
    "dropped auxiliary": ("The dog has been out.", "The dog been out.", "It could have been."),
    "dropped copula": ("But they're waiting.", "But they waiting.", "She is loved."),
    "uninflected verb": ("He says so.", "He say so.", "Part of it works."),
    "uninflected don't": ("It doesn 't fit.", "It don't fit.", "It does fit."),
    "dropped possessive": ("In Ann's house.", "In Ann house.", "One of them's leaving."),
}


def changed(name, text):
    return (perturb(name, [text], 0) or [text])[0]


@pytest.mark.parametrize("name", grammar.DIALECT_RULES)
def test_a_dialect_rule_fires_in_its_frame_and_not_beside_it(name):
    before, after, near_miss = DIALECT[name]
    assert grammar.DIALECT_RULES[name](before) == after
    assert grammar.DIALECT_RULES[name](near_miss) == near_miss


def test_dialect_rules_build_on_each_other():
    assert changed("dialect", "He is going to win.") == "He gonna win."


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("It is good, but I do not care.", "It's good, but I don't care."),
        ("Cannot go. WE WILL NOT.", "Can't go. WE WON'T."),
        ("it 's a film you ca n't miss", "it is a film you cannot miss"),
        ("there is n't much, and it is n 't fun", "there is not much, and it is not fun"),
        ("They’re sure he doesn 't know.", "They are sure he does not know."),
        *[
            (text, text)
            for text in (
                "Why doesn't the light work?",
                "Don't you dare.",
                "It's been years.",
                "I know what it is.",
                "All of you are late.",
                "The film does not only bore.",
                "John's a friend of the have-nots.",
            )
        ],
    ],
)
def test_contractions(before, after):
    assert changed("contractions", before) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("She gave her son her word.", "He gave his daughter his word."),
        ("I told her that the hat is his.", "I told him that the hat is hers."),
        ("HE's Mr. Lee's ex-wife", "SHE's Ms. Lee's ex-husband"),
        ("Each brings his or her pen.", "Each brings her or his pen."),
        ("Use his/her pen, or her or his ink.", "Use her/his pen, or his or her ink."),
        ("I met her and her dog.", "I met him and his dog."),
        ("Adam hurt himself, said Alice.", "Alice hurt herself, said Adam."),
        ("Against her will, ms. Lee left.", "Against his will, mr. Lee left."),
        ("He took 5 ms. Then MS. Then", "She took 5 ms. Then MS. Then"),
        ("The human manages 5 ms here.", "The human manages 5 ms here."),
    ],
)
def test_gender(before, after):
    assert changed("gender", before) == after


def test_a_pair_keeps_who_is_who():
    for row in range(200):
        first, second = perturb("names", ["Tom met Paul, Ann and Omar.", "ann met TOM"], row)
        tom, paul, ann, omar = re.fullmatch(r"(\w+) met (\w+), (\w+) and (\w+)\.", first).groups()
        assert second == f"{ann.lower()} met {tom.upper()}" and omar == "Omar"
        assert len({tom, paul, ann, omar, "Tom", "Paul", "Ann"}) == 7


@pytest.mark.parametrize("other", ["Timothy", "TIMMY"])
def test_one_person_under_two_names_does_not_become_two(other):
    pair = [f"Chairman {other} Lee met Paul.", "Chairman Tim Lee met Paul."]
    assert perturb("gender", pair, 0) is None
    first, second = perturb("names", pair, 0)
    assert first == second.replace("Tim", other) and "Paul" not in first


def test_gender_is_not_swapped_in_half_of_a_pair():
    assert perturb("gender", ["Why do men snore?", "Why do guys snore?"], 0) is None


def test_a_pair_goes_one_way():
    assert perturb("case", ["The cat", "a cat"], 0) == ["the cat", "a cat"]
    assert perturb("case", ["the cat", "a cat"], 0) == ["THE CAT", "A CAT"]
    assert perturb("contractions", ["I do not.", "I don't."], 0) == ["I don't.", "I don't."]


def test_typos_are_small_rare_and_alike_in_a_pair():
    words = ["never", "not", "1999", "不是很好的电影", "wonderful", "picture"]
    slips = 0
    for row in range(1000):
        texts = [" ".join(words), " ".join(reversed(words)).upper()]
        first, second = (text.split() for text in perturb("typos", texts, row) or texts)
        assert first == [word.lower() for word in reversed(second)] and first[:4] == words[:4]
        for word, typed in zip(words, first, strict=True):
            assert (typed[0], typed[-1]) == (word[0], word[-1]) and abs(len(typed) - len(word)) < 2
            slips += typed != word
    assert slips == pytest.approx(200, abs=45)


def test_a_row_comes_out_the_same_in_every_release():
    """If this must change, raise the perturbation's version."""
    assert {name: perturb(name, [SENTENCE], 2)[0] for name in TEXT} == FROZEN


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from(TRICKY) | st.text("aSß .'中", max_size=5)).map(" ".join),
        max_size=2,
    )
)
def test_any_text_is_changed_repeatably_or_left_alone(texts):
    for name in TEXT:
        result = perturb(name, texts, 3)
        assert result == perturb(name, texts, 3) != texts
        assert result is None or len(result) == len(texts)


@pytest.mark.parametrize("text", ["ſhe iſ here", "İ am here", "we wıll not go", "he ſays so"])
def test_letters_that_only_fold_to_english_ones_match_no_rule(text):
    assert perturb("contractions", [text], 0) is perturb("dialect", [text], 0) is None


def test_no_negation_is_lost():
    rng, negation = Random(0), re.compile(r"not\b|n't|\bnever\b", re.IGNORECASE)
    words = "he it they is are does will not cannot don't never going to say anything , the"
    for row in range(300):
        text = " ".join(rng.choices(words.split(), k=8))
        for name in TEXT:
            (result,) = perturb(name, [text], row) or [text]
            assert len(negation.findall(result)) == len(negation.findall(text)), (name, text)


def test_what_applies_to_a_task():
    assert list(for_task(TASKS["cola"])) == ["case", "names"]
    assert list(for_task(TASKS["rte"])) == TEXT
    assert set(TEXT) - set(for_task(TASKS["wnli"])) == {"gender"}
    assert list(for_task(TASKS["digits"])) == ["noise", "blur", "shift"]
