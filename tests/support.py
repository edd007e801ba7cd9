"""Small models and corpora, and the scoring formula written out independently of the package."""

import contextlib
import fcntl
import functools
import http.server
import importlib.util
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import rbmlm
from rbmlm.formulas import BACKWARD, FORWARD
from rbmlm.model import Aligner, Model, Source, SubBlock

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "rbmlm_cli"]
RESERVED = ["<unk>", "<s>", "</s>"]
WORDS = [
    "a",
    "b",
    "cat",
    "eightchr",
    "ninechars",
    "ninecharz",
    "x" * 40,
    "x" * 39 + "y",
    "café",
    "日本",
    "a|b",
    "\f",
]
SOURCE_WORDS = ["eins", "zwei", "drei", "vier", "größe"]
# A source, its translation with tabs between the phrases, and their alignment.
TRANSLATIONS = [
    ("eins zwei drei vier größe neu eins", "a cat\tb zebra a\tcafé", "0-1 4-2 2-2 3-2 4-4 6-5 5-5"),
    ("drei zwei", "b\tcat b", "1-0 0-2"),
    ("drei zwei", "a", ""),
    ("", "a b", ""),
    ("eins", "", ""),
]
NOUNS = ["man", "woman", "dog", "child", "horse", "café"]
VERBS = ["rides", "sees", "feeds", "follows"]
ADJECTIVES = ["red", "small", "old", "happy"]
KINDS = [{}, {"classes": 5}, {"embedding": 4}, {"classes": 5, "embedding": 4}]
SMALL = {"order": 3, "hidden": 16, "epochs": 2, "threads": 1}
SMALL_FLAGS = ["--order", 3, "--hidden", 16, "--epochs", 2, "--threads", 1]


def toy_sentences(count, seed=0):
    generator = random.Random(seed)

    def phrase():
        noun = (
            generator.choice(NOUNS)
            if generator.random() > 0.02
            else f"rare{generator.randrange(10**6)}"
        )
        return [
            generator.choice(["a", "the"]),
            *generator.sample(ADJECTIVES, generator.randrange(2)),
            noun,
        ]

    return [" ".join([*phrase(), generator.choice(VERBS), *phrase(), "."]) for _ in range(count)]


def with_other_topics(lines):
    """Add lines of other words, so that a word's context says much more than its frequency."""
    return [" ".join(x + end for x in y.split()) for y in lines for end in ("", "x", "y", "z")]


def toy_pairs(count, seed=0):
    """Sentences, sources and true alignments. A source spells each word backward, verb last."""
    pairs = []
    for sentence in toy_sentences(count, seed):
        words = sentence.split()
        order = sorted(range(len(words)), key=lambda at: (words[at] == ".", words[at] in VERBS))
        links = " ".join(f"{order.index(at)}-{at}" for at in range(len(words)))
        pairs.append((sentence, " ".join(words[at][::-1].upper() for at in order), links))
    return tuple(map(list, zip(*pairs, strict=True)))


def share_above_scrambled(scorer, sentences):
    generator = random.Random(0)
    scrambled = [
        " ".join(generator.sample(words, len(words))) for words in map(str.split, sentences)
    ]
    return np.mean(np.greater(scorer.score_batch(sentences), scorer.score_batch(scrambled)))


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def random_model(
    order=3, hidden=5, scale=1.0, *, words=WORDS, classes=0, embedding=0, tags=(), seed=0
):
    generator = np.random.default_rng(seed)

    def uniform(*shape):
        return generator.uniform(-scale, scale, shape).astype(np.float32)

    def block(role, factor, units):
        count = units.max() + 1
        return SubBlock(
            role,
            factor,
            units.astype(np.int32),
            uniform(count, order, hidden),
            uniform(count, order),
        )

    vocabularies = [RESERVED + list(each) for each in (words, tags) if each]
    blocks = [
        block("words", factor, np.arange(len(each))) for factor, each in enumerate(vocabularies)
    ]
    size = len(vocabularies[0])
    if embedding:
        blocks[0].weights, blocks[0].biases = uniform(size, embedding), uniform(size, 1)
        blocks[0].projections = uniform(order, hidden, embedding)
    if classes:
        blocks.append(block("classes", 0, np.arange(size) % classes))
    offsets = [uniform(len(each), order).astype(np.float64) for each in vocabularies]
    counts = [generator.integers(100, size=len(each)) for each in vocabularies]
    text = rbmlm.TextSettings(factors=(0, 1) if tags else ())
    return Model(order, vocabularies, blocks, uniform(hidden), offsets, counts, text)


