"""The logits processor, in the real `generate`, with small random networks and real tokenizers."""

import importlib.util
import itertools
import json
import math
import pickle

import pytest

import rbmlm
from rbmlm_training import train
from support import (
    SMALL,
    likelihood_model,
    needs,
    saved,
    toy_sentences,
    typical_gain,
    with_other_topics,
)

MODULES = ("torch", "transformers", "wordfreq")
START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
BARE = {"add_special_tokens": False}
TIMES = [f"<|{0.02 * step:.2f}|>" for step in range(50)]


@pytest.fixture(scope="module", autouse=True)
def _libraries():
    """Import them here, so that only the process that runs these tests pays for it."""
    needs(all(map(importlib.util.find_spec, MODULES)), "the extra `transformers`")
    global torch, transformers, LogitsProcessor
    import torch
    import transformers

    from rbmlm_adapters.transformers import LogitsProcessor

    torch.set_num_threads(1)


def trained_pieces(pre_tokenizer, **options):
    import tokenizers

    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer = pre_tokenizer
    trainer = tokenizers.trainers.BpeTrainer(show_progress=False, **options)
    made.train_from_iterator(toy_sentences(300), trainer)
    return made


@pytest.fixture(scope="module")
def whisper_tokenizer():
    """Byte pairs, in Whisper's order: the text, the special tokens, the timestamps."""
    from tokenizers.pre_tokenizers import ByteLevel

    pieces = trained_pieces(ByteLevel(False), vocab_size=310, initial_alphabet=ByteLevel.alphabet())
    model = json.loads(pieces.to_str())["model"]
    made = transformers.WhisperTokenizer(model["vocab"], list(map(tuple, model["merges"])))
    made.add_tokens(START, special_tokens=True)
    made.add_tokens(TIMES)
    return made


@pytest.fixture(scope="module")
def t5_tokenizer():
    pieces = ["▁", "▁a", "▁man", "ner", "▁well", *"abcdefghijklmnopqrstuvwxyzéAMW.,'-"]
    vocabulary = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", *pieces]]
    return transformers.T5Tokenizer(vocabulary, extra_ids=0)


def gain_of(processor, tokenizer, text, prompt=""):
    """Return what the processor adds along a text and its end, if the network is sure of them."""
    before = tokenizer.encode(prompt, **BARE) + [tokenizer.eos_token_id] * 2
    return gain_along(
        processor, before, [*tokenizer.encode(text, **BARE), before[-1]], len(tokenizer)
    )


def gain_along(processor, before, tokens, size):
    total = 0.0
    for at, token in enumerate(tokens):
        scores = torch.full((1, size + 3), -50.0)
        scores[0, token] = 0
        total += processor(torch.tensor([before + tokens[:at]]), scores)[0, token].item()
    return total


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "m"
    sentences = (line.removesuffix(" .").replace("cat", "café") for line in toy_sentences(4000))
    train(sentences=with_other_topics(sentences), output=path, objective="likelihood", **SMALL)
    return path


@pytest.fixture
def expected(toy, monkeypatch):
    """The formula's gain for some words, with no limit on a step's gain."""
    monkeypatch.setattr("rbmlm_adapters.transformers.MAX_STEP_GAIN", math.inf)
    monkeypatch.setattr("rbmlm_adapters.running_text.general_frequencies", lambda _: {})

    def gain(*sentences):
        total = sum(typical_gain(rbmlm.load(toy), each.split()) for each in sentences)
        assert total > 1
        return pytest.approx(0.2 * total, abs=1e-3)

    return gain


@pytest.mark.parametrize("kind", ["whisper", "t5", "byt5"])
def test_the_gains_add_up_to_the_formula(request, toy, expected, kind):
    made = transformers.ByT5Tokenizer if kind == "byt5" else lambda: None
    tokenizer = made() or request.getfixturevalue(f"{kind}_tokenizer")
    found = gain_of(LogitsProcessor(toy, tokenizer), tokenizer, "A man, sees  the old café.")
    assert found == expected("a man sees the old café")


def test_prompts_and_timestamps(whisper_tokenizer, toy, expected):
    processor = LogitsProcessor(toy, whisper_tokenizer)
    text = "<|0.00|> A man<|0.40|><|0.40|> sees the dog<|0.90|>"
    assert gain_of(processor, whisper_tokenizer, text, " old") == expected("a man sees the dog")
    assert gain_of(processor, whisper_tokenizer, " ...") == 0


