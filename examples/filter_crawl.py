"""From WARC files to web pages with their language and bits, ready for `rbmlm filter`.

pip install ".[datatrove]" "datatrove[io,processing]"
python examples/filter_crawl.py warcs 'models/{}.rbm' pages
"""

import argparse

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.filters import LambdaFilter, LanguageFilter
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import JsonlWriter

import rbmlm
from rbmlm_adapters.datatrove import PerplexityFilter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("warcs", help="a folder of WARC files")
    parser.add_argument("models", help="the models' path, with {} for the language")
    parser.add_argument("output", help="a folder for JSON lines")
    parser.add_argument("--tasks", type=int, default=1, help="how many processes share the files")
    arguments = parser.parse_args()
    languages = rbmlm.DocumentScorer(arguments.models).groups
    steps = [
        WarcReader(arguments.warcs),
        Trafilatura(favour_precision=True),
        LanguageFilter(),  # it downloads fastText's model of languages
        LambdaFilter(lambda page: page.metadata["language"] in languages),
        PerplexityFilter(
            arguments.models, group_by="language"
        ),  # give max_bits= to drop pages here
        JsonlWriter(arguments.output),
    ]
    LocalPipelineExecutor(steps, tasks=arguments.tasks).run()


if __name__ == "__main__":
    main()
