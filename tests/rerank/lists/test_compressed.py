"""An output is compressed if its name says so."""

import gzip

import pytest

from support import write_lines

LINES = ["0 ||| a man ||| F= 1 ||| 1", "0 ||| man a ||| F= 0 ||| 0"]


@pytest.mark.parametrize("step", ["add", "rerank", "tune"])
def test_an_output_named_gz_is_gzip(cli, model_path, tmp_path, step):
    flags = {
        "add": ["--model", model_path],
        "rerank": ["--weights", write_lines(tmp_path / "weights", ["F= 1"])],
        "tune": ["--ref", write_lines(tmp_path / "ref", ["a man"]), "--metric", "wer"],
    }
    command = ["nbest", step, write_lines(tmp_path / "list", LINES), *flags[step], "-o"]
    cli(*command, tmp_path / "x.gz")
    assert (
        gzip.decompress((tmp_path / "x.gz").read_bytes()).decode() == cli(*command, "-").out != ""
    )


def test_a_gzipped_list_stays_gzip_when_add_replaces_it(cli, model_path, tmp_path):
    plain, path = write_lines(tmp_path / "list", LINES), tmp_path / "list.gz"
    path.write_bytes(gzip.compress(plain.read_bytes()))
    cli("nbest", "add", path, "--model", model_path, "-o", path)
    expected = cli("nbest", "add", plain, "--model", model_path).out
    assert gzip.decompress(path.read_bytes()).decode() == expected
    assert "RBMLM0=" in expected
