"""Sequence files, FASTA and tosses. Blocks are tiny here, so that cuts fall everywhere."""

import pytest

pytestmark = pytest.mark.usefixtures("small_blocks")

SYMBOLS = list("abbabaaabbbabaab")
WORDS = [{"a": "rainy", "b": "晴れ"}[symbol] for symbol in SYMBOLS]


@pytest.mark.parametrize(
    "separator", ["", " ", "  ", "\t", ",", ", ", ";", "、", "，", "\u00a0", "\u3000", "\n", "\r\n"]
)
@pytest.mark.parametrize("symbols", [SYMBOLS, WORDS, list("0110100011101001"), list("晴雨雨晴晴晴雨晴")])
def test_one_sequence(read, separator, symbols):
    result = read("# note\n" + separator.join(symbols) + "\n\n", "hmm")
    expected = symbols if separator else list("".join(symbols))
    assert (result.columns, result.starts) == ({"x1": expected}, [0])
    assert result.typed == [{"sequence": "0", "position": str(at), "x1": cell} for at, cell in enumerate(expected)]


@pytest.mark.parametrize("separator", ["", " ", ","])
def test_each_line_is_a_sequence(read, separator):
    result = read("\n\n".join(separator.join(line) for line in ["abbaabba", "b", "bbabababaab"]), "hmm")
    assert (result.lengths(), list(result.prepared.sequence_names)) == ([8, 1, 11], ["0", "1", "2"])
    assert result.prepared.locate(13).endswith("line 5, position 4")
    assert result.typed[13] == {"sequence": "2", "position": "4", "x1": "a"}


@pytest.mark.parametrize(
    "text",
    [
        "My weather\n\n" + " ".join(SYMBOLS),
        "Week one\n" + "".join(SYMBOLS),
        str(SYMBOLS),
        '"' + '","'.join(SYMBOLS) + '"',
    ],
)
def test_titles_brackets_and_quotes_are_no_symbols(read, text):
    assert read(text, "hmm").columns == {"x1": SYMBOLS}


def test_numbers_in_a_line(read):
    for command in "hmm", "gmm":
        assert read("1.5, 2.25,, NA, 7", command).columns == {"x1": [1.5, 2.25, None, None, 7]}
        assert read("1,5 2,25 7,0", command).columns == {"x1": [1.5, 2.25, 7]}


def test_table_or_sequences(read, refusal):
    whole = "".join(f"{at % 3} {at % 5}\n" for at in range(30))
    assert "--layout" in refusal(whole, "hmm")
    assert read(whole, "hmm", layout="lines").lengths() == [2] * 30
    assert read(whole, "hmm", layout="table").lengths() == [30]
    assert read("a b\n" + whole, "hmm").lengths() == [30]
    assert read(whole.replace(" ", ".5 "), "hmm").lengths() == [30]
    assert read("weather\n" + "\n".join(WORDS), "hmm").columns == {"weather": WORDS}
    assert read("12\n21\n12\n", "hmm", layout="lines").lengths() == [2, 2, 2]


def test_files_are_separate_sequences(read, tmp_path):
    paths = [tmp_path / "one.txt", tmp_path / "two.txt"]
    paths[0].write_text("a b a")
    paths[1].write_text("c\nc\na\nc\n")
    result = read(paths, "hmm")
    assert (result.columns["x1"], result.starts) == (list("abaccac"), [0, 3])
    assert result.typed[4] == {"sequence": str(paths[1]), "position": "1", "x1": "c"}


def test_fasta(read):
    result = read(";note\n>chr1 the first, longest\nACgtN\nnAC\n\n>empty\n>chr2\nGGGGGGGGGGGGGGGGGGGGc\n>last", "hmm")
    assert result.columns["x1"] == [*"ACGT", None, None, *"AC", *"G" * 20, "C"]
    assert (list(result.prepared.sequence_names), result.lengths()) == (["chr1", "chr2"], [8, 21])
    assert result.typed[-1] == {"sequence": "chr2", "position": "20", "x1": "c"}
    assert result.prepared.locate(6).endswith("line 4, position 6")
    assert result.prepared.locate(8).endswith("line 8, position 0")


def test_in_proteins_n_is_a_residue(read):
    assert read(">p\nMKNLXw\n", "hmm").columns["x1"] == [*"MKNL", None, "W"]


@pytest.mark.parametrize(
    "text",
    [
        "1、1、0、1",
        "1101",
        "h h t h",
        "H\nH\nT\nH\n",
        "heads\nheads\ntails\nheads",
        "toss\n1\n1\n0\n1\n",
        "n,side\n1,H\n2,H\n3,T\n4,H",
    ],
)
def test_single_tosses(read, text):
    assert read(text, "coin").columns == {"heads": [1, 1, 0, 1], "tosses": [1] * 4}


@pytest.mark.parametrize(
    "text",
    [
        "HTTTHHTHTH\n\nHHT\n",
        "1 0 0 0 1 1 0 1 0 1\n1 1 0",
        "1000110101\n110\n",
        "run\nHTTTHHTHTH\nHHT",
        "tosses,heads\n10,5\n3,2",
    ],
)
def test_runs_of_tosses(read, text):
    result = read(text, "coin")
    assert result.columns == {"heads": [5, 2], "tosses": [10, 3]}
    assert (result.typed[0]["heads"], result.typed[0]["tosses"]) == ("5", "10")


@pytest.mark.parametrize(
    "text", ["ref,alt\n3,7\n9,12\n", "3 10\n5 10\n", "1 10\n0 10\n", "k,n\n1,4\n0,9\n", "k\n3\n1\n"]
)
def test_counts_are_never_guessed_at(refusal, text):
    assert "--successes" in refusal(text, "coin")


def test_a_bad_toss_is_located(refusal):
    assert "line 2, position 2, column 'x1': 'X'" in refusal("HTH\nHTXH\n", "coin")


@pytest.mark.parametrize(
    ("text", "how"),
    [
        ("a b b a\n", "at spaces"),
        ("a,b,b,a\n", "at commas"),
        ("abba\n", "into characters"),
        ("a\nb\nb\na\n", "at line ends"),
    ],
)
def test_the_account_gives_steps_and_how_they_were_split(read, text, how):
    first, second = read(text, "hmm").prepared.account.lines()
    assert first.startswith("Read 4 steps in 1 sequence")
    assert f"split {how}" in second


@pytest.mark.parametrize(("every", "warned"), [(4, True), (50, False)])
def test_changes_lost_across_gaps_are_counted(read, small_blocks, every, warned):
    # Each gap inside a sequence loses one change, and a gap at its start loses none.
    rows = [f"{who},{'NA' if at % every == 0 else at * at + 0.5}" for who in "ab" for at in range(100)]
    prepared = read("who,x\n" + "\n".join(rows), "hmm", id="who", transform="diff").prepared
    gaps = 100 // every
    assert f"lost {2 * (gaps - 1)} values" in " ".join(prepared.account.lines())
    assert [f"{2 * (gaps - 1)} of {2 * (99 - gaps)} changes" in each.message for each in prepared.notices] == [
        True
    ] * warned
