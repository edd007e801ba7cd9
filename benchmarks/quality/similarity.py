"""Word vectors beside gensim's word2vec, on people's ratings of word pairs."""

from collections.abc import Iterator
from pathlib import Path

from gensim.models import KeyedVectors, Word2Vec

from benchmarks.common.general_text import write_general_text
from benchmarks.common.harness import RBMLM, parser_with_data, print_table, run

SIZE, EPOCHS, MIN_COUNT = 64, 5, 3
FLAGS = (
    f"--order 5 --hidden 64 --embedding-size {SIZE} --classes 0 --edit-weight 0 "
    f"--min-count {MIN_COUNT} --epochs {EPOCHS} --lowercase --fold-digits"
)


def rows(data: Path, work: Path) -> Iterator[list[str]]:
    """Yield Spearman's correlations, over the pairs whose words are both known."""
    text, model = write_general_text(data, work / "general.txt"), work / "vectors.rbm"
    if not model.exists():
        run(*RBMLM, "train", text, "-o", model, *FLAGS.split())
    run(*RBMLM, "export", model, "--word2vec", work / "vectors.txt")
    contenders = {
        "rbmlm, shared embeddings": KeyedVectors.load_word2vec_format(work / "vectors.txt")
    }
    for name, skip_gram, window in (
        ("skip-gram", 1, 5),
        ("skip-gram", 1, 2),
        ("CBOW", 0, 5),
        ("CBOW", 0, 2),
    ):
        peer = Word2Vec(
            corpus_file=str(text),
            sg=skip_gram,
            window=window,
            vector_size=SIZE,
            min_count=MIN_COUNT,
            epochs=EPOCHS,
        )
        contenders[f"gensim {name}, window {window}"] = peer.wv
    for name, vectors in contenders.items():
        results = [
            vectors.evaluate_word_pairs(data / "similarity" / file)
            for file in ("simlex999.txt", "wordsim353.tsv")
        ]
        yield [
            name,
            *(
                f"{spearman[0]:.3f} ({100 - unknown:.0f}% of pairs)"
                for _, spearman, unknown in results
            ),
        ]


if __name__ == "__main__":
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the text and the model")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    print_table(["vectors", "SimLex-999", "WordSim-353"], rows(arguments.data, arguments.work))
