"""Run Whisper's search many times over the same clips, and keep each result in a folder."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from transformers import AutoProcessor, WhisperForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.speech.emissions import RATE
from rbmlm_rerank.lists.normalizing import normalizer

BATCH, MAX_TOKENS = 10, 120


@functools.cache
def recogniser(size: str) -> tuple[Any, Any]:
    """Return a network and its processor."""
    name = f"openai/whisper-{size}"
    return WhisperForConditionalGeneration.from_pretrained(name), AutoProcessor.from_pretrained(
        name
    )


class Clips:
    """Some clips of up to 30 seconds. `hear` returns the samples of the clip with a number."""

    def __init__(
        self, size: str, references: Sequence[str], hear: Callable[[int], np.ndarray], folder: Path
    ) -> None:
        self.size, self.references, self.hear, self._folder = size, references, hear, folder
        folder.mkdir(parents=True, exist_ok=True)

    def transcripts(
        self, name: str, beams: int, make: Callable[[], Any] | None = None, prompt: str = ""
    ) -> list[str]:
        """Search with the processor that `make` returns, unless the result is stored."""
        if not (path := self._folder / f"{name}-{beams}.json").exists():
            found, guide = [], make and make()
            for encoded in self.encoded().split(BATCH):
                with _shared_work(recogniser(self.size)[0], len(encoded)):
                    found += search(self.size, encoded, beams, guide, prompt)
            path.write_text(json.dumps(found))
        return json.loads(path.read_text())

    def encoded(self) -> torch.Tensor:
        """Return the encoder's output for every clip."""
        if not (path := self._folder / "encoded.pt").exists():
            network, processor = recogniser(self.size)
            clips = map(self.hear, range(len(self.references)))
            features = (processor(x, sampling_rate=RATE, return_tensors="pt") for x in clips)
            torch.save(torch.cat([network.model.encoder(**each)[0] for each in features]), path)
        return torch.load(path)

    def errors(self, texts: Sequence[str]) -> np.ndarray:
        """Return each clip's word errors and words, after Whisper's English normaliser."""
        sides = (
            [normalizer("speech")(x).split() for x in each] for each in (texts, self.references)
        )
        return np.array([(Levenshtein.distance(a, b), len(b)) for a, b in zip(*sides, strict=True)])


def search(size: str, encoded: torch.Tensor, beams: int, guide: Any, prompt: str = "") -> list[str]:
    """Return each clip's transcript."""
    network, processor = recogniser(size)
    tokens = network.generate(
        encoder_outputs=BaseModelOutput(encoded),
        logits_processor=[guide] if guide else None,
        prompt_ids=processor.get_prompt_ids(prompt, "pt") if prompt else None,
        **{"language": "en", "num_beams": beams, "max_new_tokens": MAX_TOKENS},
    )
    return processor.batch_decode(tokens, skip_special_tokens=True)


@contextlib.contextmanager
def _shared_work(network: Any, clips: int) -> Iterator[None]:
    """For one search, let a clip's beams share the keys and values of its audio.

    transformers keeps a copy for each beam, and also scores the next token at every position of a
    prompt. Without that work the result is the same. The timed searches do not use this.
    """

    def attend(layer: Any, kept: list[Any], hidden: Any, key_value_states: Any, **_: Any) -> Any:
        def heads(states: torch.Tensor) -> torch.Tensor:
            return states.unflatten(2, (layer.num_heads, -1)).transpose(1, 2).contiguous()

        if not kept:
            audio = key_value_states.unflatten(0, (clips, -1))[:, 0]
            kept += [heads(layer.k_proj(audio)), heads(layer.v_proj(audio))]
        queries = heads(layer.q_proj(hidden).view(clips, -1, hidden.shape[2]))
        found = torch.nn.functional.scaled_dot_product_attention(queries, *kept)
        return layer.out_proj(found.transpose(1, 2).reshape(hidden.shape)), None

    with contextlib.ExitStack() as stack:
        for layer in (each.encoder_attn for each in network.model.decoder.layers):
            forward = functools.partial(attend, layer, [])
            stack.enter_context(mock.patch.object(layer, "forward", forward))
        stack.enter_context(network.proj_out.register_forward_pre_hook(lambda _, x: x[0][:, -1:]))
        yield
