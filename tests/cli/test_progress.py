from types import SimpleNamespace

from fleet_agent.cli import progress


def test_the_status_line_shows_the_stage_the_time_and_the_models_speed(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    line = progress.StatusLine()
    line.stage, line.activity = "searching", "read: [red]cart.py\x1b[2J"
    for moment in (170.0, 171.0, 172.0):
        clock[0] = moment
        line.add_tokens(20)
    shown = line.__rich__().plain
    assert shown.startswith("searching · 1:12 · 20 tokens/s · read: [red]cart.py") and "\x1b" not in shown
    clock[0], line.activity = 180.0, ""
    assert line.__rich__().plain == "searching · 1:20"
