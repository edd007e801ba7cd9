"""A client gives what one local model would, whatever the input's size and across swaps."""

import asyncio

import numpy as np
import pytest

import rbmlm
from rbmlm_client import AsyncClient, Client, ServerError
from rbmlm_rerank.adding import add_features
from rbmlm_server import Server
from support import WORDS, random_model, saved, source_model, wait_until, write_lines

LOOPBACK = "127.0.0.1:0"
OLD, NEW = random_model(seed=1), random_model(5, 7, words=WORDS[::-1], seed=2)
METHODS = {
    "vocabulary": lambda scorer: scorer.vocabulary(),
    "hidden_features": lambda scorer: scorer.hidden_features(["a cat", "", "b"]),
    "score_ids": lambda scorer: scorer.score_ids([3, 4], [2]).totals,
    "full_scores": lambda scorer: scorer.full_scores("a zebra cat b a", bos=False),
    "score with a source": lambda scorer: scorer.score("a cat", source="eins"),
    "in": lambda scorer: "cat" in scorer,
}


def swap(server, model, path):
    before = server.hashes
    saved(model, path)
    wait_until(lambda: server.hashes != before)
    return rbmlm.load(path)


@pytest.mark.parametrize("grace", [0, 600])
def test_an_unpinned_client_follows_a_swap(tmp_path, grace):
    path = saved(OLD, tmp_path / "m")
    with Server(path, LOOPBACK, poll=0.02, grace=grace) as server:
        clients, old = (
            {name: Client(server.address) for name in [*METHODS, "info"]},
            rbmlm.load(path),
        )
        for name, method in METHODS.items():
            np.testing.assert_equal(method(clients[name]), method(old))
        assert clients["info"].info == old.info
        new = swap(server, NEW, path)
        for name, method in METHODS.items():
            np.testing.assert_equal(method(clients[name]), method(new))
        wait_until(lambda: clients["info"].info == new.info)
        for each in clients.values():
            each.close()


def test_a_swap_to_a_model_that_reads_the_source(tmp_path):
    path = saved(OLD, tmp_path / "m")
    with Server(path, LOOPBACK, poll=0.02) as server, Client(server.address) as client:
        client.score("a cat", source="eins")
        new = swap(server, source_model(), path)
        assert client.score("a cat", source="eins") == new.score("a cat", source="eins")


@pytest.mark.parametrize("grace", [0, 600])
def test_ids_keep_to_the_vocabulary_that_gave_them(tmp_path, grace):
    path = saved(OLD, tmp_path / "m")
    with Server(path, LOOPBACK, poll=0.02, grace=grace) as server, Client(server.address) as client:
        ids, expected = [client.vocabulary().index("cat")], client.score("cat")
        new = swap(server, NEW, path)
        assert client.score("cat") == new.score("cat")
        if grace:
            assert client.score_ids(ids, [1]).totals[0] == expected
        else:
            with pytest.raises(ServerError, match="new ids"):
                client.score_ids(ids, [1])
        ids = [client.vocabulary().index("cat")]
        assert client.score_ids(ids, [1]).totals[0] == new.score("cat")


def test_no_method_mixes_the_models_of_two_servers(tmp_path):
    paths = [saved(random_model(seed=seed), tmp_path / f"m{seed}") for seed in (1, 2)]
    many = ["a cat " + "b" * 100] * 6000
    lines = "\n".join(many).encode()
    jobs = [
        lambda scorer: scorer.score_lines(lines).totals,
        lambda scorer: scorer.score_batch(many, sources=many),
        lambda scorer: scorer.score_ngrams(many),
        lambda scorer: scorer.score_ids([3, 4] * 50_000, [2] * 50_000).totals,
        lambda scorer: np.concatenate(scorer.hidden_features(many)),
    ]
    with (
        Server(paths[0], LOOPBACK) as first,
        Server(paths[1], LOOPBACK) as second,
        Client(f"{first.address},{second.address}") as client,
    ):
        wait_until(lambda: client.score("a") != client.score("a"))
        for job in jobs:
            result = job(client)
            assert any(np.array_equal(result, job(rbmlm.load(path))) for path in paths)


def test_one_list_gets_one_models_features_and_the_client_stays_unpinned(tmp_path):
    path = saved(OLD, tmp_path / "m")
    nbest = write_lines(tmp_path / "list", [f"0 ||| a cat{' ' * 1000} ||| F= 1 ||| 0"] * 6000)
    expected = list(add_features(nbest, {"LM": rbmlm.load(path)}))
    assert len(expected) > 1
    with Server(path, LOOPBACK, poll=0.02) as server, Client(server.address) as client:
        blocks = add_features(nbest, {"LM": client})
        first = next(blocks)
        new = swap(server, NEW, path)
        assert b"".join([first, *blocks]) == b"".join(expected)
        assert client.score("a") == new.score("a")


def test_pinned_members_have_their_hashes(ensemble):
    with Server(ensemble, LOOPBACK) as server, Client(server.address) as client:
        members, local = client.members(pinned=True), rbmlm.load_ensemble(ensemble)
        assert list(members) == list(local)
        for name, member in members.items():
            with member:
                assert member.connection.model_hash == local[name].info.hash


def test_ngrams_of_any_size(model_path, client, scorer):
    ngrams = ["a\nman " + "x" * 70_000] * 70  # more than one request to `small` may hold

    async def awaited(address):
        async with AsyncClient(address) as other:
            return await other.score_ngrams(ngrams)

    with Server(model_path, LOOPBACK, memory_budget=32) as small, Client(small.address) as blocking:
        assert blocking.score_ngrams(ngrams) == scorer.score_ngrams(ngrams)
        assert asyncio.run(awaited(small.address)) == scorer.score_ngrams(ngrams)
    assert client.score_ngrams([]) == []
    with pytest.raises(rbmlm.InputError, match="after the first 8, n-gram 2 has 1 words"):
        client.score_ngrams([*ngrams[:9], "a"])
    with pytest.raises(rbmlm.InputError, match="surrogate"):
        client.score_ngrams(["a man \ud800"])


def test_short_sentences_with_sources_that_fill_more_than_a_request(tmp_path):
    path, sentences = saved(source_model(), tmp_path / "m"), ["a cat", "b"] * 25
    sources = [f"{'eins ' * (n % 3)}{n:x<100000}" for n in range(50)]
    with Server(path, LOOPBACK, memory_budget=32) as server, Client(server.address) as client:
        actual = client.score_batch(sentences, sources=sources)
    assert actual == rbmlm.load(path).score_batch(sentences, sources=sources)


def test_hidden_features_of_a_sentence_that_fills_more_than_a_reply(tmp_path):
    path = saved(random_model(5, 1024, 0.1), tmp_path / "m")
    words = np.random.default_rng(0).choice(["a", "b", "cat", "<s>", "</s>"], 17_000)
    sentences = ["a b", f"<s> {' '.join(words)} </s>", "", " " * 9000, "cat"]
    with Server(path, LOOPBACK) as server, Client(server.address) as client:
        assert client.hidden_features([]) == []
        actual = client.hidden_features(sentences)
    for ours, theirs in zip(actual, rbmlm.load(path).hidden_features(sentences), strict=True):
        assert np.array_equal(ours, theirs)
