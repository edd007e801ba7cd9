"""The settings of a run, and those that it inherits from a checkpoint or a model to adapt."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rbmlm.errors import InputError
from rbmlm.model import CLASSES, WORDS, Model
from rbmlm.text.settings import TextSettings
from rbmlm_training.data.languages import TURKIC, language_code
from rbmlm_training.data.spelling import spelling_blocks
from rbmlm_training.objectives.base import Objective
from rbmlm_training.options import TrainingOptions, as_class_counts, flag
from rbmlm_training.registry import DEFAULT_OBJECTIVE

_TEXT_FIELDS = frozenset(field.name for field in dataclasses.fields(TextSettings))
FREE_ON_RESUME = ("epochs", "patience", "learning_rate")


def normalize_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Accept keyword arguments that mirror the flags, such as `classes=50` or `tokenize=True`."""
    settings = dict(given)
    if settings.get("classes") is not None:
        settings["classes"] = as_class_counts(settings["classes"])
    if isinstance(tokenize := settings.get("tokenize"), bool):
        settings["tokenize"] = settings.pop("language", None) or "en" if tokenize else None
    return settings


def split_settings(settings: Mapping[str, Any]) -> tuple[TrainingOptions, TextSettings]:
    """Split keyword arguments into training options and text settings."""
    options = {name: value for name, value in settings.items() if name not in _TEXT_FIELDS}
    return TrainingOptions(**options), TextSettings.among(settings)


def resumed_settings(
    given: Mapping[str, Any], options: TrainingOptions, model: Model
) -> dict[str, Any]:
    """Return a checkpoint's settings, with the given changes. Refuse any that would break it."""
    stored = dataclasses.asdict(options) | dataclasses.asdict(model.text)
    given = without_same_language(given, stored)
    fixed = {name: value for name, value in stored.items() if name not in FREE_ON_RESUME}
    _refuse_changes(given, fixed, "the checkpoint")
    return stored | dict(given)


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
    }
    objective = given.get("objective", before.get("objective", DEFAULT_OBJECTIVE))
    fixed |= Objective.of(TrainingOptions(objective=objective)).inherited_options(model)
    given = without_same_language(given, fixed)
    _refuse_changes(given, fixed, "the model given to --init")
    settings = {"objective": objective} | dict(given) | fixed
    if Objective.of(split_settings(settings)[0]).formula != model.formula:
        raise InputError(
            f"--objective {objective} cannot adapt the model given to --init, "
            f"whose formula is {model.formula.name}"
        )
    return settings


def without_same_language(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Drop a language setting that equals the stored one, and refuse one that differs."""
    rest, before = dict(given), stored.get("tokenize")
    rest.pop("piece_count", None)  # the pieces have been learned
    if language := rest.pop("language", None):
        code = language_code(language)
        is_turkic = bool(stored.get("lowercase")) and code in TURKIC
        has_same_case = is_turkic == bool(stored.get("turkic_case"))
        if not (code == language_code(before) if before else has_same_case):
            raise InputError(f"--language cannot change: {language} reads the text differently")
    now = rest.get("tokenize")
    if now and before and (now == before or language_code(now) == language_code(before)):
        del rest["tokenize"]
    return rest


def _refuse_changes(given: Mapping[str, Any], fixed: Mapping[str, Any], source: str) -> None:
    for name, value in given.items():
        if name in fixed and (tuple(value) if isinstance(value, list) else value) != fixed[name]:
            raise InputError(f"{flag(name)} cannot change: {source} has {fixed[name]}")
