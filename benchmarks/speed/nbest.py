"""The speed of `nbest tune` beside Moses' mert."""

import re
from pathlib import Path

from benchmarks.common.harness import (
    RBMLM,
    have,
    one_core,
    parser_with_data,
    print_table,
    run,
    scratch,
    seconds,
)
from rbmlm_rerank import FeatureWeights, Judge, NBestList, rerank
from rbmlm_training import train

SEARCHES = 20  # for each tuner, along every axis and as many random directions


def tuning(work: Path, folder: Path, system: str) -> list[str]:
    """Tune one list with both tuners, on one budget: see SEARCHES. Times include the statistics."""
    nbest, references, ini = work / "dev", folder / "dev.en", folder / f"moses/{system}.ini"
    run(
        *RBMLM,
        "nbest",
        "add",
        folder / f"nbest/{system}.dev.nbest.xz",
        "--model",
        work / "model",
        "-o",
        nbest,
    )
    command = [*RBMLM, "nbest", "tune", nbest, "--ref", references, "--init", ini, "--threads", 1]
    budget = (
        "--method",
        "mert",
        "--restarts",
        SEARCHES // 2,
        "--average",
        1,
    )  # refining the best adds as many searches again
    ours = seconds(lambda: run(*command, *budget, "-o", work / "weights"))

    judge = Judge(NBestList.read(nbest), references)
    given = FeatureWeights.read(ini).values
    start = [value for name in judge.nbest.dense for value in given.get(name, [0.0])]
    (work / "init.opt").write_text(
        "".join(
            " ".join(map(str, row)) + "\n" for row in (start, [0] * len(start), [1] * len(start))
        )
    )
    files = ["--scfile", "scores", "--ffile", "features"]
    extraction = seconds(
        lambda: run("extractor", "-n", nbest, "-r", references.resolve(), *files, cwd=work)
    )
    budget = "-n", SEARCHES - 1, "-m", len(start)  # Moses also searches from the start
    search = seconds(
        lambda: run(
            "mert", "-d", len(start), *budget, "-r", 1, "--ifile", "init.opt", *files, cwd=work
        )
    )
    found = iter(map(float, re.findall(r"\S+", (work / "weights.txt").read_text())))
    theirs = FeatureWeights(
        {name: [next(found) for _ in column.T] for name, column in judge.nbest.dense.items()}
    )
    scores = [
        judge.statistics.score(rerank(judge.nbest, each).choice)
        for each in (FeatureWeights.read(work / "weights"), theirs)
    ]
    return [
        f"`{system}`",
        f"{scores[0]:.2f}",
        f"{ours:.1f}",
        f"{scores[1]:.2f}",
        f"{search:.1f} + {extraction:.1f}",
    ]


def main() -> None:
    folder = parser_with_data(__doc__).parse_args().data / "multi30k"
    with scratch() as work:
        train(folder / "train.en", work / "model")
        with one_core():
            if have("extractor", "mert"):
                header = [
                    "dev list",
                    "`tune --method mert`",
                    "seconds",
                    "`mert`",
                    "seconds, + `extractor`",
                ]
                print_table(
                    header, (tuning(work, folder, system) for system in ("general", "indomain"))
                )


if __name__ == "__main__":
    main()
