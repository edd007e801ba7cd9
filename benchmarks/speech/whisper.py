"""Whisper with no model, with rescoring and with the logits processor, beside a KenLM.

espeak-ng speaks Multi30K's captions. Every weight is chosen on dev. Each search is kept in WORK,
so a run that was stopped goes on. It needs espeak-ng, lmplz, kenlm, torch and transformers.
"""

import contextlib
import functools
import itertools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from transformers import AutoProcessor, GenerationMixin, WhisperForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput
from whisper_normalizer.english import EnglishTextNormalizer

import rbmlm
from benchmarks.common.harness import kenlm_model, parser_with_data, print_table
from benchmarks.speech.emissions import RATE, VOICES, speak, spoken_lines
from rbmlm_adapters.transformers import LogitsProcessor
from rbmlm_adapters.words import WordModel
from rbmlm_rerank import ListFormat, NBestList, with_features
from rbmlm_training import train

RECOGNISER = "openai/whisper-tiny"
PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
KENLM, OURS = "KenLM", "likelihood"
SEEN = 200  # the first test captions, which showed the need for the charge on repeats
BEAMS, BATCH, MAX_TOKENS = 5, 10, 60
normalized = functools.cache(EnglishTextNormalizer())

Lists = list[dict[str, Any]]  # each utterance's hypotheses and scores, the best first
Point = tuple[float, float]  # a weight and a word bonus


class KenlmWords(WordModel):
    """A KenLM file with a list of its words, so that both models get the same look-ahead."""

    def __init__(self, path: Path, vocabulary: list[str]) -> None:
        super().__init__(path)
        self._vocabulary = vocabulary

    def listed_words(self, *, may_be_partial: bool = False) -> list[str]:
        return self._vocabulary


