"""The decoder calls, over gRPC."""

from collections.abc import Callable, Sequence
from typing import Any

from rbmlm.api.decoder import BatchDecoder
from rbmlm_proto.v1 import scoring_pb2 as pb


class RemoteDecoder(BatchDecoder):
    """States hold ids, so it stays with the model that gave the first one."""

    def __init__(
        self, call: Callable[[str, Any], Any], spec: pb.ModelSpec, lookahead: bool
    ) -> None:
        reply = call("BeginSentence", pb.BeginSentenceRequest(model=spec))
        super().__init__(reply.state, lookahead)
        self._call = call
        self._spec = pb.ModelSpec(name=spec.name, hash=reply.model_hash)

    def _extend(self, states: bytes, lines: bytes) -> tuple[Sequence[float], bytes, Sequence[int]]:
        request = pb.ExtendRequest(
            model=self._spec,
            states=states,
            phrases=pb.Phrases(lines=lines),
            lookahead=self.lookahead,
        )
        reply = self._call("Extend", request)
        return reply.scores, reply.states, reply.unknown_counts

    def _end(self, states: bytes) -> Sequence[float]:
        request = pb.EndSentenceRequest(model=self._spec, states=states, lookahead=self.lookahead)
        return list(self._call("EndSentence", request).scores)

    def _estimate(self, lines: bytes) -> Sequence[float]:
        request = pb.EstimatePhrasesRequest(model=self._spec, phrases=pb.Phrases(lines=lines))
        return list(self._call("EstimatePhrases", request).scores)
