"""Each judge prefers the real text to an unrelated one."""

import pytest

from card.errors import UserError
from card.metrics import judges
from tests.models import real_text

REAL = [real_text()[start : start + 200] for start in range(0, 8000, 200)]
OTHER = [f"{number} " * 30 for number in range(len(REAL))]


def test_bleu():
    assert judges.bleu((REAL, REAL)) == pytest.approx(100) and judges.bleu((OTHER, REAL)) < 1


def test_bertscore_gives_a_blank_text_nothing(tiny_judge):
    assert judges.bertscore((REAL, REAL), tiny_judge) == pytest.approx(1, abs=1e-4)
    assert judges.bertscore((OTHER, REAL), tiny_judge) < 0.95
    assert judges.bertscore(([REAL[0], " "], REAL[:2]), tiny_judge) == pytest.approx(0.5, abs=1e-4)


def test_mauve(tiny_judge):
    assert judges.mauve((OTHER, REAL), tiny_judge) < 0.5 < judges.mauve((REAL, REAL), tiny_judge)


def test_a_judge_that_is_not_there_is_named(tmp_path):
    with pytest.raises(UserError, match="cannot be used"):
        judges.bertscore((REAL, REAL), str(tmp_path))
