"""Which settings a run takes from the checkpoint or the model that it goes on from."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rbmlm.errors import InputError
from rbmlm.model import CLASSES, WORDS, Model
from rbmlm.text.settings import TextSettings
from rbmlm.text.units import cut_lines
from rbmlm_training.data.languages import TURKIC, language_code
from rbmlm_training.data.spelling import spelling_blocks
from rbmlm_training.objectives.base import Objective
from rbmlm_training.options import TrainingOptions, as_class_counts, flag
from rbmlm_training.registry import DEFAULT_OBJECTIVE

_TEXT_FIELDS = frozenset(field.name for field in dataclasses.fields(TextSettings))
FREE_ON_RESUME = ("epochs", "patience", "learning_rate")


def as_flags_give_them(given: Mapping[str, Any]) -> dict[str, Any]:
    """Let Python's keyword arguments be written as the flags are."""
    settings = dict(given)
    if settings.get("classes") is not None:
        settings["classes"] = as_class_counts(settings["classes"])
    if isinstance(tokenize := settings.get("tokenize"), bool):
        settings["tokenize"] = settings.pop("language", None) or "en" if tokenize else None
    return settings


def split_settings(settings: Mapping[str, Any]) -> tuple[TrainingOptions, TextSettings]:
    """Sort keyword arguments into the two kinds of settings."""
    options = {name: value for name, value in settings.items() if name not in _TEXT_FIELDS}
    return TrainingOptions(**options), TextSettings.among(settings)


def resumed_settings(
    given: Mapping[str, Any], options: TrainingOptions, model: Model
) -> dict[str, Any]:
    """Return a checkpoint's settings, with those changes that do not break it."""
    stored = dataclasses.asdict(options) | dataclasses.asdict(model.text)
    given = without_same_language(given, stored)
    fixed = {name: value for name, value in stored.items() if name not in FREE_ON_RESUME}
    _refuse_changes(given, fixed, "the checkpoint")
    return stored | dict(given)


class _FirstUnitRules(TextSettings):
    """Cuts every line, and leaves a run of unseen characters as one piece."""

    def _finish(self, text: str) -> str:
        words = self._as_words(text)
        return words if self.has_whole_words else cut_lines(words, self.pieces, split_unseen=False)


def with_first_unit_rules(text: TextSettings) -> TextSettings:
    """Return settings that give a run of release 0.1.0 the very tokens that it began with."""
    return _FirstUnitRules(**vars(text))


def inherited_settings(given: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Return the shape and text settings of a model that is being adapted, and its objective."""
    first = model.sub_blocks[0]
    before = model.training.get("options", {})
    fixed = dataclasses.asdict(model.text) | {
        "order": model.order,
        "hidden": model.hidden,
        "embedding_size": 0 if first.projections is None else first.weights.shape[1],
        "class_only": (first.role, first.factor) != (WORDS, 0),
        "classes": tuple(
            before.get("classes")
            or [len(block.weights) - 3 for block in model.sub_blocks if block.role == CLASSES]
            or [0]
        ),
        "spelling": bool(spelling_blocks(model)),
        "backward": model.formula.backward,
    }
    if model.formula.is_probability:
        fixed["direct_order"] = model.direct_order
        fixed["direct_bits"] = len(model.direct).bit_length() - 1 if model.direct_order else None
    given = without_same_language(given, fixed)
    _refuse_changes(given, fixed, "the model given to --init")
    settings = {"objective": before.get("objective", DEFAULT_OBJECTIVE)} | dict(given) | fixed
    if Objective.of(split_settings(settings)[0]).formula != model.formula:
        raise InputError(
            f"--objective {settings['objective']} cannot adapt the model given to --init, "
            f"whose formula is {model.formula.name}"
        )
    return settings


def without_same_language(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out a language that is the stored one, however written, and refuse another case."""
    rest, before = dict(given), stored.get("tokenize")
    rest.pop("piece_count", None)  # the pieces have been learned
    if language := rest.pop("language", None):
        code = language_code(language)
        is_turkic = bool(stored.get("lowercase")) and code in TURKIC
        if (
            code != language_code(before)
            if before
            else is_turkic != bool(stored.get("turkic_case"))
        ):
            raise InputError(f"--language cannot change: {language} reads the text differently")
    now = rest.get("tokenize")
    if now and before and (now == before or language_code(now) == language_code(before)):
        del rest["tokenize"]
    return rest


def _refuse_changes(given: Mapping[str, Any], fixed: Mapping[str, Any], source: str) -> None:
    for name, value in given.items():
        if name in fixed and (tuple(value) if isinstance(value, list) else value) != fixed[name]:
            raise InputError(f"{flag(name)} cannot change: {source} has {fixed[name]}")
