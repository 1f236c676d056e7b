"""Flags and flag files, as people write them."""

import pytest

from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.cli import flags
from a3c_ps.config.options import FolderOptions
from a3c_ps.errors import UsageError


def parsed(*arguments):
    return dict(flags.parse(arguments, A3CSettings, FolderOptions).values)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--max_steps=1e7"], {"max_steps": 10_000_000}),
        (["--max-steps", "10_000"], {"max_steps": 10_000}),
        (["--target_score", "-5"], {"target_score": -5}),
        (["--lstm", "--seed=1"], {"lstm": True, "seed": 1}),
        (["--lstm", "False"], {"lstm": False}),
        (["--nolstm"], {"lstm": False}),
        (["--no-life-loss"], {"life_loss": False}),
        (["--network=Nature"], {"network": "nature"}),
        (["--seed=1", "--seed=2"], {"seed": 2}),
    ],
)
def test_flags_as_people_type_them(arguments, expected):
    assert parsed(*arguments) == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--learnig_rate=1", "Did you mean --learning_rate"),
        ("--max_steps=1.5", "whole number"),
        ("--max_steps=1e999", "must be at most"),
        ("--max_steps=nan", "whole number"),
        ("--learning_rate=nan", "finite"),
        ("--discount=1.5", "at most 1"),
        ("--workers=0", "at least 1"),
        ("--lstm=maybe", "true or false"),
        ("--optimizer=adan", "Did you mean adam"),
        ("--frame_skip=4-2", "a range"),
        ("--crop=9:3", "TOP:BOTTOM"),
        ("--entropy_schedule=1:1,0:1", "in order"),
        ("--seed", "seed"),
        ("pong", "not a flag"),
        ("--flagfile=missing.txt", "cannot be read"),
    ],
)
def test_wrong_flags_name_the_cause(argument, message):
    with pytest.raises(UsageError, match=message):
        parsed(argument)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_flag_files_however_they_are_saved(tmp_path, encoding, newline):
    lines = ["# mine", "--seed=1  # lucky", "", '--logdir="my résumé #1" ', "--t_max = 7", "--lstm"]
    (tmp_path / "flags").write_bytes(newline.join(lines).encode(encoding))
    expected = {"seed": 2, "logdir": "my résumé #1", "t_max": 7, "lstm": True}
    assert parsed("--seed=2", f"--flagfile={tmp_path / 'flags'}") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1", "Line 1"), ("--seed=1 --lstm", "several flags"), ("--flagfile=f", "itself")],
)
def test_wrong_flag_files(tmp_path, text, message):
    (tmp_path / "f").write_text(text)
    with pytest.raises(UsageError, match=message):
        parsed(f"--flagfile={tmp_path / 'f'}")
