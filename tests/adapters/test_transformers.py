"""The logits processor, in the real `generate`, with small random networks and real tokenizers."""

import importlib.util
import itertools
import json

import pytest

import rbmlm
from rbmlm_training import train
from support import SMALL, likelihood_model, needs, saved, toy_sentences, word_log_probabilities

MODULES = ("torch", "transformers")
PLAIN = likelihood_model(
    words=["a", "man", "manner", "man's", "café", "犬", "走る", "well", "made"]
)
MOSES = likelihood_model(words=["a", "man", "&apos;s", "well-made", ",", "."])
WEIGHT, BONUS, PENALTY = 0.5, 2.0, 3.0
SETTINGS = {"weight": WEIGHT, "word_bonus": BONUS, "unknown_penalty": PENALTY}
START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
BARE = {"add_special_tokens": False}
TIMES = [f"<|{0.02 * step:.2f}|>" for step in range(50)]


@pytest.fixture(scope="module", autouse=True)
def _libraries():
    """Import them here, so that only the process that runs these tests pays for it."""
    needs(all(map(importlib.util.find_spec, MODULES)), "torch and transformers")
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


def gain_of(processor, tokenizer, prompt, text):
    """Return what the processor adds along a text and its end."""
    tokens = [*prompt, *tokenizer.encode(text, **BARE), tokenizer.eos_token_id]
    total = 0.0
    for at in range(len(prompt), len(tokens)):
        scores = torch.full((1, len(tokenizer) + 3), -50.0)
        scores[0, [tokens[at], -1]] = 0
        total += processor(torch.tensor([tokens[:at]]), scores)[0, tokens[at]].item()
    return total


def expected_gain(model, sentences, words, unknown=0):
    score = sum(word_log_probabilities(model, each).sum() for each in sentences)
    return pytest.approx(WEIGHT * (score - PENALTY * unknown) + BONUS * words, abs=1e-3)


@pytest.mark.parametrize("kind", ["whisper", "t5"])
@pytest.mark.parametrize(
    ("model", "text", "read", "words", "unknown"),
    [
        (PLAIN, "A man's manner, well-made café.", "a man's manner well made café", 6, 0),
        (PLAIN, "a mann  zebra man", "a mann zebra man", 4, 2),
        (MOSES, "A man's well-made, man.", "a man &apos;s well-made , man .", 5, 0),
    ],
)
def test_the_gains_add_up_to_the_score(request, tmp_path, kind, model, text, read, words, unknown):
    tokenizer = request.getfixturevalue(f"{kind}_tokenizer")
    processor = LogitsProcessor(saved(model, tmp_path / "m"), tokenizer, **SETTINGS)
    prompt = tokenizer.convert_tokens_to_ids(START if kind == "whisper" else ["<pad>"])
    found = gain_of(processor, tokenizer, prompt, text)
    assert found == expected_gain(model, [read], words, unknown)


def test_byt5s_bytes_of_one_character(tmp_path):
    tokenizer = transformers.ByT5Tokenizer()
    processor = LogitsProcessor(saved(PLAIN, tmp_path / "m"), tokenizer, **SETTINGS)
    found = gain_of(processor, tokenizer, [0], "a café 犬走る")
    assert found == expected_gain(PLAIN, ["a café 犬 走る"], 4)


def test_marians_separate_vocabularies(tmp_path):
    import sentencepiece

    files, vocabularies = [], []
    for name, text in {"source": "x y", "target": "a man's manner well made café"}.items():
        with open(tmp_path / name, "wb") as file:
            options = {"model_type": "char", "model_writer": file, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter([text]), **options)
        pieces = ["</s>", "<unk>", *sorted(set(text.replace(" ", "▁"))), "<pad>"]
        vocabularies.append({piece: number for number, piece in enumerate(pieces)})
        (tmp_path / f"{name}.json").write_text(json.dumps(vocabularies[-1]))
        files += [str(tmp_path / name), str(tmp_path / f"{name}.json")]
    tokenizer = transformers.MarianTokenizer(*files[::2], *files[1::2], separate_vocabs=True)
    processor = LogitsProcessor(saved(PLAIN, tmp_path / "m"), tokenizer, **SETTINGS)
    ids, total = vocabularies[1], 0
    tokens = [ids[each] for each in ["<pad>", *"▁a▁man's▁café", "</s>"]]
    for at in range(1, len(tokens)):
        scores = torch.full((1, len(ids)), -50.0)
        scores[0, tokens[at]] = 0
        total += processor(torch.tensor([tokens[:at]]), scores)[0, tokens[at]].item()
    assert total == expected_gain(PLAIN, ["a man's café"], 3)


def test_prompts_timestamps_sentences_and_scripts(whisper_tokenizer, t5_tokenizer, tmp_path):
    tokenizer, path = whisper_tokenizer, saved(PLAIN, tmp_path / "m")
    processor = LogitsProcessor(path, tokenizer, **SETTINGS)
    prompt = tokenizer.encode(" well made" + "".join(START), **BARE)

    def gain(text):
        return gain_of(processor, tokenizer, prompt, text)

    assert gain("<|0.00|> A man<|0.40|><|0.40|> made<|0.90|>") == expected_gain(
        PLAIN, ["a man made"], 3
    )
    assert gain(" “Man’s” 犬走る。") == expected_gain(PLAIN, ["man's 犬 走る"], 3)
    assert gain("犬走る" * 6) == expected_gain(PLAIN, ["犬 走る " * 6], 12)
    assert gain(" ...") == 0
    unknown = gain_of(LogitsProcessor(path, t5_tokenizer, **SETTINGS), t5_tokenizer, [0], "a Ω man")
    assert unknown == expected_gain(PLAIN, ["a zebra man"], 3, 1)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "m"
    sentences = (line.removesuffix(" .") for line in toy_sentences(4000))
    train(sentences=sentences, output=path, objective="likelihood", **SMALL)
    return path


