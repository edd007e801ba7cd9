"""Calls from Python: to a model in this process, and to a server."""

import asyncio
import contextlib
import functools
import http.client
import json
import multiprocessing
import socket
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import kenlm
import sentencepiece

import rbmlm
from benchmarks.common.harness import serving
from benchmarks.speed.jobs.inputs import SCRIPTS, SMALL_LINES, Inputs, afresh
from benchmarks.speed.jobs.timing import Job, Timer, cpu_timer
from rbmlm_adapters import kenlm as adapter
from rbmlm_client import Client

CALL_LINES = 1000
Work = Callable[[list[str]], object]


def each(call: Callable[[Any], object]) -> Work:
    return lambda lines: list(map(call, lines))


def by_base_score(module: Any, model: Any) -> Work:
    def sentence(line: str) -> None:
        state, after = module.State(), module.State()
        model.BeginSentenceWrite(state)
        for word in line.split():
            model.BaseScore(state, word, after)
            state, after = after, state

    return each(sentence)


def in_python(inputs: Inputs) -> Iterator[Job]:
    ours, theirs = inputs.models()
    scorer, peer, adapted = rbmlm.load(ours), kenlm.Model(str(theirs)), adapter.Model(ours)
    trained, decoder = rbmlm.load(inputs.kyoto.model("likelihood")), scorer.decoder()

    def by_steps(line: str) -> None:
        state = decoder.begin()
        for word in line.split():
            _, state, _ = decoder.step(state, word)

    def job(name: str, work: Work, peer_name: str, peer_work: Work) -> Job:
        def timers(is_large: bool) -> tuple[Timer, Timer]:
            lines = inputs.lines(is_large)
            return cpu_timer(work, lines), cpu_timer(peer_work, lines)

        return Job(name, f"kenlm's `{peer_name}`", timers)

    whole, steps = ("score", each(peer.score)), ("BaseScore", by_base_score(kenlm, peer))
    yield job("`score_batch`", scorer.score_batch, *whole)
    yield job("`score_batch`, not quantised", trained.score_batch, *whole)
    yield job("`score`", each(scorer.score), *whole)
    yield job("`Decoder.step`", each(by_steps), *steps)
    yield job("the kenlm adapter's `score`", each(adapted.score), *whole)
    yield job("the kenlm adapter's `BaseScore`", by_base_score(adapter, adapted), *steps)
    listed = (each(lambda line, x=model: list(x.full_scores(line))) for model in (adapted, peer))
    yield job("the kenlm adapter's `full_scores`", next(listed), "full_scores", next(listed))


def in_each_script(inputs: Inputs) -> Iterator[Job]:
    def timers(code: str, is_large: bool) -> tuple[Timer, Timer]:
        paths, lines = inputs.pieces(code), inputs.raw_texts(code)[1]
        lines = afresh(lines[: None if is_large else SMALL_LINES])
        peer = kenlm.Model(str(paths.theirs))
        cut = sentencepiece.SentencePieceProcessor(str(paths.cutter)).encode
        theirs = each(lambda line: peer.score(" ".join(cut(line, out_type=str))))

        def ours() -> float:  # a new scorer has seen no word yet
            return cpu_timer(rbmlm.load(paths.ours).score_batch, lines)()

        return ours, cpu_timer(theirs, lines)

    for name, code in SCRIPTS.items():
        peer = "sentencepiece with kenlm"
        yield Job(f"`score_batch`, raw {name}", peer, functools.partial(timers, code))


def _serve_echo(ports: Any) -> None:
    async def echo(request: bytes, _: object) -> bytes:
        return request

    async def serve() -> None:
        methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("bare", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        ports.put(port)
        await server.wait_for_termination()

    asyncio.run(serve())


def through_a_server(inputs: Inputs) -> Iterator[Job]:
    """Each side makes 20 calls, of one sentence or of 1,000."""
    path, spawn = inputs.models()[0], multiprocessing.get_context("spawn")
    bare = spawn.Process(target=_serve_echo, args=[ports := spawn.Queue()], daemon=True)
    bare.start()
    with socket.create_server(("127.0.0.1", 0)) as free:
        web = f"127.0.0.1:{free.getsockname()[1]}"
    local, lines = rbmlm.load(path), inputs.lines(True)
    with (
        serving(path, "--http-listen", web) as (address, server),
        Client(address) as client,
        grpc.insecure_channel(f"127.0.0.1:{ports.get()}", [("grpc.enable_http_proxy", 0)]) as to,
        contextlib.closing(http.client.HTTPConnection(web)) as connection,
    ):
        echo: Any = to.unary_unary("/bare/Echo")

        def floor(batch: list[str]) -> None:
            echo(batch[0].encode())
            local.score_batch(batch)

        def by_http(batch: list[str]) -> object:
            connection.request("POST", "/v1/score", json.dumps({"sentences": batch}).encode())
            return json.load(connection.getresponse())["scores"]

        def timers(work: Work, is_large: bool) -> tuple[Timer, Timer]:
            size = CALL_LINES if is_large else 1
            batches = [lines[at : at + size] for at in range(0, 20 * size, size)]
            sides = (work, server.pid), (floor, bare.pid)
            return tuple(cpu_timer(each(call), batches, server=pid) for call, pid in sides)

        for name, work in (("gRPC, `Client.score_batch`", client.score_batch), ("HTTP", by_http)):
            yield Job(name, "a gRPC echo and the local call", functools.partial(timers, work))
    bare.terminate()
