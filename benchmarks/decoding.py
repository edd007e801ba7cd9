"""The feature inside real Moses: decoding time, and BLEU after tuning.

Needs a `moses` with the feature, and `mert-moses.pl`, `extractor`, `mert` and `kbmira`, on PATH.
"""

import resource
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import RBMLM, parser_with_data, print_table, run, serving
from rbmlm_rerank import Judge, NBestList
from rbmlm_training import train
from translation import SEEDS, describe_gain

SMALL = {"order": 4, "hidden": 32, "classes": [50]}
ITERATIONS = 6


def configuration(folder: Path, path: Path, feature: str = "", weight: str = "") -> Path:
    """Write indomain.ini with one more feature, and with paths that work from any folder."""
    text = (folder / "moses/indomain.ini").read_text().replace("path=", f"path={folder}/moses/")
    path.write_text(text.replace("\n[weight]\n", f"{feature}\n\n[weight]\n{weight}\n"))
    return path


def decode(folder: Path, ini: Path) -> tuple[bytes, float]:
    """Return the test set's translation, and the CPU seconds that it took, loading included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = run("moses", "-v", 0, "-f", ini, stdin=(folder / "test.de").read_bytes())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def speeds(folder: Path, work: Path) -> Iterator[list[str]]:
    """Put each model in the place of the second KenLM, and take the median of three turns."""
    train(folder / "train.en", work / "small.rbm", **SMALL)
    train(folder / "train.en", work / "default.rbm")
    run("build_binary", "probing", folder / "moses/indomain.arpa.gz", work / "kenlm.bin")
    base = configuration(folder, work / "speed.ini").read_text()
    second = next(line for line in base.splitlines() if "name=LM1" in line)
    with serving(work / "small.rbm") as (small, _), serving(work / "default.rbm") as (default, _):
        features = {
            "KenLM 4-gram, probing binary": f"KENLM name=LM1 factor=0 path={work}/kenlm.bin",
            "rbmlm, N=4, H=32": f"RBMLM name=LM1 address={small}",
            "rbmlm, the default model": f"RBMLM name=LM1 address={default}",
        }
        times: dict[str, list[float]] = {name: [] for name in features}
        for name in list(features) * 3:
            (work / "speed.ini").write_text(base.replace(second, features[name]))
            times[name].append(decode(folder, work / "speed.ini")[1])
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        yield [name, f"{median:.1f}", f"{median / next(iter(medians.values())):.2f}"]


def tuned_output(folder: Path, work: Path, seed: int, with_feature: bool) -> list[str]:
    """Tune on dev with batch MIRA, and translate test. A finished tuning in `work` is reused."""
    work = work / f"{'rbmlm' if with_feature else 'baseline'}-{seed}"
    if not (work / "test.out").exists():
        work.mkdir(exist_ok=True)
        added = ()
        if with_feature:
            train(folder / "train.en", work / "model.rbm", seed=seed, threads=1)
            run(*RBMLM, "export", work / "model.rbm", "--rows", work / "model.rows")
            added = f"RBMLM name=RBMLM0 path={work}/model.rows", "RBMLM0= 0.05"
        run(
            *(
                "perl",
                Path(shutil.which("mert-moses.pl")).resolve(),
                folder / "dev.de",
                folder / "dev.en",
            ),
            *(shutil.which("moses"), configuration(folder, work / "start.ini", *added)),
            *("--mertdir", Path(shutil.which("kbmira")).parent, "--working-dir", work / "tuning"),
            *(
                "--batch-mira",
                "--batch-mira-args",
                f"-r {seed}",
                "--maximum-iterations",
                ITERATIONS,
            ),
            *("--no-filter-phrase-table", "--decoder-flags", "-v 0"),
        )
        (work / "test.out").write_bytes(decode(folder, work / "tuning/moses.ini")[0])
    return (work / "test.out").read_text().splitlines()


def gains(folder: Path, work: Path) -> Iterator[list[str]]:
    """Compare the tuned systems' outputs, as the hypotheses of one list."""
    outputs = [tuned_output(folder, work, seed, added) for added in (False, True) for seed in SEEDS]
    lines = (f"{n} ||| {text} ||| F= 0\n" for output in outputs for n, text in enumerate(output))
    (work / "outputs").write_text("".join(lines))
    judge = Judge(NBestList.read(work / "outputs"), folder / "test.en")
    without, added = np.split(judge.first_choice() + np.arange(len(outputs))[:, None], 2)
    each = [", ".join(f"{judge.score(choice):.2f}" for choice in side) for side in (without, added)]
    yield ["`indomain.ini`, re-tuned", each[0], f"{np.mean(list(map(judge.score, without))):.2f}"]
    yield ["with the default model", each[1], describe_gain(judge, added, without)]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder for the tunings, which take an hour")
    parser.add_argument("parts", nargs="+", choices=["speed", "bleu"])
    arguments = parser.parse_args()
    folder, work = arguments.data.resolve() / "multi30k", arguments.work.resolve()
    work.mkdir(exist_ok=True)
    if "speed" in arguments.parts:
        print_table(["second language model", "CPU seconds", "ratio"], speeds(folder, work))
    if "bleu" in arguments.parts:
        print_table(["system", "test BLEU of each tuning", "mean, and gain"], gains(folder, work))


if __name__ == "__main__":
    main()
