import numpy as np
import pandas as pd
import pytest
import torch
from train_command import predict, published, refused, run, spent_epsilon, train
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertConfig,
    BertModel,
    BertTokenizer,
)

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "the", "plot"]
QUICK = "--model encoder --epochs 1 --batch-size 200 --sampling fixed"
LEARN = "--model encoder --epochs 3 --batch-size 100 --lr 0.005 --sampling fixed"


def reviews(rows, seed, longest=6):
    rng = np.random.default_rng(seed)
    liked = rng.random(rows) < 0.5
    filler = [" ".join(rng.choice(WORDS[7:], rng.integers(longest))) for _ in range(rows)]
    return pd.DataFrame(
        {
            "title": filler,
            "review": np.where(liked, "good film", "bad film"),
            "verdict": np.where(liked, "liked", "hated"),
            "stars": np.where(liked, 90, 20),
        }
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "max_position_embeddings": 24}
    sizes |= {"vocab_size": len(WORDS), "num_hidden_layers": 2, "num_attention_heads": 2}
    dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    encoder = BertModel(BertConfig(**sizes, **dropout, initializer_range=0.15))
    encoder.embeddings.word_embeddings.weight.data *= 10  # As if pretrained: words stand apart.
    encoder.save_pretrained("encoder")
    BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)}).save_pretrained("encoder")
    rows = reviews(800, 0)
    rows.to_csv("rows.csv", index=False)
    reviews(50, 1).to_csv("test.csv", index=False)
    return rows


def by_transformers(*texts):
    model = AutoModelForSequenceClassification.from_pretrained("model")
    inputs = AutoTokenizer.from_pretrained("model")(*texts, padding=True, return_tensors="pt")
    return model(**inputs).logits.detach().numpy(), model.config


def test_a_classifier_of_pairs_loads_in_transformers_and_scores_what_was_reported():
    columns = "--text title --text review"
    result, model = train(f"{LEARN} {columns} --label verdict --epsilon 500 --test test.csv")
    test = pd.read_csv("test.csv", keep_default_na=False)
    logits, config = by_transformers(list(test.title), list(test.review))
    labels = [config.id2label[number] for number in logits.argmax(axis=1)]
    assert result["accuracy"] == (test.verdict == labels).mean() > 0.9
    answers = predict("--input", "test.csv", *columns.split())
    np.testing.assert_allclose([answer["logits"] for answer in answers], logits, atol=1e-4)
    assert result["estimated_encoding"]["columns"] == ["verdict"]
    assert spent_epsilon(model.card) == pytest.approx(500, 1e-4)
    assert any("pretrained encoder" in line for line in model.card["public"])


@pytest.mark.parametrize("epsilon", ["500", "inf"])
def test_a_regressor_answers_in_the_labels_units_in_transformers(epsilon):
    options = "--text review --label stars --task regress --test test.csv"
    result, _ = train(f"{LEARN} {options} --epsilon {epsilon}")
    test = pd.read_csv("test.csv")
    values = by_transformers(list(test.review))[0][:, 0]
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((values - test.stars) ** 2)), abs=1e-3)
    assert result["r2"] > 0.7
    assert predict("good film")[0]["label"] is None


def test_only_the_weights_depend_on_the_texts():
    folders = []
    for last in ("bad", "secret " * 40):
        rows = reviews(20, len(last))
        rows.loc[19, "title"] = last
        rows.to_csv("rows.csv", index=False)
        options = "--text title --label verdict --classes liked,hated --test rows.csv --force"
        train(f"{QUICK} {options} --epsilon 1")
        folders.append(published())
    assert folders[0] == folders[1]


def test_a_rare_class_is_not_published(files):
    files.loc[0, "verdict"] = "secret"
    files[["review", "verdict"]].to_csv("rows.csv", index=False)
    _, model = train(f"{QUICK} --label verdict --epsilon 8")
    assert model.classes == ("hated", "liked")
    assert "secret" not in str(published())


def test_the_texts_of_one_user_count_as_one(files):
    files.assign(author=np.arange(800) % 10).to_csv("rows.csv", index=False)
    options = "--text review --label verdict --classes liked,hated --user author"
    result, model = train(f"{QUICK} {options} --epsilon 1")
    assert (result["unit"], model.card["details"]["users"]) == ("user", 10)


def test_max_tokens_cuts_what_is_learnt(files):
    files.assign(review="the plot " + files.review).to_csv("rows.csv", index=False)
    options = f"{LEARN} --text review --label verdict --epsilon inf --test rows.csv --max-tokens 4"
    assert "800 of 800 inputs are cut" in run(options).stderr
    answers = predict("--input", "rows.csv", "--text", "review")
    assert np.abs([answer["logits"] for answer in answers]).max() < 1


def test_keep_changes_training_and_the_score_is_that_of_predict_with_keep():
    options = f"{QUICK} --text title --label stars --task regress --test test.csv --seed 0 --force"
    values = []
    for keep in ("", "--keep 2"):
        result, _ = train(f"{options} --epsilon inf --batch-size 800 --lr 0.01 {keep}")
        answers = predict("--input", "test.csv", "--text", "title", "--keep", "2")
        values.append(np.array([answer["logits"][0] for answer in answers]))
    errors = values[1] - pd.read_csv("test.csv").stars
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert np.abs(values[0] - values[1]).max() > 0.1


def test_the_card_of_the_encoder_is_carried_on(tmp_path):
    options = "--text review --label verdict --classes liked,hated,other"
    _, first = train(f"{QUICK} {options} --epsilon 3")
    (tmp_path / "model").rename("first")
    _, second = train(f"{QUICK} --text review --label verdict --epsilon inf --model first")
    assert [stage["epsilon"] for stage in second.card["earlier_stages"]] == [first.card["epsilon"]]
    assert second.classes == ("hated", "liked")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Name the text with --text"),
        ("--text title --text review --text stars", "one text or a pair"),
        ("--text review --max-tokens 25", "reads from 3 to 24 tokens"),
        ("--text review --model ./absent", "no model folder"),
        ("--text review --model mlp", "need a model that reads text"),
        ("--text review --task next-word", "only with each other"),
    ],
)
def test_bad_input_is_refused(options, message):
    assert message in refused(f"{QUICK} --label verdict --epsilon inf {options}")