def test_two_sentences_score_as_two(toy, whisper_tokenizer):
    processor, scorer = LogitsProcessor(toy, whisper_tokenizer, **SETTINGS), rbmlm.load(toy)
    prompt = whisper_tokenizer.convert_tokens_to_ids(START)
    found = gain_of(
        processor, whisper_tokenizer, prompt, " A man sees a dog. The dog sees a Mr. man"
    )
    one = gain_of(processor, whisper_tokenizer, prompt, " The dog sees a Mr man")
    assert found - one == pytest.approx(WEIGHT * scorer.score("a man sees a dog") + 5 * BONUS, 1e-3)


def test_a_word_is_judged_at_its_first_piece(toy, whisper_tokenizer):
    def encode(text):
        return whisper_tokenizer.encode(text, **BARE)

    verb, noun = encode(" follows"), encode(" woman")
    scores = torch.full((2, len(whisper_tokenizer)), -torch.inf)
    scores[:, [verb[0], noun[0]]] = 0
    rows = [encode(" a man sees the"), encode(" the old man")]
    rows = [[whisper_tokenizer.eos_token_id] * (9 - len(row)) + row for row in rows]
    after = LogitsProcessor(toy, whisper_tokenizer)(torch.tensor(rows), scores)
    assert after.argmax(1).tolist() == [noun[0], verb[0]]
    assert after.isfinite().sum() == 4
    assert scores.max() == scores[0, verb[0]] == 0  # the caller's tensor is left alone


def test_beam_scores_of_a_translation_model(t5_tokenizer, tmp_path):
    """Each beam's score is the network's own, by teacher forcing, plus the model's."""
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(t5_tokenizer), decoder_start_token_id=0, **sizes)
    network = transformers.T5ForConditionalGeneration(config).eval()
    path = saved(PLAIN, tmp_path / "m")
    processor = LogitsProcessor(path, t5_tokenizer, **SETTINGS | {"candidates": 99})
    given = t5_tokenizer(["a man", "well made manner"], return_tensors="pt", padding=True)
    words = t5_tokenizer.convert_tokens_to_ids(["▁a", "▁man", "▁well", "ner"])
    found = network.generate(
        **given,
        logits_processor=[processor],
        prefix_allowed_tokens_fn=lambda _, row: words if len(row) < 5 else [1],
        **{"num_beams": 3, "num_return_sequences": 3, "length_penalty": 0.0, "max_new_tokens": 6},
        **{"output_scores": True, "return_dict_in_generate": True},
    )
    for number, (row, score) in enumerate(
        zip(found.sequences, found.sequences_scores, strict=True)
    ):
        source = {name: values[None, number // 3] for name, values in given.items()}
        own = -network(**source, labels=row[None, 1:]).loss.item() * (len(row) - 1)
        read = t5_tokenizer.decode(row, skip_special_tokens=True).split()
        unknown = sum(word not in ("a", "man", "manner", "well") for word in read)
        assert score.item() - own == expected_gain(PLAIN, [" ".join(read)], len(read), unknown)


@pytest.mark.parametrize(("beams", "timestamps"), [*itertools.product([1, 3], [False, True])])
def test_whisper_writes_the_models_sentence(toy, whisper_tokenizer, beams, timestamps):
    """The network is random, so only the model can put its three words in order."""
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

    guided = LogitsProcessor(toy, tokenizer, weight=3, word_bonus=9)
    assert transcripts([guided]) == {"the dog sees the dog"} != transcripts([])


def test_what_is_refused(toy, whisper_tokenizer, tmp_path):
    from tokenizers import decoders, pre_tokenizers

    pieces = trained_pieces(pre_tokenizers.Whitespace(), vocab_size=90, end_of_word_suffix="</w>")
    pieces.decoder = decoders.BPEDecoder()
    with pytest.raises(rbmlm.InputError, match="where words start"):
        LogitsProcessor(toy, transformers.PreTrainedTokenizerFast(tokenizer_object=pieces))
    with pytest.raises(rbmlm.InputError, match="finite"):
        LogitsProcessor(toy, whisper_tokenizer, weight=float("nan"))
    with pytest.raises(OSError, match="no score of the next word"):
        LogitsProcessor(saved(likelihood_model(backward=True), tmp_path / "m"), whisper_tokenizer)


def test_a_loop_is_charged(documents):
    from rbmlm_adapters.running_text import RunningText
    from rbmlm_adapters.words import WordModel

    text, scorer = RunningText(WordModel(documents.model), 0.5, 0, 0), rbmlm.load(documents.model)
    for words, repeats in {"a b cat a b cat": 0, "a b cat a b cat a b": 2, "b b b b b": 1}.items():
        gain, draft = text.write(text.start, words)
        expected = 0.5 * (scorer.score(words) - 10 * repeats)
        assert gain + text.finish(draft) == pytest.approx(expected, abs=1e-4)