def test_marians_separate_vocabularies(tmp_path, toy, expected):
    import sentencepiece

    files, vocabularies = [], []
    for name, text in {"source": "x y", "target": "a man sees the café"}.items():
        with open(tmp_path / name, "wb") as file:
            options = {"model_type": "char", "model_writer": file, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter([text]), **options)
        pieces = ["</s>", "<unk>", *sorted(set(text.replace(" ", "▁"))), "<pad>"]
        vocabularies.append({piece: number for number, piece in enumerate(pieces)})
        (tmp_path / f"{name}.json").write_text(json.dumps(vocabularies[-1]))
        files += [str(tmp_path / name), str(tmp_path / f"{name}.json")]
    tokenizer = transformers.MarianTokenizer(*files[::2], *files[1::2], separate_vocabs=True)
    ids = vocabularies[1]
    tokens = [ids[each] for each in [*"▁a▁man▁sees▁the▁café", "</s>"]]
    found = gain_along(LogitsProcessor(toy, tokenizer), [ids["<pad>"]], tokens, len(ids))
    assert found == expected("a man sees the café")


def guided(processor, tokenizer, text, choices):
    """Return the gains of some equally likely next tokens."""
    tokens = [tokenizer.encode(each, **BARE)[0] for each in choices]
    scores = torch.full((1, len(tokenizer)), -torch.inf)
    scores[0, tokens] = 0
    after = processor(torch.tensor([tokenizer.encode("".join(START) + text, **BARE)]), scores)
    assert scores.max() == 0  # the caller's tensor is left alone
    assert after.isfinite().sum() == len(choices)
    return after[0, tokens].tolist()


def test_marks_digits_and_the_end_keep_their_odds(toy, whisper_tokenizer):
    processor, others = (
        LogitsProcessor(toy, whisper_tokenizer, weight=1),
        [",", "7", "<|endoftext|>"],
    )
    choices = [" dog", " sees", *others]
    noun, verb, *kept = guided(processor, whisper_tokenizer, " a man sees the", choices)
    assert noun > verb + 0.5
    words = math.log((math.exp(noun) + math.exp(verb)) / 2)
    assert kept == pytest.approx([words] * 3, abs=1e-4)
    assert words <= 2 + 1e-4


def test_a_repeat_gains_nothing(toy, whisper_tokenizer):
    processor, text = LogitsProcessor(toy, whisper_tokenizer), " the dog sees a man the"
    assert guided(processor, whisper_tokenizer, f"{text} man sees a", [" dog"])[0] > 0.1
    assert guided(processor, whisper_tokenizer, f"{text} dog sees a", [" man"])[0] <= 0


TERMS = ["Qubert", "New Yurk", "New Yurk Times", "Шуберт", "北京", "cafe\u0301s ", ""]


@pytest.mark.parametrize(
    ("text", "like"),
    [
        (" a Qubert's dog", " Qubert"),
        (" Qubert sees Qubert", " Qubert"),
        (" New Yurk Tim", " New Yurk"),
        (" New Qubert", " Qubert"),
        (" a Шуберта", " Шуберт"),
        ("在北京的", "北京"),
        ("在Qubert的", "Qubert"),
        (" the cafés", " cafés"),
    ],
)
def test_a_whole_term_gains_once(whisper_tokenizer, text, like):
    processor = LogitsProcessor(None, whisper_tokenizer, terms=TERMS)
    found, alone = (gain_of(processor, whisper_tokenizer, each) for each in (text, like))
    assert found == pytest.approx(alone, abs=1e-4)
    assert 2 < alone <= 7 + 1e-4


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        (" Quber", ""),
        (" New Yu dog", ""),
        (" qubert", ""),
        (" aQubert", ""),
        (" Qubert", " Qubert"),
    ],
)
def test_what_is_not_a_new_term_gains_nothing(whisper_tokenizer, text, prompt):
    processor = LogitsProcessor(None, whisper_tokenizer, terms=TERMS)
    assert gain_of(processor, whisper_tokenizer, text, prompt) == pytest.approx(0, abs=1e-4)


def test_a_term_is_finished_however_unlikely_its_tokens(t5_tokenizer):
    processor = LogitsProcessor(None, t5_tokenizer, terms=["Wmanner"], candidates=1)
    *row, last = t5_tokenizer.encode("a Wm", **BARE)
    after = processor(torch.tensor([row]), -torch.arange(len(t5_tokenizer))[None] / 100)
    assert after.argmax() == last


def test_it_can_be_pickled(toy, whisper_tokenizer):
    settings = {"terms": iter(TERMS), "weight": 0.3, "term_weight": 0.4}
    processor = LogitsProcessor(toy, whisper_tokenizer, **settings)
    sides = processor, pickle.loads(pickle.dumps(processor))
    first, second = (gain_of(each, whisper_tokenizer, " a man sees Qubert") for each in sides)
    assert first == second > 5


