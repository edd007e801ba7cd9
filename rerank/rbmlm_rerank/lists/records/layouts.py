"""The JSON records of speech recognisers, in the plain form. Errors are ValueErrors."""

from typing import Any

from rbmlm.text.units import WORD_START


def from_speech(record: Any) -> Any:
    """Convert a record of HyPoradise or of ESPnet 1, and keep its reference. Others stay."""
    if not isinstance(record, dict) or "hypotheses" in record:
        return record
    if "espnet" in record:
        return {"id": record.get("id"), **_from_espnet(record["espnet"])}
    if "input" in record:
        return {
            "id": record.get("id"),
            "hypotheses": record["input"],
            "scores": record.get("am_score", record.get("score")),
            "reference": record.get("output"),
        }
    return record


def _from_espnet(utterance: Any) -> dict[str, Any]:
    entries = utterance.get("output") if isinstance(utterance, dict) else None
    if not isinstance(entries, list) or not all(
        isinstance(each, dict) and isinstance(each.get("rec_text"), str) for each in entries
    ):
        raise ValueError('expected ESPnet\'s results for one speaker: an "output" with "rec_text"')
    return {
        # ESPnet joins its tokens, and leaves SentencePiece's marks in the place of spaces.
        "hypotheses": [each["rec_text"].replace(WORD_START, " ") for each in entries],
        "scores": [each.get("score") for each in entries],
        "reference": entries[0].get("text") if entries else None,
    }
