"""The features inside real Moses: BLEU after tuning, decoding time, and their values.

Needs a `moses` with the feature, and `mert-moses.pl`, `extractor`, `mert` and `kbmira`, on PATH.
docs/moses.md names a fault in `kbmira` that must be mended first.
"""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common.harness import RBMLM, one_core, parser_with_data, print_table, run
from benchmarks.reranking.ensemble import PAIRS, trained
from benchmarks.reranking.tasks import Bench
from benchmarks.reranking.translation import SEEDS, describe_gain
from rbmlm_rerank import Judge, ListFormat, NBestList

THREE = ("default", "forward", "source")
SYSTEM_SEEDS = {"indomain": SEEDS, "kyoto": SEEDS[:1]}
ITERATIONS = 4
_START_WEIGHT = 0.05  # shared among the features that are added


class System:
    """One Moses system. A finished tuning in the work folder is not run again."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.name, self.data, self.work = name, data, work
        self.bench = Bench(name, data, work)
        self.seeds = SYSTEM_SEEDS[name]

    def files(self, part: str) -> tuple[Path, Path]:
        """Return the source and the references of dev or test."""
        patterns = PAIRS[self.name].sources, self.bench.task.references
        return tuple(self.data / pattern.format(part) for pattern in patterns)

    def configuration(self, rows_files: Mapping[str, Path]) -> str:
        """Return its moses.ini with more features, and with paths that work from any folder."""
        ini = self.data / self.bench.task.ini
        text = ini.read_text().replace("path=", f"path={ini.parent}/")
        if "lm.bin" in text:
            text = text.replace(f"{ini.parent}/lm.bin", str(self.bench.model("KenLM")))
        features = "".join(f"RBMLM name={name} path={path}\n" for name, path in rows_files.items())
        weights = "".join(f"{name}= {_START_WEIGHT / len(rows_files):.3}\n" for name in rows_files)
        return text.replace("\n[weight]\n", f"{features}\n[weight]\n{weights}")

    def decode(self, ini: Path, *flags: object) -> bytes:
        """Return the test set's translation."""
        return run("moses", "-v", 0, "-f", ini, *flags, stdin=self.files("test")[0].read_bytes())

    def cpu_seconds(self, ini: Path) -> float:
        """Return what decoding the test set takes, loading included."""
        command = ["moses", "-v", "0", "-f", ini, "-i", self.files("test")[0]]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("moses failed")
        return usage.ru_utime + usage.ru_stime

    def tuned(self, members: Sequence[str], seed: int) -> Path:
        """Tune on dev with batch MIRA. Return the folder with moses.ini, and test's translation."""
        folder = self.work / "-".join([self.name, *members, str(seed)])
        if (folder / "test.out").exists():
            return folder
        folder.mkdir(exist_ok=True)
        rows_files = {f"Moses{member.title()}0": folder / f"{member}.rows" for member in members}
        for member, path in zip(members, rows_files.values(), strict=True):
            model = trained(self.data, self.work, self.name, seed) / f"{member}.rbm"
            run(*RBMLM, "export", model, "--rows", path)
        (folder / "start.ini").write_text(self.configuration(rows_files))
        run(
            *("perl", Path(shutil.which("mert-moses.pl")).resolve(), *self.files("dev")),
            *(shutil.which("moses"), folder / "start.ini", "--working-dir", folder),
            *("--mertdir", Path(shutil.which("kbmira")).parent),
            *("--batch-mira", "--batch-mira-args", f"-r {seed}"),
            *("--maximum-iterations", ITERATIONS),
            *("--no-filter-phrase-table", "--decoder-flags", "-v 0"),
        )
        (folder / "test.out").write_bytes(self.decode(folder / "moses.ini"))
        return folder

    def gains(self) -> Iterator[list[str]]:
        """Compare the tuned systems' outputs, as the hypotheses of one list."""
        rows = [(), THREE]
        files = [self.tuned(members, seed) / "test.out" for members in rows for seed in self.seeds]
        outputs = [enumerate(path.read_text().split("\n")[:-1]) for path in files]
        lines = (f"{n} ||| {text} ||| F= 0\n" for output in outputs for n, text in output)
        (self.work / "outputs").write_text("".join(lines))
        judge = Judge(
            NBestList.read(self.work / "outputs", ListFormat(merge=True)), self.files("test")[1]
        )
        choices = np.split(
            judge.statistics.first_choice() + np.arange(len(files))[:, None], len(rows)
        )
        for members, each in zip(rows, choices, strict=True):
            scores = list(map(judge.statistics.score, each))
            mean = describe_gain(judge, each, choices[0]) if members else f"{np.mean(scores):.2f}"
            listed = ", ".join(f"{score:.2f}" for score in scores)
            yield [self.name, ", ".join(members) or "none", listed, mean]

    def times(self, inis: Mapping[str, Path], turns: int = 2) -> Iterator[list[str]]:
        """Compare each configuration's median with the first's.

        They share one core at the same time, since the machine's speed drifts within one decoding.
        """
        with one_core(), ThreadPoolExecutor(len(inis)) as pool:
            rounds = (pool.map(self.cpu_seconds, inis.values()) for _ in range(turns))
            times = [dict(zip(inis, each, strict=True)) for each in rounds]
        medians = {name: statistics.median(each[name] for each in times) for name in inis}
        for name, median in medians.items():
            yield [name, f"{median:.1f}", f"{median / next(iter(medians.values())):.2f}"]

    def added_times(self) -> Iterator[list[str]]:
        """Time the first seed's tuned systems."""
        folders = {", ".join(each) or "none": self.tuned(each, SEEDS[0]) for each in ((), THREE)}
        return self.times({name: folder / "moses.ini" for name, folder in folders.items()})

    def differences(self) -> Iterator[list[str]]:
        """Compare each value in a 100-best list with the scorer's, under the same alignment."""
        folder, models = self.tuned(THREE, SEEDS[0]), trained(self.data, self.work, self.name, 1)
        flags = "-n-best-list", folder / "test.nbest", 100, "-print-alignment-info-in-n-best"
        self.decode(folder / "moses.ini", *flags)
        run(
            *(*RBMLM, "nbest", "add", folder / "test.nbest", "-o", folder / "test.scored"),
            *("--model", models, "--source", self.files("test")[0], "--list-alignments"),
        )
        columns = NBestList.read(folder / "test.scored").dense
        for member in THREE:
            errors = abs(columns[f"Moses{member.title()}0"] - columns[f"RBMLM{member.title()}0"])
            yield [self.name, member, f"{len(errors):,}", f"{errors.max():.4f}"]