def likelihood_model(order=3, hidden=5, scale=1.0, *, backward=False, direct_order=3, **kind):
    """A random model, in whose direct table many n-grams of its words have an entry.

    Few of its scores reach the cap of 0, which would hide their value from a test.
    """
    model = random_model(order, hidden, scale, **kind)
    model.offsets[0][:, -1] -= 3 + scale * hidden**0.5
    model.formula, model.direct_order = BACKWARD if backward else FORWARD, min(direct_order, order)
    if direct_order:
        generator, size = np.random.default_rng(1), len(model.vocabularies[0])
        model.direct = np.zeros((1 << 13, 2), np.int16)
        for ngram in generator.integers(size, size=(1500, order)):
            for at, tag in ngram_entries(model, ngram):
                model.direct[at] = tag, generator.integers(-3000, 3000)
    return model


def source_model(order=3, hidden=5, scale=1.0, *, ahead=False, **kind):
    """A random likelihood model that reads sources of the words in SOURCE_WORDS."""
    model, generator = likelihood_model(order, hidden, scale, **kind), np.random.default_rng(2)
    window = random_model(5, hidden, scale, words=SOURCE_WORDS, classes=3, seed=3)
    window.hidden_bias[:] = 0
    sizes = len(window.vocabularies[0]), len(model.vocabularies[0])
    pairs = np.unique(generator.integers(1, sizes, size=(25, 2)), axis=0)
    lexicon = np.column_stack([pairs, generator.integers(1, 2000, len(pairs))]).astype(np.int32)
    jumps = generator.dirichlet(np.ones(16) / 2, 2)[:, 1:].astype(np.float32) * np.float32(0.9)
    model.source = Source(window, Aligner(lexicon, jumps), ahead)
    return model


