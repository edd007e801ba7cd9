"""Filtering on real text: labelled web pages, a long text, and a crawl made of known parts."""

import json
import random
import string

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import rbmlm
from rbmlm_training import train
from support import write_lines

OTHER_DOMAINS = ["kyoto/{}.en", "speech/{}.ref", "ptb/{ptb}.txt.gz"]
OTHER_LANGUAGES = ["multi30k/{}.de", "kyoto/{}.ja"]
GENERAL_TEXT = {  # lines of each, in the proportions of the crawl
    "multi30k/train.en": 2000,
    "kyoto/train.en.xz": 2000,
    "speech/books.valid.txt": 2000,
    "ptb/train.txt.gz": 2000,
    "multi30k/train.de": 2000,
    "kyoto/train.ja.xz": 2000,
}
BOILERPLATE = [
    "copyright {year} {name} . all rights reserved .",
    "home | about us | contact | privacy policy | {name}",
    "click here to subscribe to the {name} newsletter",
    "posted by {name} on {year} at {number} : {number} , {number} comments",
    "this site uses cookies . learn more",
    "page {number} of {number} next »",
]


def made_up(count, seed):
    """Return lines of boilerplate, and of junk: URLs and hexadecimal numbers."""
    generator = random.Random(seed)

    def name():
        return "".join(generator.choices(string.ascii_lowercase, k=generator.randrange(4, 10)))

    def boilerplate():
        numbers = {"year": generator.randrange(1995, 2025), "number": generator.randrange(60)}
        return generator.choice(BOILERPLATE).format(name=name(), **numbers)

    urls = [f"https://www.{name()}.example/{name()}?id={n}" for n in range(count)]
    codes = [generator.randbytes(3 * generator.randrange(1, 9)).hex(" ", 3) for _ in range(count)]
    return {"boilerplate": [boilerplate() for _ in range(count)], "junk": urls + codes}


def shuffled(lines):
    """Put each line's words in a random order."""
    generator = random.Random(0)
    return [" ".join(generator.sample(words, len(words))) for words in map(str.split, lines)]


def crawl(data, part):
    """Return the lines of each kind, from the dev or the test texts."""

    def lines(*patterns):
        names = (each.format(part, ptb=part.replace("dev", "valid")) for each in patterns)
        texts = (list(rbmlm.read_lines(data / name))[:1000] for name in names)
        return [line.lower().replace("<unk>", "") for text in texts for line in text]

    domain = lines("multi30k/{}.en")
    return {
        "domain": domain,
        "other domains": lines(*OTHER_DOMAINS),
        "other languages": lines(*OTHER_LANGUAGES),
        "shuffled": shuffled(domain[:500]),
        **made_up(200, seed=part == "test"),
    }


def general_text(data):
    """Return another sample of the same kinds, for the general model."""
    generator, lines = random.Random(0), []
    for name, count in GENERAL_TEXT.items():
        lines += generator.sample(list(rbmlm.read_lines(data / name)), count)
    lines += shuffled(lines[:1000]) + [x for kind in made_up(400, seed=2).values() for x in kind]
    return generator.sample([line.lower().replace("<unk>", "") for line in lines], len(lines))


def test_captions_are_found_in_a_crawl(data, tmp_path):
    general = write_lines(tmp_path / "general.txt", general_text(data))
    for name, text in {"domain": data / "multi30k/train.en", "general": general}.items():
        train(text, tmp_path / name, objective="likelihood", epochs=2, as_is=True, threads=1)
    parts = crawl(data, "test")
    kinds = np.repeat(list(parts), list(map(len, parts.values())))
    scorer = rbmlm.DocumentScorer(tmp_path / "domain", tmp_path / "general")
    bits = scorer.bits(line for part in parts.values() for line in part)
    assert np.mean(kinds[np.argsort(bits)[:1000]] == "domain") > 0.94
    assert np.mean(bits[kinds == "other domains"] > bits[kinds == "junk"].min()) < 0.03


def column(path, field="text"):
    return [json.loads(line)[field] for line in rbmlm.read_lines(path)]


@pytest.mark.parametrize(("language", "least"), [("es", 0.86), ("ru", 0.78), ("zh", 0.8)])
def test_people_and_the_recipe_choose_the_same_pages(data, tmp_path, language, least):
    reference, labelled = (data / f"web/{language}.{x}.jsonl.xz" for x in ("reference", "labelled"))
    flags = {"field": "text", "objective": "likelihood", "units": "sentencepiece", "threads": 1}
    train(reference, tmp_path / "m", **flags)
    scorer, pages = rbmlm.DocumentScorer(tmp_path / "m"), column(labelled)
    good, bits = np.array(column(labelled, "good")), scorer.bits(pages)
    assert roc_auc_score(good, -bits) > least
    cut = np.quantile(bits, 0.3)
    failed = [page for page, fails in zip(pages, ~good & (bits > cut), strict=True) if fails]
    junk = [*map(str.upper, failed), *(page + " ." * 100 for page in failed)]
    for page in pages:
        junk += [" ".join(page[:6].split()[:2]), page[:20] * 40, f"{page}\n" * 3]
    assert not (scorer.bits(junk) <= cut).any()


def test_a_long_text_is_not_charged_for_its_names(data, tmp_path):
    lines = list(rbmlm.read_lines(data / "kyoto/dev.en"))
    flags = {"objective": "likelihood", "units": "sentencepiece", "epochs": 1, "threads": 1}
    train(data / "kyoto/test.en", tmp_path / "m", **flags)
    scorer = rbmlm.load(tmp_path / "m")
    pages = ["\n".join(lines[at : at + 20]) for at in range(0, len(lines), 20)]
    whole, parts = (scorer.score_documents(each) for each in (["\n".join(pages)], pages))
    assert whole.new_characters[0] > 0.98 * parts.new_characters.sum()