def replacing_times(system: System) -> Iterator[list[str]]:
    """Replace the second KenLM with the default model, which is trained on the same text."""
    base, work = system.configuration({}), system.work
    second = next(line for line in base.splitlines() if "name=LM1" in line)
    kenlm = f"KENLM name=LM1 factor=0 path={system.bench.model('KenLM')}"
    features = {"KenLM 4-gram, probing binary": kenlm}
    for name, kind in [("the default model", "sentence"), ("the same in 8 bits", "sentence.8")]:
        run(*RBMLM, "export", system.bench.model(kind), "--rows", work / f"{kind}.rows")
        features[name] = f"RBMLM name=LM1 path={work}/{kind}.rows"
    inis = {name: work / f"speed{number}.ini" for number, name in enumerate(features)}
    for name, ini in inis.items():
        ini.write_text(base.replace(second, features[name]))
    return system.times(inis)


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder for the tunings, which take hours")
    parser.add_argument("parts", nargs="+", choices=["bleu", "values", "cost", "speed"])
    parser.add_argument("--tasks", nargs="+", choices=SYSTEM_SEEDS, default=list(SYSTEM_SEEDS))
    arguments = parser.parse_args()
    data, work = arguments.data.resolve(), arguments.work.resolve()
    work.mkdir(exist_ok=True)
    systems = [System(name, data, work) for name in arguments.tasks]
    if "bleu" in arguments.parts:
        header = ["system", "features added", "test BLEU of each tuning", "mean, and gain"]
        print_table(header, (row for system in systems for row in system.gains()))
    if "values" in arguments.parts:
        header = ["system", "feature", "lines", "largest difference"]
        print_table(header, (row for system in systems for row in system.differences()))
    indomain = System("indomain", data, work)
    if "cost" in arguments.parts:
        print_table(["features added", "CPU seconds", "ratio"], indomain.added_times())
    if "speed" in arguments.parts:
        print_table(["second language model", "CPU seconds", "ratio"], replacing_times(indomain))


if __name__ == "__main__":
    main()
