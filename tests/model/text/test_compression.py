"""Files of several compressed streams, as `cat` and pbzip2 make them."""

import bz2
import gzip
import importlib
import lzma
import sys

import pytest

import rbmlm
from rbmlm.text.reader import read_blocks
from support import SMALL_FLAGS, toy_sentences

zstd = importlib.import_module(
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
)
PARTS = ["".join(f"{line}\n" for line in toy_sentences(40, seed)).encode() for seed in range(3)]
pytestmark = pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda text: zstd.compress(text, options={zstd.CompressionParameter.checksum_flag: 1}),
    ],
    ids=["gz", "bz2", "xz", "zst"],
)


def read(path, content, size=1 << 18):
    path.write_bytes(content)
    return b"".join(read_blocks(path, block_bytes=size))


@pytest.mark.quick
def test_several_streams_are_one_text_whatever_the_name(tmp_path, pack):
    content = b"".join(map(pack, [PARTS[0], b"", *PARTS[1:]]))
    for size in (7, len(PARTS[0]), 1 << 18):
        assert read(tmp_path / "text.gz", content, size) == b"".join(PARTS)


@pytest.mark.quick
@pytest.mark.parametrize("padding", [4, 513, 70_000])
def test_padding_between_streams_loses_no_text_in_silence(tmp_path, pack, padding):
    content = b"".join(pack(part) + bytes(padding) for part in PARTS)
    if pack is gzip.compress:
        assert read(tmp_path / "text", content) == b"".join(PARTS)
    else:
        with pytest.raises(rbmlm.InputError, match="damaged or truncated"):
            read(tmp_path / "text", content)


def test_no_damage_to_a_later_stream_loses_text_in_silence(tmp_path, pack):
    first, second, third = map(pack, PARTS)
    for at in [*range(20), *range(20, len(second), 7), *range(len(second) - 12, len(second))]:
        flipped = second[:at] + bytes([second[at] ^ 0x10]) + second[at + 1 :]
        try:
            assert read(tmp_path / "text", first + flipped + third) == b"".join(PARTS)
        except rbmlm.InputError as error:
            assert "damaged or truncated" in str(error)  # noqa: PT017
        with pytest.raises(rbmlm.InputError, match="damaged or truncated"):
            read(tmp_path / "text", first + second[: max(at, 1)])


def test_text_after_the_last_stream_leaves_no_model(cli, tmp_path, pack):
    (corpus := tmp_path / "corpus").write_bytes(pack(PARTS[0]) + PARTS[1])
    error = cli("train", corpus, "-o", tmp_path / "m", *SMALL_FLAGS, status=1).err
    assert f"{corpus}: the compressed file is damaged or truncated" in error
    assert list(tmp_path.iterdir()) == [corpus]
