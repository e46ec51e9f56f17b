from wae_support import progress


def test_a_log_gets_a_line_of_progress_now_and_then(capsys, monkeypatch):
    clock = iter([0, 5, 21, 30, 45])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with progress.Reporter().bar("training", 50, "step", done=10) as bar:
        for _ in range(3):
            bar.update(10)
        bar.set_postfix_str("return 3")
        bar.update(10)
    assert capsys.readouterr().err.splitlines() == [
        "training: up to 50 steps",
        "training: 30 of 50 steps in 21 s",
        "training: 50 of 50 steps in 45 s, return 3",
    ]