class Speech:
    """Some spoken sentences, and Whisper's searches over them."""

    def __init__(self, references: list[str], folder: Path) -> None:
        self.references, self._folder = references, folder
        folder.mkdir(exist_ok=True)

    def encode(self, number: int) -> torch.Tensor:
        """Run the encoder on one utterance."""
        model, processor = recogniser()
        audio = speak(self.references[number], VOICES[number % len(VOICES)]) / 2**15
        features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
        return model.model.encoder(features).last_hidden_state

    def batches(self) -> Iterator[torch.Tensor]:
        """Yield the encoder's outputs."""
        for start in range(0, len(self.references), BATCH):
            if not (path := self._folder / f"encoded-{start}.pt").exists():
                torch.save(torch.cat([*map(self.encode, range(start, start + BATCH))]), path)
            yield torch.load(path)

    def lists(self, name: str, beams: int, make: Callable[[], list[Any]] = list) -> Lists:
        """Search with the processors that `make` returns, unless the result is stored."""
        path = self._folder / f"{name}-{beams}.jsonl"
        done = len(path.read_text().splitlines()) if path.exists() else 0
        if done < len(self.references):
            processors = make()
            for encoded in itertools.islice(self.batches(), done // BATCH, None):
                with shared_cross_attention():
                    found = search(encoded, beams, processors)
                with path.open("a") as file:
                    file.write("".join(f"{json.dumps(each)}\n" for each in found))
        return list(map(json.loads, path.read_text().splitlines()))[: len(self.references)]

    def errors(self, texts: list[str]) -> np.ndarray:
        """Return each utterance's word errors and words, after Whisper's English normaliser."""
        pairs = zip(texts, self.references, strict=True)
        words = [(normalized(heard).split(), normalized(said).split()) for heard, said in pairs]
        return np.array([(Levenshtein.distance(*pair), len(pair[1])) for pair in words])


@functools.cache
def recogniser() -> tuple[Any, Any]:
    model = WhisperForConditionalGeneration.from_pretrained(RECOGNISER)
    return model, AutoProcessor.from_pretrained(RECOGNISER)


@contextlib.contextmanager
def shared_cross_attention() -> Iterator[None]:
    """For one search, let an utterance's beams share the keys and values of its audio.

    transformers keeps a copy for each beam. Sharing gives the same result in a fraction of the
    time, which the weights' search needs. The timed searches do not use it.
    """

    def attend(layer: Any, kept: list[Any], hidden: Any, key_value_states: Any, **_: Any) -> Any:
        def heads(states: torch.Tensor) -> torch.Tensor:
            return states.unflatten(2, (layer.num_heads, -1)).transpose(1, 2).contiguous()

        if not kept:
            audio = key_value_states.unflatten(0, (BATCH, -1))[:, 0]
            kept += [heads(layer.k_proj(audio)), heads(layer.v_proj(audio))]
        queries = heads(layer.q_proj(hidden).view(BATCH, -1, hidden.shape[2]))
        found = torch.nn.functional.scaled_dot_product_attention(queries, *kept)
        return layer.out_proj(found.transpose(1, 2).reshape(hidden.shape)), None

    with contextlib.ExitStack() as stack:
        for layer in (each.encoder_attn for each in recogniser()[0].model.decoder.layers):
            forward = functools.partial(attend, layer, [])
            stack.enter_context(mock.patch.object(layer, "forward", forward))
        yield


def search(encoded: torch.Tensor, beams: int, processors: list[Any]) -> Lists:
    """Whisper's own `generate` wraps this one, but cannot return all the beams."""
    model, processor = recogniser()
    prompt = processor.tokenizer.encode(PROMPT, add_special_tokens=False)
    found = GenerationMixin.generate(
        model,
        encoder_outputs=BaseModelOutput(encoded),
        decoder_input_ids=torch.tensor([prompt] * len(encoded)),
        logits_processor=processors,
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=MAX_TOKENS,
        output_scores=True,
        return_dict_in_generate=True,
    )
    texts = processor.batch_decode(found.sequences, skip_special_tokens=True)
    scores = [0.0] * len(texts)
    if beams > 1:  # undo the division by the length
        scores = (found.sequences_scores * (found.beam_indices >= 0).sum(1)).tolist()
    return [
        {"hypotheses": texts[at : at + beams], "scores": scores[at : at + beams]}
        for at in range(0, len(texts), beams)
    ]


def climb(error: Callable[[Point], float]) -> Point:
    """Hill-climb on a grid of weights and word bonuses, until no neighbour is better."""
    best, before = (0.2, 1.0), None
    while best != before:
        before, (weight, bonus) = best, best
        near = [(round(weight + step, 1), bonus) for step in (-0.1, 0.1)]
        best = min([best, *near, (weight, bonus - 0.5), (weight, bonus + 0.5)], key=error)
    return best


def wer(errors: np.ndarray) -> Any:
    return 100 * errors[..., 0].sum(-1) / errors[..., 1].sum(-1)


def firsts(lists: Lists) -> list[str]:
    return [each["hypotheses"][0] for each in lists]


def rescorer(speech: Speech, scorer: Any) -> Callable[[Point], np.ndarray]:
    """Return a function from weights to the errors after rescoring the beams."""
    lists = speech.lists("none", BEAMS)
    texts, scores = ([each[field] for each in lists] for field in ("hypotheses", "scores"))
    nbest = NBestList.from_hypotheses(texts, scores, form=ListFormat(normalize="speech"))
    model = with_features(nbest, {"LM0": scorer}).column("LM0").reshape(-1, BEAMS)
    words = np.array([[len(text.split()) for text in each] for each in texts])

    def errors(point: Point) -> np.ndarray:
        choices = (np.array(scores) + point[0] * model + point[1] * words).argmax(1)
        return speech.errors([each[at] for each, at in zip(texts, choices, strict=True)])

    return errors


class Systems:
    """The two language models, in each of their uses."""

    def __init__(self, lines: list[str], work: Path) -> None:
        self._path, counts = work / f"spoken.{OURS}", work / f"spoken.{KENLM}"
        if not self._path.exists():
            kenlm_model("\n".join([*lines, ""]).encode(), counts)
            train(sentences=lines, output=self._path, objective=OURS, threads=1)
        self._kenlm = KenlmWords(counts, sorted(set(" ".join(lines).split())))
        self.scorers = {KENLM: self._kenlm.scorer, OURS: rbmlm.load(self._path)}

    def processors(self, name: str, point: Point) -> list[Any]:
        weights = {"weight": point[0], "word_bonus": point[1]}
        make = functools.partial(LogitsProcessor, self._path, recogniser()[1].tokenizer, **weights)
        if name == OURS:
            return [make()]
        with mock.patch("rbmlm_adapters.transformers.WordModel", return_value=self._kenlm):
            return [make()]

    def guided(self, speech: Speech, name: str, beams: int, point: Point) -> np.ndarray:
        make = functools.partial(self.processors, name, point)
        return speech.errors(firsts(speech.lists(f"{name}-{point[0]}-{point[1]}", beams, make)))


def print_errors(systems: Systems, dev: Speech, test: Speech) -> dict[str, Point]:
    """Print the table of error rates, and return the processors' weights."""
    draws = np.random.default_rng(0).choice(len(test.references), (10_000, len(test.references)))
    fine = list(itertools.product(np.arange(31) / 10, np.arange(-4, 21) / 2))
    rows, chosen = [], {}

    def interval(errors: np.ndarray, base: np.ndarray | None = None) -> str:
        samples = wer(errors[draws]) - (0 if base is None else wer(base[draws]))
        form = "{:.1f} to {:.1f}" if base is None else "{:+.1f} to {:+.1f}"
        return form.format(*np.percentile(samples, [2.5, 97.5]))

    for beams, use in ((BEAMS, "rescoring"), (BEAMS, "processor"), (1, "processor")):
        plain, base = (each.errors(firsts(each.lists("none", beams))) for each in (dev, test))
        if (beams, use) != (BEAMS, "processor"):
            rows.append([beams, "none", "", "", f"{wer(plain):.2f}", f"{wer(base):.2f}"])
            rows[-1] += [interval(base), "", ""]
        found = {}
        for name, scorer in systems.scorers.items():
            on_dev, on_test = (
                rescorer(each, scorer)
                if use == "rescoring"
                else functools.partial(systems.guided, each, name, beams)
                for each in (dev, test)
            )
            rate = functools.cache(lambda point, on_dev=on_dev: wer(on_dev(point)))
            if beams > 1:  # greedy search takes the weights of beam search
                chosen[name] = min(fine, key=rate) if use == "rescoring" else climb(rate)
            point = chosen[name]
            errors = found[name] = on_test(point)
            rows.append([beams, name, use, "{:g}, {:g}".format(*point), f"{rate(point):.2f}"])
            rows[-1] += [f"{wer(errors):.2f}", interval(errors), interval(errors, base)]
            rows[-1] += [interval(errors, found[KENLM]) if name == OURS else ""]
    header = ["beams", "model", "use", "weight, bonus", "dev WER", "test WER", "95% interval"]
    print_table([*header, "minus no model's", "minus KenLM's"], rows)
    return chosen


def print_times(systems: Systems, test: Speech, points: dict[str, Point], count: int) -> None:
    """Time the search alone. The sides take turns, and no processor sees an utterance twice."""
    rows, names = [], list(systems.scorers)
    utterances = torch.cat(list(itertools.islice(test.batches(), 1 + count // BATCH)))
    for beams in (1, BEAMS):
        sides = {"none": []} | {each: systems.processors(each, points[each]) for each in names}
        totals = dict.fromkeys(sides, 0.0)
        for number, encoded in enumerate(utterances[: 1 + count].split(1)):
            for name in np.roll(list(sides), number):
                started = time.perf_counter()
                search(encoded, beams, sides[name])
                totals[name] += (time.perf_counter() - started) * (number > 0)  # after a warm-up
        ratios = (f"{totals[name] / totals['none']:.2f}" for name in names)
        rows.append([beams, f"{totals['none'] / count:.2f}", *ratios])
    print_table(["beams", "seconds an utterance, no model", *(f"× with {n}" for n in names)], rows)


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--dev", type=int, default=60, help=f"utterances, a multiple of {BATCH}")
    parser.add_argument("--test", type=int, default=200, help=f"utterances, a multiple of {BATCH}")
    parser.add_argument("--timed", type=int, default=12, help="utterances")
    arguments = parser.parse_args()
    work, folder = arguments.work, arguments.data / "multi30k"
    work.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    systems = Systems(spoken_lines(folder / "train.en"), work)
    dev = Speech(spoken_lines(folder / "dev.en")[: arguments.dev], work / "dev")
    test = Speech(spoken_lines(folder / "test.en")[SEEN:][: arguments.test], work / "test")
    points = print_errors(systems, dev, test)
    if arguments.timed:
        print_times(systems, test, points, arguments.timed)


if __name__ == "__main__":
    main()
