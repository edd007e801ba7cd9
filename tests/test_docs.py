"""Run the manual's commands and Python blocks, on toy files under the names that it uses."""

import ast
import contextlib
import gzip
import importlib.util
import json
import lzma
import random
import re
import shlex
import shutil
import tomllib
import urllib.request

import numpy as np
import pytest
from google.protobuf import json_format

from rbmlm_cli.main import build_parser
from rbmlm_cli.simulation import simulated_list
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_training import TrainingOptions
from server.peers import plain_channel
from support import (
    NOUNS,
    ROOT,
    likelihood_model,
    needs,
    saved,
    serving,
    silent_address,
    toy_pairs,
    write_arpa,
    write_lines,
)

# Each page may use the files that those before it made.
FIRST = ["README.md", "docs/training.md", "docs/sources.md", "docs/serving.md"]
PAGES = FIRST + sorted({f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} - set(FIRST))
# These install, download or build, or need a cluster or Moses.
NOT_RUN = {"python3", "pip", "uv", "git", "cp", "gunzip", "sudo", "cmake", "docker", "ray"}
NOT_RUN |= {"mert-moses.pl", "mkdir", "openssl", "chmod"}
# The blocks that import these have tests of their own, which skip if the module is missing.
OPTIONAL_MODULES = {"pyctcdecode": "pyctcdecode", "flashlight": "flashlight-text"}
OPTIONAL_MODULES |= {"datatrove": "datatrove", "datasets": "datasets"}
ADAPTERS = ["batches", "datatrove", "flashlight", "kenlm", "pyctcdecode", "transformers"]
PUBLIC_MODULES = {"rbmlm", "rbmlm_client", "rbmlm_rerank", "rbmlm_server", "rbmlm_training"}
PUBLIC_MODULES |= {f"rbmlm_adapters.{name}" for name in ADAPTERS}
GRPC, HTTP = "localhost:50051", "localhost:8080"