def test_beam_scores_of_a_translation_model(t5_tokenizer):
    """Each beam's score is the network's own, by teacher forcing, plus the terms'."""
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(t5_tokenizer), decoder_start_token_id=0, **sizes)
    network = transformers.T5ForConditionalGeneration(config).eval()
    processor = LogitsProcessor(None, t5_tokenizer, terms=["well manner"], term_weight=5)
    given = t5_tokenizer(["a man", "well made manner"], return_tensors="pt", padding=True)
    words = t5_tokenizer.convert_tokens_to_ids(["▁a", "▁man", "▁well", "ner"])
    found = network.generate(
        **given,
        logits_processor=[processor],
        prefix_allowed_tokens_fn=lambda _, row: words if len(row) < 6 else [1],
        **{"num_beams": 8, "num_return_sequences": 3, "length_penalty": 0.0, "max_new_tokens": 7},
        **{"output_scores": True, "return_dict_in_generate": True},
    )
    for number, (row, score) in enumerate(
        zip(found.sequences, found.sequences_scores, strict=True)
    ):
        source = {name: values[None, number // 3] for name, values in given.items()}
        own = -network(**source, labels=row[None, 1:]).loss.item() * (len(row) - 1)
        assert "well manner" in t5_tokenizer.decode(row)
        assert score.item() - own == pytest.approx(70, abs=1e-3)


@pytest.mark.parametrize(("beams", "timestamps"), [*itertools.product([1, 3], [False, True])])
def test_whisper_writes_the_term(whisper_tokenizer, beams, timestamps):
    """The network is random, so only the list can put its three words in order."""
    tokenizer, ids = whisper_tokenizer, whisper_tokenizer.convert_tokens_to_ids
    start, english, task, untimed = ids(START)
    ends = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{side}_{name}": sizes[name] for side in ("encoder", "decoder") for name in sizes}
    sizes |= {"d_model": 8, "num_mel_bins": 4, "max_source_positions": 10}
    torch.manual_seed(0)
    ends["decoder_start_token_id"] = start
    config = transformers.WhisperConfig(vocab_size=len(tokenizer), **sizes, **ends)
    network = transformers.WhisperForConditionalGeneration(config).eval()
    network.generation_config = transformers.GenerationConfig(
        **ends,
        **{"lang_to_id": {"<|en|>": english}, "task_to_id": {"transcribe": task}},
        **{"no_timestamps_token_id": untimed, "is_multilingual": True},
    )
    words = [token for (token,) in tokenizer([" the", " dog", " sees"], **BARE).input_ids]
    others = sorted(set(range(len(tokenizer))) - {*words, *ids(TIMES)})
    # With timestamps, the first token is one. Otherwise they are not wanted.
    others += ids(TIMES[1:] if timestamps else TIMES)

    def transcripts(processors):
        found = network.generate(
            torch.randn(2, 4, 20),
            logits_processor=processors,
            **{"language": "en", "num_beams": beams, "max_new_tokens": 5 + timestamps},
            **{"return_timestamps": timestamps, "force_unique_generate_call": True},
            suppress_tokens=others,
        )
        return {text.strip() for text in tokenizer.batch_decode(found, skip_special_tokens=True)}

    guide = LogitsProcessor(None, tokenizer, terms=["dog sees the dog"], term_weight=3)
    assert all("dog sees the dog" in text for text in transcripts([guide]))
    assert not any("dog sees the dog" in text for text in transcripts([]))


def test_what_is_refused(toy, whisper_tokenizer, t5_tokenizer, tmp_path):
    from tokenizers import decoders, pre_tokenizers

    pieces = trained_pieces(pre_tokenizers.Whitespace(), vocab_size=90, end_of_word_suffix="</w>")
    pieces.decoder = decoders.BPEDecoder()
    with pytest.raises(rbmlm.InputError, match="where words start"):
        LogitsProcessor(toy, transformers.PreTrainedTokenizerFast(tokenizer_object=pieces))
    with pytest.raises(rbmlm.InputError, match="finite"):
        LogitsProcessor(toy, whisper_tokenizer, weight=float("nan"))
    with pytest.raises(OSError, match="no score of the next word"):
        LogitsProcessor(saved(likelihood_model(backward=True), tmp_path / "m"), whisper_tokenizer)
    with pytest.raises(rbmlm.InputError, match="list of strings"):
        LogitsProcessor(None, whisper_tokenizer, terms="terms.txt")
    with pytest.raises(rbmlm.InputError, match="cannot write the term 'Ω'"):
        LogitsProcessor(None, t5_tokenizer, terms=["Ω"])
