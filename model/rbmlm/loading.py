"""Open any kind of model for scoring, by its file's content."""

from rbmlm.files import PathLike
from rbmlm.mixing.kenlm_files import is_kenlm
from rbmlm.mixing.kenlm_scorer import KenlmScorer
from rbmlm.mixing.mixture import Mixture
from rbmlm.scoring.loaded_scorer import LoadedScorer
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.storage.ensemble_folder import member_paths
from rbmlm.storage.mixture_file import is_mixture


def load(path: PathLike, cache_dir: PathLike | None = None) -> LoadedScorer:
    """Open a model for scoring. The first call for a model builds its cache.

    Args:
        path: A model's file or URL; a mixture's file; or an ARPA file or a KenLM binary.
        cache_dir: The folder for caches. By default `$RBMLM_CACHE_DIR`, or the user's cache folder.

    Returns:
        A `LocalScorer` for an rbmlm model. For the others, a `Scorer` that gives natural-log
        probabilities.

    Raises:
        ModelError: If the file is missing, damaged, not a model, or from a newer release.
    """
    return open_model(path, cache_dir, may_map=True)


def open_model(path: PathLike, cache_dir: PathLike | None, *, may_map: bool) -> LoadedScorer:
    """Like `load`. Unless it `may_map` a KenLM binary, it reads one into memory of its own."""
    if is_mixture(path):
        return Mixture.read(path, cache_dir, may_map)
    return KenlmScorer(path, may_map) if is_kenlm(path) else LocalScorer(path, cache_dir)


def load_ensemble(folder: PathLike, cache_dir: PathLike | None = None) -> dict[str, LocalScorer]:
    """Open each member of an ensemble.

    Args:
        folder: What `rbmlm train --ensemble` wrote.
        cache_dir: The folder for caches. By default `$RBMLM_CACHE_DIR`, or the user's cache folder.

    Returns:
        A scorer for each member, by its name.

    Raises:
        ModelError: If the folder is not a finished ensemble, or a member cannot be opened.
    """
    return {name: LocalScorer(path, cache_dir) for name, path in member_paths(folder).items()}