def blocks_of(page):
    return re.findall(r"^```(sh|console|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def imports(block, module):
    return re.search(rf"^(from|import) [\w.]*\b{module}\b", block, re.M)


def commands_in(language, block):
    lines = block.replace("\\\n", " ").splitlines()
    lines = [line[2:] for line in lines if line[:2] == "$ "] if language == "console" else lines
    return filter(None, (shlex.split(line, comments=True) for line in lines))


def write_inputs(folder):
    targets, sources, _ = toy_pairs(460)
    # The manual looks these up, and a word must occur twice to be in a vocabulary.
    targets[0] = " ".join(["could china mother sunday quickly on horse is"] * 2)
    for name, part in (("train", slice(400)), ("dev", slice(400, 430)), ("test", slice(430, 460))):
        write_lines(folder / f"{name}.en", targets[part])
        write_lines(folder / f"{name}.de", sources[part])
        heard = [{"input": [f"{text} dog", text], "output": text} for text in targets[part]]
        (folder / f"{name}.json").write_text(json.dumps(heard))
        lines = simulated_list(targets[part][:30], ["a", "dog"], random.Random(0))
        shutil.copy(write_lines(folder / f"{name}.nbest", lines), folder / "list")
        (folder / f"{name}.nbest.xz").write_bytes(lzma.compress((folder / "list").read_bytes()))
    for name in ("news.en", "manuals.en", "crawl.en", "raw.txt"):
        shutil.copy(folder / "train.en", folder / name)
    (folder / "multi30k/data/task1/raw").mkdir(parents=True)
    for name in ("crawl.de", "multi30k/data/task1/raw/train.de"):
        shutil.copy(folder / "train.de", folder / name)
    shutil.copy(folder / "test.en", folder / "test.out")
    pages = [json.dumps({"text": line, "metadata": {"language": "en"}}) for line in targets]
    for name in ("crawl.jsonl", "reference.jsonl", "bad.jsonl"):
        write_lines(folder / name, pages)
    for name in ("crawl", "models"):
        (folder / name).mkdir()
    for name in ("crawl/0.jsonl.gz", "crawl/1.jsonl.gz"):
        (folder / name).write_bytes(gzip.compress((folder / "crawl.jsonl").read_bytes()))
    if importlib.util.find_spec("kenlm"):
        write_arpa(folder / "big.arpa", NOUNS)
    else:  # a file's content decides how it is read
        saved(likelihood_model(), folder / "big.arpa")
    write_lines(folder / "moses.ini", ["[weight]", "Simulated0= 1"])
    write_lines(folder / "lexicon.txt", ["a a |", "man m a n |"])
    np.save(folder / "logits.npy", np.random.default_rng(0).normal(size=(9, 29)) * 9)


class Reader:
    """Does what a page says, but on servers of its own."""

    def __init__(self, cli, monkeypatch, held):
        self.cli, self.monkeypatch, self.held = cli, monkeypatch, held
        self.names, self.addresses = {}, {}
        for name in (GRPC, HTTP):
            self.addresses[name] = held.enter_context(silent_address())

    def own(self, text):
        return re.sub(f"{GRPC}|{HTTP}", lambda match: self.addresses[match[0]], text)

    def follow(self, language, block):
        if imports(block, "transformers"):  # it would download Whisper
            compile(block, "block", "exec")
        elif language == "python":
            exec(self.own(block), self.names)
        for words in commands_in(language, block) if language != "python" else ():
            if words[0] not in NOT_RUN:
                getattr(self, words[0])(*words[1:])

    def echo(self, text, _, *command):
        self.rbmlm(*command[1:], str(write_lines(self.folder / "echoed", [text])))

    def python(self, script, *_):
        compile((ROOT / script).read_text(), script, "exec")

    def rbmlm(self, *words):
        words = words[: min([words.index(each) for each in ">&" if each in words] or [None])]
        if "--ray" in words:
            build_parser().parse_args(words)
        elif words[0] == "serve":
            flags = [word.replace(HTTP, "127.0.0.1:0") for word in words[1:]]
            server = self.held.enter_context(serving(*flags))
            self.addresses[GRPC] = server.address
            if match := re.search(r"JSON at http://([^/]+)", server.log):
                self.addresses[HTTP] = match[1]
            self.monkeypatch.setenv("RBMLM_LISTEN", server.address)
        else:
            self.cli(*map(self.own, words))

    def curl(self, url, flag, body):
        assert flag == "-d"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.own(url)}", body.encode()) as reply:
            assert json.load(reply)["scores"]

    def grpcurl(self, *words):
        if "-d" in words:
            name = words[-1].removeprefix("rbmlm.v1.ScoringService/")
            request = json_format.Parse(
                words[words.index("-d") + 1], getattr(pb, f"{name}Request")()
            )
            with plain_channel(self.addresses[GRPC]) as channel:
                assert getattr(ScoringServiceStub(channel), name)(request).scores


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Run some blocks of a page, in a folder of toy files."""
    monkeypatch.chdir(tmp_path)
    # Small models, of the order for which the other tests have compiled their kernels.
    for name, value in {"order": 3, "hidden": 16, "epochs": 2}.items():
        monkeypatch.setitem(TrainingOptions.__init__.__kwdefaults__, name, value)
    monkeypatch.setattr("rbmlm_training.data.pieces.CHAR_ORDER", 3)
    # On toy data, more threads only wait for each other. OpenMP reads this when t-SNE starts.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_inputs(tmp_path)

    def run(page, blocks):
        with contextlib.ExitStack() as held:
            reader = Reader(cli, monkeypatch, held)
            reader.folder = tmp_path
            for language, block in blocks:
                try:
                    reader.follow(language, block)
                except Exception as error:
                    error.add_note(f"in {page}:\n{block}")
                    raise

    return run


def test_the_manual(cli, follow):
    cli("demo", "train.en")
    shutil.copy("rbmlm-demo/model.rbm", "vectors.rbm")
    for page in PAGES:
        blocks = blocks_of(page)
        follow(page, [b for b in blocks if not any(imports(b[1], m) for m in OPTIONAL_MODULES)])


@pytest.mark.parametrize("module", OPTIONAL_MODULES)
def test_the_blocks_that_need_an_optional_module(follow, module):
    needs(importlib.util.find_spec(module), OPTIONAL_MODULES[module])
    pages = [page for page in PAGES if any(imports(block, module) for _, block in blocks_of(page))]
    assert pages
    for page in pages:
        follow(page, [b for b in blocks_of(page) if b[0] != "python" or imports(b[1], module)])


def private_imports(code):
    """Yield what some code takes from our packages, but that no `__all__` exports."""
    modules = {}
    for node in ast.walk(tree := ast.parse(code)):
        if isinstance(node, ast.Import):
            modules |= {each.asname or each.name: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                if (name := f"{node.module}.{each.name}") in PUBLIC_MODULES:
                    modules[each.asname or each.name] = name
                elif not is_public(node.module, each.name):
                    yield name
    yield from (name for name in modules.values() if not is_public(name))
    for node in ast.walk(tree):
        module = isinstance(node, ast.Attribute) and modules.get(ast.unparse(node.value))
        if module and not is_public(module, node.attr):
            yield f"{module}.{node.attr}"


def is_public(module, name=None):
    if not module.startswith("rbmlm") or module.startswith("rbmlm_proto.v1"):  # generated code
        return True
    if module not in PUBLIC_MODULES:
        return False
    if name is None:
        return True
    if module.startswith("rbmlm_adapters"):  # importing one may need a library that is missing
        text = (ROOT / "adapters" / f"{module.replace('.', '/')}.py").read_text()
        return name in ast.literal_eval(re.search(r"__all__ = (\[.*?\])", text, re.S)[1])
    return name in importlib.import_module(module).__all__


def test_examples_and_the_manual_use_only_the_public_interface():
    sources = [(path.name, path.read_text()) for path in ROOT.glob("examples/*.py")]
    sources += [
        (page, code) for page in PAGES for kind, code in blocks_of(page) if kind == "python"
    ]
    assert [(where, name) for where, code in sources for name in private_imports(code)] == []
    private = "import rbmlm, rbmlm.files; from rbmlm_rerank.adding import add_features; rbmlm.cores"
    assert len(set(private_imports(private))) == 3


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


def test_the_page_on_installing_lists_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = re.findall(r"^\| `([\w-]+)` \|", (ROOT / "docs/installing.md").read_text(), re.M)
    assert sorted(listed) == sorted(project["optional-dependencies"])
