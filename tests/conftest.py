import collections
import gc
import logging
import os
from pathlib import Path
from types import SimpleNamespace

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of Python processes
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would slow other workers

import grpc
import pytest
from hypothesis import HealthCheck, settings

import rbmlm
from rbmlm_cli.main import main
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from support import (
    ROOT,
    SMALL,
    build_cpp,
    document_bits,
    document_perplexity,
    likelihood_model,
    random_documents,
    saved,
    toy_pairs,
    toy_sentences,
    write_lines,
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    database=None,
    max_examples=60,
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=600)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # compiling makes millions of objects that stay alive


def pytest_collection_modifyitems(items):
    """Start one worker on the C++ build and another on the training kernels, or both would wait."""
    first = [ROOT / "tests/client/test_cpp.py", ROOT / "tests/training/test_run.py"]
    items.sort(key=lambda item: item.path not in first)


def pytest_terminal_summary(terminalreporter):
    """Give each reason for skipping once, with the number of its tests."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(each.longrepr[2].removeprefix("Skipped: ") for each in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:4} skipped: {reason}")


@pytest.fixture(autouse=True)
def _default_log_level():
    """A command sets the level, which would decide what later tests find in `caplog`."""
    logging.getLogger("rbmlm").setLevel(logging.NOTSET)


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    os.environ["RBMLM_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    # Kept between runs, because compiling is most of a first run.
    os.environ.setdefault("RBMLM_KERNEL_DIR", str(ROOT / ".pytest_cache" / "kernels"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("RBMLM_DATA"):
        pytest.skip("needs the real corpora: set RBMLM_DATA to their folder")
    return Path(os.environ["RBMLM_DATA"])


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("corpus") / "toy.txt", toy_sentences(4000))


@pytest.fixture(scope="session")
def model_path(corpus, _private_caches):
    from rbmlm_training import train

    path = corpus.with_name("toy.rbm")
    train(corpus, path, order=3, hidden=20, classes=[6], epochs=3, threads=1)
    return path


@pytest.fixture(scope="session")
def parallel(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("parallel"), ("target", "source", "links")
    files = map(write_lines, map(folder.joinpath, names), toy_pairs(3000))
    return SimpleNamespace(**dict(zip(names, files, strict=True)))


@pytest.fixture(scope="session")
def ensemble(parallel, _private_caches):
    from rbmlm_training import train_ensemble

    folder = parallel.target.with_name("toys")
    train_ensemble(parallel.target, folder, source=parallel.source, classes=[6], **SMALL)
    return folder


@pytest.fixture(scope="session")
def scorer(model_path):
    return rbmlm.load(model_path)


@pytest.fixture(scope="session")
def documents(tmp_path_factory, _private_caches):
    """A random likelihood model, some documents, and their perplexities by the formula."""
    model, texts = likelihood_model(), random_documents(60)
    path = saved(model, tmp_path_factory.mktemp("documents") / "lm.rbm")
    perplexities = [document_perplexity(model, text) for text in texts]
    bits = [document_bits(model, text) for text in texts]
    return SimpleNamespace(model=path, texts=texts, perplexities=perplexities, bits=bits)


@pytest.fixture(scope="session")
def server(model_path):
    from rbmlm_server import Server

    unwatched = SimpleNamespace(note_text=lambda *_: None)
    with pytest.MonkeyPatch.context() as patch:
        # Many tests share it, and its warning about one test's text would be in another's log.
        patch.setattr("rbmlm_server.handlers.work.TextWatch", lambda _: unwatched)
        running = Server(model_path, "127.0.0.1:0")
    with running:
        yield running


@pytest.fixture
def open_umask():
    """New files are open to everybody, unless their maker sees to it."""
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def client(server):
    from rbmlm_client import Client

    with Client(server.address) as connected:
        yield connected


@pytest.fixture
def channel(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_send_message_length", -1)]
    with grpc.insecure_channel(server.address, options) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return ScoringServiceStub(channel)


@pytest.fixture(scope="session")
def cpp_query():
    return build_cpp(grpc=True)


@pytest.fixture
def cli(capfd):
    """Run a command in this process, and check its exit status."""

    def run(*arguments, status=0):
        capfd.readouterr()
        try:
            actual = main(list(map(str, arguments)))
        except SystemExit as stop:
            actual = stop.code
        out, err = capfd.readouterr()
        assert actual == status, err
        return SimpleNamespace(out=out, err=err, lines=out.split("\n")[:-1])

    return run