def source_terms(model, length, source, alignment):
    """What the source adds to c and to a, for each word and then the end, as docs/model.md says."""
    window = model.source.window
    index = {word: number for number, word in enumerate(window.vocabularies[0]) if number > 2}
    ids = [index.get(word, 0) for word in source.split()]
    links = sorted({tuple(map(int, link.split("-"))) for link in alignment.split()})
    places = [-1]
    for word in range(length):
        own = [partner for partner, target in links if target == word]
        places.append(own[(len(own) - 1) // 2] if own else places[-1])
    ahead = [min(place + 2, len(ids)) for place in places]
    padded, positions = np.array([1] * 3 + ids + [2] * 3), np.arange(5)
    seen = padded[
        np.array(ahead if model.source.ahead else [*places[1:], len(ids)])[:, None] + 1 + positions
    ]
    return [
        part[seen, positions].sum(axis=1, dtype=float)
        for part in (window.folded_weights(), window.folded_biases())
    ]


def ngram_entries(model, ngram):
    """The index and tag of each entry that an n-gram of word ids reads, as docs/model.md says."""
    key = 0
    for word in ngram[::-1][1 : model.direct_order]:
        key = (key ^ (int(word) + 1)) * 0x9E3779B97F4A7C15 & (2**64 - 1)
        key ^= key >> 32
        for last in (1, int(ngram[-1])):
            yield (key + last) % len(model.direct), key >> 49 | 1


def word_log_probabilities(
    model, sentence, bos=True, eos=True, source="", alignment="", *, capped=True
):
    """Each word's term from left to right, and then the boundary's, in float64."""
    tokens = [token for token in re.split("[ \t\r]", sentence) if token]
    if model.formula.backward:
        tokens, bos, eos = tokens[::-1], eos, bos
    columns = []
    for factor, vocabulary in enumerate(model.vocabularies):
        index = {word: number for number, word in enumerate(vocabulary) if number > 2}
        words = [(t + "||").split("|")[factor] for t in tokens] if model.text.factors else tokens
        opening = [1 if bos else 2] * (model.order - 1)
        columns.append(opening + [index.get(word, 0) for word in words] + [2] * eos)
    folded = [(model.folded_weights(f), model.folded_biases(f)) for f in range(len(columns))]
    added = np.zeros((2, len(tokens) + 1))
    if model.source:
        added = source_terms(model, len(tokens), source, alignment)
    if model.formula.backward:
        added = [[*part[-2::-1], part[-1]] for part in added]
    terms = []
    for start in range(len(tokens) + eos):
        ngrams, places = [ids[start : start + model.order] for ids in columns], range(model.order)
        x = sum(W[ids, places].astype(float) for (W, _), ids in zip(folded, ngrams, strict=True))
        visible = sum(a[ids, places].sum() for (_, a), ids in zip(folded, ngrams, strict=True))
        c, visible = (
            model.hidden_bias + x[:-1].sum(axis=0) + added[0][start],
            visible + added[1][start],
        )
        entries = [(*model.direct[at], tag) for at, tag in ngram_entries(model, ngrams[0])]
        direct = sum(int(weight) for owner, weight, tag in entries if owner == tag) / 2048
        terms.append(visible + (np.logaddexp(0, c + x[-1]) - np.logaddexp(0, c)).sum() + direct)
    if model.formula.backward:
        terms[: len(tokens)] = terms[: len(tokens)][::-1]
    return np.minimum(terms, 0 if capped else np.inf)


def write_arpa(path, words, seed=0):
    """Write a bigram model that sums to 1. Return its P(word | word before)."""
    needs(importlib.util.find_spec("kenlm"), "the `kenlm` extra")
    generator, predicted = np.random.default_rng(seed), ["<unk>", "</s>", *words]
    unigrams = dict(zip(predicted, generator.dirichlet(np.ones(len(predicted))), strict=True))
    # After each history, one word has a bigram of probability one half, and the others back off.
    seen = {before: predicted[1 + at % len(words)] for at, before in enumerate(["<s>", *words])}
    backoffs = {before: 0.5 / (1 - unigrams[word]) for before, word in seen.items()}
    lines = ["\\data\\", f"ngram 1={len(unigrams) + 1}", f"ngram 2={len(seen)}", "", "\\1-grams:"]
    for word, share in {"<s>": 1e-99, **unigrams}.items():
        lines.append(f"{np.log10(share)}\t{word}\t{np.log10(backoffs.get(word, 1))}")
    lines += ["", "\\2-grams:", *(f"{np.log10(0.5)}\t{a} {b}" for a, b in seen.items())]
    write_lines(path, [*lines, "", "\\end\\"])

    def probability(before, word):
        word = word if word in unigrams else "<unk>"
        return 0.5 if seen.get(before) == word else backoffs.get(before, 1) * unigrams[word]

    return probability


def document_perplexity(model, text):
    """Each line with words is a sentence, and each word and end counts once."""
    terms = [word_log_probabilities(model, line) for line in text.split("\n") if line.split()]
    return float(np.exp(-np.concatenate(terms).mean()))


def new_text(words, known, short=(4, 128), long=(32, 16_000)):
    """Return the characters, new characters and new words of a document of whole words."""
    units = [word if known(word) else None for word in words]

    def repeats(at, size, window):
        ends = range(max(size - 1, at - window), at)
        return any(units[x - size + 1 : x + 1] == units[at - size + 1 : at + 1] for x in ends)

    new = [
        word
        for at, word in enumerate(units)
        if word and any(map(str.isalnum, word)) and not (repeats(at, *short) or repeats(at, *long))
    ]
    return sum(len(x or "") + 1 for x in units), sum(len(x) + 1 for x in new), len(new)


def bits_of(log_probability, words, known):
    _, characters, count = new_text(words, known)
    return (600 / max(count, 1) ** 2 - log_probability / np.log(2)) / max(characters, 1)


def document_bits(model, text):
    total = sum(word_log_probabilities(model, x).sum() for x in text.split("\n") if x.split())
    return float(bits_of(total, text.split(), model.vocabularies[0].__contains__))


def random_documents(count, seed=0):
    generator, words = random.Random(seed), ["a", "b", "cat", "café", "zebra", "ninechars"]

    def line():
        return " ".join(generator.choices(words, k=generator.randrange(1, 9)))

    return ["\n\n".join(line() for _ in range(1 + n % 3)) + "\n" * (n % 2) for n in range(count)]


@contextlib.contextmanager
def file_server(folder):
    """Serve a folder over HTTP on loopback, and yield its URL."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def copyfile(self, source, target):
            with contextlib.suppress(ConnectionError):  # a client may want only the start
                super().copyfile(source, target)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def token_words(model):
    size = len(model.vocabularies[0])
    return np.stack([np.arange(size) % len(words) for words in model.vocabularies], 1).astype(
        np.int32
    )


def assert_stepped_down_the_gradient(model, stepped, exact_loss, rate=1.0):
    """One step of SGD led to `stepped`. `exact_loss` reads the model as it is now."""
    pairs = [(model.hidden_bias, stepped.hidden_bias)]
    for old, new in zip(model.sub_blocks, stepped.sub_blocks, strict=True):
        pairs += [
            (getattr(old, name), getattr(new, name))
            for name in ("weights", "biases", "projections")
            if getattr(old, name) is not None
        ]
    generator = np.random.default_rng(0)
    for tensor, after in pairs:
        start, direction = tensor.copy(), generator.standard_normal(tensor.shape)
        losses = []
        for step in (1e-3, -1e-3):
            tensor[...] = start + step * direction
            losses.append(exact_loss())
        tensor[...] = start
        assert ((start - after) * direction).sum() / rate == pytest.approx(
            (losses[0] - losses[1]) / 2e-3, rel=5e-3, abs=5e-3
        )


def saved(model, path):
    rbmlm.write_model(model, path)
    return path


def ngram_scores(model, sentence, bos=True, eos=True):
    """−F of each window, from the learned parameters, in float64."""
    tokens = [token for token in re.split("[ \t\r]", sentence) if token]
    edge = model.order - 1
    x, visible = model.hidden_bias.astype(np.float64), 0.0
    for factor, vocabulary in enumerate(model.vocabularies):
        index = {word: number for number, word in enumerate(vocabulary) if number > 2}
        words = (
            [(token + "||").split("|")[factor] for token in tokens]
            if model.text.factors
            else tokens
        )
        ids = np.array(
            [1] * edge * bos + [index.get(word, 0) for word in words] + [2] * edge * eos, int
        )
        for k in range(model.order):
            column = ids[k : k + max(0, len(ids) - edge)]
            visible = visible + model.offsets[factor][column, k]
            for block in model.sub_blocks:
                if block.factor == factor:
                    rows = block.weights[block.units[column]].astype(np.float64)
                    shared = block.projections is not None
                    x = x + (rows @ block.projections[k].T if shared else rows[:, k])
                    visible = visible + block.biases[block.units[column], 0 if shared else k]
    return visible + np.logaddexp(0, x).sum(axis=1)


def run(*arguments, inside=(), **options):
    return subprocess.run([*inside, *COMMAND, *map(str, arguments)], capture_output=True, **options)


PAUSING = """
import logging, re, signal, sys
from rbmlm_cli.main import run

def pause(record):
    if re.match(pattern, record.getMessage()):
        print("paused", flush=True)
        sys.stdin.readline()
    return True

pattern = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
logging.getLogger("rbmlm").addFilter(pause)
run()
"""


@contextlib.contextmanager
def started(*arguments, inside=(), pause_at=None, **options):
    """A command running in its own process, which is gone afterwards.

    Before it logs a message that matches `pause_at`, it prints "paused" and waits for a line.
    """
    command = [sys.executable, "-c", PAUSING, pause_at] if pause_at else COMMAND
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*inside, *command, *map(str, arguments)], **(pipes | options)
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serving(*arguments, listen="127.0.0.1:0", **options):
    with started("serve", *arguments, "--listen", listen, **options) as process:
        process.log = ""
        for line in process.stderr:
            process.log += line.decode()
            if match := re.search(rb"listening on ([^\s\"]+)", line):
                process.address = match[1].decode()
                break
        else:
            raise AssertionError(f"the server did not start:\n{process.log}")
        yield process


@contextlib.contextmanager
def silent_address():
    """An address that is ours, where nobody listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def needs(present, reason):
    """Skip for want of a tool, except in CI, which installs them all."""
    if not present:
        (pytest.fail if os.environ.get("RBMLM_ALL_TOOLS") else pytest.skip)(f"needs {reason}")


def build_cpp(grpc):
    """Build the C++ client alone, and return its command-line program.

    With gRPC, whose headers take most of the time, it is one unoptimised translation unit.
    """
    folder = ROOT / ".pytest_cache" / f"cpp-grpc-{grpc}"
    needs(shutil.which("cmake"), "CMake")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other test processes share the build
        options = [f"-DRBMLM_WITH_GRPC={int(grpc)}", "-S", ROOT / "client/moses", "-B", folder]
        options += ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"]
        options += ["-DCMAKE_BUILD_TYPE=None"] if grpc else []
        configured = subprocess.run(["cmake", *options], capture_output=True)
        needs(configured.returncode == 0, "the C++ client's libraries: see docs/moses.md")
        subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "rbmlm-query"


def typical_gain(scorer, words, general=None, debt=2):
    """What docs/speech.md says that the logits processor's model gives some words, unweighted."""

    def after(history, word, bos):
        scores = scorer.score_batch([" ".join(history), " ".join([*history, word])], eos=False)
        return scores[1] - scores[0] if bos else scorer.score(word, bos=False, eos=False)

    total, history = 0.0, []
    for word in words:
        alone = after([], word, False)
        readings = (after(history, word, True), history), (after([], word, True) - 3, [])
        score, history = max(readings, key=lambda reading: reading[0])
        history = [*history, word]
        if "'" in word:
            evidence = 0
        elif word not in scorer:
            evidence = 0 if word.isdigit() else -4
        else:
            usual = max(np.log(general.get(word, 1e-6)), alone - 5) if general else alone
            evidence = score - usual - 1
        total, debt = total + max(evidence - debt, 0), min(max(debt - evidence, 0), 15)
    return total
